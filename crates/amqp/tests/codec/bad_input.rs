//! Bytes that are cut short, changed or arbitrary give an error or a value, and never a panic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use restante_amqp::frame::ContentHeader;
use restante_amqp::{DecodeError, Frame, Method, Properties, Table};

use crate::fixed_seed;
use crate::methods::{encode, every_method};
use crate::tables::{any_table, oracle_entries};

fn payload(frame: &[u8]) -> &[u8] {
    Frame::parse(frame, 4096).unwrap().unwrap().payload
}

#[test]
fn a_frame_that_is_not_all_there_is_waited_for() {
    for bytes in every_method(0).into_iter().map(encode) {
        for length in 0..bytes.len() {
            assert_eq!(Frame::parse(&bytes[..length], 4096), Ok(None));
        }
    }
}

#[test]
fn a_bad_frame_is_refused_with_its_cause() {
    assert_eq!(Frame::parse(b"\x09\0\0\0\0\0\0\xce", 4096), Err(DecodeError::FrameType(9)));
    assert_eq!(Frame::parse(b"\x08\0\0\0\0\0\0\x00", 4096), Err(DecodeError::FrameEnd(0)));
    assert_eq!(Frame::parse(b"\x03\0\x01\0\0\x10\x01", 4096), Err(DecodeError::FrameSize { size: 4105, max: 4096 }));
}

#[test]
fn a_method_that_is_too_short_or_too_long_is_refused() {
    for bytes in every_method(0).into_iter().map(encode) {
        let payload = payload(&bytes);
        for length in 0..payload.len() {
            assert_eq!(Method::parse(&payload[..length]), Err(DecodeError::Truncated));
        }
        assert_eq!(Method::parse(&[payload, &[0]].concat()), Err(DecodeError::TrailingBytes));
    }
}

/// Gives `bytes` to every parser. What one accepts must be readable to its end, or the same once written again.
fn check(bytes: &[u8]) {
    if let Ok(Some(frame)) = Frame::parse(bytes, 4096) {
        assert!(frame.size() <= bytes.len());
    }
    if let Ok(header) = ContentHeader::parse(bytes) {
        assert_eq!(header.properties, &bytes[12..]);
    }
    if let Ok(method) = Method::parse(bytes) {
        assert_eq!(Method::parse(payload(&encode(method))), Ok(method));
    }
    let mut written = Vec::new();
    Properties::trusted(bytes).write(&mut written);
    if let Ok(properties) = Properties::parse(bytes) {
        assert_eq!(Properties::parse(&written), Ok(properties));
    }
    let mut copy = Vec::new();
    Table::trusted(bytes).copy_entries(&mut copy, |_| true);
    assert!(bytes.starts_with(&copy));
    assert!(Table::parse(bytes).is_err() || copy == bytes);
}

/// A method's payload, a table's entries, or properties.
fn valid_bytes() -> impl Strategy<Value = Vec<u8>> {
    let methods: Vec<_> = every_method(5).into_iter().map(|method| payload(&encode(method)).to_vec()).collect();
    let entries = || any_table().prop_map(|table| oracle_entries(&table));
    let properties = entries().prop_map(|entries| {
        let (mut bytes, headers) = (Vec::new(), Some(Table::trusted(&entries)));
        Properties { headers, expiration: Some(b"1000"), timestamp: Some(1), ..Properties::default() }
            .write(&mut bytes);
        bytes
    });
    prop_oneof![proptest::sample::select(methods), entries(), properties]
}

proptest! {
    #![proptest_config(fixed_seed(5000))]

    #[test]
    fn arbitrary_bytes_never_panic(bytes in vec(prop_oneof![any::<u8>(), 0..4u8], 0..64)) {
        check(&bytes);
    }

    #[test]
    fn changed_and_truncated_bytes_never_panic(
        mut bytes in valid_bytes(),
        changes in vec(any::<(Index, u8)>(), 0..4),
        cut in any::<Index>(),
    ) {
        let length = bytes.len();
        for (index, byte) in changes.into_iter().filter(|_| length > 0) {
            bytes[index.index(length)] = byte;
        }
        check(&bytes);
        check(&bytes[..cut.index(length + 1)]);
    }
}
