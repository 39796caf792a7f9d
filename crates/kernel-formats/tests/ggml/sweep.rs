//! Seeded blocks and a digest of their values. `cargo xtask fixtures` includes this file, and runs ggml on the same.

/// Enough blocks to reach every entry of the largest code book many times over.
pub const BLOCKS: usize = 2048;

/// Bytes from a 64-bit linear congruential generator. As scales they include infinities, NaNs and denormals.
pub fn random_bytes(len: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(len as u64), step).skip(2).take(len).map(|state| (state >> 56) as u8).collect()
}

/// A value's bits. All NaNs count as one, since their sign and payload depend on the CPU and the compiler.
pub fn bits(value: f32) -> u32 {
    if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() }
}

/// FNV-1a over the values' [`bits`].
pub fn digest(values: &[f32]) -> [u8; 8] {
    let bytes = values.iter().flat_map(|&value| bits(value).to_le_bytes());
    bytes
        .fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
        .to_le_bytes()
}

/// The values that ggml quantised for the `decode` lines.
pub fn bell_shaped(len: usize) -> Vec<f32> {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| f32::from(byte) - 127.5).sum::<f32>() / 3001.0;
    random_bytes(4 * len).chunks(4).map(sum).collect()
}
