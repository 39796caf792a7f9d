use kernel_api::Format;
use kernel_gguf::test_support::Writer;
use kernel_gguf::{ErrorKind, Gguf};

use crate::{assert_refused, one_tensor, refusal};

#[test]
fn a_file_cut_short_anywhere_is_called_truncated() {
    let file = one_tensor().key("tokens", vec!["a", "b"]).key("count", 1_u32).finish();
    for cut in 1..file.len() {
        let error = refusal(&file[..cut]);
        let ErrorKind::Truncated { needed, len, .. } = *error.kind() else { panic!("at {cut}: {error}") };
        assert!(len == cut as u64 && len < needed && needed <= file.len() as u64, "at {cut}: {error}");
    }
}

#[test]
fn common_wrong_downloads_are_named() {
    assert_refused(b"", "empty");
    assert_refused(b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML");
    assert_refused(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer");
    // Its first byte, part of a length, is a `<`.
    assert_refused(b"\x3c\0\0\0\0\0\0\0{\"__metadata__\":{}}", "safetensors");
    assert_refused(b"{\"error\":\"Invalid credentials\"}", "JSON");
    assert_refused(b"PK\x03\x04\0\0", "zip");
    assert_refused(b"tjgg\x03\0\0\0", "came before GGUF");
    assert_refused(b"Entry not found", "does not start with");
}

#[test]
fn a_path_that_is_no_file_is_refused_with_the_path() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(Gguf::open(folder.path()).unwrap_err().kind(), ErrorKind::NotGguf { .. }));
    let error = Gguf::read(folder.path().join("absent.gguf")).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Io(_)) && error.to_string().contains("absent.gguf"), "{error}");
}

#[test]
fn other_byte_orders_and_versions_are_refused() {
    let with_version = |version: [u8; 4]| [&b"GGUF"[..], &version, &[0; 24]].concat();
    assert_refused(&with_version(3_u32.to_be_bytes()), "big-endian");
    assert_refused(&with_version(1_u32.to_le_bytes()), "version 1 ");
    assert_refused(&with_version(4_u32.to_le_bytes()), "version 4 ");
}

#[test]
fn duplicate_names_are_refused() {
    let keys = Writer::new().key("k", 1_u8).key("other", 1_u8).key("k", 2_u8);
    assert_refused(&keys.finish(), r#"the key "k" occurs twice"#);
    assert_refused(
        &one_tensor().f32_tensor("a.weight", &[1], &[0.0]).finish(),
        r#"the tensor "a.weight" occurs twice"#,
    );
}

#[test]
fn offsets_outside_the_file_or_off_the_alignment_are_refused() {
    for (gguf_type, offset) in [(0, 32), (0, u64::MAX - 31), (36, 1 << 40)] {
        assert_refused(&one_tensor().raw_tensor("far", gguf_type, &[1], offset).finish(), r#"tensor "far" needs"#);
    }
    assert_refused(&one_tensor().raw_tensor("odd", 0, &[1], 4).finish(), "offset 4, but the alignment is 32");
}

#[test]
fn tensors_that_overlap_are_refused_in_any_order_and_of_any_type() {
    let long = || Writer::new().f32_tensor("a", &[16], &[0.0; 16]);
    for (gguf_type, offset) in [(0, 0), (0, 32), (26, 32), (36, 32)] {
        assert_refused(&long().raw_tensor("b", gguf_type, &[8], offset).finish(), "overlaps");
    }
    let listed_first = Writer::new().raw_tensor("b", 0, &[8], 32).f32_tensor("a", &[16], &[0.0; 16]);
    assert_refused(&listed_first.finish(), r#""a" overlaps "b": as F32 it has 64 bytes, but the file gives it 32"#);
}

#[test]
fn a_forks_smaller_or_larger_block_under_a_known_number_is_refused() {
    let with_blocks_of = |bytes: usize| {
        let file = Writer::new().tensor("a", Format::Q4_0, &[16, 32], &vec![0; 16 * bytes]);
        file.f32_tensor("b", &[16], &[0.0; 16]).finish()
    };
    Gguf::from_bytes(with_blocks_of(18)).unwrap();
    assert_refused(&with_blocks_of(16), r#""a" overlaps "b": as Q4_0 it has 288 bytes, but the file gives it 256"#);
    assert_refused(
        &with_blocks_of(20),
        r#""a" stops short of "b": as Q4_0 it has 288 bytes, but the file gives it 320"#,
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_system_that_cannot_map_gets_the_way_out() {
    let error = Gguf::open("/proc/self/status").unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Io(_)), "{error}");
    assert!(error.to_string().ends_with("with Gguf::read or --no-map"), "{error}");
}

#[test]
fn impossible_alignments_are_refused() {
    assert_refused(&one_tensor().key("general.alignment", 0_u32).finish(), "general.alignment is 0");
    assert_refused(&one_tensor().key("general.alignment", 12_u32).finish(), "general.alignment is 12");
    assert_refused(&one_tensor().key("general.alignment", "32").finish(), "holds a string");
}

#[test]
fn sizes_that_overflow_are_refused_even_beside_an_empty_dimension() {
    for shape in [&[u64::MAX][..], &[1 << 32, 1 << 32], &[1 << 62], &[0, 1 << 40, 1 << 40], &[1 << 62, 0]] {
        let error = refusal(&one_tensor().raw_tensor("huge", 0, shape, 0).finish());
        assert!(matches!(error.kind(), ErrorKind::Overflow { .. }), "{shape:?}: {error}");
    }
}

#[test]
fn a_row_that_ends_inside_a_block_is_refused() {
    let file = one_tensor().raw_tensor("ragged", 12, &[256, 100], 0).finish();
    assert_refused(&file, "rows of 100 values, but Q4_K stores blocks of 256");
    assert_refused(&Writer::new().raw_tensor("ragged", 15, &[100], 0).finish(), "but Q8_K stores blocks of 256");
}

#[test]
fn unknown_value_types_are_refused() {
    assert_refused(&Writer::new().raw_key("k", 13, &[]).finish(), "type 13");
    assert_refused(&Writer::new().raw_key("k", 9, b"\x0e\0\0\0\0\0\0\0\0\0\0\0").finish(), "type 14");
}

#[test]
fn names_reach_messages_as_plain_text() {
    let name = "\x1b[2J\n\u{202e}";
    assert_refused(&Writer::new().key(name, 1_u8).key(name, 1_u8).finish(), r#""\u{1b}[2J\n\u{202e}""#);
}

#[test]
fn no_change_to_one_header_byte_panics_or_yields_an_unusable_tensor() {
    let file = one_tensor().key("tokens", vec![vec!["a"], vec!["b"]]).key("general.alignment", 32_u32).finish();
    for at in 0..file.len() {
        for byte in [0, 1, 9, 0x7f, 0x80, 0xff] {
            let mut file = file.clone();
            file[at] = byte;
            let Ok(model) = Gguf::from_slice(&file) else { continue };
            for info in model.tensors().iter().filter(|info| info.format().is_some()) {
                assert_eq!(model.view(info.name()).ok().map(|view| view.bytes().len()), info.byte_len());
            }
        }
    }
}
