//! An output's memory, which may not be initialised yet, and how finished sums are put into it.

use std::mem::MaybeUninit;

use crate::tensor::finish::{Finish, STAGE, Stage, Step};
use crate::tensor::view::Element;

/// A byte of an output. Only initialised values are ever written to one.
pub(crate) type Byte = MaybeUninit<u8>;

pub(crate) const ZERO: Byte = Byte::new(0);

/// Writes all of `out`, which holds the entries of `sums` from `column` on in one row.
///
/// # Safety
///
/// `out` must be whole entries of a [`Sink`], and `finish` must accumulate only if that sink's does.
#[inline(always)]
pub(crate) unsafe fn deliver(finish: &Finish<'_>, column: usize, sums: &[f32], out: &mut [Byte]) {
    if !finish.is_direct() {
        // SAFETY: the caller's promise is the same.
        unsafe { deliver_in_stages(finish, column, sums, out) };
    } else if finish.accumulates() {
        // SAFETY: a sink that accumulates is initialised throughout.
        let out: &mut [f32] = bytemuck::cast_slice_mut(unsafe { out.assume_init_mut() });
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
    } else {
        out.write_copy_of_slice(bytemuck::cast_slice(sums));
    }
}

/// # Safety
///
/// As for [`deliver`].
unsafe fn deliver_in_stages(finish: &Finish<'_>, column: usize, sums: &[f32], out: &mut [Byte]) {
    assert_eq!(out.len(), sums.len() * finish.size());
    let mut stage = Stage::EMPTY;
    for (index, (sums, out)) in sums.chunks(STAGE).zip(out.chunks_mut(STAGE * finish.size())).enumerate() {
        // SAFETY: a sink that accumulates is initialised throughout.
        let old = if finish.accumulates() { unsafe { out.assume_init_ref() } } else { &[] };
        let entries = finish.entries(column + index * STAGE, sums, old, &mut stage);
        out.write_copy_of_slice(entries);
    }
}

/// The bytes of an output. If it accumulates, all are initialised.
pub(crate) struct Sink<'a> {
    bytes: &'a mut [Byte],
    /// How many of the first bytes are initialised. `None` if all always were.
    written: Option<&'a mut usize>,
    finish: Finish<'a>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new<T: Element>(values: &'a mut [T]) -> Self {
        // SAFETY: an `Element` is valid with any initialised bytes, and no others are written.
        let bytes = unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
        Self { bytes, written: None, finish: Finish::to(T::FORMAT) }
    }

    /// Memory for an output with no gaps. The sink raises `written` as it initialises more.
    ///
    /// # Safety
    ///
    /// The first `written` bytes of `values` must be initialised.
    pub(crate) unsafe fn fresh<T: Element>(values: &'a mut [MaybeUninit<T>], written: &'a mut usize) -> Self {
        // SAFETY: these are the same bytes, and neither type asks anything of them.
        let bytes = unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
        Self { bytes, written: Some(written), finish: Finish::to(T::FORMAT) }
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> Sink<'_> {
        Sink { bytes: self.bytes, written: self.written.as_deref_mut(), finish: self.finish }
    }

    #[inline]
    pub(crate) fn finish(&self) -> &Finish<'a> {
        &self.finish
    }

    pub(crate) fn accumulate(&mut self) {
        self.initialize();
        self.finish = self.finish.with(Step::Accumulate);
    }

    pub(crate) fn set_bias(&mut self, bias: &'a [f32]) {
        self.finish = self.finish.with(Step::Bias(bias));
    }

    /// Zeroes all that has not been written.
    pub(crate) fn initialize(&mut self) {
        self.zero_up_to(self.bytes.len());
    }

    fn zero_up_to(&mut self, end: usize) {
        if let Some(written) = self.written.as_deref_mut().filter(|written| **written < end) {
            self.bytes[*written..end].fill(ZERO);
            *written = end;
        }
    }

    /// Delivers `sums` from `column` on in the row that starts `row_offset` bytes in, times `scale` if there is one.
    pub(crate) fn store(&mut self, row_offset: usize, column: usize, sums: &[f32], scale: Option<f32>) {
        let size = self.finish.size();
        let (start, end) = (row_offset + column * size, row_offset + (column + sums.len()) * size);
        self.zero_up_to(start);
        // SAFETY: these are entries of this sink.
        unsafe { deliver(&self.finish.scaled(scale), column, sums, &mut self.bytes[start..end]) };
        if let Some(written) = self.written.as_deref_mut() {
            *written = end.max(*written);
        }
    }

    /// Whether none of the bytes has been initialised.
    #[inline]
    pub(crate) fn is_fresh(&self) -> bool {
        self.written.as_deref() == Some(&0)
    }

    /// The bytes, for threads to share out. Unless the sink [is fresh](Self::is_fresh), all are initialised.
    ///
    /// # Safety
    ///
    /// Only initialised values may be written to them.
    #[inline]
    pub(crate) unsafe fn lend(&mut self) -> &mut [Byte] {
        if !self.is_fresh() {
            self.initialize();
        }
        self.bytes
    }

    /// # Safety
    ///
    /// Every byte must have been written.
    #[inline]
    pub(crate) unsafe fn assume_written(&mut self) {
        if let Some(written) = self.written.as_deref_mut() {
            *written = self.bytes.len();
        }
    }
}
