//! The dead letters that real frameworks made. The fuzzer starts from them too.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use restante_amqp::table::write_table_value;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Message, Properties, Table, Value};
use serde_json::Value as Json;

#[derive(Clone, Debug)]
pub struct Sample {
    pub source: String,
    pub lay_in: String,
    pub message: Message,
}

pub fn samples() -> Vec<Sample> {
    read(include_str!("dead-letters.jsonl"))
}

/// More letters, most of them built from a framework's source.
pub fn framework_letters() -> Vec<Sample> {
    read(include_str!("framework-letters.jsonl"))
}

fn read(lines: &str) -> Vec<Sample> {
    lines.lines().map(|line| sample(&serde_json::from_str(line).unwrap())).collect()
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
