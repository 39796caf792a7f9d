//! The steps on rows, on any lanes. Values past a row's end are computed too, and are set anew before each sum.

use kernel_api::{Activation, Pairs, Row, RowStep};

use crate::isa::lanes::Lanes;
use crate::ops::functions::{LINE, activate, cap, each_vector, fold_line, gate, get, get_padded, set};

pub(super) struct RowsRoutines {
    pub(super) apply: fn(RowStep<&[f32]>, &mut Row<'_>),
    pub(super) sum: fn(&mut Row<'_>) -> f32,
}

impl RowsRoutines {
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(super) const fn of<L: Lanes>() -> Self {
        Self { apply: apply::<L>, sum: sum::<L, false> }
    }
}

fn apply<L: Lanes>(step: RowStep<&[f32]>, row: &mut Row<'_>) {
    let len = row.values().len() as f32;
    let normalize = |row: &mut Row<'_>, epsilon: f32| {
        let factor = 1.0 / (sum::<L, true>(row) / len + epsilon).sqrt();
        pointwise::<L>(RowStep::Multiply(&[factor]), row);
    };
    match step {
        RowStep::Activate(activation) => activate::<L>(activation, row.padded_with(0.0)),
        RowStep::RmsNorm(epsilon) => normalize(row, epsilon),
        RowStep::LayerNorm(epsilon) => {
            let mean = sum::<L, false>(row) / len;
            pointwise::<L>(RowStep::Add(&[-mean]), row);
            normalize(row, epsilon);
        }
        RowStep::L2Norm(epsilon) => {
            let size = sum::<L, true>(row).sqrt();
            pointwise::<L>(RowStep::Multiply(&[1.0 / if epsilon > size { epsilon } else { size }]), row);
        }
        RowStep::Softmax(sink) => softmax::<L>(row, sink.map_or(f32::NEG_INFINITY, |sink| sink[0])),
        RowStep::Rotate { turns, pairs, first } => {
            rotate::<L>(&mut row.values()[first..][..turns.len() / 2], turns, pairs)
        }
        step => pointwise::<L>(step, row),
    }
}

/// A step's operand, which has a value for each place or one for all.
#[inline(always)]
fn operand<L: Lanes>(l: L, values: &[f32], at: usize) -> L::V {
    if let &[all] = values { l.splat_f32(all) } else { get_padded::<L>(values, at) }
}

/// As [`each_vector`], with the vector of an operand in place of its place. Only the last ones can reach past its end.
macro_rules! each_pair {
    ($lanes:ty, $row:expr, $operand:expr, |$x:ident, $a:ident| $result:expr) => {{
        let (whole, rest) = $row.split_at_mut($operand.len() / LINE * LINE);
        let operands = $operand.chunks_exact(<$lanes>::LANES);
        for (vector, values) in bytemuck::cast_slice_mut::<f32, <$lanes>::V>(whole).iter_mut().zip(operands) {
            let ($x, $a) = (*vector, get::<$lanes>(values, 0));
            *vector = $result;
        }
        each_vector!($lanes, rest, |$x, at| {
            let $a = get_padded::<$lanes>($operand, whole.len() + at);
            $result
        });
    }};
}

/// The steps that combine each value with those of operands at the same place.
#[inline(never)]
fn pointwise<L: Lanes>(step: RowStep<&[f32]>, row: &mut Row<'_>) {
    let (l, row) = (L::detected(), row.padded_with(0.0));
    l.enter(
        #[inline(always)]
        move || match step {
            RowStep::Add(&[term]) => each_vector!(L, row, |x, _| l.add(x, l.splat_f32(term))),
            RowStep::Add(a) => each_pair!(L, row, a, |x, a| l.add(x, a)),
            RowStep::Multiply(&[factor]) | RowStep::Scale { factor, bias: 0.0 } => {
                each_vector!(L, row, |x, _| l.mul(x, l.splat_f32(factor)));
            }
            RowStep::Multiply(a) => each_pair!(L, row, a, |x, a| l.mul(x, a)),
            RowStep::AddProduct(a, b) => {
                each_vector!(L, row, |x, at| l.add(x, l.mul(operand(l, a, at), operand(l, b, at))));
            }
            RowStep::Scale { factor, bias } => {
                each_vector!(L, row, |x, _| l.add(l.mul(x, l.splat_f32(factor)), l.splat_f32(bias)));
            }
            RowStep::ClampedSwiglu { up, slope, limit, shift } => each_vector!(L, row, |x, at| {
                let (x, up) = (cap(l, x, limit), cap(l, l.max(operand(l, up, at), l.splat_f32(-limit)), limit));
                l.mul(gate(l, x, l.mul(l.splat_f32(slope), x)), l.add(up, l.splat_f32(shift)))
            }),
            _ => unreachable!("the other steps have routines of their own"),
        },
    );
}

/// The sum of the values, or of their `SQUARES`.
#[inline(never)]
fn sum<L: Lanes, const SQUARES: bool>(row: &mut Row<'_>) -> f32 {
    let (l, row) = (L::detected(), &*row.padded_with(0.0));
    l.enter(
        #[inline(always)]
        move || {
            let mut totals = [0.0; LINE];
            for stretch in row.chunks(Row::STRETCH) {
                let mut sums = [l.zero(); LINE / 4];
                for line in stretch.as_chunks::<LINE>().0 {
                    for part in 0..LINE / L::LANES {
                        let x = get::<L>(line, part * L::LANES);
                        sums[part] = if SQUARES { l.madd(x, x, sums[part]) } else { l.add(sums[part], x) };
                    }
                }
                for part in 0..LINE / L::LANES {
                    let total = l.add(get::<L>(&totals, part * L::LANES), sums[part]);
                    set::<L>(&mut totals, part * L::LANES, total);
                }
            }
            let folded = fold_line(l, &totals);
            set::<L>(&mut totals, 0, folded);
            for half in [8, 4, 2, 1] {
                for lane in 0..if half < L::LANES { half } else { 0 } {
                    totals[lane] += totals[lane + half];
                }
            }
            totals[0]
        },
    )
}

fn softmax<L: Lanes>(row: &mut Row<'_>, sink: f32) {
    let (l, padded, mut lanes) = (L::detected(), &*row.padded_with(f32::NEG_INFINITY), [f32::MIN; LINE]);
    l.enter(
        #[inline(always)]
        || {
            let mut most = l.splat_f32(f32::MIN);
            for &vector in bytemuck::cast_slice::<f32, L::V>(padded) {
                most = l.max(most, vector);
            }
            set::<L>(&mut lanes, 0, most);
        },
    );
    let most = lanes.into_iter().fold(f32::MIN.max(sink), f32::max);
    pointwise::<L>(RowStep::Add(&[-most]), row);
    activate::<L>(Activation::Exp, row.padded_with(0.0));
    let mut beside = [l.splat_f32(sink - most)];
    if sink == f32::NEG_INFINITY {
        beside = [l.zero()];
    } else {
        activate::<L>(Activation::Exp, bytemuck::cast_slice_mut(&mut beside));
    }
    let total = sum::<L, false>(row) + bytemuck::cast_slice::<L::V, f32>(&beside)[0];
    pointwise::<L>(RowStep::Multiply(&[if total == 0.0 { 1.0 } else { 1.0 / total }]), row);
}

fn rotate<L: Lanes>(values: &mut [f32], turns: &[f32], pairs: Pairs) {
    const NEIGHBOURS_SWAPPED: [u8; 16] = [4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11];
    let (l, (cosines, sines), count) = (L::detected(), turns.split_at(values.len()), values.len() / 2);
    l.enter(
        #[inline(always)]
        move || {
            let in_vectors = count / L::LANES * L::LANES;
            if pairs == Pairs::Adjacent {
                let turns = cosines.chunks_exact(L::LANES).zip(sines.chunks_exact(L::LANES));
                for (values, (cosines, sines)) in values[..2 * in_vectors].chunks_exact_mut(L::LANES).zip(turns) {
                    let own = get::<L>(values, 0);
                    turn(l, [own, l.shuffle(own, l.table(&NEIGHBOURS_SWAPPED))], [cosines, sines], values);
                }
            } else {
                let ((first, second), turns) =
                    (values.split_at_mut(count), [cosines, sines].map(|all| all.split_at(count)));
                let (second, later) = (&mut second[..count], [&turns[0].1[..count], &turns[1].1[..count]]);
                for at in (0..count / L::LANES).map(|vector| vector * L::LANES) {
                    let own = [get::<L>(first, at), get::<L>(second, at)];
                    turn(l, own, [&turns[0].0[at..], &turns[1].0[at..]], &mut first[at..]);
                    turn(l, [own[1], own[0]], [&later[0][at..], &later[1][at..]], &mut second[at..]);
                }
            }
            for pair in in_vectors..count {
                let places = if pairs == Pairs::Adjacent { [2 * pair, 2 * pair + 1] } else { [pair, count + pair] };
                let own = [values[places[0]], values[places[1]]];
                for (side, at) in places.into_iter().enumerate() {
                    let turned = own[1 - side] * sines[at];
                    values[at] = if L::FUSED {
                        kernel_formats::mul_add(own[side], cosines[at], turned)
                    } else {
                        own[side] * cosines[at] + turned
                    };
                }
            }
        },
    );
}

/// Turns one vector of values, given their partners.
#[inline(always)]
fn turn<L: Lanes>(l: L, [own, other]: [L::V; 2], [cosines, sines]: [&[f32]; 2], out: &mut [f32]) {
    set::<L>(out, 0, l.madd(own, get::<L>(cosines, 0), l.mul(other, get::<L>(sines, 0))));
}
