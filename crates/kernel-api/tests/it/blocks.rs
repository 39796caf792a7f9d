//! Blocks of queries: their order, their scratch and the limits of what they may store.

use std::panic::catch_unwind;
use std::sync::Mutex;

use kernel_api::{Attention, AttentionCall, AttentionInputs, QueryBlock, Scope, Serial, TensorView, TensorViewMut};

/// Cuts 3 tokens of 4 heads over 2 key heads into blocks of 4 queries. The output is heads first, with gaps.
fn blocks(work: impl Fn(&mut QueryBlock<'_>, &mut [u8]) + Sync) -> [f32; 24] {
    let (zeros, mut y) = ([0.0f32; 12], [-1.0; 24]);
    let kv = TensorView::from_slice(&zeros[..6], &[3, 2, 1]).unwrap();
    let attention = Attention::new(kv, kv);
    let inputs = AttentionInputs::new(TensorView::from_slice(&zeros, &[3, 4, 1]).unwrap(), &attention).unwrap();
    let output = TensorViewMut::from_slice_strided(&mut y, &[3, 4, 1], &[2, 6, 1]).unwrap();
    let mut call = AttentionCall::new(inputs, output).unwrap();
    Scope::new().with_scratch(3, |_: &mut [u8], scope| call.for_each_block(4, 9, 100, scope, &Serial, work)).unwrap();
    y
}

#[test]
fn blocks_come_by_key_head_with_the_last_queries_first() {
    let order = Mutex::new(Vec::new());
    let y = blocks(|block, scratch| {
        assert_eq!((scratch.len(), scratch.as_ptr().addr() % 64), (100, 0));
        order.lock().unwrap().push((block.key_head(), block.queries()));
        block.queries().for_each(|query| block.store(query, &[(10 * block.key_head() + query) as f32]));
    });
    assert_eq!(order.into_inner().unwrap(), [(0, 4..6), (0, 0..4), (1, 4..6), (1, 0..4)]);
    let heads = [0, 2, 4, 1, 3, 5, 10, 12, 14, 11, 13, 15];
    assert_eq!(y, heads.map(|number| [number as f32, -1.0]).as_flattened());
}

#[test]
fn a_block_cannot_store_outside_its_own_rows() {
    let stores: [fn(&mut QueryBlock<'_>); 3] =
        [|block| block.store(3, &[0.0]), |block| block.store(6, &[0.0]), |block| block.store(4, &[0.0; 2])];
    for store in stores {
        let in_last_block = |block: &mut QueryBlock<'_>, _: &mut [u8]| {
            if block.queries() == (4..6) {
                store(block);
            }
        };
        assert!(catch_unwind(|| blocks(in_last_block)).is_err());
    }
}
