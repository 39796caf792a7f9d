//! ggml's tensors, buffers and threads, behind types that the rest of the crate can use safely.

mod node;
mod pages;
mod team;
mod weight;

pub(crate) use node::{Kind, Memory, Node, Tensor};
pub(crate) use team::{GgmlThreads, Thread, together};
pub(crate) use weight::{Arena, Weight};
