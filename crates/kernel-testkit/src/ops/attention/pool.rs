//! A case's keys and values, scattered over a larger pool whose other rows are NaN.

use kernel_api::{Attention, Format, TensorView};
use kernel_measure::Rng;

use crate::guarded::Guarded;
use crate::harness::operand::guard;
use crate::harness::verdict::Stop;

pub(super) struct Pool {
    /// The keys and the values.
    operands: [(Format, [usize; 3], Guarded<u8>); 2],
    list: Vec<u32>,
    first: usize,
}

impl Pool {
    /// Holds the positions from `first` on. The earlier half of them are shuffled, and the later half are neighbours.
    pub(super) fn new([keys, values]: [TensorView<'_>; 2], first: usize, rng: &mut Rng) -> Result<Self, Stop> {
        let count = keys.shape()[0] - first;
        let (rows, mut list): (_, Vec<u32>) = (2 * count, (0..2 * count as u32).collect());
        for place in 0..count / 2 {
            list.swap(place, place + rng.below(count - place));
        }
        list.drain(count / 2..count + count / 2);
        let scatter = |view: TensorView<'_>| {
            let (format, key_heads, length) = (view.format(), view.shape()[1], view.shape()[2]);
            let size = length / format.block_len() * format.block_bytes();
            let mut bytes = vec![0xff; rows * key_heads * size];
            for (position, &row) in (first..).zip(&list) {
                for head in 0..key_heads {
                    let stored = view.row(position * key_heads + head).ok_or(Stop::DoesNotApply)?;
                    bytes[(row as usize * key_heads + head) * size..][..size].copy_from_slice(stored);
                }
            }
            Ok::<_, Stop>((format, [rows, key_heads, length], guard(&bytes, None)))
        };
        Ok(Self { operands: [scatter(keys)?, scatter(values)?], list, first })
    }

    pub(super) fn attention(&self) -> Result<Attention<'_>, Stop> {
        let [keys, values] =
            self.operands.each_ref().map(|(format, shape, bytes)| TensorView::new(*format, bytes, shape));
        Ok(Attention::listed(keys?, values?, &self.list).first_position(self.first))
    }
}
