//! ggml's own decoders and quantisers.

use std::ffi::c_void;

use kernel_api::{Error, Format, TensorView};

use super::api::Type;
use super::library::{Ggml, decoder_name};
use crate::error::failed;

type Decode = unsafe extern "C" fn(*const c_void, *mut f32, i64);
type RequiresImportance = unsafe extern "C" fn(Type) -> bool;
type Quantize = unsafe extern "C" fn(Type, *const f32, *mut c_void, i64, i64, i64, *const f32) -> usize;

impl Ggml {
    pub(crate) fn decode(&self, format: Format, bytes: &[u8]) -> Result<Vec<f32>, Error> {
        self.type_of(format)?;
        let mut values = vec![0.0; bytes.len() / format.block_bytes() * format.block_len()];
        TensorView::new(format, bytes, &[values.len()])?;
        let mut blocks = vec![0f32; bytes.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut blocks)[..bytes.len()].copy_from_slice(bytes);
        let Some(name) = decoder_name(format) else { return Ok(blocks) };
        // SAFETY: every decoder has this signature. The blocks are aligned, and hold exactly these values.
        unsafe {
            let decode: Decode = self.library.function(&name).ok_or_else(|| failed(format!("ggml has no {name}")))?;
            decode(blocks.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64);
        }
        Ok(values)
    }

    /// The importance, if any, has a weight for each column. Without it, the values are one row.
    pub(crate) fn quantize(
        &self,
        format: Format,
        values: &[f32],
        importance: Option<&[f32]>,
    ) -> Result<Vec<u8>, Error> {
        let (number, len) = (self.type_of(format)?, importance.unwrap_or(values).len());
        let row_bytes = format.row_bytes(len).ok_or(Error::PartialBlock { format, values: len })?;
        if !values.len().is_multiple_of(len) {
            return Err(Error::Declined { reason: "the values are not whole rows of the importance's length" });
        }
        if !format.is_dense() && !values.iter().all(|value| value.abs() < 1e9) {
            return Err(Error::Declined { reason: "ggml's quantisers abort on values that overflow" });
        }
        let rows = values.len().checked_div(len).unwrap_or(1);
        let mut blocks = vec![0u32; (rows * row_bytes).div_ceil(4)];
        // SAFETY: these are the signatures in ggml.h. Rows of whole blocks go to an aligned buffer of their size, with
        // a row of importance or none. Even weights go only to the formats that insist: they change the others' search.
        unsafe {
            let quantize: Quantize =
                self.library.function("ggml_quantize_chunk").ok_or_else(|| failed("ggml has no quantiser"))?;
            let insists: Option<RequiresImportance> = self.library.function("ggml_quantize_requires_imatrix");
            let even = (importance.is_none() && insists.is_none_or(|insists| insists(number))).then(|| vec![1f32; len]);
            let importance = importance.or(even.as_deref()).map_or(std::ptr::null(), <[f32]>::as_ptr);
            quantize(number, values.as_ptr(), blocks.as_mut_ptr().cast(), 0, rows as i64, len as i64, importance);
        }
        Ok(bytemuck::cast_slice(&blocks)[..rows * row_bytes].to_vec())
    }
}
