//! `FLASH_ATTN_EXT`. In ggml's order of axes, innermost first:
//!
//! ```text
//! queries        [length, tokens, heads, streams]
//! keys, values   [length, rows, key heads, streams or 1]
//! mask           [columns, tokens or more, a divisor of the heads, a divisor of the streams]
//! sinks          [heads]
//! lists          [columns, streams], from ggml 1.0: the row of each column. Without them, it is the column's number.
//! result         [value length, heads, tokens, streams]
//! ```
//!
//! llama.cpp puts a key in any free row, but a sum must take the keys in the order of their text. So:
//!
//! ```text
//! before a graph      give each new row a position: one more than the newest row that its token sees
//! at the first layer  list the rows that each token sees, by position, and group the tokens that can share a list
//! at every layer      attend each group over its list
//! after the graph     remember each new row's position by its contents, since llama.cpp also moves rows unseen
//! ```
//!
//! The mask alone decides which rows a token sees. A wrong position can change only the order of a sum.

// Each line uses only the lines below it.
mod kind; // which nodes are taken
mod sharing; // what the nodes of one graph have in common

mod attend; // the calls of the dispatcher
mod groups;
mod numbering;

mod ledger;
mod mask;

pub(super) use kind::learn;
