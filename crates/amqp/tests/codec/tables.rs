//! Field tables and arrays.

use amq_protocol::frame::WriteContext;
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use restante_amqp::table::{MAX_DEPTH, write_entry};
use restante_amqp::{Array, DecodeError, Table, TableBuf, Value};

use crate::fixed_seed;

/// Without NUL, which the oracle refuses in a short string.
pub fn any_text() -> impl Strategy<Value = String> + Clone {
    vec(proptest::char::range('\u{1}', char::MAX), 0..12).prop_map(String::from_iter)
}

fn table_of(values: impl Strategy<Value = AMQPValue>) -> impl Strategy<Value = FieldTable> {
    btree_map(any_text().prop_map(Into::into), values, 0..6).prop_map(FieldTable::from)
}

pub fn any_table() -> impl Strategy<Value = FieldTable> {
    let plain = prop_oneof![
        Just(AMQPValue::Void),
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        (-1e30..1e30f32).prop_map(AMQPValue::Float),
        (-1e300..1e300f64).prop_map(AMQPValue::Double),
        any::<(u8, u32)>().prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        any_text().prop_map(|text| AMQPValue::LongString(text.into())),
        vec(any::<u8>(), 0..12).prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
    ];
    table_of(plain.prop_recursive(4, 30, 5, |inner| {
        let array = vec(inner.clone(), 0..5).prop_map(|values| AMQPValue::FieldArray(values.into()));
        prop_oneof![array, table_of(inner).prop_map(AMQPValue::FieldTable)]
    }))
}

/// The entries as the oracle writes them, without their length.
pub fn oracle_entries(table: &FieldTable) -> Vec<u8> {
    gen_field_table(table)(WriteContext::from(Vec::new())).unwrap().write.split_off(4)
}

/// Also checks that each value is written as it was read.
fn to_oracle(table: Table) -> FieldTable {
    assert_eq!(table.iter().collect::<TableBuf>().as_table(), table);
    let mut converted = FieldTable::default();
    for (name, value) in table.iter() {
        converted.insert(str::from_utf8(name).unwrap().into(), value_to_oracle(value));
    }
    converted
}

fn value_to_oracle(value: Value) -> AMQPValue {
    match value {
        Value::Void => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(flag),
        Value::I8(number) => AMQPValue::ShortShortInt(number),
        Value::U8(number) => AMQPValue::ShortShortUInt(number),
        Value::I16(number) => AMQPValue::ShortInt(number),
        Value::U16(number) => AMQPValue::ShortUInt(number),
        Value::I32(number) => AMQPValue::LongInt(number),
        Value::U32(number) => AMQPValue::LongUInt(number),
        Value::I64(number) => AMQPValue::LongLongInt(number),
        Value::F32(number) => AMQPValue::Float(number),
        Value::F64(number) => AMQPValue::Double(number),
        Value::Decimal { scale, digits } => AMQPValue::DecimalValue(DecimalValue { scale, value: digits }),
        Value::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Value::Text(text) => AMQPValue::LongString(text.into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into()),
        Value::Array(array) => AMQPValue::FieldArray(array.iter().map(value_to_oracle).collect::<Vec<_>>().into()),
        Value::Table(table) => AMQPValue::FieldTable(to_oracle(table)),
    }
}

proptest! {
    #![proptest_config(fixed_seed(500))]

    #[test]
    fn a_table_has_the_same_values_and_bytes_as_in_the_oracle(theirs in any_table()) {
        let entries = oracle_entries(&theirs);
        prop_assert_eq!(to_oracle(Table::parse(&entries).unwrap()), theirs);
    }
}

/// The entries of a table that is `depth` deep, itself included. `is_array` says what each inner level is.
fn nested(depth: usize, is_array: fn(usize) -> bool) -> Vec<u8> {
    let mut inner = Vec::new();
    for level in (1..depth).rev() {
        let value =
            if is_array(level) { Value::Array(Array::trusted(&inner)) } else { Value::Table(Table::trusted(&inner)) };
        let mut outer = Vec::new();
        if level > 1 && is_array(level - 1) {
            value.write(&mut outer);
        } else {
            write_entry(&mut outer, "inner", value);
        }
        inner = outer;
    }
    inner
}

#[test]
fn nesting_is_refused_one_level_past_the_limit() {
    let shapes: [fn(usize) -> bool; 3] = [|_| false, |_| true, |level| level % 2 == 0];
    for is_array in shapes {
        assert!(Table::parse(&nested(MAX_DEPTH, is_array)).is_ok());
        assert_eq!(Table::parse(&nested(MAX_DEPTH + 1, is_array)), Err(DecodeError::TooDeep));
        assert_eq!(Table::parse(&nested(5000, is_array)), Err(DecodeError::TooDeep));
    }
}

#[test]
fn tables_side_by_side_do_not_add_to_the_depth() {
    assert!(Table::parse(&nested(MAX_DEPTH, |_| false).repeat(3)).is_ok());
}

#[test]
fn odd_entries_are_read_and_copied_as_they_are() {
    let entries = b"\x02\xff\xfeL\0\0\0\0\0\0\0\x09\x01ab\x01\x01ab\x02";
    let (table, mut copy) = (Table::parse(entries).unwrap(), Vec::new());

    table.copy_entries(&mut copy, |_| true);

    assert_eq!(table.get(b"\xff\xfe"), Some(Value::I64(9)));
    assert_eq!(table.get("a"), Some(Value::I8(1)), "the first of a name counts");
    assert_eq!(copy, entries);
}
