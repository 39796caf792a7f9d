use std::fs;

use crate::npy;

fn with_header(text: &str, data: &[u8]) -> Vec<u8> {
    [&b"\x93NUMPY\x01\0"[..], &(text.len() as u16).to_le_bytes(), text.as_bytes(), data].concat()
}

/// A file as `numpy.save` lays it out.
fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_header(
        &format!("{:117}\n", format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}")),
        data,
    )
}

#[track_caller]
fn assert_refused(file: &[u8], words: &str) {
    let message = npy::read_floats(file).unwrap_err().to_string();
    assert!(message.contains(words) && !message.contains(char::is_control), "{message:?} lacks {words:?}");
}

#[test]
fn floats_of_every_width_and_endianness_are_read() {
    let minus_two: [(&str, &[u8]); 6] = [
        ("<f2", b"\0\xc0"),
        (">f2", b"\xc0\0"),
        ("<f4", b"\0\0\0\xc0"),
        (">f4", b"\xc0\0\0\0"),
        ("<f8", b"\0\0\0\0\0\0\0\xc0"),
        (">f8", b"\xc0\0\0\0\0\0\0\0"),
    ];
    for (descr, data) in minus_two {
        assert_eq!(npy::read_floats(&file(descr, "False", "(1,)", data)[..]).unwrap().values(), [-2.0], "{descr}");
    }
}

#[test]
fn a_type_that_is_not_spelled_as_numpy_saves_it_is_refused_with_the_way_out() {
    for name in ["float32", "f4", "=f4"] {
        assert_refused(&file(name, "False", "(1,)", &[0; 4]), "numpy.save");
    }
}

#[test]
fn headers_from_python_2_and_from_other_writers_are_read() {
    for header in [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (1L, 2L), }\n",
        "{\"shape\":(1,2,),\"fortran_order\":False,\"descr\":\"<f4\"}   \n",
    ] {
        let array = npy::read_floats(&with_header(header, b"\0\0\x80\x3f\0\0\0\xc0")[..]).unwrap();
        assert_eq!((array.shape(), array.values()), (&[1, 2][..], &[1.0, -2.0][..]), "{header}");
    }
}

#[test]
fn fortran_order_becomes_row_major() {
    let ids = npy::read_ids(&file("|u1", "True", "(2, 3, 2)", &[0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11])[..]).unwrap();
    assert_eq!((ids.shape(), ids.values()), (&[2, 3, 2][..], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11][..]));
}

#[test]
fn ids_of_every_width_are_read_unless_they_are_out_of_range() {
    for descr in ["|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8"] {
        assert_eq!(npy::read_ids(&file(descr, "False", "(1,)", &7_u64.to_le_bytes())[..]).unwrap().values(), [7]);
    }
    for id in [-1_i64, 1 << 32] {
        let error = npy::read_ids(&file("<i8", "False", "(1,)", &id.to_le_bytes())[..]).unwrap_err();
        assert_eq!(error.to_string(), format!("the array holds {id}, which is out of range for an id"));
    }
}

#[test]
fn other_files_and_element_types_are_refused() {
    assert_refused(b"", "not a .npy file");
    assert_refused(b"PK\x03\x04 an .npz archive", "not a .npy file");
    assert_refused(&file("<i8", "False", "(1,)", &[0; 8]), "'<i8'");
    assert_refused(&file("|O", "False", "(1,)", &[]), "must hold float16");
    assert_refused(&file("<f8", "False", "(1,)", &1e300_f64.to_le_bytes()), "1e300");
    assert_refused(&with_header("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", &[]), "records");
    assert_refused(&with_header("{'descr': \x1b[2J", &[]), "header");
}

#[test]
fn a_file_cut_short_anywhere_is_called_truncated() {
    let file = file("<f4", "False", "(2,)", &[0; 8]);
    (6..file.len()).for_each(|cut| assert_refused(&file[..cut], "truncated"));
}

#[test]
fn a_header_that_lies_is_refused_before_it_costs_anything() {
    assert_refused(b"\x93NUMPY\x02\0\xff\xff\xff\xff", "claims 4294967295 bytes");
    assert_refused(&file("<f4", "False", "(100000000,)", &[0; 4]), "needs 400000000 bytes of data, but it has 4");
    for shape in ["(4294967296, 4294967296)", "(0, 4294967296, 4294967296)", "(0xffffffffff, 0xffffffffff)"] {
        assert_refused(&file("<f4", "False", shape, &[]), "overflow");
    }
    assert_refused(&with_header(&"(".repeat(5000), &[]), "nested");
}

#[test]
fn a_written_file_is_what_numpy_reads() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("y.npy");
    npy::write(&path, &[1, 2], &[1.0, -2.0]).unwrap();
    let written = fs::read(&path).unwrap();
    let (header, data) = written.split_at(10 + usize::from(written[8]));
    assert!(header.starts_with(b"\x93NUMPY\x01\0") && header.ends_with(b"\n"));
    let text = String::from_utf8_lossy(&header[10..]).replace([' ', '\n'], "").replace(",)", ")");
    assert_eq!(text, "{'descr':'<f4','fortran_order':False,'shape':(1,2),}");
    assert_eq!(data, b"\0\0\x80\x3f\0\0\0\xc0");
    assert!(npy::write(&path, &[3], &[1.0]).is_err());
    assert_eq!(fs::read(&path).unwrap(), written);
}

#[cfg(unix)]
#[test]
fn replacing_a_file_keeps_its_permissions_and_the_links_to_it() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (target, link) = (folder.path().join("target.npy"), folder.path().join("link.npy"));
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, &link).unwrap();
    npy::write(&link, &[1], &[5.0]).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(npy::read_floats(fs::File::open(&target).unwrap()).unwrap().values(), [5.0]);
}
