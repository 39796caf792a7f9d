//! Attention over a list of positions in a shared cache.

use kernel_dispatch::{Error, Executor, Scope, TensorView, for_each_chunk};

/// The listed positions that a thread copies at a time.
const COPIED_TOGETHER: usize = 128;

/// Lends the keys and values at the listed positions: in place if they are neighbours, and otherwise as a copy. A
/// negative entry is padding, which the mask hides, so its row may hold anything.
pub(super) fn with_listed(
    cache: [TensorView<'_>; 2],
    list: &[u32],
    executor: &dyn Executor,
    scope: &mut Scope,
    work: impl FnOnce([TensorView<'_>; 2], &mut Scope) -> Result<(), Error>,
) -> Result<(), Error> {
    let is_listed = |position: &u32| position.cast_signed() >= 0;
    let list = &list[..list.iter().rposition(is_listed).map_or(0, |last| last + 1)];
    if list.iter().zip(list.iter().skip(1)).all(|(&position, &next)| is_listed(&position) && next == position + 1) {
        let first = list.first().map_or(0, |&first| first as usize);
        let [keys, values] = cache.map(|rows| rows.slice(0, first..first + list.len()));
        return work([keys?, values?], scope);
    }
    let (positions, key_heads) = (cache[0].shape()[0], cache[0].shape()[1]);
    if let Some(&index) = list.iter().find(|position| is_listed(position) && **position as usize >= positions) {
        return Err(Error::OutOfRange { what: "listed position", index: index as usize, len: positions });
    }
    let sizes = cache.map(|rows| key_heads * rows.row(0).map_or(0, <[u8]>::len));
    scope.with_scratch(list.len() * (sizes[0] + sizes[1]), |copy: &mut [u8], scope| {
        let (keys, values) = copy.split_at_mut(list.len() * sizes[0]);
        for ((rows, size), copy) in cache.iter().zip(sizes).zip([&mut *keys, &mut *values]) {
            for_each_chunk(executor, copy, COPIED_TOGETHER * size, |chunk, copy| {
                let wanted = copy.chunks_exact_mut(size).zip(&list[chunk * COPIED_TOGETHER..]);
                for (copy, &position) in wanted.filter(|(_, position)| is_listed(position)) {
                    for (head, copy) in copy.chunks_exact_mut(size / key_heads).enumerate() {
                        copy.copy_from_slice(rows.row(position as usize * key_heads + head).expect("it is in range"));
                    }
                }
            });
        }
        let view = |like: TensorView<'_>, bytes| {
            TensorView::new(like.format(), bytes, &[list.len(), key_heads, like.shape()[2]])
        };
        work([view(cache[0], keys)?, view(cache[1], values)?], scope)
    })
}
