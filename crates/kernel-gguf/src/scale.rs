//! The `STEM.scale` that a model may keep beside `STEM.weight`, as for NVFP4 and F8_E4M3.

use crate::named::Named;
use crate::tensor::TensorInfo;

const WEIGHT: &str = ".weight";
const SCALE: &str = ".scale";

/// The tensor that scales `weights`.
pub(crate) fn scale_of<'a>(tensors: &'a Named<TensorInfo>, weights: &TensorInfo) -> Option<&'a TensorInfo> {
    sibling(tensors, weights, WEIGHT, SCALE).filter(|scale| is_scale(scale, weights))
}

/// The tensor that `scale` scales.
pub(crate) fn weights_of<'a>(tensors: &'a Named<TensorInfo>, scale: &TensorInfo) -> Option<&'a TensorInfo> {
    sibling(tensors, scale, SCALE, WEIGHT).filter(|weights| is_scale(scale, weights))
}

fn sibling<'a>(tensors: &'a Named<TensorInfo>, of: &TensorInfo, suffix: &str, other: &str) -> Option<&'a TensorInfo> {
    tensors.get(&[of.name().strip_suffix(suffix)?, other].concat())
}

/// One value, or one for each expert. Any other is a tensor of its own, such as the gains that Gemma 4 keeps under
/// this name for its router's input.
fn is_scale(scale: &TensorInfo, weights: &TensorInfo) -> bool {
    let count: usize = scale.shape().iter().product();
    let per_expert = match weights.shape() {
        [outer @ .., experts, _, _] => count == *experts && outer.iter().all(|&len| len == 1),
        _ => false,
    };
    count == 1 || (count > 1 && per_expert)
}
