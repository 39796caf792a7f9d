use fastrand::Rng;
use kernel_api::{Error, Format, Layout, MAX_RANK, TensorView};

use crate::{decoded, indices, offset, q8_ramp, ramp};

#[test]
fn a_buffer_must_match_its_shape_exactly() {
    for actual in [67, 69] {
        let error = TensorView::new(Format::Q8_0, &vec![0; actual], &[2, 32]).unwrap_err();
        assert_eq!(error, Error::BufferSize { format: Format::Q8_0, shape: vec![2, 32], needed: 68, actual });
    }
}

#[test]
fn a_strided_view_needs_its_last_value_and_keeps_no_more() {
    let values = ramp(20);
    assert_eq!(TensorView::from_slice_strided(&values, &[2, 3], &[10, 2]).unwrap().bytes().len(), 60);
    assert!(TensorView::from_slice_strided(&values[..15], &[2, 3], &[10, 2]).is_ok());
    let short = TensorView::from_slice_strided(&values[..14], &[2, 3], &[10, 2]);
    assert!(matches!(short, Err(Error::BufferSize { needed: 60, actual: 56, .. })));
    assert!(matches!(TensorView::from_slice_strided(&values, &[2, 3], &[1]), Err(Error::Strides { .. })));
}

#[test]
fn a_row_must_be_whole_blocks() {
    let error = TensorView::new(Format::Q4_K, &[], &[4, 576]).unwrap_err();
    assert_eq!(error.to_string(), "rows of 576 values are no multiple of the 256 values in a Q4_K block");
}

#[test]
fn ranks_run_from_one_to_the_maximum() {
    assert!(TensorView::from_slice(&[1.0f32], &[1; MAX_RANK]).is_ok());
    for rank in [0, MAX_RANK + 1] {
        assert_eq!(TensorView::from_slice(&[1.0f32], &vec![1; rank]).unwrap_err(), Error::Rank { rank });
    }
}

#[test]
fn sizes_that_overflow_are_errors() {
    let huge = usize::MAX / 2;
    for result in [
        TensorView::new(Format::F32, &[], &[huge, 3]),
        TensorView::new(Format::F32, &[], &[huge]),
        TensorView::new(Format::F32, &[], &[huge, 0, huge]),
        TensorView::strided(Format::F32, &[0; 4], &[huge + 1], &[0]),
        TensorView::strided(Format::F32, &[0; 4], &[4], &[huge]),
        TensorView::strided(Format::F32, &[0; 4], &[2, 2], &[huge, huge]),
        TensorView::from_slice_strided(&[0.0f32], &[2], &[huge]),
    ] {
        assert!(matches!(result, Err(Error::Overflow { .. })), "{result:?}");
    }
}

#[test]
fn layout_follows_the_last_stride_and_the_blocks() {
    let (values, blocks) = (ramp(24), q8_ramp(4));
    let dense = |shape: &[usize], strides: &[usize]| TensorView::from_slice_strided(&values, shape, strides).unwrap();
    assert_eq!(dense(&[2, 3], &[7, 1]).layout(), Layout::Contiguous);
    assert_eq!(dense(&[2, 1], &[7, 5]).layout(), Layout::Contiguous);
    assert_eq!(dense(&[2, 2], &[1, 2]).layout(), Layout::Strided);
    assert_eq!(dense(&[3, 2], &[1, 3]).transpose(0, 1).unwrap().layout(), Layout::Contiguous);
    let q8 = |shape: &[usize], strides: &[usize]| TensorView::strided(Format::Q8_0, &blocks, shape, strides).unwrap();
    assert_eq!(q8(&[2, 32], &[68, 0]).layout(), Layout::Blocked);
    assert_eq!(q8(&[2, 64], &[34, 68]).layout(), Layout::Strided);
    assert_eq!(q8(&[2, 64], &[68, 34]).transpose(0, 1).unwrap().layout(), Layout::Strided);
    assert_eq!(q8(&[2, 64], &[68, 34]).transpose(0, 1).unwrap().transpose(0, 1).unwrap().layout(), Layout::Blocked);
}

#[test]
fn a_transposed_block_format_decodes_value_by_value() {
    let blocks = q8_ramp(4);
    let view = TensorView::new(Format::Q8_0, &blocks, &[2, 64]).unwrap().transpose(1, 0).unwrap();
    assert_eq!(view.get(&[37, 1]), Ok(101.0));
    assert_eq!(decoded(&view), (0..64).flat_map(|k| [k as f32, k as f32 + 64.0]).collect::<Vec<_>>());
    assert_eq!(view.row(0), None);
    assert_eq!(decoded(&view.slice(0, 32..64).unwrap())[..2], [32.0, 96.0]);
}

#[test]
fn blocks_that_run_across_matrices_cannot_be_split_or_flattened() {
    let blocks = q8_ramp(4);
    let stack = TensorView::new(Format::Q8_0, &blocks, &[2, 2, 32]).unwrap();
    assert_eq!(decoded(&stack.matrix(1).unwrap()), ramp(128)[64..]);
    assert_eq!(stack.matrix(1).unwrap().layout(), Layout::Blocked);
    assert_eq!(stack.flatten_rows().unwrap().shape(), [4, 32]);
    assert_eq!(stack.transpose(1, 2).unwrap().matrix(1).unwrap().get(&[5, 1]), Ok(101.0));
    assert!(matches!(stack.transpose(0, 2).unwrap().matrix(0), Err(Error::Reshape { .. })));
    let single = stack.slice(0, 0..1).unwrap().transpose(1, 2).unwrap();
    assert!(single.flatten_rows().is_none());
}

#[test]
fn a_slice_of_a_block_format_covers_whole_blocks() {
    let blocks = q8_ramp(4);
    let view = TensorView::new(Format::Q8_0, &blocks, &[2, 64]).unwrap();
    assert_eq!(view.slice(1, 32..64).unwrap().row(1), Some(&blocks[102..]));
    assert_eq!(view.slice(1, 16..64).unwrap_err(), Error::PartialBlock { format: Format::Q8_0, values: 16 });
    assert_eq!(view.slice(1, 0..33).unwrap_err(), Error::PartialBlock { format: Format::Q8_0, values: 33 });
}

#[test]
fn axes_ranges_and_indices_outside_a_view_are_errors() {
    let values = ramp(6);
    let view = TensorView::from_slice(&values, &[2, 3]).unwrap();
    let reversed = std::ops::Range { start: 2, end: 1 };
    let cases = [
        (view.transpose(0, 2).unwrap_err(), "axis 2 is out of range: there are 2"),
        (view.slice(2, 0..1).unwrap_err(), "axis 2 is out of range: there are 2"),
        (view.slice(1, 1..4).unwrap_err(), "the range's end 4 is out of range: there are 3"),
        (view.slice(1, 4..4).unwrap_err(), "the range's end 4 is out of range: there are 3"),
        (view.slice(1, reversed).unwrap_err(), "the start of a reversed range 2 is out of range: there are 3"),
        (view.matrix(1).unwrap_err(), "matrix 1 is out of range: there are 1"),
        (view.get(&[0, 3]).unwrap_err(), "index 3 is out of range: there are 3"),
    ];
    for (error, message) in cases {
        assert_eq!(error.to_string(), message);
    }
    assert!(view.get(&[0]).is_err());
    assert_eq!(view.row(2), None);
}

#[test]
fn reshape_needs_the_same_values_with_no_gaps() {
    let values = ramp(24);
    let view = TensorView::from_slice(&values, &[2, 3, 4]).unwrap();
    assert_eq!(view.reshape(&[4, 6]).unwrap().get(&[2, 1]), Ok(13.0));
    let one_row = TensorView::from_slice_strided(&values, &[1, 4], &[9, 1]).unwrap();
    assert_eq!(decoded(&one_row.reshape(&[2, 2]).unwrap()), ramp(4));
    assert_eq!(view.transpose(0, 2).unwrap().slice(0, 0..0).unwrap().reshape(&[0]).unwrap().shape(), [0]);
    for result in [
        view.reshape(&[5, 5]),
        view.slice(2, 0..2).unwrap().reshape(&[12]),
        view.transpose(0, 1).unwrap().reshape(&[24]),
        TensorView::from_slice_strided(&values, &[1, 4], &[1, 2]).unwrap().reshape(&[4]),
    ] {
        assert!(matches!(result, Err(Error::Reshape { .. })), "{result:?}");
    }
}

#[test]
fn row_lookup_decodes_repeats_and_checks_before_writing() {
    let blocks = q8_ramp(3);
    let view = TensorView::new(Format::Q8_0, &blocks, &[3, 32]).unwrap();
    let mut out = [-1.0; 96];
    assert_eq!(view.decode_rows(&[0, 1, 3], &mut out), Err(Error::OutOfRange { what: "row", index: 3, len: 3 }));
    assert!(matches!(view.decode_rows(&[0, 1], &mut out), Err(Error::BufferSize { .. })));
    assert_eq!(out, [-1.0; 96]);
    view.decode_rows(&[2, 0, 2], &mut out).unwrap();
    assert_eq!(out[..], [&ramp(96)[64..], &ramp(32), &ramp(96)[64..]].concat());
}

#[test]
fn long_strided_rows_decode_in_every_dense_format() {
    let values = ramp(250).repeat(2);
    for &format in Format::ALL.iter().filter(|format| format.is_dense()) {
        let (size, mut bytes, mut stored) = (format.block_bytes(), vec![0; 500 * format.block_bytes()], [0.0; 500]);
        format.encode(&values, &mut bytes).unwrap();
        format.decode(&bytes, &mut stored).unwrap();
        let expected: Vec<_> = indices(&[2, 150]).iter().map(|index| stored[offset(index, &[1, 3])]).collect();
        let view = TensorView::strided(format, &bytes, &[2, 150], &[size, 3 * size]).unwrap();
        assert_eq!(decoded(&view), expected, "{view:?}");
    }
}

#[test]
fn bytes_may_start_at_any_address() {
    for skip in 0..4 {
        let bytes = [&[0; 4][..skip], &1.5f32.to_le_bytes()].concat();
        assert_eq!(TensorView::new(Format::F32, &bytes[skip..], &[1]).unwrap().get(&[0]), Ok(1.5));
    }
}

/// A view of [`ramp`], as a first value and strides in values.
struct Model {
    first: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl Model {
    fn values(&self) -> Vec<f32> {
        indices(&self.shape).iter().map(|index| (self.first + offset(index, &self.strides)) as f32).collect()
    }

    /// Transposes or slices both the model and the view.
    fn change<'a>(&mut self, view: TensorView<'a>, rng: &mut Rng) -> TensorView<'a> {
        let (a, b) = (rng.usize(..self.shape.len()), rng.usize(..self.shape.len()));
        if rng.bool() {
            self.shape.swap(a, b);
            self.strides.swap(a, b);
            return view.transpose(a, b).unwrap();
        }
        let start = rng.usize(..=self.shape[a] / 2);
        let end = rng.usize(start.max(self.shape[a] / 2)..=self.shape[a]);
        self.first += start * self.strides[a];
        self.shape[a] = end - start;
        view.slice(a, start..end).unwrap()
    }
}

#[test]
fn random_slices_and_transposes_read_what_index_arithmetic_says() {
    let (buffer, mut rng, mut flattened) = (ramp(1024), Rng::with_seed(1), 0);
    for _ in 0..1000 {
        let shape: Vec<_> = (0..rng.usize(1..=4)).map(|_| rng.usize(1..=4)).collect();
        let packed = |axis: usize| shape[axis + 1..].iter().product();
        let strides: Vec<_> =
            (0..shape.len()).map(|axis| if rng.u8(..4) == 0 { rng.usize(..40) } else { packed(axis) }).collect();
        let mut view = TensorView::from_slice_strided(&buffer, &shape, &strides).unwrap();
        let mut model = Model { first: 0, shape, strides };
        for _ in 0..rng.usize(..3) {
            view = model.change(view, &mut rng);
        }
        let expected = model.values();
        assert_eq!((view.shape(), decoded(&view)), (&model.shape[..], expected.clone()));
        assert!(indices(view.shape()).iter().map(|index| view.get(index).unwrap()).eq(expected.iter().copied()));
        let matrices = 0..view.shape().iter().rev().skip(2).product();
        assert!(matrices.flat_map(|index| decoded(&view.matrix(index).unwrap())).eq(expected.iter().copied()));

        let rows: Vec<_> =
            indices(&model.shape[..model.shape.len() - 1]).iter().map(|row| offset(row, &model.strides)).collect();
        let even = rows.iter().enumerate().all(|(row, &at)| row == 0 || at == row * rows[1]);
        assert_eq!(view.flatten_rows().is_some(), even || expected.is_empty(), "{view:?}");
        if let Some(flat) = view.flatten_rows() {
            assert_eq!((flat.shape()[0], decoded(&flat)), (rows.len(), expected));
            flattened += 1;
        }
    }
    assert!((200..950).contains(&flattened), "{flattened} of the cases flatten");
}

#[test]
fn empty_rows_have_no_bytes_whatever_their_stride() {
    let view = TensorView::strided(Format::Q8_0, &[], &[3, 0], &[usize::MAX, 34]).unwrap();
    assert_eq!(view.row(2), Some(&[][..]));
    assert_eq!(view.decode(&mut []), Ok(()));
}
