//! The engine's one error type.

/// Why a model could not be loaded or run. Text from the file is escaped in every message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// The model needs something that this engine does not have.
    #[error("{found} is not supported: this engine has {supported}")]
    Unsupported { found: String, supported: &'static str },
    /// The model's metadata and tensors contradict each other.
    #[error("the model is malformed: {0}")]
    Malformed(String),
    /// A token id is outside the vocabulary.
    #[error("token id {id} is out of range: the vocabulary has {vocabulary} tokens")]
    UnknownToken { id: u32, vocabulary: usize },
    /// Text cannot be turned into tokens.
    #[error("the text cannot be tokenised: {0}")]
    Text(String),
    /// There are more tokens than the model or the session has room for.
    #[error("{tokens} tokens do not fit a context of {context}")]
    ContextFull { tokens: usize, context: usize },
    /// The buffer for logits does not suit the call.
    #[error("{values} logits are not whole rows of {vocabulary} for at most {tokens} tokens")]
    Logits { values: usize, vocabulary: usize, tokens: usize },
    /// The cache cannot hold this model's keys and values in this format.
    #[error("heads of {head_len} values cannot be cached as {format}; use one of {usable:?}")]
    CacheFormat { format: kernel_dispatch::Format, head_len: usize, usable: Vec<kernel_dispatch::Format> },
    /// The allocator refused, or the memory is not there.
    #[error("could not allocate {bytes} bytes; use fewer tokens")]
    OutOfMemory { bytes: usize },
    /// The file could not be read.
    #[error(transparent)]
    File(#[from] kernel_gguf::GgufError),
    /// A product or attention failed.
    #[error(transparent)]
    Kernel(#[from] kernel_dispatch::Error),
}
