//! Which of ggml's operations are taken, and their calls of the dispatcher.
//!
//! Each of ggml's threads decides for itself, so a verdict depends only on the node. It never depends on the number of
//! tokens, or a token's bits would depend on its batch.

mod attention;
mod mask;
mod products;

use kernel_dispatch::{Dispatcher, Error, Format, Scope};

use crate::ffi::{Kind, Memory, Node, Tensor};

/// An error is the reason why an operation stays with ggml.
pub(crate) type Verdict = Result<(), &'static str>;

fn require(condition: bool, otherwise: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn is_f32(tensor: &Tensor) -> bool {
    tensor.format() == Some(Format::F32)
}

pub(crate) fn check(node: &Node) -> Verdict {
    let sources = match node.kind {
        Kind::Product => products::check(node).map(|()| 2),
        Kind::IndexedProduct => products::check_indexed(node).map(|()| 3),
        Kind::Rows => products::check_rows(node).map(|()| 2),
        Kind::Attention => attention::check(node).map(|()| 6),
        Kind::Other => Err("the plug-in has no kernel for it"),
    }?;
    let more = node.more_sources || node.sources[sources..].iter().any(Tensor::is_present);
    require(!more, "it has an operand that the plug-in does not know")?;
    require(node.output.is_packed_f32(), "its result is not F32 without gaps")
}

/// The operation with the formats that matter, for the report.
pub(crate) fn summary(node: &Node) -> String {
    let name = |index: usize| node.sources[index].type_name();
    match node.kind {
        Kind::Product | Kind::IndexedProduct => {
            let home = if node.sources[0].is_prepared() { "prepared " } else { "" };
            format!("{} of {home}{} by {}", node.name(), name(0), name(1))
        }
        Kind::Rows => format!("{} of {}", node.name(), name(0)),
        Kind::Attention => format!("{} with {} keys and {} values", node.name(), name(1), name(2)),
        Kind::Other => node.name().into_owned(),
    }
}

pub(crate) fn run(node: &Node, memory: Memory<'_>, dispatcher: &Dispatcher, scope: &mut Scope) -> Result<(), Error> {
    match node.kind {
        Kind::Product => products::multiply(node, memory, dispatcher, scope),
        Kind::IndexedProduct => products::multiply_indexed(node, memory, dispatcher, scope),
        Kind::Rows => products::look_up_rows(node, memory, scope),
        Kind::Attention => attention::attend(node, memory, dispatcher, scope),
        Kind::Other => unreachable!("it is never taken"),
    }
}
