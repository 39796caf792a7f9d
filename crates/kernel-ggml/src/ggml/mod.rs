//! The ggml that is running, known only through its exported C functions.
//!
//! The layout of a tensor is written down in `raw.rs`, and `layout.rs` checks each field against ggml's own functions.
//! All else is asked or found by trial: the numbers of operations and types, and the slots of ggml's tables.

// Each line uses only the lines below it.
mod program; // changed lists of nodes, for ggml to compute
mod shape; // recognising a graph
mod team; // ggml's threads as an executor

mod graph; // safe views of graphs and tensors
mod host; // all that is known of this ggml

mod cpu; // the CPU backend and its slots
mod layout;
mod sketch; // small graphs of our own
mod slot;

mod api;
mod raw;

pub(crate) use api::{Api, Level};
pub(crate) use cpu::{Backend, Cpu, Free, Status, Supports};
pub(crate) use graph::{Graph, Known, Operand, Span, Tensor};
pub(crate) use host::Host;
pub(crate) use program::{Entry, Program, Templates};
pub(crate) use raw::{Object, Raw};
pub(crate) use shape::Shape;
pub(crate) use sketch::{Handle, Sketch};
pub(crate) use team::{GgmlThreads, Thread};
