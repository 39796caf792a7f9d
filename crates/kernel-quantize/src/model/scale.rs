//! The `STEM.scale` beside `STEM.weight`: one factor for the tensor, or one for each expert.
//!
//! A model's values are the stored ones times the scale, in any format. So a conversion takes the stored values and
//! copies the scale, and every reader finds it where it was. Only F8_E4M3 needs a scale of its own, which joins the old:
//!
//! ```text
//! step = the matrix's largest stored magnitude / 448
//! new stored values = old stored values / step
//! new scale = old scale · step
//! ```

use kernel_formats::Format;
use kernel_gguf::{Gguf, GgufError, TensorInfo};

use super::architectures::may_ignore_scale;
use super::facts::{Facts, Kind};
use super::roles;

/// F8_E4M3's largest number.
const LARGEST: f32 = 448.0;

fn name_for(weights: &TensorInfo) -> Option<String> {
    weights.name().strip_suffix(".weight").map(|stem| format!("{stem}.scale"))
}

fn experts(weights: &TensorInfo) -> usize {
    if let &[experts, _, _] = weights.shape() { experts } else { 1 }
}

fn len_of(tensor: &TensorInfo) -> usize {
    tensor.shape().iter().product()
}

pub(super) fn factors(model: &Gguf, scale: &TensorInfo) -> Result<Vec<f32>, GgufError> {
    let (stored, mut factors) = (model.stored_tensor(scale.name())?, vec![0.0; len_of(scale)]);
    stored.format().decode(stored.view().bytes(), &mut factors).expect("a tensor is whole blocks");
    Ok(factors)
}

/// The scale to write for `source` as F8_E4M3, under the name of `target`, if every reader would apply one.
pub(super) fn new(model: &Gguf, facts: &Facts, source: &TensorInfo, target: &TensorInfo) -> Option<TensorInfo> {
    let is_read = |stem| roles::SCALED.contains(&stem) && !may_ignore_scale(&facts.architecture, stem);
    let is_applied = match facts.kind {
        Kind::Plain => true,
        Kind::Known => !facts.is_outside_main_layers(source.name()) && roles::stem(source.name()).is_some_and(is_read),
        Kind::Unknown => false,
    };
    let name = name_for(source).filter(|_| is_applied)?;
    let len = match model.scale_of(source.name()) {
        Some(old) => len_of(old),
        // A tensor of that name and another shape is something else.
        None if model.info(&name).is_some() => return None,
        None => experts(source),
    };
    TensorInfo::new(&name_for(target)?, Format::F32, &[len]).ok()
}

/// What brings a matrix's largest magnitude to the format's.
pub(super) fn step(largest: f32) -> f32 {
    if largest == 0.0 { 1.0 } else { (largest / LARGEST).max(f32::MIN_POSITIVE) }
}
