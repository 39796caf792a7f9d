//! Attends over the library's cache, then over caches in other layouts, then with options.

use kernel_dispatch::{Attention, Dispatcher, Error, Format, KvCache, Scope, TensorView, TensorViewMut, f16};

const HEADS: usize = 8;
const KEY_HEADS: usize = 2;
const LENGTH: usize = 64;
const TOKENS: usize = 5;
/// The positions that a cache of fixed size has room for.
const CAPACITY: usize = 512;

/// Stands in for a layer's projections: `[tokens, heads, length]`, in eighths, which F16 holds exactly.
fn projected(heads: usize, period: usize) -> Vec<f32> {
    (0..TOKENS * heads * LENGTH).map(|index| (index % period) as f32 / 8.0 - 1.0).collect()
}

fn main() -> Result<(), Error> {
    let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());
    let (queries, keys, values) = (projected(HEADS, 13), projected(KEY_HEADS, 17), projected(KEY_HEADS, 19));
    let mut output = vec![0.0; TOKENS * HEADS * LENGTH];

    // tag::cache[]
    let mut cache = KvCache::new(Format::F16, Format::F16, KEY_HEADS, LENGTH, LENGTH)?;

    // For each step: a prompt, or one token.
    let (shape, key_shape) = ([TOKENS, HEADS, LENGTH], [TOKENS, KEY_HEADS, LENGTH]);
    cache.append(TensorView::from_slice(&keys, &key_shape)?, TensorView::from_slice(&values, &key_shape)?)?;
    dispatcher.attention(
        TensorView::from_slice(&queries, &shape)?,
        &Attention::cached(&cache).causal(),
        TensorViewMut::from_slice(&mut output, &shape)?,
        &mut scope,
    )?;
    // end::cache[]
    assert_eq!(output[..LENGTH], values[..LENGTH], "the first token sees only itself");

    let mut attend = |attention: Attention<'_>| {
        let (queries, mut output) = (TensorView::from_slice(&queries, &shape)?, vec![0.0; queries.len()]);
        dispatcher.attention(queries, &attention, TensorViewMut::from_slice(&mut output, &shape)?, &mut scope)?;
        Ok::<_, Error>(output)
    };

    let (key_bytes, value_bytes) = (by_position(&keys)?, by_position(&values)?);
    // tag::by_position[]
    let filled = |bytes| TensorView::new(Format::F16, bytes, &[CAPACITY, KEY_HEADS, LENGTH])?.slice(0, 0..TOKENS);
    let attention = Attention::new(filled(&key_bytes)?, filled(&value_bytes)?).causal();
    // end::by_position[]
    assert_eq!(attend(attention)?, output);

    let (keys, values) = (by_head(&keys), by_head(&values));
    // tag::by_head[]
    let filled =
        |all| TensorView::from_slice(all, &[KEY_HEADS, CAPACITY, LENGTH])?.slice(1, 0..TOKENS)?.transpose(0, 1);
    let attention = Attention::new(filled(&keys)?, filled(&values)?).causal();
    // end::by_head[]
    assert_eq!(attend(attention)?, output);

    // tag::options[]
    let sinks = [0.5; HEADS];
    let attention = Attention::cached(&cache).causal().window(128).scale(0.1).soft_cap(50.0).sinks(&sinks);
    // end::options[]
    println!("{:?}", &attend(attention)?[..4]);
    Ok(())
}

/// The bytes of an F16 cache of `[capacity, key heads, length]`.
fn by_position(rows: &[f32]) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; CAPACITY * KEY_HEADS * LENGTH * size_of::<f16>()];
    Format::F16.encode(rows, &mut bytes[..rows.len() * size_of::<f16>()])?;
    Ok(bytes)
}

/// A cache of `[key heads, capacity, length]`.
fn by_head(rows: &[f32]) -> Vec<f32> {
    let mut cache = vec![0.0; KEY_HEADS * CAPACITY * LENGTH];
    for (index, row) in rows.chunks(LENGTH).enumerate() {
        let (position, head) = (index / KEY_HEADS, index % KEY_HEADS);
        cache[(head * CAPACITY + position) * LENGTH..][..LENGTH].copy_from_slice(row);
    }
    cache
}
