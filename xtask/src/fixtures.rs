//! `cargo xtask fixtures`: what ggml makes of seeded blocks and values, for the tests of `kernel-formats`.

#[path = "../../crates/kernel-formats/tests/ggml/sweep.rs"]
mod sweep;

use anyhow::{Result, ensure};
use kernel_api::Format;
use kernel_native::{Native, tools};

use crate::{ggml, util};

const FILE: &str = "crates/kernel-formats/tests/ggml/fixtures.txt";

const HEADER: &str = "\
# Written by `cargo xtask fixtures` from ggml. Fields are bytes in hexadecimal, and values are little-endian f32.
#   decode FORMAT BLOCKS VALUES
#   sweep FORMAT DIGEST            of the values of the random blocks in sweep.rs
#   encode FORMAT VALUES BLOCKS
";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    ggml: ggml::Choice,
    /// Write nothing, and fail unless ggml decodes and encodes as the committed fixtures say
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (native, path) = (Native::load_from(args.ggml.folder()?)?, util::root().join(FILE));
    let committed = std::fs::read_to_string(&path).unwrap_or_default();
    let mut text = HEADER.to_owned();
    for &format in Format::ALL {
        if !native.supports(format) {
            let kept: Vec<_> = committed.lines().filter(|line| line.split(' ').nth(1) == Some(format.name())).collect();
            let lacking = format!("ggml {} does not know {format}", native.version());
            ensure!(!kept.is_empty(), "{lacking}; name a newer one with --ggml");
            eprintln!("{lacking}, so its lines stay as they are");
            text += &(kept.join("\n") + "\n");
            continue;
        }
        // A quantiser's search rounds differently from one CPU to the next, so committed blocks are kept.
        let blocks = match committed_blocks(&committed, format) {
            Some(blocks) => blocks,
            None => tools::quantize(&native, format, &sweep::bell_shaped(256))?,
        };
        let values = tools::decode(&native, format, &blocks)?;
        text += &format!("decode {format} {} {}\n", hex(&blocks), hex_of_values(&values));
        let swept = tools::decode(&native, format, &sweep::random_bytes(sweep::BLOCKS * format.block_bytes()))?;
        text += &format!("sweep {format} {}\n", hex(&sweep::digest(&swept)));
        // IQ4_NL's encoder has a search of its own, and is held to the error of the blocks above.
        if format.encode(&[], &mut []).is_ok() && format != Format::IQ4_NL {
            let values = awkward_values(format);
            let blocks = tools::quantize(&native, format, &values)?;
            text += &format!("encode {format} {} {}\n", hex_of_values(&values), hex(&blocks));
        }
    }
    if args.check {
        ensure!(
            text == committed,
            "{FILE} differs from what ggml {} gives; run `cargo xtask fixtures`",
            native.version()
        );
        return Ok(());
    }
    util::write_atomically(&path, text)?;
    println!("Wrote {FILE} from ggml {}", native.version());
    Ok(())
}

fn committed_blocks(committed: &str, format: Format) -> Option<Vec<u8>> {
    let start = format!("decode {format} ");
    let hex = committed.lines().find_map(|line| line.strip_prefix(&start))?.split(' ').next()?;
    (0..format.row_bytes(256)?).map(|index| u8::from_str_radix(hex.get(2 * index..2 * index + 2)?, 16).ok()).collect()
}

/// Blocks of ordinary values, of zeros and of ties, and for dense formats the ends of their ranges.
fn awkward_values(format: Format) -> Vec<f32> {
    let mut values = sweep::bell_shaped(64);
    values.extend([0.0, -0.0].repeat(16));
    // With 127 as the largest, Q8_0's step is 1 and each of these is a tie.
    values.extend((0..31).map(|index| index as f32 - 15.5).chain([127.0]));
    // Ties of F16 and of BF16.
    values.extend((0..16).flat_map(|index| [2048.0, 256.0].map(|steps| 1.0 + index as f32 / steps)));
    if format.is_dense() {
        values.extend([65_504.0, 65_519.0, 65_520.0, -1e30, f32::MAX, f32::INFINITY, 6e-8, 2.9e-8, -3e-8, 1e-40]);
    }
    if format == Format::F8_E4M3 {
        // Sixteenths of each power of two are its values and the ties between them.
        let ladder = (-11..10).flat_map(|power| (16..32).map(move |steps| steps as f32 / 16.0 * 2f32.powi(power)));
        values.extend(ladder.chain([f32::NEG_INFINITY, f32::NAN, -f32::NAN]));
    }
    values
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hex_of_values(values: &[f32]) -> String {
    values.iter().map(|value| hex(&value.to_le_bytes())).collect()
}
