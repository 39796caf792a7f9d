//! The table of built-in formats.

use crate::block::Layout;
use crate::format::{Format, FormatSpec};
use crate::{dense, f8, float16, pack, quantize, unpack};

/// Makes a constant of each row, and the list of them all.
macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident = $kind:ident($($argument:expr),*) $(encoded by $encode:path)?;)*) => {
        impl Format {
            $(
                $(#[$doc])*
                pub const $name: Format =
                    Format::new(&FormatSpec::$kind(stringify!($name), $($argument),*)$(.encoded_by($encode))?);
            )*

            /// Every built-in format: the dense ones, then the quantised ones in the order of their GGUF type numbers.
            pub const ALL: &'static [Format] = &[$(Format::$name),*];
        }
    };
}

/// The two functions of this name, in `unpack/` and `pack/`.
macro_rules! layout {
    ($file:ident::$format:ident) => {
        Layout::new(unpack::$file::$format, pack::$file::$format)
    };
}

// dense(GGUF type, bytes in a value, decoder)
// quantized(GGUF type, values in a block, bytes in a block, layout)
formats! {
    /// IEEE single precision.
    F32 = dense(0, 4, dense::decode_f32) encoded by dense::encode_f32;
    /// IEEE half precision.
    F16 = dense(1, 2, float16::decode) encoded by float16::encode;
    /// The upper half of an IEEE single.
    BF16 = dense(30, 2, dense::decode_bf16) encoded by dense::encode_bf16;
    /// 8-bit floats that reach ±448. Files usually keep a scale for each such tensor beside it.
    F8_E4M3 = dense(43, 1, f8::decode) encoded by f8::encode;
    /// 4-bit codes with a step for each 32.
    Q4_0 = quantized(2, 32, 18, layout!(linear::q4_0)) encoded by quantize::q4_0;
    /// 4-bit codes with a step and a base for each 32.
    Q4_1 = quantized(3, 32, 20, layout!(linear::q4_1).with_minimums()) encoded by quantize::q4_1;
    /// 5-bit codes with a step for each 32.
    Q5_0 = quantized(6, 32, 22, layout!(linear::q5_0)) encoded by quantize::q5_0;
    /// 5-bit codes with a step and a base for each 32.
    Q5_1 = quantized(7, 32, 24, layout!(linear::q5_1).with_minimums()) encoded by quantize::q5_1;
    /// 8-bit codes with a step for each 32.
    Q8_0 = quantized(8, 32, 34, layout!(linear::q8_0)) encoded by quantize::q8_0;
    /// 2-bit codes with a scale and a minimum for each 16.
    Q2_K = quantized(10, 256, 84, layout!(k_quants::q2_k).with_minimums());
    /// 3-bit codes with a scale for each 16.
    Q3_K = quantized(11, 256, 110, layout!(k_quants::q3_k));
    /// 4-bit codes with a scale and a minimum for each 32.
    Q4_K = quantized(12, 256, 144, layout!(k_quants::q4_k).with_minimums());
    /// 5-bit codes with a scale and a minimum for each 32.
    Q5_K = quantized(13, 256, 176, layout!(k_quants::q5_k).with_minimums());
    /// 6-bit codes with a scale for each 16.
    Q6_K = quantized(14, 256, 210, layout!(k_quants::q6_k));
    /// Signed cells of 8 from a code book of 256.
    IQ2_XXS = quantized(16, 256, 66, layout!(grid::iq2_xxs));
    /// Signed cells of 8 from a code book of 512.
    IQ2_XS = quantized(17, 256, 74, layout!(grid::iq2_xs));
    /// Signed cells of 4 from a code book of 256.
    IQ3_XXS = quantized(18, 256, 98, layout!(grid::iq3_xxs));
    /// Ternary cells of 8 from a code book of 2,048, with a scale for each 32.
    IQ1_S = quantized(19, 256, 50, layout!(grid::iq1_s));
    /// Unevenly spaced 4-bit codes with a step for each 32.
    IQ4_NL = quantized(20, 32, 18, layout!(lookup::iq4_nl)) encoded by quantize::iq4_nl;
    /// Signed cells of 4 from a code book of 512.
    IQ3_S = quantized(21, 256, 110, layout!(grid::iq3_s));
    /// Signed cells of 8 from a code book of 1,024.
    IQ2_S = quantized(22, 256, 82, layout!(grid::iq2_s));
    /// Unevenly spaced 4-bit codes with a scale for each 32.
    IQ4_XS = quantized(23, 256, 136, layout!(lookup::iq4_xs));
    /// Ternary cells of 8 from a code book of 2,048, with a scale for each 16.
    IQ1_M = quantized(29, 256, 56, layout!(grid::iq1_m));
    /// Ternary codes, five to a byte.
    TQ1_0 = quantized(34, 256, 54, layout!(ternary::tq1_0));
    /// Ternary codes, four to a byte.
    TQ2_0 = quantized(35, 256, 66, layout!(ternary::tq2_0));
    /// 4-bit floats with a power of two for each 32.
    MXFP4 = quantized(39, 32, 17, layout!(lookup::mxfp4));
    /// 4-bit floats with an 8-bit float step for each 16.
    NVFP4 = quantized(40, 64, 36, layout!(lookup::nvfp4).with_step_per_group());
    /// Signs with a step for each 128.
    Q1_0 = quantized(41, 128, 18, layout!(linear::q1_0));
    /// 2-bit codes with a step for each 64.
    Q2_0 = quantized(42, 64, 18, layout!(linear::q2_0));
}
