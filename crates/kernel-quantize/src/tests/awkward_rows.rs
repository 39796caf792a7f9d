//! Rows that a search by sums and quotients is apt to get wrong.

use kernel_formats::tables::*;
use kernel_testkit::Rng;

use super::data::{self, ROW_LEN};
use super::{encode, plain, quantised, relative_error, round_trip, squared_error};
use crate::{Error, Format, Quantizer, Serial};

/// The column of a lone large value.
const OUTLIER: usize = 5;

/// Each row as it is decoded. They go in one call, since a call fills its lanes with different blocks.
fn decoded_rows(quantizer: &Quantizer, rows: &[Vec<f32>]) -> Vec<Vec<f32>> {
    round_trip(quantizer, &rows.concat()).chunks(ROW_LEN).map(<[f32]>::to_vec).collect()
}

fn times(values: &[f32], factor: f32) -> Vec<f32> {
    values.iter().map(|value| value * factor).collect()
}

/// The most that rounding a step to the format's float can cost, as a share of the step.
fn step_precision(format: Format) -> f32 {
    match format {
        _ if format == Format::MXFP4 => 0.2,
        _ if format == Format::NVFP4 => 1.0 / 16.0,
        _ => 1.0 / 1024.0,
    }
}

#[test]
fn zero_rows_decode_as_zero_beside_other_rows() {
    let rows = [vec![0.0; ROW_LEN], data::weights(ROW_LEN, 1), vec![-0.0; ROW_LEN]];
    for format in quantised() {
        let decoded = decoded_rows(&plain(format, ROW_LEN), &rows);
        assert!(decoded[0].iter().chain(&decoded[2]).all(|&value| value == 0.0), "{format}");
    }
}

#[test]
fn constant_rows_are_as_exact_as_the_stored_step() {
    let rows = [1.0, -1.0, 0.37, -0.052, 913.0].map(|value| vec![value; ROW_LEN]);
    for format in quantised() {
        for (row, decoded) in rows.iter().zip(decoded_rows(&plain(format, ROW_LEN), &rows)) {
            let near = |value: &f32| (value / row[0] - 1.0).abs() <= step_precision(format);
            assert!(decoded.iter().all(near), "{format}: {} became {:?}", row[0], &decoded[..8]);
        }
    }
}

#[test]
fn tiny_rows_are_never_further_off_than_zeros() {
    let row = data::weights(ROW_LEN, 2);
    let rows = [1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-15, 1e-25, 1e-37, 1e-42].map(|size| times(&row, size));
    for format in quantised() {
        for (row, decoded) in rows.iter().zip(decoded_rows(&plain(format, ROW_LEN), &rows)) {
            let error = relative_error(row, &decoded);
            assert!(error <= 1.0, "{format}: {error} for values like {:e}", row[0]);
        }
    }
}

/// Here `d` would round to 0 or to the first few subnormals of f16, which the integer scales can make up for.
#[test]
fn small_rows_keep_their_precision_where_the_step_is_subnormal() {
    let row = data::weights(ROW_LEN, 3);
    let rows = [row.clone(), times(&row, 1e-4)];
    for format in [Format::Q2_K, Format::Q3_K, Format::Q4_K, Format::Q5_K, Format::Q6_K, Format::Q4_0, Format::Q5_1] {
        let decoded = decoded_rows(&plain(format, ROW_LEN), &rows);
        let [usual, small] = [0, 1].map(|at| relative_error(&rows[at], &decoded[at]));
        assert!(small < 1.25 * usual, "{format}: {small} against {usual}");
    }
}

#[test]
fn one_outlier_is_kept_and_leaves_other_blocks_alone() {
    let usual = data::weights(2 * ROW_LEN, 4);
    for format in quantised() {
        let mut rows = [usual.clone(), usual.clone(), usual.clone()];
        (rows[1][OUTLIER], rows[2][OUTLIER]) = (300.0, -300.0);
        let decoded = decoded_rows(&plain(format, 2 * ROW_LEN), &rows);
        for at in [1, 2] {
            assert_eq!(decoded[2 * at + 1], decoded[1], "{format}");
            // With no level near 0, the least error shares the outlier out among its group.
            let (error, most) = (relative_error(&rows[at][..ROW_LEN], &decoded[2 * at]), lone_value_error(format));
            assert!(error < most, "{format}: {error} is not under {most}");
        }
    }
}

/// A bound on the error for one value among zeros. If it takes level `a`, and the squares of all its group's levels sum
/// to `n`, the least relative error is `√(1 − a² / n)`. The other groups, and the rounded step, add a little.
fn lone_value_error(format: Format) -> f64 {
    let beside = |a: f64, others: f64| (others / (a * a + others)).sqrt();
    let in_book = |grid: &[u16], levels: &[u8], group_len: usize| {
        let (len, bits) = if levels.len() == 3 { (8, 2) } else { (4, 3) };
        let level = |entry: u16, at: usize| f64::from(levels[usize::from(entry) >> (at * bits) & ((1 << bits) - 1)]);
        let error = |&entry: &u16| {
            let cell: f64 = (0..len).filter(|&at| at != OUTLIER % len).map(|at| level(entry, at).powi(2)).sum();
            beside(level(entry, OUTLIER % len), cell + (group_len - len) as f64 * level(0, 0).powi(2))
        };
        grid.iter().map(error).fold(1.0, f64::min)
    };
    let least = match format {
        _ if format == Format::Q1_0 => return 0.997,
        _ if format == Format::IQ1_S => beside(9.0, 31.0),
        _ if format == Format::IQ1_M => beside(9.0, 15.0),
        _ if format == Format::IQ2_XXS => in_book(&IQ2_XXS_GRID, &IQ2_LEVELS, 32),
        _ if format == Format::IQ2_XS => in_book(&IQ2_XS_GRID, &IQ2_LEVELS, 16),
        _ if format == Format::IQ2_S => in_book(&IQ2_S_GRID, &IQ2_LEVELS, 16),
        _ if format == Format::IQ3_XXS => in_book(&IQ3_XXS_GRID, &IQ3_XXS_LEVELS, 32),
        _ if format == Format::IQ3_S => in_book(&IQ3_S_GRID, &IQ3_S_LEVELS, 32),
        _ if [Format::IQ4_NL, Format::IQ4_XS].contains(&format) => beside(113.0, 31.0),
        _ => return 0.01 + f64::from(step_precision(format)),
    };
    1.1 * least
}

#[test]
fn formats_with_a_base_resolve_a_narrow_row_far_from_zero() {
    let ripple = data::weights(ROW_LEN, 5);
    for (format, base) in [(Format::Q4_1, 50.0), (Format::Q4_1, -50.0), (Format::Q5_1, 50.0)] {
        let row: Vec<f32> = ripple.iter().map(|value| value + base).collect();
        let decoded: Vec<f32> = round_trip(&plain(format, ROW_LEN), &row).iter().map(|value| value - base).collect();
        assert!(relative_error(&ripple, &decoded) < 0.1, "{format} at {base}");
    }
}

#[test]
fn the_ends_of_the_range_that_a_refusal_names_are_reached() {
    for format in quantised() {
        let quantizer = plain(format, ROW_LEN);
        let mut out = vec![0; format.row_bytes(ROW_LEN).unwrap()];
        let limits = [f32::MAX, f32::MIN].map(|value| match quantizer.encode(&[value; ROW_LEN], &mut out, &Serial) {
            Err(Error::OutOfRange { limit, .. }) => limit,
            other => panic!("{format}: {other:?}"),
        });
        // No entry of these books has the outermost level throughout, so the row repeats one that has it once.
        let cell: &[f32] = match format {
            _ if [Format::IQ2_XXS, Format::IQ2_XS, Format::IQ2_S].contains(&format) => {
                &[43.0, 8.0, 8.0, 8.0, 8.0, 8.0, 8.0, 8.0]
            }
            _ if format == Format::IQ3_XXS => &[62.0, 12.0, 4.0, 4.0],
            _ if format == Format::IQ3_S => &[15.0, 1.0, 1.0, 1.0],
            _ => &[1.0],
        };
        let rows = limits.map(|limit| (0..ROW_LEN).map(|at| cell[at % cell.len()] / cell[0] * limit).collect());
        for (row, decoded) in rows.iter().zip(decoded_rows(&quantizer, &rows)) {
            let error = relative_error(row, &decoded);
            assert!(error < 0.01, "{format}: {:e} became {:?}", row[0], &decoded[..8]);
        }
    }
}

#[test]
fn wild_rows_and_importance_are_never_further_off_than_zeros() {
    let mut rng = Rng::new(6);
    let power = |rng: &mut Rng, least: i32, count| 2f32.powi(least + rng.below(count) as i32);
    for format in quantised() {
        let importance: Vec<f32> = (0..ROW_LEN).map(|_| rng.below(4) as f32 * power(&mut rng, -20, 40)).collect();
        let mut row = |spread| {
            let (least, base) = (rng.below(30) as i32 - 20 - spread as i32, rng.below(3) as f32 - 1.0);
            (0..ROW_LEN).map(|_| (rng.normal() + base) * power(&mut rng, least, spread)).collect()
        };
        let rows: Vec<Vec<f32>> = (0..16).map(|at| row(1 + 2 * at)).collect();
        let quantizer = Quantizer::new(format, ROW_LEN, Some(&importance)).unwrap();
        for (row, decoded) in rows.iter().zip(decoded_rows(&quantizer, &rows)) {
            let [error, most] = [&decoded[..], &[0.0; ROW_LEN]].map(|each| squared_error(row, each, &importance));
            assert!(error <= 1.001 * most, "{format}: {error:e} against {most:e}");
        }
    }
}

#[test]
fn importance_counts_only_by_its_ratios_and_all_zeros_are_even() {
    let (row, importance) = (data::weights(ROW_LEN, 7), data::importance(ROW_LEN, 8));
    for format in [Format::Q4_0, Format::Q5_1, Format::Q4_K, Format::IQ2_XXS] {
        let with = |importance: &[f32]| encode(&Quantizer::new(format, ROW_LEN, Some(importance)).unwrap(), &row);
        for factor in [2f32.powi(-120), 2f32.powi(120)] {
            assert_eq!(with(&times(&importance, factor)), with(&importance), "{format}");
        }
        assert_eq!(with(&[0.0; ROW_LEN]), with(&[1.0; ROW_LEN]), "{format}");
    }
}
