//! ggml's products against f64 arithmetic and the other providers.

use kernel_dispatch::{Dispatcher, Format, Layout, Scalar, Scope, TensorView, TensorViewMut, Weights, WeightsRef};
use kernel_native::Native;
use kernel_testkit::{Conformance, Rng, activations, check_sample, weights};

use crate::{known_formats, native, only_ggml};

fn product<'w>(dispatcher: &Dispatcher, x: &[f32], w: impl Into<WeightsRef<'w>>) -> Vec<f32> {
    let w = w.into();
    let &[n, k] = w.shape() else { panic!("{w:?}") };
    let (m, mut y) = (x.len() / k, vec![f32::NAN; x.len() / k * n]);
    let (x, out) = (TensorView::from_slice(x, &[m, k]).unwrap(), TensorViewMut::from_slice(&mut y, &[m, n]).unwrap());
    dispatcher.matmul(x, w, out, &mut Scope::new()).unwrap();
    y
}

fn seeded(format: Format, shape: &[usize]) -> Weights {
    let (k, rows) = shape.split_last().unwrap();
    Weights::new(format, weights(format, rows.iter().product(), *k, 7), shape).unwrap()
}

/// The length of the difference, over the length of `expected`.
fn distance(actual: &[f32], expected: &[f32]) -> f32 {
    let squares = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    (squares / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn it_passes_the_conformance_suite() {
    Conformance::new(&native()).full().run().assert_passed();
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn all_providers_agree_on_seeded_blocks_and_shapes() {
    let others =
        [Dispatcher::builder(), Dispatcher::builder().install(Scalar), Dispatcher::builder().default_providers()];
    let (others, mut rng) = (others.map(|builder| builder.build().unwrap()), Rng::new(11));
    for format in known_formats() {
        for m in [1, 2 + rng.below(6), 8 + rng.below(64)] {
            let (n, k) = (
                64 + rng.below(40),
                (1 + rng.below(3)) * format.block_len().max(96).next_multiple_of(format.block_len()),
            );
            let (x, w) = (activations(m * k, rng.next_u64()), seeded(format, &[n, k]));
            let y = product(&only_ggml(1 + rng.below(3)), &x, &w);
            check_sample(&x, &w.view(), &y, Native::PRECISION).unwrap();
            for other in &others {
                // Rounding to int8 moves each side by under 1% of a bell-shaped result.
                let distance = distance(&y, &product(other, &x, &w));
                assert!(distance < if format == Format::F32 { 1e-5 } else { 0.02 }, "{format} {m}x{n}x{k}: {distance}");
            }
        }
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn preparing_repacks_what_ggml_can_and_leaves_the_rest() {
    let layout = |format, n| {
        let prepared = only_ggml(1).prepare(&seeded(format, &[n, 256])).unwrap();
        WeightsRef::from(&prepared).key().layout()
    };
    let has = |name: &str| native().features().iter().any(|feature| feature == name);
    let repacks = has("REPACK") && (has("AVX2") || has("DOTPROD"));
    assert_eq!(layout(Format::Q4_0, 16), if repacks { Layout::Prepared } else { Layout::Blocked });
    assert_eq!(layout(Format::Q4_0, 15), Layout::Blocked);
    assert_eq!(layout(Format::IQ2_XS, 16), Layout::Blocked);
    assert_eq!(layout(Format::F16, 16), Layout::Contiguous);
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn prepared_weights_serve_any_thread_count_and_several_callers_at_once() {
    for (format, n) in [(Format::Q4_0, 8), (Format::Q4_K, 24), (Format::MXFP4, 72), (Format::IQ4_NL, 136)] {
        let (w, x) = (seeded(format, &[n, 512]), activations(9 * 512, 1));
        let (prepared, expected) = (only_ggml(1).prepare(&w).unwrap(), product(&only_ggml(1), &x, &w));
        std::thread::scope(|scope| {
            for threads in [1, 2, 3, 5, 8] {
                let (x, prepared, expected) = (&x, &prepared, &expected);
                scope.spawn(move || assert!(distance(&product(&only_ggml(threads), x, prepared), expected) < 0.01));
            }
        });
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn indexed_products_take_repeated_ids_in_both_layouts() {
    let (experts, tokens, used, n, k) = (3, 20, 3, 16, 256);
    let distinct: Vec<u32> = (0..tokens * used).map(|row| (row + row / used) as u32 % 3).collect();
    // All on the last expert, which overflows the most in ggml's repacked kernel.
    let repeated = vec![2; tokens * used];
    for format in known_formats() {
        let (w, dispatcher) = (seeded(format, &[experts, n, k]), only_ggml(2));
        let prepared = dispatcher.prepare(&w).unwrap();
        for (ids, slots) in [(&distinct, 1), (&distinct, used), (&repeated, 1), (&repeated, used)] {
            for layout in [WeightsRef::from(&w), WeightsRef::from(&prepared)] {
                let (x, mut y) = (activations(tokens * slots * k, 5), vec![f32::NAN; tokens * used * n]);
                let view = TensorView::from_slice(&x, &[tokens, slots, k]).unwrap();
                let out = TensorViewMut::from_slice(&mut y, &[tokens, used, n]).unwrap();
                dispatcher.indexed_matmul(view, layout, ids, out, &mut Scope::new()).unwrap();
                for (row, (y, &id)) in y.chunks(n).zip(ids).enumerate() {
                    let (x, expert) = (&x[row * slots / used * k..][..k], w.view().matrix(id as usize).unwrap());
                    check_sample(x, &expert, y, Native::PRECISION).unwrap();
                }
            }
        }
    }
}
