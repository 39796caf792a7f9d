//! Small inputs of the kinds that have broken other kernel libraries, each with its worked answer.

use kernel_dispatch::{Format, f16};
use kernel_gguf::test_support::Writer;

use crate::{Folder, matmul};

/// f16 steps, then `len` bytes that are all `byte`.
fn block(steps: &[f32], byte: u8, len: usize) -> Vec<u8> {
    steps.iter().flat_map(|&step| f16::from_f32_const(step).to_le_bytes()).chain(vec![byte; len]).collect()
}

fn q8_0(code: i8) -> Vec<u8> {
    block(&[1.0], code.cast_unsigned(), 32)
}

/// One row and 33 rows, in file order and prepared, all give exactly `right`.
#[track_caller]
fn gives(format: Format, weights: &[u8], x: &[f32], right: &[f32], options: &str) {
    let folder = Folder::with(&Writer::new().tensor("w", format, &[right.len(), x.len()], weights));
    for m in [1, 33] {
        folder.input(&[m, x.len()], &x.repeat(m));
        for layout in ["", "--prepare"] {
            let y = folder.product(&matmul(&format!("w {options} {layout}")));
            assert_eq!((y.shape(), y.values()), (&[m, right.len()][..], &right.repeat(m)[..]), "m = {m} {layout}");
        }
    }
}

#[test]
fn an_odd_number_of_blocks_is_summed_whole() {
    let weights = [1.0, 2.0, 3.0, 4.0, 5.0].map(|step| block(&[step], 0x99, 16)).concat();
    gives(Format::Q4_0, &weights, &[127.0; 160], &[127.0 * 32.0 * 15.0], "");
    gives(Format::IQ4_NL, &block(&[1.0], 0x88, 16).repeat(3), &[127.0; 96], &[127.0 * 96.0], "");
}

#[test]
fn rows_left_over_from_a_panel_are_computed() {
    let weights: Vec<u8> = (1..14).flat_map(|code| q8_0(code).repeat(8)).collect();
    let right: Vec<f32> = (1..14_i8).map(|code| 127.0 * 256.0 * f32::from(code)).collect();
    gives(Format::Q8_0, &weights, &[127.0; 256], &right, "");
}

#[test]
fn more_threads_than_work_change_nothing() {
    let right: Vec<f32> = (0..34_i8).map(|code| 127.0 * 32.0 * f32::from(code)).collect();
    gives(Format::Q8_0, &(0..34).flat_map(q8_0).collect::<Vec<_>>(), &[127.0; 32], &right, "--threads 26");
}

#[test]
fn the_most_negative_code_keeps_its_sign() {
    gives(Format::Q8_0, &q8_0(-128), &[-127.0; 32], &[128.0 * 127.0 * 32.0], "");
}

#[test]
fn the_largest_q4_k_block_does_not_overflow() {
    gives(Format::Q4_K, &block(&[1.0, 0.0], 0xff, 140), &[127.0; 256], &[63.0 * 15.0 * 127.0 * 256.0], "");
}

#[test]
fn sums_may_exceed_the_largest_f16() {
    gives(Format::Q5_1, &block(&[1.0, 1.0], 0, 20), &[4064.0; 32], &[4064.0 * 32.0], "");
    gives(Format::F16, &block(&[256.0; 64], 0, 0), &[256.0; 64], &[256.0 * 256.0 * 64.0], "");
}

#[test]
fn a_block_of_zero_activations_adds_nothing() {
    gives(Format::Q8_0, &[q8_0(5), q8_0(1)].concat(), &[[0.0; 32], [127.0; 32]].concat(), &[127.0 * 32.0], "");
}

fn one_row(file: Writer) -> Writer {
    file.f32_tensor("a.weight", &[1, 4], &[1.0, 2.0, 3.0, 4.0])
}

fn with_ones(model: &Writer) -> Folder {
    let folder = Folder::with(model);
    folder.input(&[1, 4], &[1.0; 4]);
    folder
}

#[test]
fn a_file_may_have_its_own_alignment() {
    for alignment in [8, 16, 64, 4096] {
        assert_eq!(with_ones(&one_row(Writer::aligned(alignment))).product(&matmul("a.weight")).values(), [10.0]);
    }
}

#[test]
fn a_truncated_or_big_endian_file_is_refused_with_that_cause() {
    let folder = with_ones(&one_row(Writer::new()));
    folder.save("model.gguf", folder.load("model.gguf").split_last().unwrap().1);
    folder.assert_refused(&matmul("a.weight"), "truncated");
    folder.save("model.gguf", &[&b"GGUF\0\0\0\x03"[..], &[0; 24]].concat());
    folder.assert_refused(&matmul("a.weight"), "big-endian");
}

#[test]
fn an_unknown_type_spoils_only_its_own_tensor() {
    let folder = with_ones(&one_row(Writer::new()).raw_tensor("odd", 36, &[1, 4], 0));
    folder.assert_refused(&matmul("odd"), "type 36");
    assert_eq!(folder.product(&matmul("a.weight")).values(), [10.0]);
}

#[test]
fn a_tensor_is_found_in_a_later_shard_whether_mapped_or_read() {
    let folder = with_ones(&Writer::new());
    folder.save("m-00001-of-00002.gguf", &Writer::new().shard(0, 2, 2).f32_tensor("first", &[1], &[0.0]).finish());
    folder.save("m-00002-of-00002.gguf", &one_row(Writer::new().shard(1, 2, 2)).finish());
    for tensor in ["a.weight", "a.weight --no-map"] {
        assert_eq!(folder.product(&matmul(tensor).replace("model", "m-00001-of-00002")).values(), [10.0]);
    }
}
