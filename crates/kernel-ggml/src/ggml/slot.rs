//! The slots of ggml's tables of functions, whose places differ between versions.
//!
//! ```text
//! for each word of a real object that points into a library
//!   put a spy there, which notes its arguments and passes the call on
//!   call the public function
//!   put the word back, and stop if the spy saw that call's arguments
//! ```
//!
//! So ggml does what it would have done, whichever word is tried, and the search ends inside the object.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::transmute_copy;

use super::raw::Object;
use crate::system;

/// Several times as many words as any table has.
const MOST_WORDS: usize = 64;

/// The place in an object of a function with the signature `F`.
#[derive(Clone, Copy)]
pub(crate) struct Slot<F> {
    pub(super) index: usize,
    signature: PhantomData<F>,
}

/// One word that holds the spy.
#[derive(Clone, Copy)]
struct Trial {
    word: *mut usize,
    original: usize,
    /// The first two arguments that the spy was called with.
    seen: Option<[usize; 2]>,
}

thread_local! {
    static TRIAL: Cell<Option<Trial>> = const { Cell::new(None) };
}

/// The functions in the tables take at most six pointers and integers, and give at most one.
type AnyFunction = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// It puts the word back first, since the call may free the object.
unsafe extern "C" fn spy(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    let Some(trial) = TRIAL.get() else { return 0 };
    TRIAL.set(Some(Trial { seen: Some([a, b]), ..trial }));
    // SAFETY: ggml is calling through this word, so it lies in a live object and held a function or null.
    unsafe {
        trial.word.write(trial.original);
        transmute_copy::<usize, Option<AnyFunction>>(&trial.original).map_or(0, |original| original(a, b, c, d, e, f))
    }
}

/// Puts the spy into a word, unless that holds data. Gives whether it did.
///
/// # Safety
///
/// The word lies in an object that no other thread is using.
unsafe fn plant(word: *mut usize) -> bool {
    // SAFETY: the caller's promise.
    let original = unsafe { word.read() };
    let may_be_function = system::file_holding(original).is_some();
    if may_be_function {
        TRIAL.set(Some(Trial { word, original, seen: None }));
        // SAFETY: the caller's promise.
        unsafe { word.write(spy as AnyFunction as usize) };
    }
    may_be_function
}

impl<F: Copy> Slot<F> {
    /// The slot through which `call` goes, with the object as its first argument and any `marker` as its second.
    ///
    /// # Safety
    ///
    /// No other thread is using the object. `call` goes through one of its slots, whose signature is `F`.
    pub(crate) unsafe fn find(object: Object, marker: Option<usize>, mut call: impl FnMut()) -> Option<Self> {
        Self::first(|index| {
            let word = object.0.wrapping_add(index);
            // SAFETY: the caller's promise. The search has not passed the slot, so the word lies in the object.
            if !unsafe { plant(word) } {
                return false;
            }
            call();
            let Some(Trial { original, seen, .. }) = TRIAL.take() else { return false };
            // SAFETY: as above.
            unsafe { word.write(original) };
            seen.is_some_and(|[first, second]| first == object.0.addr() && marker.is_none_or(|marker| marker == second))
        })
    }

    /// The slot through which `free` goes, in objects that `make` gives.
    ///
    /// # Safety
    ///
    /// `make` gives null or a new object, and `free` goes through one of its slots, whose signature is `F`.
    pub(crate) unsafe fn find_destructor(make: impl Fn() -> Object, free: impl Fn(Object)) -> Option<Self> {
        Self::first(|index| {
            make().present().is_some_and(|object| {
                // SAFETY: the caller's promise. The search has not passed the slot, so the word lies in the object.
                unsafe { plant(object.0.add(index)) };
                free(object);
                TRIAL.take().and_then(|trial| trial.seen).is_some_and(|[first, _]| first == object.0.addr())
            })
        })
    }

    /// The one empty slot through which `call` goes, between word `first` and the word that holds `end`. Also gives
    /// the second argument of that call.
    ///
    /// # Safety
    ///
    /// No other thread is using the object, which holds `end`. Its empty words before that are optional functions.
    pub(crate) unsafe fn find_empty(
        object: Object,
        first: usize,
        end: Object,
        mut call: impl FnMut(),
    ) -> Option<(Self, Object)> {
        let mut found = Vec::new();
        for index in first..MOST_WORDS {
            let word = object.0.wrapping_add(index);
            // SAFETY: the caller's promise. The search has not passed `end`, so the word lies in the object.
            match unsafe { word.read() } {
                0 => {
                    TRIAL.set(Some(Trial { word, original: 0, seen: None }));
                    // SAFETY: as above.
                    unsafe { word.write(spy as AnyFunction as usize) };
                    call();
                    // SAFETY: as above.
                    unsafe { word.write(0) };
                    let seen = TRIAL.take().and_then(|trial| trial.seen);
                    found
                        .extend(seen.map(|[_, second]| (index, Object(std::ptr::with_exposed_provenance_mut(second)))));
                }
                value if value == end.0.addr() => break,
                _ => {}
            }
        }
        let [(index, argument)] = found.try_into().ok()?;
        Some((Self { index, signature: PhantomData }, argument))
    }

    fn first(is_slot: impl FnMut(usize) -> bool) -> Option<Self> {
        const { assert!(size_of::<Option<F>>() == size_of::<usize>()) };
        (0..MOST_WORDS).position(is_slot).map(|index| Self { index, signature: PhantomData })
    }

    /// # Safety
    ///
    /// The object is of the kind in which the slot was found, and no other thread is changing it.
    pub(crate) unsafe fn get(self, object: Object) -> Option<F> {
        // SAFETY: the caller's promise. The word is null or a function.
        unsafe { object.0.add(self.index).cast::<Option<F>>().read() }
    }

    /// Gives the function that was there.
    ///
    /// # Safety
    ///
    /// The object is of the kind in which the slot was found, and no other thread is using that slot of it.
    pub(crate) unsafe fn replace(self, object: Object, function: F) -> Option<F> {
        // SAFETY: the caller's promise. The word is null or a function.
        unsafe { object.0.add(self.index).cast::<Option<F>>().replace(Some(function)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Method = unsafe extern "C" fn(Object, usize) -> usize;

    unsafe extern "C" fn double(_: Object, value: usize) -> usize {
        2 * value
    }

    /// Calls the method in word 2 before it adds 1.
    unsafe extern "C" fn successor(object: Object, value: usize) -> usize {
        // SAFETY: the test's object has that method.
        unsafe { call(object, 2, 0) + value + 1 }
    }

    unsafe fn call(object: Object, index: usize, value: usize) -> usize {
        // SAFETY: the tests name words that hold methods.
        unsafe { object.0.add(index).cast::<Method>().read()(object, value) }
    }

    #[test]
    fn a_slot_is_found_past_data_and_a_method_that_it_calls_and_no_call_changes() {
        let before = [3, 0, double as Method as usize, c"name".as_ptr().addr(), successor as Method as usize];
        let mut words = before;
        let object = Object(words.as_mut_ptr());
        // SAFETY: the object is this test's own, and the call goes through its last word.
        let slot = unsafe { Slot::<Method>::find(object, Some(7), || assert_eq!(call(object, 4, 7), 8)) };
        assert_eq!((slot.map(|slot| slot.index), words), (Some(4), before));
    }
}
