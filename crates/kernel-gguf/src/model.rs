//! An open model.

use std::fmt;
use std::ops::Range;
#[cfg(any(unix, windows))]
use std::path::Path;
use std::sync::Arc;

use kernel_api::{Format, TensorView, Weights};

use crate::error::{ErrorKind, GgufError, within};
#[cfg(any(unix, windows))]
use crate::files::{self, Files};
use crate::limits::{MAX_ARRAY_LEN, MAX_RANK};
use crate::metadata::Metadata;
use crate::scale;
use crate::shards::{self, InMemory, Index, Source};
use crate::tensor::TensorInfo;

/// A file's bytes, which a [`Gguf`] shares with the tensors that it hands out.
#[derive(Clone)]
pub struct SharedBytes(Owner);

#[derive(Clone)]
struct Owner {
    bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    /// Only a mapping that this crate made can give pages back. Other bytes may be all that there is of them.
    release: Option<Arc<dyn Fn(Range<usize>) + Send + Sync>>,
}

impl SharedBytes {
    fn held(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self(Owner { bytes: Arc::new(bytes), release: None })
    }

    #[cfg(any(unix, windows))]
    fn mapped(mapping: crate::mapping::Mapping) -> Self {
        let mapping = Arc::new(mapping);
        Self(Owner { bytes: mapping.clone(), release: Some(Arc::new(move |bytes| mapping.release(bytes))) })
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        (*self.0.bytes).as_ref()
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBytes({} bytes)", self.as_ref().len())
    }
}

/// A GGUF model whose header has been checked. Clones share its bytes.
///
/// A plain `Gguf` owns its bytes, and a `Gguf<&[u8]>` borrows them.
#[derive(Clone)]
pub struct Gguf<B = SharedBytes> {
    /// Never empty.
    shards: Vec<B>,
    index: Arc<Index>,
}

#[cfg(any(unix, windows))]
impl Gguf {
    /// Maps a file. For a split model, give the first shard: the others are found beside it.
    ///
    /// # If the file changes
    ///
    /// A mapped file must stay as it is until the model and all its tensors are dropped. Writing to it is undefined
    /// behaviour, and shortening it kills the process (`SIGBUS` on Unix). Deleting it, or renaming another file over
    /// it, is harmless. Use [`read`](Self::read) for files that you cannot vouch for in this way.
    ///
    /// # Errors
    ///
    /// If a file cannot be mapped, or is not a whole and consistent GGUF file within the [`limits`](crate::limits).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, GgufError> {
        Self::owning(&mut Files::new(path.as_ref(), files::map), SharedBytes::mapped)
    }

    /// Like [`open`](Self::open), but reads the files into memory, so that nothing done to them later can matter.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the memory cannot be had. Every header is checked before any tensor is read.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, GgufError> {
        shards::join(&mut Files::new(path.as_ref(), files::read_header))?;
        Self::owning(&mut Files::new(path.as_ref(), files::read_whole), SharedBytes::held)
    }
}

impl Gguf {
    /// Takes a whole file without copying it: a `Vec<u8>`, a `&'static [u8]` or a mapping of your own.
    ///
    /// # Errors
    ///
    /// If the bytes are not a whole and consistent GGUF file within the [`limits`](crate::limits).
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, GgufError> {
        Self::from_shards(vec![bytes])
    }

    /// Takes the files of a split model, in order, without copying them.
    ///
    /// # Errors
    ///
    /// As for [`from_bytes`](Self::from_bytes), and if these are not exactly the shards of one model.
    pub fn from_shards(files: Vec<impl AsRef<[u8]> + Send + Sync + 'static>) -> Result<Self, GgufError> {
        let given = files.len() as u64;
        let model = Self::owning(&mut InMemory(files.into_iter()), SharedBytes::held)?;
        shards::expect("the number of files", given, model.shards.len() as u64)?;
        Ok(model)
    }

    fn owning<S: Source>(source: &mut S, share: fn(S::Bytes) -> SharedBytes) -> Result<Self, GgufError> {
        let (shards, index) = shards::join(source)?;
        Ok(Self { shards: shards.into_iter().map(share).collect(), index: index.into() })
    }

    /// A tensor, without copying. It keeps its file's bytes alive, so it may outlive the model.
    ///
    /// If `STEM.weight` has a [scale](Self::scale_of) beside it, as NVFP4 and F8_E4M3 weights do, the weights carry it:
    /// products, prepared forms and decoding all give the model's values.
    ///
    /// # Errors
    ///
    /// If the model has no such tensor, or its type or its scale's is unknown. Such a scale cannot be had this way, so
    /// that no program applies it twice: see [`stored_tensor`](Self::stored_tensor).
    pub fn tensor(&self, name: &str) -> Result<Weights, GgufError> {
        let info = self.named(name)?;
        self.scaled(info, info.shape())
    }

    /// Any tensor with the values that the file stores: weights without their scale, or the scale itself.
    ///
    /// # Errors
    ///
    /// If the model has no such tensor, or its type is unknown.
    pub fn stored_tensor(&self, name: &str) -> Result<Weights, GgufError> {
        let info = self.named(name)?;
        self.share(info, info.shape())
    }

    /// Like [`tensor`](Self::tensor), with leading dimensions of 1 added or dropped so that there are `rank` in all.
    ///
    /// To ggml those are all one shape, and it writes the shortest: a matrix of one row has rank 1 in its files.
    ///
    /// # Errors
    ///
    /// As for `tensor`, and if the tensor needs more dimensions, or `rank` is 0 or over the [limit](MAX_RANK).
    pub fn tensor_of_rank(&self, name: &str, rank: usize) -> Result<Weights, GgufError> {
        let info = self.named(name)?;
        format_of(info)?;
        let padded = [&[1; MAX_RANK as usize], info.shape()].concat();
        let (dropped, shape) = padded.split_at(padded.len().saturating_sub(rank));
        if !(1..=MAX_RANK as usize).contains(&rank) || dropped.iter().any(|&len| len != 1) {
            return Err(ErrorKind::WrongRank { name: name.into(), shape: info.shape().into(), rank }.into());
        }
        self.scaled(info, shape)
    }

    fn scaled(&self, info: &TensorInfo, shape: &[usize]) -> Result<Weights, GgufError> {
        let weights = self.share(info, shape)?;
        let Some(factors) = self.factors(info)? else { return Ok(weights) };
        weights.with_scale(factors.clone()).map_err(no_view(info))
    }

    fn share(&self, info: &TensorInfo, shape: &[usize]) -> Result<Weights, GgufError> {
        let SharedBytes(Owner { bytes, release }) = self.shards[info.shard].clone();
        let weights = Weights::shared(format_of(info)?, bytes, info.range().start, shape);
        let weights = weights.map_err(no_view(info))?.named(info.name());
        Ok(match release {
            Some(release) => weights.with_release(move |bytes| release(bytes)),
            None => weights,
        })
    }
}

impl<'a> Gguf<&'a [u8]> {
    /// Borrows a whole file. Its tensors are had through [`view`](Self::view).
    ///
    /// # Errors
    ///
    /// If the bytes are not a whole and consistent GGUF file within the [`limits`](crate::limits).
    pub fn from_slice(bytes: &'a [u8]) -> Result<Self, GgufError> {
        let (shards, index) = shards::join(&mut InMemory([bytes].into_iter()))?;
        Ok(Self { shards, index: index.into() })
    }
}

impl<B: AsRef<[u8]>> Gguf<B> {
    /// The keys and values.
    pub fn metadata(&self) -> Metadata<'_> {
        Metadata::new(&self.index.entries, self.shards[0].as_ref())
    }

    /// Every tensor of every shard, in file order, those of unknown type included.
    pub fn tensors(&self) -> &[TensorInfo] {
        self.index.tensors.items()
    }

    /// The description of a tensor, if the model has it.
    pub fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.index.tensors.get(name)
    }

    /// The `STEM.scale` that belongs to the tensor `STEM.weight`, if it has one value, or one for each expert.
    pub fn scale_of(&self, name: &str) -> Option<&TensorInfo> {
        scale::scale_of(&self.index.tensors, self.info(name)?)
    }

    /// Borrows a tensor, with its [scale](Self::scale_of).
    ///
    /// # Errors
    ///
    /// As for [`tensor`](Gguf::tensor).
    pub fn view(&self, name: &str) -> Result<TensorView<'_>, GgufError> {
        let info = self.named(name)?;
        let view = self.stored_view(info)?;
        view.with_scale(self.factors(info)?.map_or(&[], |factors| factors)).map_err(no_view(info))
    }

    fn stored_view(&self, info: &TensorInfo) -> Result<TensorView<'_>, GgufError> {
        TensorView::new(format_of(info)?, self.bytes_of(info), info.shape()).map_err(no_view(info))
    }

    /// The values of a tensor's scale. It is an error if the tensor is itself a scale.
    fn factors(&self, info: &TensorInfo) -> Result<Option<&Arc<[f32]>>, GgufError> {
        if let Some(weights) = scale::weights_of(&self.index.tensors, info) {
            return Err(ErrorKind::AppliedScale { name: info.name().into(), weights: weights.name().into() }.into());
        }
        let Some(scale) = scale::scale_of(&self.index.tensors, info) else { return Ok(None) };
        if let Some(factors) = scale.factors.get() {
            return Ok(Some(factors));
        }
        let stored = self.stored_view(scale)?;
        let mut factors = vec![
            0.0;
            within("the length of a scale", stored.shape().iter().product::<usize>() as u64, MAX_ARRAY_LEN)?
                as usize
        ];
        stored.decode(&mut factors).map_err(no_view(scale))?;
        Ok(Some(scale.factors.get_or_init(|| factors.into())))
    }

    /// Borrows a tensor's bytes as they are stored. Types that have no format, such as `I32` and `F64`, are had this way.
    ///
    /// # Errors
    ///
    /// If the model has no such tensor, or its [size](TensorInfo::byte_len) is unknown.
    pub fn bytes(&self, name: &str) -> Result<&[u8], GgufError> {
        let info = self.named(name)?;
        info.byte_len().ok_or_else(|| info.unknown_type())?;
        Ok(self.bytes_of(info))
    }

    fn bytes_of(&self, info: &TensorInfo) -> &[u8] {
        self.shards[info.shard].as_ref().get(info.range()).unwrap_or_default()
    }

    fn named(&self, name: &str) -> Result<&TensorInfo, ErrorKind> {
        let nearest = || self.index.tensors.nearest(name).map(String::from);
        self.info(name).ok_or_else(|| ErrorKind::MissingTensor { name: name.into(), nearest: nearest() })
    }
}

fn format_of(info: &TensorInfo) -> Result<Format, ErrorKind> {
    info.format().ok_or_else(|| info.unknown_type())
}

fn no_view(info: &TensorInfo) -> impl Fn(kernel_api::Error) -> GgufError {
    |cause| ErrorKind::View { name: info.name().into(), cause }.into()
}

impl<B> fmt::Debug for Gguf<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gguf")
            .field("shards", &self.shards.len())
            .field("keys", &self.index.entries.items().len())
            .field("tensors", &self.index.tensors.items().len())
            .finish()
    }
}
