use std::sync::Arc;

use kernel_api::{Error, Format, Layout, Prepared, Weights, WeightsRef};

use crate::{decoded, q8_ramp, ramp};

#[test]
fn shared_weights_keep_their_bytes_alive_on_another_thread() {
    let weights = Weights::shared(Format::Q8_0, Arc::new(q8_ramp(3)), 34, &[2, 32]).unwrap();
    assert_eq!(std::thread::spawn(move || decoded(&weights.view())).join().unwrap(), ramp(96)[32..]);
}

#[test]
fn weights_must_lie_inside_their_owner() {
    for offset in [35, usize::MAX] {
        let result = Weights::shared(Format::Q8_0, Arc::new(q8_ramp(3)), offset, &[2, 32]);
        assert!(matches!(result, Err(Error::BufferSize { actual: 102, .. })));
    }
    assert!(matches!(Weights::new(Format::Q8_0, q8_ramp(3), &[2, 32]), Err(Error::BufferSize { .. })));
}

#[test]
fn reordered_weights_are_never_mistaken_for_file_bytes() {
    let weights = Weights::new(Format::Q8_0, q8_ramp(2), &[2, 32]).unwrap().named("up");
    let prepared = Prepared::new(&weights.view(), 7u16);
    let w = WeightsRef::from(&prepared);
    assert_eq!((w.key().layout(), w.name(), w.shape()), (Layout::Prepared, Some("up"), weights.shape()));
    assert_eq!((prepared.format(), prepared.shape()), (Format::Q8_0, &[2, 32][..]));
    assert_eq!((w.prepared::<u16>(), w.prepared::<u32>()), (Some(&7), None));
    assert!(matches!(w.view(), Err(Error::Declined { .. })));
}

#[test]
fn unchanged_weights_share_the_original_bytes() {
    let weights = Weights::new(Format::Q8_0, q8_ramp(2), &[2, 32]).unwrap();
    let prepared = Prepared::unchanged(weights.clone());
    let w = WeightsRef::from(&prepared);
    assert_eq!(w.key().layout(), Layout::Blocked);
    assert!(std::ptr::eq(w.view().unwrap().bytes(), weights.view().bytes()));
}
