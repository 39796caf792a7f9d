//! Holds every quantiser against ggml's on one tensor: the squared error, and the speed on one thread.
//!
//! ```sh
//! KERNELS_GGML=$(cargo xtask ggml) cargo run --release -p kernel-quantize --example beside_ggml -- \
//!     model-f16.gguf imatrix.gguf blk.7.ffn_down.weight
//! ```

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use kernel_gguf::Gguf;
use kernel_native::{Native, tools};
use kernel_quantize::{Format, Quantizer, Serial, needs_importance};

/// The two take turns on this many parts of the tensor, so that a slow moment meets both.
const PARTS: usize = 9;

struct Tensor {
    values: Vec<f32>,
    row_len: usize,
}

fn main() -> Result<()> {
    let [_, model, imatrix, name] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: beside_ggml MODEL.gguf IMATRIX.gguf TENSOR");
    };
    let ggml = Native::load()?;
    let (weights, importance) = (read(model, name)?, read(imatrix, &format!("{name}.in_sum2"))?);
    println!("{:8} {:^27} {:^27}", "", "without importance", "with importance");
    println!("{:8}{}", "format", "   error   speed  ns/weight ".repeat(2));
    for &format in Format::ALL.iter().filter(|format| !format.is_dense()) {
        let plain = if needs_importance(format) { String::new() } else { compare(&ggml, format, &weights, None)? };
        println!("{:8}{plain:28}{}", format.name(), compare(&ggml, format, &weights, Some(&importance.values))?);
    }
    Ok(())
}

fn read(path: &str, name: &str) -> Result<Tensor> {
    let tensor = Gguf::open(path)?.tensor(name)?;
    let mut values = vec![0.0; tensor.shape().iter().product()];
    tensor.view().decode(&mut values)?;
    let row_len = *tensor.shape().last().filter(|_| !values.is_empty()).with_context(|| format!("{name} is empty"))?;
    Ok(Tensor { values, row_len })
}

/// Our error over ggml's, our speed over ggml's, and our time for a weight.
fn compare(ggml: &Native, format: Format, weights: &Tensor, importance: Option<&[f32]>) -> Result<String> {
    let &Tensor { ref values, row_len } = weights;
    let quantizer = Quantizer::new(format, row_len, importance)?;
    let ours = |rows: &[f32]| {
        let mut bytes = vec![0; rows.len() / format.block_len() * format.block_bytes()];
        quantizer.encode(rows, &mut bytes, &Serial)?;
        Ok(bytes)
    };
    let theirs = |rows: &[f32]| match importance {
        Some(columns) => Ok(tools::quantize_weighted(ggml, format, rows, columns)?),
        None => Ok(tools::quantize(ggml, format, rows)?),
    };
    // The first call builds ggml's tables.
    theirs(&values[..row_len])?;

    let (mut errors, mut seconds) = ([0.0; 2], [0.0; 2]);
    for rows in values.chunks((values.len() / row_len).div_ceil(PARTS) * row_len) {
        for (at, encode) in [&ours as &dyn Fn(&[f32]) -> Result<Vec<u8>>, &theirs].into_iter().enumerate() {
            let start = Instant::now();
            let bytes = encode(rows)?;
            seconds[at] += start.elapsed().as_secs_f64();
            let decoded = tools::decode(ggml, format, &bytes)?;
            let squares = rows.iter().zip(decoded).map(|(value, decoded)| f64::from(value - decoded).powi(2));
            let columns = importance.unwrap_or(&[1.0]).iter().cycle();
            errors[at] += squares.zip(columns).map(|(square, &weight)| square * f64::from(weight)).sum::<f64>();
        }
    }
    let nanoseconds = seconds[0] * 1e9 / values.len() as f64;
    Ok(format!("{:8.3}{:7.1}x{nanoseconds:11.1} ", errors[0] / errors[1], seconds[1] / seconds[0]))
}
