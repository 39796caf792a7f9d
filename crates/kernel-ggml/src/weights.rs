//! Prepared copies of mapped weights.
//!
//! A copy is made only of bytes that cannot change: a mapping of a file that was opened for reading, in a buffer whose
//! end we hear of. The file's pages are given back, but its bytes stay valid. So any node can go to ggml at any time,
//! and any copy can be dropped.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Once};
use std::{mem, ptr, slice};

use kernel_dispatch::{AlignedBytes, Dispatcher, Format, Layout, Prepared, WeightsRef, spare_memory};

use crate::ggml::{Free, Host, Object, Span, Tensor};
use crate::prefetch::addresses_of;
use crate::sync::lock;
use crate::system;

/// A buffer over a read-only mapping of a file.
struct Mapping {
    addresses: Range<usize>,
    released: Once,
}

struct Buffer {
    /// What freed it before.
    free: Option<Free>,
    /// `None` if its memory is of any other kind.
    mapping: Option<Arc<Mapping>>,
    weights: HashMap<(Span, Format, Vec<usize>), Arc<Weight>>,
}

/// The mapped weights that graphs have used.
pub(crate) struct Weights {
    /// Takes the place of each buffer's own function, and must call [`forget`](Self::forget).
    on_free: Free,
    prepares: AtomicBool,
    buffers: Mutex<HashMap<Object, Buffer>>,
    generation: AtomicU64,
}

impl Weights {
    /// It finds no weights until it is told to.
    pub(crate) fn new(on_free: Free) -> Self {
        Self { on_free, prepares: false.into(), buffers: Mutex::default(), generation: 0.into() }
    }

    pub(crate) fn set_prepares(&self, prepares: bool) {
        self.prepares.store(prepares, Relaxed);
    }

    /// Whether a large matrix of a model's would have had a copy, had the program mapped it.
    pub(crate) fn is_unmapped(&self, host: &Host, tensor: Tensor<'_>) -> bool {
        let is_large = tensor.span().addresses().len() >= 1 << 20;
        // SAFETY: the buffer is a live tensor's.
        let is_lent = || tensor.buffer().is_some_and(|buffer| unsafe { host.api.lent_memory(buffer) }.is_some());
        self.prepares.load(Relaxed) && is_large && tensor.is_among_weights() && !is_lent()
    }

    /// Changes whenever weights are forgotten, after which others may come to lie at their addresses.
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// The place for a copy of a tensor with `rank` axes, if it may have one.
    pub(crate) fn find(&self, host: &Host, tensor: Tensor<'_>, rank: usize) -> Option<Arc<Weight>> {
        // Views of parts could ask for any number of copies.
        let is_whole = tensor.owner().span() == tensor.span();
        let buffer = tensor.buffer().filter(|_| self.prepares.load(Relaxed) && is_whole && tensor.is_packed())?;
        // SAFETY: the buffer is a live tensor's.
        let addresses = unsafe { host.api.lent_memory(buffer) }?;
        let mut buffers = lock(&self.buffers);
        let known = buffers.entry(buffer).or_insert_with(|| Buffer {
            // SAFETY: nothing frees a buffer while a graph uses it.
            free: unsafe { host.cpu.free_buffer.replace(buffer, self.on_free) },
            mapping: system::is_read_only_file(addresses.clone())
                .then(|| Arc::new(Mapping { addresses, released: Once::new() })),
            weights: HashMap::new(),
        });
        let (span, format, bytes) = (tensor.span(), tensor.format()?, tensor.span().addresses());
        let holds_it =
            |mapping: &Arc<Mapping>| mapping.addresses.start <= bytes.start && bytes.end <= mapping.addresses.end;
        let mapping = known.mapping.clone().filter(holds_it)?;
        let shape: Vec<_> = tensor.lengths()[..rank].iter().rev().copied().collect();
        let entry = known.weights.entry((span, format, shape.clone()));
        Some(
            entry
                .or_insert_with(|| Arc::new(Weight { mapping, bytes, format, shape, state: Mutex::default() }))
                .clone(),
        )
    }

    /// Drops the copies of a buffer that is being freed. Gives the function that would have freed it.
    pub(crate) fn forget(&self, buffer: Object) -> Option<Free> {
        let known = lock(&self.buffers).remove(&buffer)?;
        self.generation.fetch_add(1, Relaxed);
        for weight in known.weights.values() {
            weight.drop_copy();
        }
        known.free
    }

    /// Drops copies of at least `bytes`, or all that there are, for good. Gives whether there were any.
    pub(crate) fn give_up(&self, bytes: usize) -> bool {
        let (buffers, mut freed) = (lock(&self.buffers), 0);
        for weight in buffers.values().flat_map(|buffer| buffer.weights.values()) {
            if let Some(copy) = weight.drop_copy() {
                if copy.locked.is_some() {
                    system::lock(weight.bytes.clone());
                }
                freed += weight.bytes.len();
                if freed >= bytes {
                    break;
                }
            }
        }
        freed > 0
    }
}

#[derive(Default)]
enum State {
    #[default]
    Untried,
    Copied(Arc<WeightCopy>),
    InFile,
}

pub(crate) struct WeightCopy {
    pub(crate) prepared: Prepared,
    /// Its addresses, if it has taken over the lock of the file's pages.
    locked: Option<Range<usize>>,
}

impl Drop for WeightCopy {
    fn drop(&mut self) {
        self.locked.iter().cloned().for_each(system::unlock);
    }
}

/// A tensor in a mapped file.
pub(crate) struct Weight {
    mapping: Arc<Mapping>,
    bytes: Range<usize>,
    format: Format,
    /// Outermost first.
    shape: Vec<usize>,
    state: Mutex<State>,
}

/// The bytes of a [`Weight`], while it is being prepared.
struct Mapped(Range<usize>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller of `prepare` keeps the mapping in place, and nothing can write it.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.0.start), self.0.len()) }
    }
}

impl Weight {
    pub(crate) fn copy(&self) -> Option<Arc<WeightCopy>> {
        match &*lock(&self.state) {
            State::Copied(copy) => Some(copy.clone()),
            State::Untried | State::InFile => None,
        }
    }

    pub(crate) fn is_untried(&self) -> bool {
        matches!(*lock(&self.state), State::Untried)
    }

    fn drop_copy(&self) -> Option<Arc<WeightCopy>> {
        match mem::replace(&mut *lock(&self.state), State::InFile) {
            State::Copied(copy) => Some(copy),
            State::Untried | State::InFile => None,
        }
    }

    /// `None` if a copy gains nothing or does not fit.
    ///
    /// # Safety
    ///
    /// The buffer is live.
    unsafe fn make_copy(&self, dispatcher: &Dispatcher) -> Option<WeightCopy> {
        let start = self.bytes.start;
        // SAFETY: the range lies in a live mapping of a read-only file.
        let release = move |part: Range<usize>| unsafe { system::release(start + part.start..start + part.end) };
        let source = kernel_dispatch::Weights::new(self.format, Mapped(self.bytes.clone()), &self.shape).ok()?;
        let source = source.with_release(release);
        // Anything else would still refer to the file, or be no better than it.
        let is_reordered = |copy: &Prepared| WeightsRef::from(copy).key().layout() == Layout::Prepared;
        system::set_apart(self.bytes.clone());
        let copy = if system::is_locked(self.bytes.clone()) {
            let size = dispatcher.prepared_size(self.format, &self.shape).ok().filter(|&size| fits(size))?;
            let memory = AlignedBytes::zeroed(size).ok()?;
            let addresses = addresses_of::<[u8]>(&memory);
            let prepared = dispatcher.prepare_into(source.view(), memory).ok().filter(is_reordered)?;
            self.move_lock(WeightCopy { prepared, locked: Some(addresses) })?
        } else {
            // llama.cpp makes all of a model's file resident, though it reads few rows of the embeddings.
            // SAFETY: as above.
            self.mapping.released.call_once(|| unsafe { system::release(self.mapping.addresses.clone()) });
            WeightCopy { prepared: dispatcher.prepare(&source).ok().filter(is_reordered)?, locked: None }
        };
        source.release();
        Some(copy)
    }

    /// The program asked that these weights stay in memory. If the copy cannot, the file's pages do.
    fn move_lock(&self, copy: WeightCopy) -> Option<WeightCopy> {
        system::unlock(self.bytes.clone());
        if copy.locked.clone().is_some_and(system::lock) {
            return Some(copy);
        }
        drop(copy);
        system::lock(self.bytes.clone());
        None
    }
}

fn fits(bytes: usize) -> bool {
    spare_memory().is_none_or(|spare| bytes as u64 <= spare)
}

/// Copies weights into the kernels' order, on the dispatcher's threads. Gives whether there was memory for all.
///
/// If there is not, experts stay in the file. Each token reads only a few, and the system's cache keeps the popular
/// ones, which copies of the first layers would push out.
///
/// # Safety
///
/// Their buffers are live.
pub(crate) unsafe fn prepare(weights: &[Arc<Weight>], dispatcher: &Dispatcher) -> bool {
    let all_fit = fits(weights.iter().map(|weight| weight.bytes.len()).sum());
    for weight in weights {
        let mut state = lock(&weight.state);
        if matches!(*state, State::Untried) {
            // SAFETY: the caller's promise.
            let copy = (all_fit || weight.shape.len() == 2).then(|| unsafe { weight.make_copy(dispatcher) });
            *state = copy.flatten().map(Arc::new).map_or(State::InFile, State::Copied);
        }
    }
    all_fit
}
