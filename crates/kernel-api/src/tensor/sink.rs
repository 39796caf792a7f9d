//! An output's memory, which may not be initialised yet, and how finished sums are put into it.

use std::mem::MaybeUninit;

use kernel_formats::Format;

use crate::tensor::view::Element;

/// A byte of an output. Only initialised values are ever written to one.
pub(crate) type Byte = MaybeUninit<u8>;

pub(crate) const ZERO: Byte = Byte::new(0);

/// The sums that are biased, added and rounded at a time, on the stack.
const STAGE: usize = 256;

/// What turns a finished sum into an entry: `round(old + (sum + bias))`.
#[derive(Clone, Copy)]
pub(crate) struct Delivery<'a> {
    format: Format,
    bias: Option<&'a [f32]>,
    accumulate: bool,
}

impl Delivery<'_> {
    /// The bytes of one entry.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.format.block_bytes()
    }

    /// Writes all of `out`, which holds the entries of `sums` from `column` on in one row.
    ///
    /// # Safety
    ///
    /// `out` must be whole entries of the [`Sink`] that this came from.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&self, column: usize, sums: &[f32], out: &mut [Byte]) {
        if self.format != Format::F32 || self.bias.is_some() {
            // SAFETY: the caller's promise is the same.
            unsafe { self.deliver_in_stages(column, sums, out) };
        } else if self.accumulate {
            // SAFETY: a sink that accumulates is initialised throughout.
            let out: &mut [f32] = bytemuck::cast_slice_mut(unsafe { out.assume_init_mut() });
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
        } else {
            out.write_copy_of_slice(bytemuck::cast_slice(sums));
        }
    }

    /// # Safety
    ///
    /// As for [`deliver`](Self::deliver).
    unsafe fn deliver_in_stages(&self, column: usize, sums: &[f32], out: &mut [Byte]) {
        assert_eq!(out.len(), sums.len() * self.size());
        let add = |values: &mut [f32], terms: &[f32]| values.iter_mut().zip(terms).for_each(|(to, term)| *to += term);
        let (mut values, mut spare) = ([0.0; STAGE], [0.0f32; STAGE]);
        for (index, (sums, out)) in sums.chunks(STAGE).zip(out.chunks_mut(STAGE * self.size())).enumerate() {
            let values = &mut values[..sums.len()];
            values.copy_from_slice(sums);
            if let Some(bias) = self.bias {
                add(values, &bias[column + index * STAGE..]);
            }
            if self.accumulate {
                // SAFETY: a sink that accumulates is initialised throughout.
                let old = unsafe { out.assume_init_ref() };
                self.format.decode(old, &mut spare[..sums.len()]).expect("the lengths agree");
                add(values, &spare);
            }
            let encoded = &mut bytemuck::cast_slice_mut(&mut spare)[..out.len()];
            self.format.encode(values, encoded).expect("a dense format has an encoder");
            out.write_copy_of_slice(encoded);
        }
    }
}

/// The bytes of an output. If it accumulates, all are initialised.
pub(crate) struct Sink<'a> {
    bytes: &'a mut [Byte],
    /// How many of the first bytes are initialised. `None` if all always were.
    written: Option<&'a mut usize>,
    delivery: Delivery<'a>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new<T: Element>(values: &'a mut [T]) -> Self {
        // SAFETY: an `Element` is valid with any initialised bytes, and no others are written.
        let bytes = unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
        Self { bytes, written: None, delivery: Delivery { format: T::FORMAT, bias: None, accumulate: false } }
    }

    /// Memory for an output with no gaps. The sink raises `written` as it initialises more.
    ///
    /// # Safety
    ///
    /// The first `written` bytes of `values` must be initialised.
    pub(crate) unsafe fn fresh<T: Element>(values: &'a mut [MaybeUninit<T>], written: &'a mut usize) -> Self {
        // SAFETY: these are the same bytes, and neither type asks anything of them.
        let bytes = unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
        Self { bytes, written: Some(written), delivery: Delivery { format: T::FORMAT, bias: None, accumulate: false } }
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> Sink<'_> {
        Sink { bytes: self.bytes, written: self.written.as_deref_mut(), delivery: self.delivery }
    }

    #[inline]
    pub(crate) fn delivery(&self) -> &Delivery<'a> {
        &self.delivery
    }

    pub(crate) fn accumulate(&mut self) {
        self.initialize();
        self.delivery.accumulate = true;
    }

    pub(crate) fn set_bias(&mut self, bias: &'a [f32]) {
        self.delivery.bias = Some(bias);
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

    /// Delivers `sums` from `column` on in the row that starts `row_offset` bytes in.
    pub(crate) fn store(&mut self, row_offset: usize, column: usize, sums: &[f32]) {
        let size = self.delivery.size();
        let (start, end) = (row_offset + column * size, row_offset + (column + sums.len()) * size);
        self.zero_up_to(start);
        // SAFETY: these are entries of this sink.
        unsafe { self.delivery.deliver(column, sums, &mut self.bytes[start..end]) };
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
