//! The operations that take each row through some steps. Neighbours are fused into one pass, by `chain.rs`.

mod activations;
mod arithmetic;
mod rotary;

mod kind;

mod chain;

pub(super) use activations::{learn_activations, learn_gates};
pub(super) use arithmetic::{
    learn_add, learn_l2_norm, learn_layer_norm, learn_multiply, learn_rms_norm, learn_scale, learn_softmax,
};
pub(super) use rotary::learn_rotary;
