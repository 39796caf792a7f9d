//! The short causal convolution that stands before a recurrence.

#[allow(unsafe_code)]
mod call;
mod family;
mod inputs;

pub use call::{ChannelTokens, Channels, ConvolutionCall};
pub use family::ConvolutionFamily;
pub use inputs::Convolution;
