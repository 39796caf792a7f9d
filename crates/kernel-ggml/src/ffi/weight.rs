//! The plug-in's buffers, and the weights in them.
//!
//! A matrix that is first written whole is prepared. A few graphs then use it in a way that needs file order: they view
//! it, give it to one of ggml's own operations, or write it again. It then gets a copy in file order, which stands for
//! it from there on. The prepared bytes stay, since another context may be reading them.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{io, slice};

use kernel_dispatch::{Dispatcher, Error, Format, Prepared, TensorView};
use memmap2::{MmapOptions, MmapRaw};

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
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self { pages: Arc::new(allocate(bytes)?), weights: Mutex::default() })
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.pages.as_mut_ptr()
    }

    /// The result lives as long as the arena.
    ///
    /// # Safety
    ///
    /// ggml has given the tensor [`Layout::size`] bytes at `address` that no other tensor in use has.
    pub(crate) unsafe fn add(
        &self,
        address: *mut u8,
        layout: Layout,
        dispatcher: &Dispatcher,
    ) -> Result<*const Weight, Error> {
        let start = address.addr() - self.base().addr();
        let len = layout.size(dispatcher)?;
        assert!(start + len <= self.pages.len(), "the tensor does not fit its buffer");
        let weight = Arc::new(Weight {
            layout,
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
    pub(crate) unsafe fn clear(&self, value: u8) -> Result<(), Error> {
        for weight in self.weights.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            // SAFETY: that many bytes are the weight's, and nothing else is using them.
            unsafe { weight.in_file_order()?.write_bytes(value, weight.layout.bytes) };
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

/// How a tensor lies in a file.
pub(crate) struct Layout {
    pub(super) bytes: usize,
    /// The format and the shape, outermost first, if it can be prepared.
    pub(super) matrices: Option<(Format, Vec<usize>)>,
}

impl Layout {
    /// The bytes that the tensor takes in an arena.
    pub(crate) fn size(&self, dispatcher: &Dispatcher) -> Result<usize, Error> {
        self.matrices.as_ref().map_or(Ok(self.bytes), |(format, shape)| dispatcher.prepared_size(*format, shape))
    }
}

/// A tensor in an arena.
pub(crate) struct Weight {
    layout: Layout,
    home: Region,
    prepared: OnceLock<Prepared>,
    /// Set once file order is needed: `None` if the tensor was never prepared, and so lies at home in file order.
    copy: OnceLock<Option<MmapRaw>>,
}

impl Weight {
    pub(super) fn prepared(&self) -> Option<&Prepared> {
        self.prepared.get().filter(|_| self.copy.get().is_none())
    }

    /// The tensor's bytes in file order, which may be read and written from now on.
    pub(crate) fn in_file_order(&self) -> Result<*mut u8, Error> {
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
        let copy = allocate(self.layout.bytes).map_err(|_| Error::OutOfMemory { bytes: self.layout.bytes })?;
        // SAFETY: the pages are new, zeroed and that long.
        let bytes = unsafe { slice::from_raw_parts_mut(copy.as_mut_ptr(), self.layout.bytes) };
        prepared.copy_rows(0..rows(prepared), bytes)?;
        Ok(copy)
    }

    /// # Safety
    ///
    /// Nothing else is using the tensor.
    pub(crate) unsafe fn write(&self, bytes: &[u8], offset: usize, dispatcher: &Dispatcher) -> Result<(), Error> {
        assert!(offset + bytes.len() <= self.layout.bytes, "the bytes lie outside the tensor");
        let prepares = self.prepared.get().is_none() && self.copy.get().is_none() && bytes.len() == self.layout.bytes;
        let Some((format, shape)) = self.layout.matrices.as_ref().filter(|_| prepares) else {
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
    pub(crate) unsafe fn read(&self, mut out: &mut [u8], mut offset: usize) -> Result<(), Error> {
        assert!(offset + out.len() <= self.layout.bytes, "the bytes lie outside the tensor");
        let Some(prepared) = self.prepared() else {
            // SAFETY: the range lies in the tensor, which nothing is writing.
            unsafe { self.in_file_order()?.add(offset).copy_to(out.as_mut_ptr(), out.len()) };
            return Ok(());
        };
        let mut row = vec![0; self.layout.bytes / rows(prepared)];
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
