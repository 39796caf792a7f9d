//! Shapes and strides, apart from any buffer.

use std::ops::Range;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::Layout;
use crate::limits::MAX_RANK;

/// Where each value of a tensor lies. Construction checks that neither the value count nor any offset overflows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) format: Format,
    rank: u8,
    /// The axis that blocks run along. Its stride is from one block to the next.
    block_axis: u8,
    dims: [usize; MAX_RANK],
    /// In bytes.
    strides: [usize; MAX_RANK],
}

impl Geometry {
    /// Rows one after another, with no gaps.
    pub(crate) fn packed(format: Format, shape: &[usize]) -> Result<Self, Error> {
        let mut geometry = Self::unplaced(format, shape)?;
        let mut stride = format.block_bytes();
        for axis in (0..shape.len()).rev() {
            geometry.strides[axis] = stride;
            stride = stride.checked_mul(geometry.strides_along(axis).max(1)).ok_or_else(|| geometry.overflow())?;
        }
        Ok(geometry)
    }

    /// Any strides, counted in units of `unit` bytes.
    pub(crate) fn strided(format: Format, shape: &[usize], strides: &[usize], unit: usize) -> Result<Self, Error> {
        let mut geometry = Self::unplaced(format, shape)?;
        if strides.len() != shape.len() {
            let reason = "each dimension needs one stride";
            return Err(Error::Strides { shape: shape.to_vec(), strides: strides.to_vec(), reason });
        }
        for (axis, stride) in strides.iter().enumerate() {
            geometry.strides[axis] = stride.checked_mul(unit).ok_or_else(|| geometry.overflow())?;
        }
        geometry.checked_extent().ok_or_else(|| geometry.overflow())?;
        Ok(geometry)
    }

    /// Dense values that already lie side by side in memory, so their size cannot overflow.
    pub(crate) fn vector(format: Format, len: usize) -> Self {
        let mut geometry = Self { format, rank: 1, block_axis: 0, dims: [0; MAX_RANK], strides: [0; MAX_RANK] };
        (geometry.dims[0], geometry.strides[0]) = (len, format.block_bytes());
        geometry
    }

    fn unplaced(format: Format, shape: &[usize]) -> Result<Self, Error> {
        let rank = shape.len();
        check_rank(rank)?;
        if !shape[rank - 1].is_multiple_of(format.block_len()) {
            return Err(Error::PartialBlock { format, values: shape[rank - 1] });
        }
        let mut geometry = Self::vector(format, 0);
        (geometry.rank, geometry.block_axis) = (rank as u8, rank as u8 - 1);
        geometry.dims[..rank].copy_from_slice(shape);
        geometry.check_count()
    }

    /// Empty dimensions count as 1, so that the product of any subset of the dimensions is safe.
    fn check_count(self) -> Result<Self, Error> {
        let count = self.shape().iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.max(1)));
        if count.is_some_and(|count| isize::try_from(count).is_ok()) { Ok(self) } else { Err(self.overflow()) }
    }

    fn overflow(&self) -> Error {
        Error::Overflow { shape: self.shape().to_vec() }
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        &self.dims[..usize::from(self.rank)]
    }

    #[inline]
    pub(crate) fn strides(&self) -> &[usize] {
        &self.strides[..usize::from(self.rank)]
    }

    #[inline]
    fn last(&self) -> usize {
        usize::from(self.rank) - 1
    }

    #[inline]
    pub(crate) fn row_len(&self) -> usize {
        self.dims[self.last()]
    }

    #[inline]
    pub(crate) fn rows(&self) -> usize {
        self.dims[..self.last()].iter().product()
    }

    /// The axes before the last two, along which the matrices lie.
    pub(crate) fn stack(&self) -> &[usize] {
        &self.dims[..self.last().saturating_sub(1)]
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    fn values_per_stride(&self, axis: usize) -> usize {
        if axis == usize::from(self.block_axis) { self.format.block_len() } else { 1 }
    }

    fn strides_along(&self, axis: usize) -> usize {
        // Every view asks this for each axis, and a division takes dozens of cycles.
        match self.values_per_stride(axis) {
            values if values.is_power_of_two() => self.dims[axis] >> values.trailing_zeros(),
            values => self.dims[axis] / values,
        }
    }

    fn checked_extent(&self) -> Option<usize> {
        if self.is_empty() {
            return Some(0);
        }
        (0..=self.last()).try_fold(self.format.block_bytes(), |end, axis| {
            end.checked_add((self.strides_along(axis) - 1).checked_mul(self.strides[axis])?)
        })
    }

    /// Bytes from the first value to the end of the last.
    pub(crate) fn extent(&self) -> usize {
        self.checked_extent().expect("checked at construction")
    }

    /// Checks a buffer's length: exactly, or as a least size.
    pub(crate) fn check_buffer(self, actual: usize, exact: bool) -> Result<Self, Error> {
        let needed = self.extent();
        if actual < needed || (exact && actual != needed) {
            return Err(Error::BufferSize { format: self.format, shape: self.shape().to_vec(), needed, actual });
        }
        Ok(self)
    }

    #[inline]
    pub(crate) fn layout(&self) -> Layout {
        let (last, block_len) = (self.last(), self.format.block_len());
        let along_rows = block_len == 1 || usize::from(self.block_axis) == last;
        if !along_rows || (self.strides[last] != self.format.block_bytes() && self.dims[last] > block_len) {
            Layout::Strided
        } else if self.format.is_dense() {
            Layout::Contiguous
        } else {
            Layout::Blocked
        }
    }

    /// The byte offset of the block that holds the `flat`-th entry of the first `axes` axes, and the entry's place
    /// in that block.
    #[inline]
    pub(crate) fn locate(&self, axes: usize, mut flat: usize) -> (usize, usize) {
        let (mut offset, mut within) = (0, 0);
        for axis in (0..axes).rev() {
            let mut index = flat;
            if axis > 0 {
                (flat, index) = (flat / self.dims[axis], flat % self.dims[axis]);
            }
            if axis == usize::from(self.block_axis) {
                (index, within) = (index / self.format.block_len(), index % self.format.block_len());
            }
            offset += index * self.strides[axis];
        }
        (offset, within)
    }

    /// The byte offset of a row, counting rows through all leading dimensions.
    #[inline]
    pub(crate) fn row_offset(&self, row: usize) -> usize {
        self.locate(self.last(), row).0
    }

    fn check_axis(&self, axis: usize) -> Result<(), Error> {
        check_index("axis", axis, self.shape().len())
    }

    pub(crate) fn transpose(mut self, a: usize, b: usize) -> Result<Self, Error> {
        self.check_axis(a.max(b))?;
        self.dims.swap(a, b);
        self.strides.swap(a, b);
        match usize::from(self.block_axis) {
            axis if axis == a => self.block_axis = b as u8,
            axis if axis == b => self.block_axis = a as u8,
            _ => {}
        }
        Ok(self)
    }

    /// The narrowed geometry and the bytes that it covers.
    pub(crate) fn slice(mut self, axis: usize, range: Range<usize>) -> Result<(Self, Range<usize>), Error> {
        self.check_axis(axis)?;
        if range.start > range.end || range.end > self.dims[axis] {
            let index = range.end.max(range.start);
            let what = if range.start > range.end { "the start of a reversed range" } else { "the range's end" };
            return Err(Error::OutOfRange { what, index, len: self.dims[axis] });
        }
        let unit = self.values_per_stride(axis);
        if let Some(values) = [range.start, range.end].into_iter().find(|end| !end.is_multiple_of(unit)) {
            return Err(Error::PartialBlock { format: self.format, values });
        }
        self.dims[axis] = range.len();
        let start = if self.is_empty() { 0 } else { range.start / unit * self.strides[axis] };
        Ok((self, start..start + self.extent()))
    }

    /// The last two axes at one index of the others, and the bytes that they cover.
    pub(crate) fn matrix(&self, index: usize) -> Result<(Self, Range<usize>), Error> {
        let leading = self.shape().len().saturating_sub(2);
        check_index("matrix", index, self.dims[..leading].iter().product())?;
        if self.format.block_len() > 1 && usize::from(self.block_axis) < leading {
            return Err(self.cannot_view(&self.shape()[leading..], "its blocks run across the matrices"));
        }
        let mut matrix = self.padded(2);
        matrix.dims.copy_within(leading..leading + 2, 0);
        matrix.strides.copy_within(leading..leading + 2, 0);
        (matrix.rank, matrix.block_axis) = (2, matrix.block_axis.saturating_sub(leading as u8));
        let start = if matrix.is_empty() { 0 } else { self.locate(leading, index).0 };
        Ok((matrix, start..start + matrix.extent()))
    }

    pub(crate) fn cannot_view(&self, to: &[usize], reason: &'static str) -> Error {
        Error::Reshape { from: self.shape().to_vec(), to: to.to_vec(), reason }
    }

    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        let reshaped = Self::packed(self.format, shape)?;
        if reshaped.rows() * reshaped.row_len() != self.rows() * self.row_len() {
            return Err(self.cannot_view(shape, "the numbers of values differ"));
        }
        let gapless = |flat: Self| flat.dims[0] == 1 || Some(flat.strides[0]) == self.format.row_bytes(flat.dims[1]);
        if !self.is_empty() && (self.layout() == Layout::Strided || !self.flatten().is_some_and(gapless)) {
            return Err(self.cannot_view(shape, "its values are not contiguous"));
        }
        Ok(reshaped)
    }

    /// The same values as `[rows, row_len]`, if one stride reaches every row.
    #[inline]
    pub(crate) fn flatten(&self) -> Option<Self> {
        let last = self.last();
        if last == 1 {
            return Some(*self);
        }
        if self.format.block_len() > 1 && usize::from(self.block_axis) != last {
            return None;
        }
        let (mut rows, mut stride) = (1usize, 0usize);
        for axis in (0..last).rev().filter(|&axis| self.dims[axis] != 1) {
            if rows == 1 {
                stride = self.strides[axis];
            } else if Some(self.strides[axis]) != stride.checked_mul(rows) && !self.is_empty() {
                return None;
            }
            rows *= self.dims[axis];
        }
        let mut flat = Self { rank: 2, block_axis: 1, ..*self };
        flat.dims[..2].copy_from_slice(&[rows, self.dims[last]]);
        flat.strides[..2].copy_from_slice(&[stride, self.strides[last]]);
        Some(flat)
    }

    /// With leading axes of length 1, up to `rank` in all.
    pub(crate) fn padded(mut self, rank: usize) -> Self {
        while self.shape().len() < rank {
            self = self.with_axis(0);
        }
        self
    }

    /// With a new axis of length 1 before `axis`. The rank must be under [`MAX_RANK`].
    pub(crate) fn with_axis(mut self, axis: usize) -> Self {
        self.dims[axis..].rotate_right(1);
        self.strides[axis..].rotate_right(1);
        (self.dims[axis], self.strides[axis]) = (1, 0);
        self.rank += 1;
        self.block_axis += u8::from(usize::from(self.block_axis) >= axis);
        self
    }

    /// With the leading axes of length 1 repeated to the lengths in `leading`.
    pub(crate) fn repeated(mut self, leading: &[usize]) -> Result<Self, Error> {
        for (axis, &len) in leading.iter().enumerate() {
            if self.dims[axis] == 1 {
                (self.dims[axis], self.strides[axis]) = (len, 0);
            }
        }
        self.check_count()
    }

    /// Whether two entries may share a byte: true unless each axis steps over all that the finer ones cover.
    pub(crate) fn may_overlap(&self) -> bool {
        let axes = || (0..=self.last()).filter(|&axis| self.dims[axis] > 1);
        !self.is_empty()
            && axes().any(|axis| {
                let finer = axes().filter(|&other| other != axis && self.strides[other] <= self.strides[axis]);
                let covered: usize = finer.map(|other| (self.dims[other] - 1) * self.strides[other]).sum();
                self.strides[axis] < covered + self.format.block_bytes()
            })
    }
}

pub(crate) fn check_rank(rank: usize) -> Result<(), Error> {
    if (1..=MAX_RANK).contains(&rank) { Ok(()) } else { Err(Error::Rank { rank }) }
}

#[inline]
pub(crate) fn check_index(what: &'static str, index: usize, len: usize) -> Result<(), Error> {
    if index < len { Ok(()) } else { Err(Error::OutOfRange { what, index, len }) }
}

/// Checks that a copy of an operand has the operand's shape.
#[inline]
pub(crate) fn check_copy(operand: &[usize], copy: &[usize]) -> Result<(), Error> {
    if operand == copy {
        return Ok(());
    }
    Err(Error::Reshape { from: operand.to_vec(), to: copy.to_vec(), reason: "a copy has the shape of its operand" })
}
