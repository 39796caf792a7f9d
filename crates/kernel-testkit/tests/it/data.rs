//! The seeded operands.

use kernel_api::{Format, TensorView};
use kernel_formats::IntegerBlock;
use kernel_testkit::{Rng, activations, weights};

fn root_mean_square(values: &[f32]) -> f32 {
    (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt()
}

#[test]
fn the_generator_gives_the_published_splitmix64_sequence() {
    let mut rng = Rng::new(0);
    assert_eq!([rng.next_u64(), rng.next_u64()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
}

#[test]
fn activations_have_unit_variance_and_no_zeros() {
    let x = activations(20_000, 1);
    assert!((root_mean_square(&x) - 1.0).abs() < 0.03 && !x.contains(&0.0));
    assert_ne!(x, activations(20_000, 2));
}

#[test]
fn weights_have_a_realistic_size_in_every_format() {
    for &format in Format::ALL {
        // More than are drawn fresh, so that the copies are checked too.
        let (bytes, mut values) = (weights(format, 300, 1024, 5), vec![0.0; 300 * 1024]);
        TensorView::new(format, &bytes, &[300, 1024]).unwrap().decode(&mut values).unwrap();
        for part in [&values[..4096], &values[values.len() - 4096..]] {
            assert!((0.01..0.2).contains(&root_mean_square(part)), "{format}: {}", root_mean_square(part));
        }
        assert_ne!(weights(format, 1, 256, 5), weights(format, 1, 256, 6));
        let Some(form) = format.integer_form() else { continue };
        let mut block = IntegerBlock::default();
        for bytes in bytes.chunks(format.block_bytes()) {
            form.unpack(bytes, &mut block).unwrap();
            assert!(block.d().iter().all(|d| d.is_normal()) && block.dmin().is_normal() == form.has_minimums());
        }
    }
}
