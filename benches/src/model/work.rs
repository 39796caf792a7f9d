//! The least that a model asks of the machine: its products with weights.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kernel_gguf::Gguf;
use kernel_snapshot::{Limits, Rates};

use super::rates::rates;

/// The cost of one token. A prompt reads the weights once, and only its last token meets the output matrix.
#[derive(Debug, Default)]
pub(super) struct Work {
    bytes: f64,
    prompt: Operations,
    generation: Operations,
}

#[derive(Debug, Default)]
struct Operations {
    int8: f64,
    f32: f64,
}

impl Work {
    pub(super) fn of_file(path: &Path) -> Result<Self> {
        Self::of(&Gguf::open(path)?).with_context(|| format!("cannot weigh the model {}", path.display()))
    }

    fn of(file: &Gguf) -> Result<Self> {
        const EMBEDDINGS: &str = "token_embd.weight";
        let output = if file.info("output.weight").is_some() { "output.weight" } else { EMBEDDINGS };
        let mut work = Self::default();
        for tensor in file.tensors().iter().filter(|tensor| tensor.name() == output || tensor.name() != EMBEDDINGS) {
            let (Some(format), Some(bytes)) = (tensor.format(), tensor.byte_len()) else { continue };
            let used = match *tensor.shape() {
                [_, _] => 1.0,
                [experts, _, _] if tensor.name().ends_with("_exps.weight") => {
                    let architecture: &str = file.metadata().get("general.architecture")?;
                    f64::from(file.metadata().get::<u32>(&format!("{architecture}.expert_used_count"))?)
                        / experts as f64
                }
                _ => continue,
            };
            work.bytes += used * bytes as f64;
            let operations = 2.0 * used * tensor.shape().iter().product::<usize>() as f64;
            let in_prompt = if tensor.name() == output { operations / Rates::PROMPT as f64 } else { operations };
            for (sums, operations) in [(&mut work.prompt, in_prompt), (&mut work.generation, operations)] {
                *(if format.block_len() > 1 { &mut sums.int8 } else { &mut sums.f32 }) += operations;
            }
        }
        ensure!(work.bytes > 0.0, "it holds no matrix");
        Ok(work)
    }

    /// The speeds at the tighter of two limits: reading the weights, and multiplying them.
    pub(super) fn limit(&self, limits: &Limits) -> Rates {
        let rate = |bytes: f64, operations: &Operations| {
            let multiplying = operations.int8 / limits.int8_gops + operations.f32 / limits.f32_gops;
            1e9 / multiplying.max(bytes / limits.read_gb_per_second)
        };
        rates([rate(self.bytes / Rates::PROMPT as f64, &self.prompt), rate(self.bytes, &self.generation)])
    }
}

#[cfg(test)]
mod tests {
    use kernel_dispatch::Format;
    use kernel_gguf::test_support::Writer;

    use super::*;

    #[test]
    fn the_limit_counts_the_experts_in_use_and_a_tied_output_once_a_prompt() {
        let file = Writer::new()
            .key("general.architecture", "moe")
            .key("moe.expert_used_count", 1u32)
            .f32_tensor("token_embd.weight", &[32, 32], &[0.0; 1024])
            .f32_tensor("norm.weight", &[32], &[0.0; 32])
            .tensor("up_exps.weight", Format::Q8_0, &[4, 8, 32], &[0; 32 * 34]);
        let work = Work::of(&Gguf::from_bytes(file.finish()).unwrap()).unwrap();
        let limits = Limits { threads: 1, read_gb_per_second: 4.368, f32_gops: 4.0, int8_gops: 8.0 };
        // A token of the prompt takes 512 / 8 + 2048 / 512 / 4 = 65 ns. A generated one reads 4096 + 272 bytes.
        assert_eq!(work.limit(&limits).both(), [1.538e7, 1e6]);
    }
}
