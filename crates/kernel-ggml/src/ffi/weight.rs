//! The plug-in's buffers, and the weights in them.
//!
//! A matrix that is first written whole is prepared. A few graphs then use it in a way that needs file order: they view
//! it, give it to one of ggml's own operations, or write it again. It then gets a copy in file order, which stands for
//! it from there on. The prepared bytes stay, since another context may be reading them.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{io, slice};

use kernel_dispatch::{Dispatcher, Error, Format, Prepared, TensorView};
use memmap2::{MmapOptions, MmapRaw};

use super::node::Tensor;
use super::pages::FileMapping;

fn allocate(bytes: usize) -> io::Result<MmapRaw> {
    let pages = MmapRaw::from(MmapOptions::new().len(bytes.max(1)).map_anon()?);
    // Huge pages spare a stream of weights a page walk every 4 KB. A kernel that has none refuses the advice.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}

/// The memory of one of ggml's buffers.
pub(crate) struct Arena {
    pages: Arc<MmapRaw>,
    /// ggml's tensors point to these.
    weights: Mutex<Vec<Arc<Weight>>>,
}

impl Arena {
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self { pages: Arc::new(allocate(bytes)?), weights: Mutex::default() })
    }

    pub(super) fn base(&self) -> *mut u8 {
        self.pages.as_mut_ptr()
    }

    /// The result lives as long as the arena.
    ///
    /// # Safety
    ///
    /// ggml has given the tensor [`Weight::size`] bytes that no other tensor in use has.
    pub(super) unsafe fn add(
        &self,
        tensor: &Tensor,
        file_bytes: usize,
        dispatcher: &Dispatcher,
    ) -> Result<*const Weight, Error> {
        let start = tensor.address().addr() - self.base().addr();
        let len = Weight::size(tensor, file_bytes, dispatcher)?.min(self.pages.len() - start);
        assert!(file_bytes <= len, "the tensor does not fit its buffer");
        let weight = Arc::new(Weight {
            layout: layout(tensor, file_bytes),
            file_bytes,
            home: Region { pages: self.pages.clone(), start, len },
            prepared: OnceLock::new(),
            copy: OnceLock::new(),
        });
        let address = Arc::as_ptr(&weight);
        self.weights.lock().unwrap_or_else(PoisonError::into_inner).push(weight);
        Ok(address)
    }

    /// # Safety
    ///
    /// Nothing else is using the buffer.
    pub(super) unsafe fn clear(&self, value: u8) -> Result<(), Error> {
        for weight in self.weights.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            // SAFETY: that many bytes are the weight's, and nothing else is using them.
            unsafe { weight.in_file_order()?.write_bytes(value, weight.file_bytes) };
        }
        Ok(())
    }
}

/// One tensor's part of an arena. Its bytes are borrowed only by the `Prepared` that is made in them.
#[derive(Clone)]
struct Region {
    pages: Arc<MmapRaw>,
    start: usize,
    len: usize,
}

impl Region {
    fn address(&self) -> *mut u8 {
        self.pages.as_mut_ptr().wrapping_add(self.start)
    }
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the region lies in its pages, and nothing writes it once it is prepared.
        unsafe { slice::from_raw_parts(self.address(), self.len) }
    }
}

impl AsMut<[u8]> for Region {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: it is prepared once, in `Weight::write`, while nothing else uses the tensor.
        unsafe { slice::from_raw_parts_mut(self.address(), self.len) }
    }
}

/// The format and the shape, outermost first, of a tensor that can be prepared.
fn layout(tensor: &Tensor, file_bytes: usize) -> Option<(Format, Vec<usize>)> {
    let (format, [row, outer @ ..]) = (tensor.format()?, tensor.lengths);
    let is_packed = format.row_bytes(row)? * outer.iter().product::<usize>() == file_bytes;
    let shape = || tensor.lengths[..tensor.rank()].iter().rev().copied().collect();
    (is_packed && file_bytes > 0 && !tensor.is_vector()).then(|| (format, shape()))
}

/// A tensor in an arena.
pub(crate) struct Weight {
    layout: Option<(Format, Vec<usize>)>,
    file_bytes: usize,
    home: Region,
    prepared: OnceLock<Prepared>,
    /// Set once file order is needed: `None` if the tensor was never prepared, and so lies at home in file order.
    copy: OnceLock<Option<MmapRaw>>,
}

impl Weight {
    /// The bytes that a tensor takes in an arena.
    pub(super) fn size(tensor: &Tensor, file_bytes: usize, dispatcher: &Dispatcher) -> Result<usize, Error> {
        layout(tensor, file_bytes).map_or(Ok(file_bytes), |(format, shape)| dispatcher.prepared_size(format, &shape))
    }

    pub(super) fn prepared(&self) -> Option<&Prepared> {
        self.prepared.get().filter(|_| self.copy.get().is_none())
    }

    /// The tensor's bytes in file order, which may be read and written from now on.
    pub(super) fn in_file_order(&self) -> Result<*mut u8, Error> {
        let copy = match self.copy.get() {
            Some(copy) => copy,
            None => {
                let copy = self.prepared.get().map(|prepared| self.unprepare(prepared)).transpose()?;
                self.copy.get_or_init(|| copy)
            }
        };
        Ok(copy.as_ref().map_or_else(|| self.home.address(), MmapRaw::as_mut_ptr))
    }

    fn unprepare(&self, prepared: &Prepared) -> Result<MmapRaw, Error> {
        let copy = allocate(self.file_bytes).map_err(|_| Error::OutOfMemory { bytes: self.file_bytes })?;
        // SAFETY: the pages are new, zeroed and that long.
        let bytes = unsafe { slice::from_raw_parts_mut(copy.as_mut_ptr(), self.file_bytes) };
        prepared.copy_rows(0..rows(prepared), bytes)?;
        Ok(copy)
    }

    /// # Safety
    ///
    /// Nothing else is using the tensor.
    pub(super) unsafe fn write(&self, bytes: &[u8], offset: usize, dispatcher: &Dispatcher) -> Result<(), Error> {
        assert!(offset + bytes.len() <= self.file_bytes, "the bytes lie outside the tensor");
        let is_first = self.prepared.get().is_none() && self.copy.get().is_none();
        let Some((format, shape)) = self.layout.as_ref().filter(|_| is_first && bytes.len() == self.file_bytes) else {
            // SAFETY: the range lies in the tensor, which nothing else is using.
            unsafe { self.in_file_order()?.add(offset).copy_from(bytes.as_ptr(), bytes.len()) };
            return Ok(());
        };
        // llama.cpp makes all of a model's file resident first, so its pages go before the copy grows beside them.
        let source = FileMapping::holding(bytes);
        source.iter().for_each(FileMapping::release);
        let prepared = dispatcher.prepare_into(TensorView::new(*format, bytes, shape)?, self.home.clone())?;
        source.iter().for_each(FileMapping::release);
        self.prepared.get_or_init(|| prepared);
        Ok(())
    }

    /// # Safety
    ///
    /// Nothing is writing the tensor.
    pub(super) unsafe fn read(&self, mut out: &mut [u8], mut offset: usize) -> Result<(), Error> {
        assert!(offset + out.len() <= self.file_bytes, "the bytes lie outside the tensor");
        let Some(prepared) = self.prepared() else {
            // SAFETY: the range lies in the tensor, which nothing is writing.
            unsafe { self.in_file_order()?.add(offset).copy_to(out.as_mut_ptr(), out.len()) };
            return Ok(());
        };
        let mut row = vec![0; self.file_bytes / rows(prepared)];
        while !out.is_empty() {
            let (index, skipped) = (offset / row.len(), offset % row.len());
            prepared.copy_rows(index..index + 1, &mut row)?;
            let part = out.split_off_mut(..out.len().min(row.len() - skipped)).expect("no longer than what is left");
            part.copy_from_slice(&row[skipped..][..part.len()]);
            offset += part.len();
        }
        Ok(())
    }
}

fn rows(prepared: &Prepared) -> usize {
    prepared.shape().iter().rev().skip(1).product()
}
