//! Makes views from arbitrary shapes and strides, and derives further views from them.

#![no_main]

use std::sync::{Arc, LazyLock};

use arbitrary::Arbitrary;
use kernel_api::{Error, Format, TensorView, TensorViewMut, Weights};

/// Tensors with more values than this are probed, not read whole.
const WHOLE: usize = 1024;

static BYTES: LazyLock<Arc<Vec<u8>>> =
    LazyLock::new(|| Arc::new((0..1_u32 << 14).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()));

/// A number that is often small, whole blocks, or at the edge of overflowing.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Size {
    Tiny(u8),
    Small(u8),
    Blocks(u8),
    NearPower(u8, i8),
    Any(usize),
}

impl Size {
    fn get(self) -> usize {
        match self {
            Self::Tiny(size) => usize::from(size % 5),
            Self::Small(size) => size.into(),
            Self::Blocks(blocks) => 32 * usize::from(blocks % 17),
            Self::NearPower(power, step) => 1_usize.unbounded_shl((power % 65).into()).wrapping_add_signed(step.into()),
            Self::Any(size) => size,
        }
    }
}

fn sizes(sizes: &[Size]) -> Vec<usize> {
    sizes.iter().map(|size| size.get()).collect()
}

#[derive(Arbitrary, Debug)]
enum Step {
    Transpose(Size, Size),
    Slice(Size, Size, Size),
    Matrix(Size),
    Reshape(Vec<Size>),
    Flatten,
    Get(Vec<Size>),
    Row(Size),
}

#[derive(Arbitrary, Debug)]
struct Input {
    format: u8,
    offset: Size,
    len: Size,
    shape: Vec<Size>,
    strides: Option<Vec<Size>>,
    steps: Vec<Step>,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let format = Format::ALL[usize::from(input.format) % Format::ALL.len()];
    let (shape, strides) = (sizes(&input.shape), input.strides.as_deref().map(sizes));
    check_output(&shape, strides.as_deref(), input.len.get() % WHOLE);

    let weights = Weights::shared(format, BYTES.clone(), input.offset.get(), &shape);
    let bytes = &BYTES[input.offset.get() % 64..];
    let view = match (&strides, &weights) {
        (Some(strides), _) => TensorView::strided(format, bytes, &shape, strides),
        (None, Ok(weights)) => TensorView::new(format, weights.view().bytes(), &shape),
        (None, Err(_)) => TensorView::new(format, &bytes[..input.len.get() % bytes.len()], &shape),
    };
    let Ok(mut view) = view else { return };
    check_view(view);
    for step in input.steps.iter().take(8) {
        if let Ok(Some(next)) = apply(view, step) {
            check_view(next);
            view = next;
        }
    }
});

/// Derives a view, and checks that its last value is the one that `view` has in the matching place.
fn apply<'a>(view: TensorView<'a>, step: &Step) -> Result<Option<TensorView<'a>>, Error> {
    let mut place = last_index(view);
    let next = match step {
        Step::Transpose(a, b) => view.transpose(a.get(), b.get())?,
        Step::Slice(axis, start, end) => {
            let next = view.slice(axis.get(), start.get()..end.get())?;
            place[axis.get()] = end.get().saturating_sub(1);
            next
        }
        Step::Matrix(index) => {
            let (next, mut index) = (view.matrix(index.get())?, index.get());
            for (axis, len) in view.shape().iter().enumerate().rev().skip(2) {
                (index, place[axis]) = (index / len, index % len);
            }
            next
        }
        Step::Reshape(shape) => view.reshape(&sizes(shape))?,
        Step::Flatten => view.flatten_rows().unwrap_or(view),
        Step::Get(index) => return view.get(&sizes(index)).map(|_| None),
        Step::Row(row) => return Ok(view.row(row.get()).and(None)),
    };
    if !next.shape().contains(&0) {
        assert_eq!(next.get(&last_index(next)).unwrap().to_bits(), view.get(&place).unwrap().to_bits());
    }
    Ok(Some(next))
}

fn last_index(view: TensorView<'_>) -> Vec<usize> {
    view.shape().iter().map(|len| len.saturating_sub(1)).collect()
}

fn check_view(view: TensorView<'_>) {
    let count: usize = view.shape().iter().product();
    if count == 0 {
        return;
    }
    let last = view.get(&last_index(view)).unwrap();
    if count <= WHOLE {
        let mut values = vec![0.0; count];
        view.decode(&mut values).unwrap();
        assert!(values[count - 1] == last || (last.is_nan() && values[count - 1].is_nan()));
    }
}

/// Adds 1 to every entry of an accepted output. Entries that overlapped would hold more.
fn check_output(shape: &[usize], strides: Option<&[usize]>, len: usize) {
    let mut values = vec![0.0; len];
    let output = match strides {
        Some(strides) => TensorViewMut::from_slice_strided(&mut values, shape, strides),
        None => TensorViewMut::from_slice(&mut values, shape),
    };
    let Ok(output) = output else { return };
    let count: usize = shape.iter().product();
    if count > 0 {
        let (&n, rows) = shape.split_last().unwrap();
        let [x, w] = [rows, &[n]].map(|rows| TensorView::from_slice::<f32>(&[], &[rows, &[0]].concat()).unwrap());
        let (mut projections, ones) = ([kernel_api::Projection::new(w, output.accumulating())], vec![1.0; n]);
        let mut call = kernel_api::Call::matmul(x, &mut projections).unwrap();
        (0..count / n).for_each(|row| call.store(row, 0, &ones).unwrap());
    }
    assert_eq!(values.iter().filter(|&&value| value == 1.0).count(), count);
}
