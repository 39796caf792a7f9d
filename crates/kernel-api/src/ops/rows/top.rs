//! The places of a row's largest values. Nothing is rounded, so all kernels share this.
//!
//! ```text
//! for each few values         passed over at once if none is above the floor
//!   keep those above it
//!   if too many are kept      drop all but the best, and raise the floor to the least of those
//! sort the best
//! ```

/// The values that are compared with the floor together.
const TOGETHER: usize = 16;

/// The places of the `count` largest values, at least one. Larger values come first, equal ones in order of place, and
/// NaN last of all. `room` has an entry for each value.
pub(super) fn largest<'r>(values: &[f32], count: usize, room: &'r mut [u64]) -> impl Iterator<Item = u32> + use<'r> {
    // No value is at or below a floor of NaN.
    let (mut kept, mut floor) = (0, f32::NAN);
    for (nth, some) in values.chunks(TOGETHER).enumerate() {
        if some.first_chunk::<TOGETHER>().is_some_and(|all| all.iter().fold(true, |low, &value| low & (value <= floor)))
        {
            continue;
        }
        for (place, &value) in (nth * TOGETHER..).zip(some) {
            let is_low = value <= floor;
            room[kept] = u64::from(!rank(value)) << 32 | place as u64;
            kept += usize::from(!is_low);
        }
        if kept >= 2 * count {
            (kept, floor) = (count, values[least_of_best(&mut room[..kept], count) as u32 as usize]);
        }
    }
    if kept > count {
        least_of_best(&mut room[..kept], count);
    }
    room[..count].sort_unstable();
    room[..count].iter().map(|&key| key as u32)
}

/// Brings the first `count` keys in order to the front, and gives the last of them.
fn least_of_best(keys: &mut [u64], count: usize) -> u64 {
    *keys.select_nth_unstable(count - 1).1
}

/// A number that rises with the value. Both zeros have the same.
fn rank(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    if value.is_nan() { 0 } else { bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31) }
}
