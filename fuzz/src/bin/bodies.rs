//! Decoding a body, paths into it, and mending it.
//!
//! An input's parts are a content type, a content encoding, a body, a condition, what to set and what to unset.

#![no_main]

use restante_amqp::{Message, Properties, TableBuf, Value};
use restante_analysis::body::Decoding;
use restante_analysis::field::{Condition, Document, LinkTemplate, Mend, Path, Source, write_path};
use restante_analysis::json::Json;
use restante_fuzz::{SEPARATOR, parts, within_memory, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(seeds), |input: &[u8]| within_memory(512 << 20, || read(input)));

fn read(input: &[u8]) {
    let mut parts = parts(input);
    let [content_type, content_encoding] = [(); 2].map(|()| parts.next().map(|part| &part[..part.len().min(255)]));
    let (body, mut properties) = (parts.next().unwrap_or_default(), Vec::new());
    let [condition, set, unset] = [(); 3].map(|()| parts.next().map(|part| String::from_utf8_lossy(part).into_owned()));
    let headers = TableBuf::new().with("a.b", Value::I16(1)).with("t", Value::text("x"));
    let headers = Some(headers.as_table());
    Properties { content_type, content_encoding, headers, ..Properties::default() }.write(&mut properties);
    let (decoding, (exchange, routing_key)) = (Decoding::default(), Default::default());
    let message = Message { exchange, routing_key, properties: properties.into(), body: body.to_vec().into() };

    let document = Document::of(&message, Source::default(), &decoding);
    if let Some(json) = document.body().json() {
        Json::parse(json.raw().as_bytes()).expect("a decoded body is valid JSON");
        let mut left = 50;
        document.each_place(|place, value| {
            left -= 1;
            let path = (left > 0).then(|| write_path(place)).filter(|path| path.len() < 1000);
            path.map(|path| assert!(path.parse::<Path>().unwrap().find(&document).contains(&value), "{path}")).is_some()
        });
    }
    // A page walks JSON that is cut short.
    Json::trusted(&String::from_utf8_lossy(body)).entries().for_each(|entry| _ = (entry.name(), entry.value.text()));

    let condition = condition.unwrap_or_default();
    _ = condition.parse().map(|condition: Condition| condition.holds(&document));
    _ = LinkTemplate::new(String::new(), &format!("https://a/{{{condition}}}")).map(|link| link.fill(&document));
    let Ok(mend) = Mend::new(set.as_slice(), unset.as_slice()) else { return };
    let Ok(Some(draft)) = mend.apply(&document, None) else { return };
    Properties::parse(&draft.properties).expect("a broker would take the mended properties");
    if let Some(body) = draft.body.filter(|_| draft.properties == message.properties) {
        let mended = Message { body: body.pack().into(), ..message.clone() };
        let mended = decoding.body(&mended, None);
        // A tag counts as a level, so a value that JSON allows may be too deep under one.
        assert!(mended.problem().is_none_or(|why| why.contains("deep")), "{:?}", mended.problem());
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let bodies: [(&str, &str, &[u8]); 6] = [
        ("application/json", "", br#"{"a": [1.10, {"b": "\u00e9"}], "c d": null, "1": {}}"#),
        ("application/msgpack", "", b"\x83\xa1a\x92\xca\x3d\xcc\xcc\xcd\x81\xa1b\xc4\x01\xff\x01\xd4\x05\x00\xa11\xc0"),
        ("application/cbor", "", b"\xbf\x61a\x9f\xc1\x01\xa1\x61b\x5f\x41\xff\xff\xff\x01\xc2\x41\x01\xff"),
        ("application/protobuf", "", b"\x0a\x02\x08\x01\x0a\x01a\x15\x01\x00\x00\x00\x18\x96\x01"),
        ("", "zlib", b"\x78\x9c\xab\xae\x05\x00\x01\x75\x00\xf9"),
        ("", "zstd", b"\x28\xb5\x2f\xfd\x20\x02\x11\x00\x00{}"),
    ];
    let changes = [
        ["body.a[*].b=é*", "body.a[1].b=\"AA==\"", "body.a[0]"],
        ["body['c d']!=\\*", "body.1={\"1\":[2,-3]}", "body..b"],
        ["body.a[?@.b==$.routing_key]", "headers.a.b=2", "headers.t"],
        ["properties.type", "headers.n={\"k\":[1.5]}", "properties.content_encoding"],
    ];
    let seed = |(kind, encoding, body): (&str, &str, &[u8]), change: [&str; 3]| {
        [&[kind.as_bytes(), encoding.as_bytes(), body][..], &change.map(str::as_bytes)].concat().join(SEPARATOR)
    };
    bodies.into_iter().flat_map(|body| changes.map(|change| seed(body, change))).collect()
}
