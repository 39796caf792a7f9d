//! One operation of a ggml graph, as the shim describes it. The structs mirror `shim/boundary.h`, and only the shim
//! makes them.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::{fmt, slice};

use kernel_dispatch::{Error, Format, Prepared, TensorView};

use super::weight::{Layout, Weight};

/// The most that an operation which is taken has.
const SOURCES: usize = 6;

/// The number of I32 among the types.
const INDICES: u32 = 26;

/// A tensor, or an operand that is absent. Axes are in ggml's order, innermost first.
#[repr(C)]
pub(crate) struct Tensor {
    present: bool,
    /// Its number in GGUF files, which ggml never changes.
    type_number: u32,
    pub(crate) lengths: [usize; 4],
    /// In bytes.
    pub(crate) strides: [usize; 4],
    data: *mut u8,
    /// Null for a view, and outside the plug-in's buffers.
    weight: *const Weight,
    name: *const c_char,
}

impl Tensor {
    pub(crate) fn is_present(&self) -> bool {
        self.present
    }

    /// `None` for integers, and for formats that are newer than this library.
    pub(crate) fn format(&self) -> Option<Format> {
        Format::from_gguf_type(self.type_number).filter(|_| self.present)
    }

    pub(crate) fn type_name(&self) -> String {
        self.format().map_or_else(|| format!("type {}", self.type_number), |format| format.name().to_owned())
    }

    pub(crate) fn name(&self) -> Cow<'_, str> {
        text(&self.name)
    }

    /// The axes without the outer ones of length 1, and at least two.
    pub(crate) fn rank(&self) -> usize {
        self.lengths.iter().rposition(|&length| length != 1).map_or(0, |axis| axis + 1).max(2)
    }

    pub(crate) fn holds_indices(&self) -> bool {
        self.present && self.type_number == INDICES
    }

    /// One row of a tensor of I32 whose memory is `bytes`. A negative index becomes 2³¹ or more.
    pub(crate) fn indices(&self, bytes: &[u8], row: usize) -> impl Iterator<Item = u32> {
        let offsets = (0..self.lengths[0]).map(move |column| row * self.strides[1] + column * self.strides[0]);
        offsets.map(|offset| u32::from_ne_bytes(*bytes[offset..].first_chunk().expect("the index lies in its tensor")))
    }

    pub(crate) fn is_vector(&self) -> bool {
        self.lengths[1..] == [1; 3]
    }

    pub(crate) fn is_packed_f32(&self) -> bool {
        let packed = |axis: usize| size_of::<f32>() * self.lengths[..axis].iter().product::<usize>();
        self.format() == Some(Format::F32)
            && (0..4).all(|axis| self.lengths[axis] == 1 || self.strides[axis] == packed(axis))
    }

    fn weight(&self) -> Option<&Weight> {
        // SAFETY: a weight lives as long as its buffer, which outlives any operation on it.
        unsafe { self.weight.as_ref() }
    }

    pub(crate) fn is_in_our_buffer(&self) -> bool {
        self.weight().is_some()
    }

    pub(crate) fn is_prepared(&self) -> bool {
        self.weight().and_then(Weight::prepared).is_some()
    }

    pub(crate) fn address(&self) -> *mut u8 {
        self.data
    }

    /// `bytes` is the tensor's size by ggml, which knows more formats.
    pub(crate) fn layout(&self, bytes: usize) -> Layout {
        let [row, outer @ ..] = self.lengths;
        let rows: usize = outer.iter().product();
        let is_packed = |format: &Format| format.row_bytes(row).is_some_and(|row| row * rows == bytes);
        let format = self.format().filter(is_packed).filter(|_| bytes > 0 && !self.is_vector());
        let shape = || self.lengths[..self.rank()].iter().rev().copied().collect();
        Layout { bytes, matrices: format.map(|format| (format, shape())) }
    }

    /// Views `bytes` along some of the tensor's axes, outermost first.
    pub(crate) fn view<'a>(&self, bytes: &'a [u8], axes: &[usize]) -> Result<TensorView<'a>, Error> {
        let format = self.format().ok_or(Error::Declined { reason: "the format is unknown" })?;
        let (mut shape, mut strides) = ([0; 4], [0; 4]);
        for (index, &axis) in axes.iter().enumerate() {
            (shape[index], strides[index]) = (self.lengths[axis], self.strides[axis]);
        }
        TensorView::strided(format, bytes, &shape[..axes.len()], &strides[..axes.len()])
    }

    fn count(&self) -> usize {
        self.lengths.iter().product()
    }

    /// The bytes from the first block to the end of the last.
    fn extent(&self, block_bytes: usize, block_len: usize) -> usize {
        let [row, outer @ ..] = self.lengths;
        let steps = [row / block_len].into_iter().chain(outer).map(|length| length.saturating_sub(1));
        let last: usize = steps.zip(self.strides).map(|(steps, stride)| steps * stride).sum();
        if self.count() == 0 { 0 } else { last + block_bytes }
    }

    /// # Safety
    ///
    /// The tensor is a source of a node that is being computed. It has a known format, or is I32.
    unsafe fn bytes(&self) -> Result<&[u8], Error> {
        let block = self.format().map_or((size_of::<i32>(), 1), |format| (format.block_bytes(), format.block_len()));
        let data = self.weight().map_or(Ok(self.data), Weight::in_file_order)?;
        Ok(match self.extent(block.0, block.1) {
            0 => &[],
            // SAFETY: ggml has allocated the tensor, and nothing writes a source while its node is computed.
            extent => unsafe { slice::from_raw_parts(data, extent) },
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[expect(dead_code, reason = "the shim makes them")]
pub(crate) enum Kind {
    Other,
    Product,
    IndexedProduct,
    Rows,
    Attention,
}

#[repr(C)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    /// The graph has told ggml something about a product's weights.
    pub(crate) hinted: bool,
    /// The graph forbids rounding a product's activations to 8 bits.
    pub(crate) keeps_activations: bool,
    /// There are sources beyond those below.
    pub(crate) more_sources: bool,
    /// Attention's parameters. A bias or a cap of 0 means none.
    pub(crate) scale: f32,
    pub(crate) max_bias: f32,
    pub(crate) soft_cap: f32,
    name: *const c_char,
    pub(crate) output: Tensor,
    pub(crate) sources: [Tensor; SOURCES],
}

/// What a node reads and writes.
pub(crate) struct Memory<'a> {
    /// The first source, if it is prepared in the shape that the operation needs. It then has no bytes below.
    pub(crate) prepared: Option<&'a Prepared>,
    pub(crate) sources: [&'a [u8]; SOURCES],
    pub(crate) output: &'a mut [f32],
}

impl Node {
    /// ggml's name for the operation.
    pub(crate) fn name(&self) -> Cow<'_, str> {
        text(&self.name)
    }

    /// # Safety
    ///
    /// The node was taken, ggml is computing it, and no other thread calls this.
    pub(crate) unsafe fn memory(&self) -> Result<Memory<'_>, Error> {
        let fits = |prepared: &&Prepared| match self.kind {
            Kind::Product | Kind::Rows => true,
            Kind::IndexedProduct => prepared.shape().len() == 3,
            Kind::Attention | Kind::Other => false,
        };
        let prepared = self.sources[0].weight().and_then(Weight::prepared).filter(fits);
        let mut sources = [&[][..]; SOURCES];
        for (bytes, source) in sources.iter_mut().zip(&self.sources).skip(usize::from(prepared.is_some())) {
            if source.present {
                // SAFETY: the caller's promise. A node is taken only if its formats are known.
                *bytes = unsafe { source.bytes() }?;
            }
        }
        let output = self.output.data.cast::<f32>();
        assert!(output.is_aligned() && !output.is_null(), "ggml has not allocated the result");
        // SAFETY: the result is packed F32, and ggml computes none of these operations in place.
        Ok(Memory { prepared, sources, output: unsafe { slice::from_raw_parts_mut(output, self.output.count()) } })
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {:?}", self.name(), self.sources[0].name())
    }
}

fn text(string: &*const c_char) -> Cow<'_, str> {
    // SAFETY: the shim gives null, or one of ggml's strings, which outlives the struct that points to it.
    if string.is_null() { Cow::Borrowed("") } else { unsafe { CStr::from_ptr(*string) }.to_string_lossy() }
}
