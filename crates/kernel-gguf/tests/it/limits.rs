use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs::File;
use std::io::Write;

use kernel_gguf::test_support::Writer;
use kernel_gguf::{ErrorKind, Gguf};

use crate::{assert_refused, one_tensor};

thread_local! {
    static LIVE: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

/// Follows each thread's heap apart, since tests run side by side.
struct Counting;

// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.set(LIVE.get().saturating_add_unsigned(layout.size()));
        PEAK.set(PEAK.get().max(LIVE.get()));
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get().saturating_sub_unsigned(layout.size()));
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn peak_heap_of(work: impl FnOnce()) -> isize {
    LIVE.set(0);
    PEAK.set(0);
    work();
    PEAK.get()
}

fn counts(tensors: u64, keys: u64) -> Vec<u8> {
    [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
}

fn array_header(kind: u32, len: u64) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &len.to_le_bytes()].concat()
}

fn value(kind: u32, bytes: &[u8]) -> Vec<u8> {
    Writer::new().raw_key("k", kind, bytes).finish()
}

#[test]
fn a_claim_at_a_limit_is_believed_and_one_past_it_is_not() {
    let check = |limit: u64, what: &str, file: fn(u64) -> Vec<u8>| {
        let allocated = peak_heap_of(|| {
            assert_refused(&file(limit), "truncated");
            assert_refused(&file(limit + 1), &format!("{} as {what}, but the limit is {limit}", limit + 1));
            assert_refused(&file(u64::MAX), what);
        });
        assert!(allocated < 1 << 20, "{what}: {allocated} bytes");
    };
    check(65_536, "the number of tensors", |count| counts(count, 0));
    check(65_536, "the number of keys", |count| counts(0, count));
    check(512, "the length of a name", |len| [counts(1, 0), len.to_le_bytes().into()].concat());
    check(1_048_576, "the length of a key", |len| [counts(0, 1), len.to_le_bytes().into()].concat());
    check(67_108_864, "the length of a string", |len| value(8, &len.to_le_bytes()));
    check(16_777_216, "the length of an array", |len| value(9, &array_header(8, len)));
}

#[test]
fn nesting_and_rank_are_limited_to_eight() {
    let nested = |depth: usize| value(9, &[array_header(9, 1).repeat(depth - 1), array_header(0, 0)].concat());
    Gguf::from_bytes(nested(8)).unwrap();
    assert_refused(&nested(9), "9 as the nesting of arrays");
    assert_refused(&nested(100_000), "9 as the nesting of arrays");

    let of_rank = |rank: usize| one_tensor().f32_tensor("deep", &vec![1; rank], &[0.0]).finish();
    assert_eq!(Gguf::from_bytes(of_rank(8)).unwrap().tensor("deep").unwrap().shape().len(), 8);
    assert_refused(&of_rank(9), "9 as the rank");
}

#[test]
fn names_cost_no_more_than_their_limits_however_they_are_spelled() {
    let keys = (0..33)
        .fold(Writer::new(), |file, index| file.key(&(format!("{index:02}") + &"k".repeat((1 << 20) - 2)), 0_u8));
    assert!(Gguf::from_bytes(keys.finish()).unwrap_err().to_string().contains("34603008 as the length of all keys"));
    assert_refused(
        &[counts(1, 0), 129_u64.to_le_bytes().into(), vec![0xff; 129]].concat(),
        "516 as the length of a name",
    );
}

#[test]
fn the_size_of_a_header_is_limited() {
    assert_refused(&value(9, &array_header(10, 1 << 24)), "its own size in bytes, but the limit is 134217728");
}

#[test]
fn the_limits_apply_to_the_sum_of_the_shards() {
    let first = one_tensor().shard(0, 2, 2).finish();
    // Alone, the last is just within the limit on headers.
    let large = value(9, &array_header(10, (1 << 24) - 8));
    for second in [counts(65_536, 0), counts(0, 65_534), large] {
        assert_refused(&second, "truncated");
        let error = Gguf::from_shards(vec![first.clone(), second]).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::OverLimit { .. }), "{error}");
    }
    assert_refused(&one_tensor().shard(0, 8193, 1).finish(), "8193 as the number of shards");
}

#[test]
fn the_fullest_header_costs_under_100_mb_beside_its_own_bytes() {
    let names = (0..65_536).map(|index| format!("{index:0512}"));
    let file = names.fold(Writer::new(), |file, name| file.key(&name, 0_u8).raw_tensor(&name, 0, &[0; 8], 0)).finish();
    let allocated = peak_heap_of(|| assert_eq!(Gguf::from_slice(&file).unwrap().tensors().len(), 65_536));
    assert!(allocated < 100_000_000, "{allocated} bytes");
}

#[test]
fn reading_a_large_file_with_a_bad_header_reads_little_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    let mut file = File::create(&path).unwrap();
    file.write_all(&Writer::new().raw_tensor("w", 0, &[1 << 28], 0).finish()).unwrap();
    file.set_len(300 << 20).unwrap();
    let allocated = peak_heap_of(|| assert!(Gguf::read(&path).unwrap_err().to_string().contains("has 314572800")));
    assert!(allocated < 1 << 20, "{allocated} bytes");
}

#[test]
fn reading_many_shards_keeps_only_their_headers_until_all_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let path = |index: u16| folder.path().join(format!("m-{:05}-of-00100.gguf", index + 1));
    for index in 0..99 {
        let shard = Writer::new().shard(index, 100, 100).f32_tensor(&index.to_string(), &[5000], &[0.0; 5000]);
        std::fs::write(path(index), shard.finish()).unwrap();
    }
    let allocated = peak_heap_of(|| assert!(Gguf::read(path(0)).unwrap_err().to_string().contains("100 is missing")));
    assert!(allocated < 200_000, "{allocated} bytes");
}

#[test]
fn reading_gives_a_long_files_true_length_when_its_header_claims_more() {
    let mut file = value(8, &(1_u64 << 20).to_le_bytes());
    file.resize(100_000, 0);
    assert_refused(&file, "has 100000");
}
