//! The signatures of the latest stack traces, so that one which repeats is not read again.

use std::cell::RefCell;

const PLACES: usize = 64;
const LONGEST_TRACE: usize = 32 << 10;

#[derive(Clone)]
struct Entry {
    error: String,
    trace: Vec<u8>,
    signature: String,
}

thread_local! {
    static RECENT: RefCell<Vec<Option<Entry>>> = RefCell::new(vec![None; PLACES]);
}

pub fn or_else(error: &str, trace: &[u8], sign: impl FnOnce() -> String) -> String {
    if trace.len() > LONGEST_TRACE {
        return sign();
    }
    let place = (crc32fast::hash(error.as_bytes()) ^ crc32fast::hash(trace).rotate_left(8)) as usize % PLACES;
    RECENT.with_borrow_mut(|recent| {
        recent[place].take_if(|entry| entry.error != error || entry.trace != trace);
        let new = || Entry { error: error.into(), trace: trace.into(), signature: sign() };
        recent[place].get_or_insert_with(new).signature.clone()
    })
}
