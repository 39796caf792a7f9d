//! The places of a row's largest values. Nothing is rounded, so all kernels share this.

/// Writes a key for each value at the start of `room`. In order of their keys, larger values come first, equal ones in
/// order of place, and NaN last of all.
pub(super) fn keys<'k>(values: &[f32], room: &'k mut [u64]) -> &'k mut [u64] {
    let keys = &mut room[..values.len()];
    for (place, (key, &value)) in keys.iter_mut().zip(values).enumerate() {
        *key = u64::from(!rank(value)) << 32 | place as u64;
    }
    keys
}

/// Writes the places of the first keys, in order.
pub(super) fn largest(keys: &mut [u64], places: &mut [u32]) {
    if places.len() < keys.len() {
        keys.select_nth_unstable(places.len());
    }
    let keys = &mut keys[..places.len()];
    keys.sort_unstable();
    places.iter_mut().zip(keys).for_each(|(place, key)| *place = *key as u32);
}

/// A number that rises with the value. Both zeros have the same.
fn rank(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    if value.is_nan() { 0 } else { bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31) }
}
