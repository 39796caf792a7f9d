//! Graphs of products over borrowed memory. ggml aborts on a bad argument, so every one is checked here first.

use std::ffi::c_int;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::null_mut;

use kernel_api::{Error, Scope, TensorView};

use super::api::{F32, Handle, I32};
use super::library::Ggml;
use super::memory::{Buffer, Context, Repacked};
use super::shapes::{check_size, matrices_of, repeats_an_expert, strides_of};
use crate::error::{failed, require};

/// The weights' memory and their view, the activations, the ids and the result.
const TENSORS_PER_PRODUCT: usize = 5;

/// The weights of one product: `[n, k]`, or a stack of such matrices.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Rows in file order, read where they lie.
    InPlace(TensorView<'a>),
    /// One of ggml's own layouts.
    Repacked(&'a Repacked),
}

/// Products that ggml computes in one run.
pub struct Graph<'a> {
    pub(super) ggml: &'static Ggml,
    pub(super) handle: Handle,
    pub(super) context: Context,
    pub(super) buffers: Vec<Buffer>,
    room: usize,
    /// Invariant, so that every operand outlives the graph.
    operands: PhantomData<&'a mut &'a [u8]>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(ggml: &'static Ggml, products: u16) -> Result<Self, Error> {
        let room = usize::from(products);
        let tensors = room.max(1) * TENSORS_PER_PRODUCT;
        let context = Context::new(ggml, tensors)?;
        // SAFETY: the context has room for a graph of this size.
        let handle = unsafe { (ggml.base.new_graph_custom)(context.handle, tensors, false) };
        Ok(Self { ggml, handle, context, buffers: Vec::new(), room, operands: PhantomData })
    }

    /// Adds `y[batch, m, n] = x[batch, m, k] · wᵀ`, where each matrix of a stack serves an equal run of the batch.
    pub fn matmul(&mut self, w: Source<'a>, x: &'a [f32], batch: usize, y: &'a mut [f32]) -> Result<(), Error> {
        let [matrices, n, k] = shape_of(&w)?;
        let m = x.len() / k / batch.max(1);
        require(batch > 0 && batch.is_multiple_of(matrices), "the matrices do not divide the batch")?;
        require(m > 0 && x.len() == batch * m * k, "the activations are not whole rows")?;
        require(!matches!(w, Source::Repacked(w) if w.stacked), "the weights were repacked for indexed products")?;
        check_output(batch * m, [matrices, n, k], y)?;
        self.reserve()?;
        // SAFETY: the shapes multiply, each slice has its tensor's size, and the graph has room.
        unsafe {
            let (w, x) = (self.weights(w)?, self.input(F32, [batch, m, k], bytemuck::cast_slice(x))?);
            self.finish((self.ggml.base.mul_mat)(self.context.handle, w, x), y)
        }
    }

    /// Adds `y[token, slot] = x[token, slot] · w[ids[token, slot]]ᵀ`, with `used` slots a token. `x` has a row for
    /// each token or for each slot.
    pub fn indexed(
        &mut self,
        w: Source<'a>,
        x: &'a [f32],
        (ids, used): (&'a [u32], usize),
        y: &'a mut [f32],
    ) -> Result<(), Error> {
        let [experts, n, k] = shape_of(&w)?;
        require(!ids.is_empty() && ids.len().is_multiple_of(used), "the ids are not whole tokens")?;
        require(ids.iter().all(|&id| (id as usize) < experts), "an id is out of range")?;
        require(!repeats_an_expert(ids, used), "a token repeats an expert")?;
        require(!matches!(w, Source::Repacked(w) if !w.stacked), "the weights were repacked for plain products")?;
        check_output(ids.len(), [experts, n, k], y)?;
        let tokens = ids.len() / used;
        let slots = if x.len() == tokens * k { 1 } else { used };
        require(x.len() == tokens * slots * k, "the activations have a row for neither each token nor each slot")?;
        self.reserve()?;
        // SAFETY: the shapes multiply, the ids are in range, each slice has its tensor's size, and the graph has room.
        unsafe {
            let (w, x) = (self.weights(w)?, self.input(F32, [tokens, slots, k], bytemuck::cast_slice(x))?);
            let ids = self.input(I32, [1, tokens, used], bytemuck::cast_slice(ids))?;
            self.finish((self.ggml.base.mul_mat_id)(self.context.handle, w, x, ids), y)
        }
    }

    /// Computes every product on ggml's own threads. Its work buffer comes from `scope`, where running out of memory
    /// is an error and not an abort.
    pub fn compute(&mut self, threads: usize, scope: &mut Scope) -> Result<(), Error> {
        let threads = threads.clamp(1, self.ggml.max_threads) as c_int;
        // SAFETY: the graph holds checked products only. With no pool, ggml makes one for the run.
        let mut plan = unsafe { (self.ggml.cpu.graph_plan)(self.handle, threads, null_mut()) };
        scope.with_scratch(plan.work_size, |work: &mut [u8], _| {
            plan.work_data = work.as_mut_ptr();
            // SAFETY: the plan is this graph's, with the buffer that it asks for. The operands are still borrowed.
            match unsafe { (self.ggml.cpu.graph_compute)(self.handle, &raw mut plan) } {
                0 => Ok(()),
                status => Err(failed(format!("ggml could not compute the product (status {status})"))),
            }
        })
    }

    fn reserve(&mut self) -> Result<(), Error> {
        self.room = self.room.checked_sub(1).ok_or_else(|| failed("the graph is full"))?;
        Ok(())
    }

    /// # Safety
    ///
    /// The context has room for two tensors.
    pub(super) unsafe fn weights(&mut self, source: Source<'a>) -> Result<Handle, Error> {
        let view = match source {
            Source::InPlace(view) => view,
            Source::Repacked(w) => {
                // SAFETY: the buffer was filled as a tensor of this type and shape, and outlives the graph.
                return unsafe { w.buffer.place(self.context.tensor(self.ggml.type_of(w.format)?, w.shape)) };
            }
        };
        let (format, [matrix_stride, row_stride]) = (view.format(), strides_of(&view)?);
        let [matrices, n, k] = matrices_of(view.shape())?.map(|len| len as i64);
        let values = view.bytes().len() / format.block_bytes() * format.block_len();
        // SAFETY: the bytes are whole blocks of a known type. They cover the view, and are no fewer than its values
        // would take without gaps, which is what ggml asserts.
        unsafe {
            let all = self.input(self.ggml.type_of(format)?, [1, 1, values], view.bytes())?;
            Ok((self.ggml.base.view_3d)(self.context.handle, all, k, n, matrices, row_stride, matrix_stride, 0))
        }
    }

    /// # Safety
    ///
    /// The context has room, the type is known, and `bytes` has the size of the shape. ggml never writes to an input.
    unsafe fn input(&mut self, number: u32, shape: [usize; 3], bytes: &'a [u8]) -> Result<Handle, Error> {
        let buffer = Buffer::around(self.ggml, bytes.as_ptr().cast_mut(), bytes.len())?;
        // SAFETY: the caller's. The graph keeps the buffer and borrows its memory.
        let tensor = unsafe { buffer.place(self.context.tensor(number, shape)) };
        self.buffers.push(buffer);
        tensor
    }

    /// # Safety
    ///
    /// `product` is a new tensor of this context, with the size of `y`.
    unsafe fn finish(&mut self, product: Handle, y: &'a mut [f32]) -> Result<(), Error> {
        let bytes = size_of_val(y);
        let buffer = Buffer::around(self.ggml, y.as_mut_ptr().cast(), bytes)?;
        // SAFETY: the caller's. The graph keeps the buffer and borrows its memory mutably.
        unsafe { (self.ggml.base.build_forward_expand)(self.handle, buffer.place(product)?) };
        self.buffers.push(buffer);
        Ok(())
    }
}

impl fmt::Debug for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("room", &self.room).finish_non_exhaustive()
    }
}

fn shape_of(source: &Source<'_>) -> Result<[usize; 3], Error> {
    let shape = match source {
        Source::InPlace(view) => matrices_of(view.shape())?,
        Source::Repacked(repacked) => repacked.shape,
    };
    require(!shape.contains(&0), "ggml takes no empty weights").map(|()| shape)
}

fn check_output(rows: usize, shape: [usize; 3], y: &[f32]) -> Result<(), Error> {
    check_size(rows, &shape)?;
    require(y.len() == rows * shape[1], "the output has another size than the product")
}
