//! A layer's keys and values, and attention over them.

mod fused;
mod options;
mod step;
mod unfused;

use candle_core::{Result, Tensor, bail};
use kernel_dispatch::Format;

use self::fused::Fused;
use self::options::Options;
use self::step::Step;
use self::unfused::Unfused;
use crate::fallback;
use crate::runtime::Choice;
use crate::tensor::is_served;

/// One layer's keys and values, with fused attention over them. It takes its sizes from the first call, and grows
/// without moving what it holds. A clone is a copy.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use kernel_candle::KvCache;
///
/// // The keys are equal, so a token gets the mean of the values that it sees.
/// let ones = Tensor::ones((1, 1, 1, 4), DType::F32, &Device::Cpu)?;
/// let mut cache = KvCache::new();
/// cache.attend(&ones, &ones, &(&ones * 10.0)?)?;
/// let mixed = cache.attend(&ones, &ones, &(&ones * 30.0)?)?;
/// assert_eq!(mixed.flatten_all()?.to_vec1::<f32>()?, [20.0; 4]);
/// assert_eq!(cache.current_seq_len(), 2);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct KvCache {
    dispatcher: Choice,
    format: Option<Format>,
    options: Options,
    /// The first call's [sizes](Step::sizes), and the positions.
    store: Option<([usize; 4], Store)>,
}

#[derive(Clone, Debug)]
enum Store {
    Fused(Fused),
    Unfused(Unfused),
}

impl KvCache {
    /// An empty cache, which will store keys and values in the type that they first come in.
    pub fn new() -> Self {
        Self { dispatcher: Choice::current(), format: None, options: Options::default(), store: None }
    }

    /// Stores keys and values in one of [these formats](kernel_dispatch::KvCache::FORMATS), such as F16 or Q8_0. It
    /// takes effect in a new or [reset](Self::reset) cache, and not on a GPU.
    pub fn with_format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Multiplies the scores by this, rather than by `1 / √length`.
    pub fn with_scale(mut self, scale: f32) -> Self {
        self.options.scale = Some(scale);
        self
    }

    /// Hides the positions that are `size` or more from a token's own. The cache still holds them.
    pub fn with_window(mut self, size: usize) -> Self {
        self.options.window = Some(size);
        self
    }

    /// Replaces each scaled score `s` with `cap · tanh(s / cap)`.
    pub fn with_soft_cap(mut self, cap: f32) -> Self {
        self.options.soft_cap = Some(cap);
        self
    }

    /// Appends `k` and `v`, and gives `softmax(scale · q·kᵀ) · v`, in which a token sees its own position and those
    /// before it. No gradient flows through it.
    ///
    /// `q` is `[batch, heads, tokens, length]`, and `k` and `v` are `[batch, key heads, tokens, their length]`: do not
    /// repeat them for grouped heads. The result is `[batch, heads, tokens, value length]`, laid out so that
    /// `transpose(1, 2)` makes it contiguous.
    ///
    /// # Errors
    ///
    /// If a shape or an option does not suit the others, or memory runs out. The cache then holds what it held before.
    pub fn attend(&mut self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        self.step(Step { q, k, v, mask: None })
    }

    /// As [`attend`](Self::attend), but `mask` says what a token sees, as for a padded batch: nothing else hides the
    /// later positions. It is added to the scores, −∞ hides, and a token that sees nothing gives zeros.
    ///
    /// It holds floats and broadcasts to `[batch, 1, tokens, positions]`, where the positions include the new ones.
    pub fn attend_with_mask(&mut self, q: &Tensor, k: &Tensor, v: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (batch, _, tokens, _) = q.dims4()?;
        let shape = [batch, 1, tokens, self.current_seq_len().saturating_add(tokens)];
        if !mask.dtype().is_float() {
            bail!("the mask is added to the scores, so it must hold floats, not {}", mask.dtype().as_str())
        }
        let Ok(mask) = mask.broadcast_as(&shape) else {
            bail!(
                "the mask is {:?}, which does not broadcast to [batch, 1, tokens, positions] = {shape:?}",
                mask.dims()
            )
        };
        self.step(Step { q, k, v, mask: Some(&mask.squeeze(1)?) })
    }

    /// The number of positions.
    pub fn current_seq_len(&self) -> usize {
        match &self.store {
            None => 0,
            Some((_, Store::Fused(store))) => store.len(),
            Some((_, Store::Unfused(store))) => store.len(),
        }
    }

    /// Keeps the first `len` positions, or all if there are fewer. The memory stays, for later tokens.
    pub fn truncate(&mut self, len: usize) {
        match &mut self.store {
            None => {}
            Some((_, Store::Fused(store))) => store.truncate(len),
            Some((_, Store::Unfused(store))) => store.truncate(len),
        }
    }

    /// Frees all positions. The next call may have other sizes.
    pub fn reset(&mut self) {
        self.store = None;
    }

    fn step(&mut self, step: Step<'_>) -> Result<Tensor> {
        step.check()?;
        let (len, is_new) = (self.current_seq_len(), self.store.is_none());
        let store = match &mut self.store {
            Some((sizes, store)) if *sizes == step.sizes() => store,
            Some((sizes, _)) => bail!(
                "the cache has [batch, key heads, length, value length] = {sizes:?}, not {:?}; reset it first",
                step.sizes()
            ),
            none => &mut none.insert((step.sizes(), Store::new(step, self.format)?)).1,
        };
        let result = match store {
            Store::Fused(store) => self.dispatcher.get().and_then(|on| store.attend(step, &self.options, on)),
            Store::Unfused(store) => store.attend(step, &self.options),
        };
        result.inspect_err(|_| if is_new { self.reset() } else { self.truncate(len) })
    }
}

impl Default for KvCache {
    fn default() -> Self {
        Self::new()
    }
}

impl Store {
    fn new(step: Step<'_>, format: Option<Format>) -> Result<Self> {
        let Some(foreign) = [step.q, step.k, step.v].into_iter().find(|tensor| !is_served(tensor)) else {
            return Ok(Self::Fused(Fused::new(step, format)?));
        };
        let (dtype, device) = (foreign.dtype().as_str(), foreign.device().location());
        fallback::trace("KvCache", format_args!("an operand is {dtype} on {device:?}"));
        Ok(Self::Unfused(Unfused::default()))
    }
}
