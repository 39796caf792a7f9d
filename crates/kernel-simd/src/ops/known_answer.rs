//! What the families' known-answer checks share: seeded inputs, and a digest of the results.

/// The same bytes on every machine.
pub(super) struct Seeded(u32);

impl Seeded {
    pub(super) fn new() -> Self {
        Self(1)
    }

    pub(super) fn bytes(&mut self, len: usize) -> Vec<u8> {
        let next = |_| {
            self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (self.0 >> 24) as u8
        };
        (0..len).map(next).collect()
    }

    /// Values within ±3.5 that fill the whole of an f32's fraction.
    pub(super) fn floats(&mut self, len: usize) -> Vec<f32> {
        self.bytes(len).into_iter().map(|byte| (f32::from(byte) - 127.3) / 37.0).collect()
    }
}

/// Adds the bits of some results to a digest, with all NaNs alike.
pub(super) fn add_to_digest(digest: u64, values: &[f32]) -> u64 {
    values.iter().fold(digest, |digest, value| {
        let bits = if value.is_nan() { u32::MAX } else { value.to_bits() };
        (digest.rotate_left(5) ^ u64::from(bits)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// The scalar provider's kernel for a family whose operands are f32.
#[cfg(test)]
pub(super) fn fused_formula<F: kernel_api::Family>() -> std::sync::Arc<dyn kernel_api::Kernel> {
    use kernel_api::{Capabilities, KernelKey, OperandKey, Provider};
    let key = KernelKey::new(F::OPERATIONS[0], OperandKey::F32, OperandKey::F32);
    kernel_scalar::Scalar.kernel(&key.with_capabilities(Capabilities::new(&["fma"]))).unwrap()
}
