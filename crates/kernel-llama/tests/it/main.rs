//! The engine against an f64 forward pass of a tiny seeded model, and its command as a user runs it.

mod command;
mod forward;
mod reference;
mod refusals;
mod tiny;
mod tokenizer;
