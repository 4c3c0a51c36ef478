//! What a hostile or older peer can send.

use std::ptr::NonNull;

use motte_calls::frame::{Frame, SIZE};
use motte_calls::{Status, interface};

interface! {
    pub trait Store, called through StoreClient {
        fn put(key: String, keep: bool) -> u16;
    }
}

struct Lengths;

impl Store for Lengths {
    fn put(&self, key: String, keep: bool) -> u16 {
        if keep { key.len() as u16 } else { 0 }
    }
}

const REQUEST: &[u8] = b"\x03\0\0\0put\x02\0\0\0ab\x01";

#[test]
fn the_encoding_is_fixed() {
    assert_eq!(Lengths.serve(REQUEST), Ok(vec![2, 0]));
}

#[test]
fn a_malformed_request_reaches_no_handler() {
    let changed = |index: usize, byte| {
        let mut request = REQUEST.to_vec();
        request[index] = byte;
        Lengths.serve(&request)
    };
    assert_eq!(changed(4, b'c'), Err(Status::INVALID_FUNCTION));
    // A name's length, a string's length, UTF-8 and a bool.
    for index in [3, 10, 11, 13] {
        assert_eq!(changed(index, 0xff), Err(Status::INVALID_PARAMETER));
    }
    for length in 0..REQUEST.len() {
        assert_eq!(
            Lengths.serve(&REQUEST[..length]),
            Err(Status::INVALID_PARAMETER)
        );
    }
    assert_eq!(
        Lengths.serve(&[REQUEST, b"x"].concat()),
        Err(Status::INVALID_PARAMETER)
    );
}

#[test]
fn an_impossible_length_is_an_error() {
    let mut memory = vec![0xff; SIZE];
    // SAFETY: `memory` has SIZE bytes and outlives the frame.
    let frame = unsafe { Frame::new(NonNull::new(memory.as_mut_ptr()).unwrap()) };
    assert_eq!(frame.take(&mut Vec::new()), Err(Status::OUT_OF_MEMORY));
}
