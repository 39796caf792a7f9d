//! One sweep over some rows of a state, on any lanes.

use crate::isa::lanes::Lanes;
use crate::isa::rows::MAX_LANES;
use crate::isa::unroll::unroll;
use crate::ops::functions::{Activate, LINE, Line, activate, fold_line, get, set};

/// The rows that share each load of a key, a query and a decay.
pub(super) const TOGETHER: usize = 4;

/// What a sweep reads beside the state. Each is as long as a row of the state.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub(super) key: &'a [Line],
    pub(super) query: &'a [Line],
    pub(super) next_decays: &'a [Line],
    pub(super) next_key: &'a [Line],
}

/// A value for each row of the state, and room for each row's partial sums. All are a multiple of [`LINE`] long.
pub(super) struct Columns<'a> {
    pub(super) changes: &'a mut [f32],
    pub(super) results: &'a mut [f32],
    pub(super) predictions: &'a mut [f32],
    pub(super) result_sums: &'a mut [Line],
    pub(super) prediction_sums: &'a mut [Line],
}

pub(super) type Sweep = fn(&mut [Line], &Operands<'_>, &mut Columns<'_>);

pub(super) struct RecurrenceRoutines {
    pub(super) activate: Activate,
    /// By whether it finishes a token, and then by whether it predicts.
    pub(super) sweeps: [[Sweep; 2]; 2],
}

impl RecurrenceRoutines {
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(super) const fn of<L: Lanes>() -> Self {
        let starting: [Sweep; 2] = [sweep::<L, false, false>, sweep::<L, false, true>];
        Self { activate: activate::<L>, sweeps: [starting, [sweep::<L, true, false>, sweep::<L, true, true>]] }
    }
}

/// The state is whole groups of [`TOGETHER`] rows.
fn sweep<L: Lanes, const FINISHES: bool, const PREDICTS: bool>(
    state: &mut [Line],
    operands: &Operands<'_>,
    columns: &mut Columns<'_>,
) {
    let (l, lines) = (L::detected(), operands.next_decays.len());
    let Operands { key, query, next_decays, next_key } = *operands;
    let Columns { changes, results, predictions, result_sums, prediction_sums } = columns;
    let rows = state.len() / lines;
    l.enter(
        #[inline(always)]
        move || {
            let (key, query, next_key) = (&key[..lines], &query[..lines], &next_key[..lines]);
            let sums =
                result_sums.as_chunks_mut::<TOGETHER>().0.iter_mut().zip(prediction_sums.as_chunks_mut::<TOGETHER>().0);
            let groups = state.chunks_exact_mut(TOGETHER * lines).zip(changes.as_chunks::<TOGETHER>().0).zip(sums);
            for ((group, changes), (result_sums, prediction_sums)) in groups {
                let ((first, group), mut change) = (group.split_at_mut(lines), [l.zero(); TOGETHER]);
                let (second, group) = group.split_at_mut(lines);
                let (third, fourth) = group.split_at_mut(lines);
                let group = [first, second, third, &mut fourth[..lines]];
                unroll!(row < TOGETHER, change[row] = l.splat_f32(changes[row]));
                for part in 0..LINE / L::LANES {
                    let (at, mut result, mut prediction) =
                        (part * L::LANES, [l.zero(); TOGETHER], [l.zero(); TOGETHER]);
                    for line in 0..lines {
                        let (key, query) = (get::<L>(&key[line], at), get::<L>(&query[line], at));
                        let (decay, next_key) = (get::<L>(&next_decays[line], at), get::<L>(&next_key[line], at));
                        unroll!(row < TOGETHER, {
                            let mut entries = get::<L>(&group[row][line], at);
                            if FINISHES {
                                entries = l.madd(key, change[row], entries);
                                result[row] = l.madd(entries, query, result[row]);
                            }
                            entries = l.mul(entries, decay);
                            if PREDICTS {
                                prediction[row] = l.madd(entries, next_key, prediction[row]);
                            }
                            set::<L>(&mut group[row][line], at, entries);
                        });
                    }
                    unroll!(row < TOGETHER, {
                        if FINISHES {
                            set::<L>(&mut result_sums[row], at, result[row]);
                        }
                        if PREDICTS {
                            set::<L>(&mut prediction_sums[row], at, prediction[row]);
                        }
                    });
                }
            }
            if FINISHES {
                add_up(l, result_sums, &mut results[..rows.next_multiple_of(L::LANES)]);
            }
            if PREDICTS {
                add_up(l, prediction_sums, &mut predictions[..rows.next_multiple_of(L::LANES)]);
            }
        },
    );
}

/// Ends each row's sum, with one row in each lane.
#[inline(always)]
fn add_up<L: Lanes>(l: L, sums: &[Line], totals: &mut [f32]) {
    for (sums, totals) in sums.chunks_exact(L::LANES).zip(totals.chunks_exact_mut(L::LANES)) {
        let mut vectors = [l.zero(); MAX_LANES];
        for row in 0..L::LANES {
            vectors[row] = fold_line(l, &sums[row]);
        }
        l.transpose_square(&mut vectors);
        unroll!(step < 4, {
            let half = 8 >> step;
            for lane in 0..if half < L::LANES { half } else { 0 } {
                vectors[lane] = l.add(vectors[lane], vectors[lane + half]);
            }
        });
        set::<L>(totals, 0, vectors[0]);
    }
}
