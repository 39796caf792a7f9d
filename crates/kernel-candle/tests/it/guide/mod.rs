//! The two sides of the diff in the manual's page on candle.

mod after;
mod before;

use candle_core::Result;
use candle_core::quantized::{GgmlDType, QTensor};

use crate::support::*;

#[test]
fn the_layer_gives_the_same_results_before_and_after() -> Result<()> {
    let shapes = [[256, 32], [128, 32], [128, 32], [32, 256], [64, 32], [64, 32], [32, 64]];
    let tensors = || {
        std::array::from_fn(|at| {
            let values = normal(&shapes[at], at as u64) / (shapes[at][1] as f64).sqrt();
            QTensor::quantize(&values.unwrap(), GgmlDType::F32).unwrap()
        })
    };
    let (mut before, mut after) = (before::Layer::new(tensors())?, after::Layer::new(tensors())?);
    for tokens in [3, 1, 2] {
        let x = normal(&[2, tokens, 32], 10 + tokens as u64);
        assert_close(&after.forward(&x)?, &before.forward(&x)?, 1e-5);
    }
    Ok(())
}

#[test]
fn the_page_shows_the_whole_of_both() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/modules/ROOT/pages/how-to/candle.adoc");
    let page = std::fs::read_to_string(page).unwrap();
    let diff =
        page.lines().skip_while(|line| *line != "[source#layer,diff]").skip(2).take_while(|line| *line != "----");
    for (source, other) in [(include_str!("before.rs"), '+'), (include_str!("after.rs"), '-')] {
        let side = diff.clone().filter(|line| !line.starts_with(other)).map(|line| line.get(1..).unwrap_or_default());
        assert_eq!(Vec::from_iter(side), Vec::from_iter(source.lines()));
    }
}
