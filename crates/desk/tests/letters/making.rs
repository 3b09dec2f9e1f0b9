//! Letters for the tests: the samples, ones made by hand, and mangled ones.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restante_amqp::table::{write_array_entry, write_table_value};
use restante_amqp::wire::Put;
use restante_amqp::{Array, Message, Properties, Table, TableBuf, Value};
use serde_json::Value as Json;

pub const DIED_AT: u64 = 1_798_192_542;

#[derive(Clone, Debug)]
pub struct Sample {
    pub source: String,
    pub lay_in: String,
    pub message: Message,
}

pub fn samples() -> Vec<Sample> {
    let lines = include_str!("../../../../tests/desk/samples/dead-letters.jsonl").lines();
    lines.map(|line| sample(&serde_json::from_str(line).unwrap())).collect()
}

fn sample(row: &Json) -> Sample {
    let text = |name: &str| row[name].as_str().unwrap().to_owned();
    let property = |name: &str| row["properties"][name].as_str().map(str::as_bytes);
    let (mut headers, mut properties) = (Vec::new(), Vec::new());
    write_entries(&mut headers, &row["headers"]);
    Properties {
        content_type: property("content_type"),
        message_id: property("message_id"),
        kind: property("type"),
        timestamp: row["properties"]["timestamp"].as_u64(),
        headers: Some(Table::trusted(&headers)),
        ..Properties::default()
    }
    .write(&mut properties);
    let message = Message {
        exchange: text("exchange").into(),
        routing_key: text("routing_key").into(),
        properties: properties.into(),
        body: BASE64_STANDARD.decode(text("body_base64")).unwrap().into(),
    };
    Sample { source: text("source"), lay_in: text("queue"), message }
}

fn write_entries(out: &mut Vec<u8>, table: &Json) {
    for (name, typed) in table.as_object().unwrap() {
        out.put_short(name.as_bytes());
        write_value(out, typed);
    }
}

fn write_value(out: &mut Vec<u8>, typed: &Json) {
    let value = &typed["value"];
    let number = |value: &Json| value.as_i64().unwrap();
    match typed["type"].as_str().unwrap() {
        "S" => Value::text(value.as_str().unwrap()).write(out),
        "t" => Value::Bool(value.as_bool().unwrap()).write(out),
        "b" => Value::I8(number(value) as i8).write(out),
        "I" => Value::I32(number(value) as i32).write(out),
        "l" => Value::I64(number(value)).write(out),
        "T" => Value::Timestamp(number(value) as u64).write(out),
        "D" => {
            Value::Decimal { scale: number(&value["scale"]) as u8, digits: number(&value["digits"]) as u32 }.write(out)
        }
        "V" => Value::Void.write(out),
        "x" => Value::Bytes(&BASE64_STANDARD.decode(typed["base64"].as_str().unwrap()).unwrap()).write(out),
        "F" => write_table_value(out, |out| write_entries(out, value)),
        "A" => {
            let mut items = Vec::new();
            value.as_array().unwrap().iter().for_each(|item| write_value(&mut items, item));
            Value::Array(Array::trusted(&items)).write(out);
        }
        other => panic!("no sample should have the type {other}"),
    }
}

pub fn with_table(key: &str, headers: &[u8], body: impl Into<Bytes>) -> Message {
    let mut properties = Vec::new();
    Properties { headers: Some(Table::trusted(headers)), ..Properties::default() }.write(&mut properties);
    Message {
        exchange: "dlx".into(),
        routing_key: key.to_owned().into(),
        properties: properties.into(),
        body: body.into(),
    }
}

/// A letter with text headers, and an `x-death` entry for each (queue, reason, count) if there are any.
pub fn letter(key: &str, headers: &[(&str, &str)], deaths: &[(&str, &str, i64)]) -> Message {
    let texts: TableBuf = headers.iter().map(|(name, text)| (name, Value::text(text))).collect();
    let mut table = texts.as_table().as_bytes().to_vec();
    if !deaths.is_empty() {
        write_array_entry(&mut table, "x-death", |out| {
            for (queue, reason, count) in deaths {
                let mut keys = Vec::new();
                Value::text(&format!("to.{queue}")).write(&mut keys);
                let entry = TableBuf::new()
                    .with("count", Value::I64(*count))
                    .with("reason", Value::text(reason))
                    .with("queue", Value::text(queue))
                    .with("time", Value::Timestamp(DIED_AT))
                    .with("exchange", Value::text("shop"))
                    .with("routing-keys", Value::Array(Array::trusted(&keys)));
                Value::Table(entry.as_table()).write(out);
            }
        });
    }
    with_table(key, &table, "{}")
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

/// One of `letters`, with some bytes overwritten and perhaps its body cut short.
pub fn mangled(letters: Vec<Sample>) -> impl Strategy<Value = Sample> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b"\0\n\"\\{}[]:_0AFLSdfx\xff".to_vec())];
    let edits = || prop::collection::vec((any::<prop::sample::Index>(), byte.clone()), 0..4);
    let end = prop::option::of(any::<prop::sample::Index>());
    (prop::sample::select(letters), edits(), edits(), end).prop_map(|(mut sample, in_properties, in_body, end)| {
        let message = &mut sample.message;
        for (part, edits) in [(&mut message.properties, in_properties), (&mut message.body, in_body)] {
            let mut bytes = part.to_vec();
            edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            *part = bytes.into();
        }
        if let Some(end) = end {
            message.body.truncate(end.index(message.body.len()));
        }
        sample
    })
}
