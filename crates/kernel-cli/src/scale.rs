//! The `STEM.scale` that a model may keep beside `STEM.weight`, by which llama.cpp multiplies the product.

use anyhow::Result;
use kernel_gguf::Gguf;

use crate::{memory, text};

/// One factor for the whole tensor, or one for each expert.
pub struct Scale(Vec<f32>);

impl Scale {
    /// The scale of `tensor`, which stacks `experts` matrices. A scale of another shape gets a warning.
    pub fn find(model: &Gguf, tensor: &str, experts: usize) -> Result<Option<Self>> {
        let Some(info) = tensor.strip_suffix(".weight").and_then(|stem| model.info(&format!("{stem}.scale"))) else {
            return Ok(None);
        };
        let (name, count) = (info.name(), info.shape().iter().product());
        if info.format().is_none() || ![1, experts].contains(&count) {
            text::note(format_args!(
                "warning: the product leaves out {name:?}, of shape {:?}, which is not one float for each matrix",
                info.shape()
            ));
            return Ok(None);
        }
        let mut factors = memory::zeros(&[count])?;
        model.view(name)?.decode(&mut factors)?;
        Ok(Some(Self(factors)))
    }

    /// Scales rows of `n` values. If there are experts, `ids` has each row's, and the product has checked them.
    pub fn apply(&self, y: &mut [f32], n: usize, ids: &[u32]) {
        match self.0[..] {
            [factor] => y.iter_mut().for_each(|value| *value *= factor),
            _ => {
                for (row, &id) in y.chunks_mut(n.max(1)).zip(ids) {
                    row.iter_mut().for_each(|value| *value *= self.0[id as usize]);
                }
            }
        }
    }
}
