//! Rows of keys or of values, `[positions, key heads, length]`, in a view or in pages.

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::OperandKey;
use crate::key::operation::Operation;
use crate::runtime::aligned::{AlignedBytes, HUGE_PAGE};
use crate::runtime::storage::Storage;
use crate::tensor::geometry::check_index;
use crate::tensor::view::TensorView;

/// The positions that the formula sums before it merges.
pub(crate) const SEGMENT: usize = 128;

/// The positions in a page.
const PAGE: usize = 2 * SEGMENT;

/// Rows that grow a page at a time. A page is `[key head][position][row]`, so a segment of one head has no gaps.
#[derive(Clone)]
pub(crate) struct Pages {
    pub(crate) format: Format,
    /// `[positions, key heads, length]`. Rows past the positions may hold anything.
    pub(crate) shape: [usize; 3],
    row_bytes: usize,
    /// Each page's extent, and its offset there.
    pages: Vec<(usize, usize)>,
    extents: Vec<Storage>,
}

impl Pages {
    pub(crate) fn new(format: Format, key_heads: usize, length: usize) -> Result<Self, Error> {
        format.encode(&[], &mut [])?;
        if !length.is_multiple_of(format.block_len()) {
            return Err(Error::PartialBlock { format, values: length });
        }
        let fits = |row: &usize| row.checked_mul(PAGE).and_then(|head| head.checked_mul(key_heads)).is_some();
        let overflow = || Error::Overflow { shape: vec![PAGE, key_heads, length] };
        let row_bytes = format.row_bytes(length).filter(fits).ok_or_else(overflow)?;
        Ok(Self { format, shape: [0, key_heads, length], row_bytes, pages: Vec::new(), extents: Vec::new() })
    }

    /// The extent that holds a row, and the row's offset there.
    #[inline]
    fn locate(&self, key_head: usize, position: usize) -> (usize, usize) {
        let (extent, page) = self.pages[position / PAGE];
        (extent, page + (key_head * PAGE + position % PAGE) * self.row_bytes)
    }

    /// A short cache takes a page at a time. One that outgrows the TLB takes extents that hold a huge page.
    fn reserve(&mut self, positions: usize) -> Result<(), Error> {
        let bytes = self.shape[1] * PAGE * self.row_bytes;
        while self.pages.len() < positions.div_ceil(PAGE) {
            let is_long = self.pages.len().saturating_mul(bytes) >= 2 * HUGE_PAGE;
            let count = if is_long { HUGE_PAGE.div_ceil(bytes) } else { 1 };
            let (extent, index) = (Storage::zeroed(count * bytes)?, self.extents.len());
            let room = self.pages.try_reserve(count).and_then(|()| self.extents.try_reserve(1));
            room.map_err(|_| Error::OutOfMemory { bytes })?;
            self.pages.extend((0..count).map(|page| (index, page * bytes)));
            self.extents.push(extent);
        }
        Ok(())
    }

    /// Encodes `[tokens, key heads, length]` after the last position, without counting the new ones.
    pub(crate) fn write_after_end(&mut self, rows: &TensorView<'_>) -> Result<(), Error> {
        let ([first, key_heads, length], tokens) = (self.shape, rows.shape()[0]);
        let end = first.checked_add(tokens).ok_or_else(|| Error::Overflow { shape: rows.shape().to_vec() })?;
        if rows.geometry.is_empty() {
            return Ok(());
        }
        self.reserve(end)?;
        let mut copy = if rows.is_aligned_f32() { None } else { Some(AlignedBytes::zeroed(length.saturating_mul(4))?) };
        for (token, key_head) in (0..tokens).flat_map(|token| (0..key_heads).map(move |head| (token, head))) {
            let row = match &mut copy {
                None => f32_row(rows, token, key_head),
                Some(copy) => {
                    decode_row(rows, token, key_head, bytemuck::cast_slice_mut(copy))?;
                    bytemuck::cast_slice(copy)
                }
            };
            let (extent, offset) = self.locate(key_head, first + token);
            self.format.encode(row, &mut self.extents[extent].as_mut()[offset..][..self.row_bytes])?;
        }
        Ok(())
    }
}

pub(crate) fn shape_error(operand: &'static str, actual: &[usize], expected: String) -> Error {
    Error::OperandShape { operation: Operation::Attention, operand, actual: actual.to_vec(), expected }
}

/// One row of a view of rank 3 whose rows are aligned runs of f32.
#[inline]
pub(crate) fn f32_row<'a>(view: &TensorView<'a>, outer: usize, inner: usize) -> &'a [f32] {
    match view.shape()[2] * size_of::<f32>() {
        0 => &[],
        len => bytemuck::cast_slice(&view.bytes[outer * view.strides()[0] + inner * view.strides()[1]..][..len]),
    }
}

/// One row of any view of rank 3.
pub(crate) fn decode_row(view: &TensorView<'_>, outer: usize, inner: usize, out: &mut [f32]) -> Result<(), Error> {
    view.decode_each(std::iter::once(outer * view.shape()[1] + inner), out)
}

#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    View(TensorView<'a>),
    Paged(&'a Pages),
}

impl<'a> Rows<'a> {
    #[inline]
    pub(crate) fn key(&self) -> OperandKey {
        match self {
            Self::View(view) => view.key(),
            Self::Paged(pages) => OperandKey::stored(pages.format),
        }
    }

    #[inline]
    pub(crate) fn format(&self) -> Format {
        match self {
            Self::View(view) => view.format(),
            Self::Paged(pages) => pages.format,
        }
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Self::View(view) => view.shape(),
            Self::Paged(pages) => &pages.shape,
        }
    }

    /// The bytes from a row to the end of its segment or beyond, and the stride from one position to the next.
    #[inline]
    pub(crate) fn starting_at(&self, key_head: usize, position: usize) -> (&'a [u8], usize) {
        let &[positions, key_heads, length] = self.shape() else { unreachable!("the rank has been checked") };
        assert!(position < positions && key_head < key_heads, "no such key head or position");
        match *self {
            _ if length == 0 => (&[], 0),
            Self::View(ref view) => {
                let strides = view.strides();
                (&view.bytes[position * strides[0] + key_head * strides[1]..], strides[0])
            }
            Self::Paged(pages) => {
                let (extent, offset) = pages.locate(key_head, position);
                (&pages.extents[extent].as_ref()[offset..], pages.row_bytes)
            }
        }
    }

    /// Decodes one row, in any layout.
    pub(crate) fn decode(&self, key_head: usize, position: usize, out: &mut [f32]) -> Result<(), Error> {
        check_index("position", position, self.shape()[0])?;
        check_index("key head", key_head, self.shape()[1])?;
        match self {
            Self::View(view) => decode_row(view, position, key_head, out),
            Self::Paged(pages) => {
                Ok(pages.format.decode(&self.starting_at(key_head, position).0[..pages.row_bytes], out)?)
            }
        }
    }
}

impl std::fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::View(view) => view.fmt(f),
            Self::Paged(pages) => write!(f, "Pages({} {:?})", pages.format, pages.shape),
        }
    }
}
