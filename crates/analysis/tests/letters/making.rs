//! Letters for the tests: ones made by hand, and mangled ones.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restante_amqp::table::write_array_entry;
use restante_amqp::{Array, Message, Properties, Table, TableBuf, Value};

pub use crate::samples::{Sample, framework_letters, samples};

pub const DIED_AT: u64 = 1_798_192_542;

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
