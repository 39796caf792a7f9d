//! Causal attention, in the two ways that llama.cpp builds it.

use std::fmt;

use kernel_api::{AlignedBytes, Attention, AttentionInputs, Error, Format, KvCache, Scope, TensorView};

use super::api::Handle;
use super::graph::{Graph, Source};
use super::library::Ggml;
use super::memory::Buffer;
use super::shapes::check_size;
use crate::error::{failed, require};

type Fused = unsafe extern "C" fn(Handle, Handle, Handle, Handle, Handle, f32, f32, f32) -> Handle;
type SoftMax = unsafe extern "C" fn(Handle, Handle, Handle, f32, f32) -> Handle;
type Contiguous = unsafe extern "C" fn(Handle, Handle) -> Handle;

/// Room for the twelve tensors of the unfused graph.
const PRODUCTS: u16 = 3;
/// Older versions of ggml abort unless the mask's rows are padded to a multiple of this.
const MASK_ROWS: usize = 64;

/// One call of causal attention, with the memory for its mask, its steps and its output.
pub struct AttentionGraph<'a> {
    graph: Graph<'a>,
    /// What the graph's own tensors lie in, with the output last.
    memory: Vec<AlignedBytes>,
}

impl<'a> AttentionGraph<'a> {
    pub(crate) fn new(ggml: &'static Ggml, operands: [TensorView<'a>; 3], fused: bool) -> Result<Self, Error> {
        let [queries, keys, values] = operands;
        let attention = Attention::new(keys, values).causal();
        let inputs = AttentionInputs::new(queries, &attention)?;
        inputs.require_rows()?;
        require(operands.iter().all(|operand| !operand.shape().contains(&0)), "ggml takes no empty operands")?;
        let known = [keys, values].iter().all(|operand| KvCache::FORMATS.contains(&operand.format()));
        require(known, "the keys or the values are not in a format for caches")?;
        require(fused || values.format().is_dense(), "ggml's unfused attention needs dense values")?;
        let rows = inputs.tokens().next_multiple_of(MASK_ROWS).saturating_mul(inputs.heads());
        check_size(rows, &[inputs.positions(), inputs.length(), inputs.value_length()])?;

        let mut this = Self { graph: Graph::new(ggml, PRODUCTS)?, memory: Vec::new() };
        let by_head = |operand: TensorView<'a>| operand.transpose(0, 1).map(Source::InPlace);
        // SAFETY: the operands suit each other, as checked above, and the context has room for either graph.
        unsafe {
            let (queries, keys) = (this.graph.weights(by_head(queries)?)?, this.graph.weights(by_head(keys)?)?);
            let result = if fused {
                let (values, mask) = (this.graph.weights(by_head(values)?)?, this.mask(&inputs, Format::F16)?);
                let attend: Fused = function(ggml, "ggml_flash_attn_ext")?;
                attend(this.graph.context.handle, queries, keys, values, mask, inputs.scale(), 0.0, 0.0)
            } else {
                this.unfused(&inputs, queries, keys, &values)?
            };
            this.place(&[result], floats(inputs.tokens() * inputs.heads() * inputs.value_length())?)?;
            (ggml.base.build_forward_expand)(this.graph.handle, result);
        }
        Ok(this)
    }

    /// Computes `[tokens, heads, value length]` on ggml's own threads.
    pub fn compute(&mut self, threads: usize, scope: &mut Scope) -> Result<&[f32], Error> {
        self.graph.compute(threads, scope)?;
        Ok(bytemuck::cast_slice(&self.memory[self.memory.len() - 1]))
    }

    /// Two products with a softmax in place between them, over a transposed copy of the values.
    ///
    /// # Safety
    ///
    /// The tensors are those of `inputs` with the heads outermost, the values are dense, and the context has room.
    unsafe fn unfused(
        &mut self,
        inputs: &AttentionInputs<'_>,
        queries: Handle,
        keys: Handle,
        values: &TensorView<'_>,
    ) -> Result<Handle, Error> {
        let (ggml, context) = (self.graph.ggml, self.graph.context.handle);
        let (tokens, heads, len) = (inputs.tokens(), inputs.heads(), inputs.value_length());
        // SAFETY: the caller's. The signatures are those in ggml.h, and each tensor gets memory of its own size.
        unsafe {
            let soft_max: SoftMax = function(ggml, "ggml_soft_max_ext")?;
            let contiguous: Contiguous = function(ggml, "ggml_cont")?;
            let scores = (ggml.base.mul_mat)(context, keys, queries);
            let weights = soft_max(context, scores, self.mask(inputs, Format::F32)?, inputs.scale(), 0.0);
            self.place(&[scores, weights], floats(heads * tokens * inputs.positions())?)?;

            let shape = [inputs.key_heads(), len, inputs.positions()];
            let columns = self.graph.context.tensor(ggml.type_of(values.format())?, shape);
            self.place(&[columns], positions_last(values)?)?;
            let mixed = (ggml.base.mul_mat)(context, columns, weights);
            self.place(&[mixed], floats(heads * tokens * len)?)?;
            let row = len * size_of::<f32>();
            let by_token =
                (ggml.base.view_3d)(context, mixed, len as i64, heads as i64, tokens as i64, tokens * row, row, 0);
            Ok(contiguous(context, by_token))
        }
    }

    /// # Safety
    ///
    /// The format is F16 or F32, and the context has room.
    unsafe fn mask(&mut self, inputs: &AttentionInputs<'_>, format: Format) -> Result<Handle, Error> {
        let (rows, positions) = (inputs.tokens().next_multiple_of(MASK_ROWS), inputs.positions());
        let mut bytes = AlignedBytes::zeroed((rows * positions).saturating_mul(format.block_bytes()))?;
        let mut row = vec![f32::NEG_INFINITY; positions];
        for (token, bytes) in bytes.chunks_exact_mut(positions * format.block_bytes()).take(inputs.tokens()).enumerate()
        {
            row[inputs.visible(token)].fill(0.0);
            format.encode(&row, bytes)?;
        }
        let number = self.graph.ggml.type_of(format)?;
        // SAFETY: the caller's, and the bytes have the tensor's size.
        unsafe {
            let mask = self.graph.context.tensor(number, [1, rows, positions]);
            self.place(&[mask], bytes).map(|()| mask)
        }
    }

    /// # Safety
    ///
    /// Each tensor is a new one of this graph's, with the size of `bytes`.
    unsafe fn place(&mut self, tensors: &[Handle], bytes: AlignedBytes) -> Result<(), Error> {
        let index = self.memory.len();
        self.memory.push(bytes);
        let bytes = &mut self.memory[index];
        let buffer = Buffer::around(self.graph.ggml, bytes.as_mut_ptr(), bytes.len())?;
        // SAFETY: the caller's. The graph keeps the buffer, and is dropped before the memory.
        let placed = tensors.iter().try_for_each(|&tensor| unsafe { buffer.place(tensor) }.map(drop));
        self.graph.buffers.push(buffer);
        placed
    }
}

impl fmt::Debug for AttentionGraph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttentionGraph").finish_non_exhaustive()
    }
}

/// # Safety
///
/// `F` is the function's signature.
unsafe fn function<F: Copy>(ggml: &Ggml, name: &str) -> Result<F, Error> {
    // SAFETY: the caller's.
    unsafe { ggml.library.function(name) }.ok_or_else(|| failed(format!("ggml has no {name}")))
}

fn floats(len: usize) -> Result<AlignedBytes, Error> {
    AlignedBytes::zeroed(len.saturating_mul(size_of::<f32>()))
}

/// Copies dense `[positions, key heads, length]`, whose rows have no gaps, to `[key heads, length, positions]`.
fn positions_last(values: &TensorView<'_>) -> Result<AlignedBytes, Error> {
    let (shape, size) = (values.shape(), values.format().block_bytes());
    let (positions, key_heads, len) = (shape[0], shape[1], shape[2]);
    let mut copy = AlignedBytes::zeroed(shape.iter().copied().fold(size, usize::saturating_mul))?;
    for (index, row) in (0..positions * key_heads).map_while(|index| values.row(index)).enumerate() {
        let (position, key_head) = (index / key_heads, index % key_heads);
        for (element, bytes) in row.chunks_exact(size).enumerate() {
            copy[((key_head * len + element) * positions + position) * size..][..size].copy_from_slice(bytes);
        }
    }
    Ok(copy)
}
