//! Borrowed, read-only tensors.

use std::fmt;
use std::ops::Range;

use half::{bf16, f16};
use kernel_formats::{Format, MAX_BLOCK_LEN};

use crate::error::Error;
use crate::key::operand::{Layout, OperandKey};
use crate::tensor::geometry::{Geometry, check_index};
use crate::tensor::scale::Scale;

const MIXES_MATRICES: &str = "each of its matrices has a scale of its own, so they must stay apart";

/// A dense value type: `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Element: bytemuck::Pod + sealed::Sealed {
    /// The format that stores values of this type.
    const FORMAT: Format;

    /// Rounds `values` into `out`, which must be as long, as for a KV cache.
    ///
    /// ```
    /// use kernel_api::{Element, f16};
    ///
    /// let mut cache = [f16::ZERO; 2];
    /// f16::encode(&[0.5, 2049.0], &mut cache)?;
    /// assert_eq!(cache.map(f16::to_f32_const), [0.5, 2048.0]);
    /// assert!(f16::encode(&[0.5], &mut cache).is_err());
    /// # Ok::<(), kernel_api::Error>(())
    /// ```
    fn encode(values: &[f32], out: &mut [Self]) -> Result<(), Error> {
        Ok(Self::FORMAT.encode(values, bytemuck::cast_slice_mut(out))?)
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for half::f16 {}
    impl Sealed for half::bf16 {}
}

impl Element for f32 {
    const FORMAT: Format = Format::F32;
}

impl Element for f16 {
    const FORMAT: Format = Format::F16;
}

impl Element for bf16 {
    const FORMAT: Format = Format::BF16;
}

/// A borrowed tensor in any format, outermost dimension first. It is checked once, when made, and its bytes may
/// start at any address.
///
/// Weights may have a [scale](Self::with_scale), which products and all decoding apply.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) geometry: Geometry,
    pub(crate) name: Option<&'a str>,
    pub(crate) scale: Scale<'a>,
}

impl<'a> TensorView<'a> {
    /// Views `bytes` as rows in file order with no gaps. The length must match the shape exactly.
    pub fn new(format: Format, bytes: &'a [u8], shape: &[usize]) -> Result<Self, Error> {
        let geometry = Geometry::packed(format, shape)?.check_buffer(bytes.len(), true)?;
        Ok(Self::plain(bytes, geometry))
    }

    /// Views `bytes` with strides in bytes. The last stride is from one block to the next, and 0 repeats an axis.
    pub fn strided(format: Format, bytes: &'a [u8], shape: &[usize], strides: &[usize]) -> Result<Self, Error> {
        Self::within(bytes, Geometry::strided(format, shape, strides, 1)?)
    }

    /// Views dense values as rows with no gaps. The length must match the shape exactly.
    pub fn from_slice<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        Self::new(T::FORMAT, bytemuck::cast_slice(values), shape)
    }

    /// Views dense values with strides counted in values.
    pub fn from_slice_strided<T: Element>(values: &'a [T], shape: &[usize], strides: &[usize]) -> Result<Self, Error> {
        Self::within(bytemuck::cast_slice(values), Geometry::strided(T::FORMAT, shape, strides, size_of::<T>())?)
    }

    fn within(bytes: &'a [u8], geometry: Geometry) -> Result<Self, Error> {
        let geometry = geometry.check_buffer(bytes.len(), false)?;
        Ok(Self::plain(&bytes[..geometry.extent()], geometry))
    }

    #[inline]
    fn plain(bytes: &'a [u8], geometry: Geometry) -> Self {
        Self { bytes, geometry, name: None, scale: Scale::default() }
    }

    /// Makes the tensor's values its stored ones times a factor: one for all, or one for each matrix of
    /// `[experts, n, k]`. This replaces any earlier scale. A product multiplies each finished sum by the factor, and
    /// decoding multiplies each value.
    ///
    /// ```
    /// let w = kernel_api::TensorView::from_slice(&[1.0f32, 2.0], &[2, 1, 1])?.with_scale(&[10.0, 100.0])?;
    /// assert_eq!((w.get(&[1, 0, 0])?, w.stored().get(&[1, 0, 0])?), (200.0, 2.0));
    /// # Ok::<(), kernel_api::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ScaleLength`] for any other number of factors but none.
    pub fn with_scale(self, factors: &'a [f32]) -> Result<Self, Error> {
        Ok(Self { scale: Scale::new(factors, &self.geometry)?, ..self })
    }

    /// The factors of the scale, of which there may be none.
    #[inline]
    pub fn scale(&self) -> &'a [f32] {
        self.scale.0
    }

    /// The stored values: the same view without its scale.
    #[inline]
    #[must_use]
    pub fn stored(&self) -> Self {
        Self { scale: Scale::default(), ..*self }
    }

    /// Kernels read bytes, and only a product's sums are scaled afterwards.
    #[inline]
    pub(crate) fn refuse_scale(&self, operand: &'static str) -> Result<(), Error> {
        if self.scale.is_none() { Ok(()) } else { Err(Error::Scaled { operand }) }
    }

    /// How the values are stored.
    #[inline]
    pub fn format(&self) -> Format {
        self.geometry.format
    }

    /// The length of each axis, in values.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// The stride of each axis, in bytes. Along a block format's rows it is from one block to the next.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.geometry.strides()
    }

    /// The stored bytes from the first value to the end of the last, gaps included.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The layout class that kernels are matched against.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.geometry.layout()
    }

    /// The format and the layout class together.
    #[inline]
    pub fn key(&self) -> OperandKey {
        OperandKey::new(self.format(), self.layout())
    }

    /// Whether each row is an aligned run of f32.
    #[inline]
    pub(crate) fn is_aligned_f32(&self) -> bool {
        let leading = self.shape().iter().zip(self.strides()).rev().skip(1);
        let strides = leading.filter(|&(&len, _)| len > 1).map(|(_, stride)| stride);
        let offsets = strides.fold(self.bytes.as_ptr().addr(), |all, stride| all | stride);
        let is_aligned = offsets.is_multiple_of(align_of::<f32>()) || self.bytes.is_empty();
        self.key() == OperandKey::F32 && self.scale.is_none() && is_aligned
    }

    /// Swaps two axes, without copying.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self, Error> {
        let (geometry, stack) = (self.geometry.transpose(a, b)?, self.geometry.stack().len());
        if self.scale.is_per_matrix() && (a < stack) != (b < stack) {
            return Err(self.geometry.cannot_view(geometry.shape(), MIXES_MATRICES));
        }
        Ok(Self { geometry, ..*self })
    }

    /// Narrows one axis, without copying. Along a block format's rows, the range must cover whole blocks.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
        let part = self.geometry.slice(axis, range.clone())?;
        let scale = match self.geometry.stack().get(axis) {
            Some(&len) if len > 1 || range.is_empty() => self.scale.part(range),
            _ => self.scale,
        };
        Ok(self.part(part, scale))
    }

    /// One matrix of a stack: the last two axes, at the `index`-th combination of the others.
    pub fn matrix(&self, index: usize) -> Result<Self, Error> {
        Ok(self.part(self.geometry.matrix(index)?, self.scale.part(index..index + 1)))
    }

    fn part(&self, (geometry, bytes): (Geometry, Range<usize>), scale: Scale<'a>) -> Self {
        Self { bytes: &self.bytes[bytes], geometry, name: self.name, scale }
    }

    /// Gives a view with no gaps another shape, without copying.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        let geometry = self.geometry.reshape(shape)?;
        if !self.scale.suits(&geometry) {
            return Err(self.geometry.cannot_view(shape, MIXES_MATRICES));
        }
        Ok(Self { geometry, ..*self })
    }

    /// The same values as `[rows, row length]`, or `None` if no single stride reaches every row, or each matrix has a
    /// scale of its own.
    #[inline]
    pub fn flatten_rows(&self) -> Option<Self> {
        Some(Self { geometry: self.geometry.flatten().filter(|_| !self.scale.is_per_matrix())?, ..*self })
    }

    /// The stored bytes of one row, counting rows through all leading dimensions. `None` if there is no such row, or if the
    /// layout is [`Layout::Strided`].
    #[inline]
    pub fn row(&self, row: usize) -> Option<&'a [u8]> {
        if row >= self.geometry.rows() || self.layout() == Layout::Strided {
            return None;
        }
        match self.format().row_bytes(self.geometry.row_len())? {
            0 => Some(&[]),
            len => Some(&self.bytes[self.geometry.row_offset(row)..][..len]),
        }
    }

    /// Decodes one value, in any format and layout.
    pub fn get(&self, index: &[usize]) -> Result<f32, Error> {
        if index.len() != self.shape().len() {
            let reason = "an index needs one entry for each dimension";
            return Err(Error::Reshape { from: self.shape().to_vec(), to: index.to_vec(), reason });
        }
        let mut flat = 0;
        for (&index, &len) in index.iter().zip(self.shape()) {
            check_index("index", index, len)?;
            flat = flat * len + index;
        }
        let mut value = [self.stored_value(flat, &mut [0.0; MAX_BLOCK_LEN])?];
        self.scale.apply(&self.geometry, flat / self.geometry.row_len(), &mut value);
        Ok(value[0])
    }

    fn stored_value(&self, flat: usize, block: &mut [f32; MAX_BLOCK_LEN]) -> Result<f32, Error> {
        let format = self.format();
        let (offset, within) = self.geometry.locate(self.shape().len(), flat);
        format.decode(&self.bytes[offset..][..format.block_bytes()], &mut block[..format.block_len()])?;
        Ok(block[within])
    }

    /// Decodes the chosen rows into `out`, one after another, as for an embedding lookup. Rows are counted through
    /// all leading dimensions, and may repeat.
    pub fn decode_rows(&self, rows: &[u32], out: &mut [f32]) -> Result<(), Error> {
        rows.iter().try_for_each(|&row| check_index("row", row as usize, self.geometry.rows()))?;
        self.decode_each(rows.iter().map(|&row| row as usize), out)
    }

    /// Decodes every value into `out`, last axis fastest.
    pub fn decode(&self, out: &mut [f32]) -> Result<(), Error> {
        self.decode_each(0..self.geometry.rows(), out)
    }

    pub(crate) fn decode_each(&self, rows: impl ExactSizeIterator<Item = usize>, out: &mut [f32]) -> Result<(), Error> {
        let len = self.geometry.row_len();
        Geometry::packed(Format::F32, &[rows.len(), len])?.check_buffer(size_of_val(out), true)?;
        let mut block = [0.0; MAX_BLOCK_LEN];
        for (out, row) in out.chunks_exact_mut(len.max(1)).zip(rows) {
            if let Some(bytes) = self.row(row) {
                self.format().decode(bytes, out)?;
            } else if self.format().is_dense() {
                self.decode_strided_row(row, out)?;
            } else {
                for (column, out) in out.iter_mut().enumerate() {
                    *out = self.stored_value(row * len + column, &mut block)?;
                }
            }
            self.scale.apply(&self.geometry, row, out);
        }
        Ok(())
    }

    /// Collects dense values side by side, a batch at a time, so that the format's decoder converts many at once.
    fn decode_strided_row(&self, row: usize, out: &mut [f32]) -> Result<(), Error> {
        const BATCH: usize = 64;
        let (size, stride) = (self.format().block_bytes(), self.strides()[self.shape().len() - 1]);
        let (bytes, mut batch) = (&self.bytes[self.geometry.row_offset(row)..], [0; BATCH * size_of::<f32>()]);
        for (index, out) in out.chunks_mut(BATCH).enumerate() {
            let (bytes, batch) = (&bytes[index * BATCH * stride..], &mut batch[..out.len() * size]);
            match size {
                1 => collect(bytes, stride, 1, batch),
                2 => collect(bytes, stride, 2, batch),
                4 => collect(bytes, stride, 4, batch),
                _ => collect(bytes, stride, size, batch),
            }
            self.format().decode(batch, out)?;
        }
        Ok(())
    }
}

/// Inlined, so that a constant `size` makes each copy one move.
#[inline(always)]
fn collect(bytes: &[u8], stride: usize, size: usize, out: &mut [u8]) {
    for (index, value) in out.chunks_exact_mut(size).enumerate() {
        value.copy_from_slice(&bytes[index * stride..][..size]);
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorView({} {:?}, byte strides {:?})", self.format(), self.shape(), self.strides())
    }
}

/// A slice is a rank-1 view.
impl<'a, T: Element> From<&'a [T]> for TensorView<'a> {
    fn from(values: &'a [T]) -> Self {
        Self::plain(bytemuck::cast_slice(values), Geometry::vector(T::FORMAT, values.len()))
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for TensorView<'a> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for TensorView<'a> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a> From<&TensorView<'a>> for TensorView<'a> {
    fn from(view: &TensorView<'a>) -> Self {
        *view
    }
}
