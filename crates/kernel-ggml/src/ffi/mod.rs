//! All that touches ggml's memory and threads, and so all the `unsafe` code.

mod entry;
mod node;
mod pages;
mod shim;
mod team;
mod weight;

pub(crate) use node::{Kind, Memory, Node, Tensor};
pub(crate) use team::GgmlThreads;
