use proptest::prelude::*;
use restante_amqp::{Array, Message, TableBuf, Value};
use restante_analysis::message::{BodyFormat, MessageView, show_body, show_body_as, show_headers};
use serde_json::{Value as Json, json};

use crate::making::{mangled, samples, seeded, with_table};

fn through_json(message: &Message) -> Message {
    let text = serde_json::to_string(&MessageView::from(message)).unwrap();
    serde_json::from_str::<MessageView>(&text).unwrap().try_into().unwrap()
}

fn as_json(message: &Message) -> Json {
    serde_json::to_value(MessageView::from(message)).unwrap()
}

fn with_headers(headers: TableBuf) -> Message {
    with_table("k", headers.as_table().as_bytes(), "")
}

fn nested(depth: usize) -> Message {
    let mut values = Vec::new();
    for _ in 0..depth {
        let inner = std::mem::take(&mut values);
        Value::Array(Array::trusted(&inner)).write(&mut values);
    }
    with_headers(TableBuf::new().with("deep", Value::Array(Array::trusted(&values))))
}

#[test]
fn an_ordinary_message_needs_no_base64() {
    let headers =
        TableBuf::new().with("z", Value::F32(0.1)).with("a", Value::text("é")).with("n", Value::F64(f64::NAN));
    let message = Message { body: "{}".into(), ..with_headers(headers) };
    assert_eq!(
        serde_json::to_string(&MessageView::from(&message)).unwrap(),
        r#"{"exchange":"dlx","routing_key":"k","properties":{},"headers":{"z":{"type":"f","value":0.1},"a":{"type":"S","value":"é"},"n":{"type":"d","value":"NaN"}},"body":"{}"}"#
    );
    for sample in samples() {
        assert_eq!(as_json(&sample.message).get("properties_base64"), None, "{}", sample.source);
        assert_eq!(through_json(&sample.message), sample.message);
    }
}

#[test]
fn odd_messages_come_back_byte_for_byte() {
    let extremes = TableBuf::new()
        .with("T", Value::Timestamp(u64::MAX))
        .with("l", Value::I64(i64::MIN))
        .with("zero", Value::F64(-0.0))
        .with("inf", Value::F32(f32::NEG_INFINITY))
        .with("text", Value::Text(b"\xff"));
    for message in [
        with_headers(extremes),
        with_headers(TableBuf::new().with(b"\xff", Value::Void).with(b"\xfe", Value::Void)),
        with_headers(TableBuf::new().with("twice", Value::I8(1)).with("twice", Value::I8(2))),
        with_headers(TableBuf::new().with("nan", Value::F64(f64::from_bits(u64::MAX)))),
        with_table("k", b"\x01nL\0\0\0\0\0\0\0\x07\x01tt\x02", vec![0; 100]),
        with_table("k", b"\x01n?", &b"\xff"[..]),
        nested(5000),
        Message {
            exchange: vec![0xff].into(),
            routing_key: vec![0xc3; 255].into(),
            properties: "?".into(),
            body: "".into(),
        },
    ] {
        assert_eq!(through_json(&message), message);
        assert!(show_headers(&message).iter().all(|header| header.text.len() < 100));
    }
}

#[test]
fn a_view_that_describes_no_message_names_its_field() {
    let twice = with_headers(TableBuf::new().with("n", Value::I8(1)).with("n", Value::I8(2)));
    let plain = with_headers(TableBuf::new().with("n", Value::I8(1)));
    for (message, pointer, value, expected) in [
        (&twice, "/headers/n/value", json!(5), "no longer agrees with `properties_base64`"),
        (&plain, "/headers/n/value", json!(300), "header n: its value is not one of the AMQP type 'b'"),
        (&plain, "/headers/n/type", json!("?"), "header n: its value is not one of the AMQP type '?'"),
        (&plain, "/routing_key", json!("k".repeat(256)), "`routing_key` may have at most 255 bytes"),
        (&plain, "/body", json!(null), "either `body` or `body_base64`"),
    ] {
        let mut view = as_json(message);
        *view.pointer_mut(pointer).unwrap() = value;
        let error = Message::try_from(serde_json::from_value::<MessageView>(view).unwrap()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn headers_are_shown_with_their_types() {
    let sample = samples().into_iter().find(|sample| sample.source == "pika_rejected").unwrap();
    let shown = show_headers(&sample.message);
    let lines = Vec::from_iter(shown.iter().map(|header| format!("{} {} {}", header.name, header.kind, header.text)));
    for expected in [
        "price decimal 19.99",
        "placed timestamp 2023-11-14T22:13:20Z",
        "raw bytes 0xff00",
        r#"tags array ["gift", 2]"#,
        r#"trace table {span: "00f067aa"}"#,
    ] {
        assert!(lines.iter().any(|line| line == expected), "{lines:#?}");
    }
}

#[test]
fn a_body_is_shown_as_what_it_is() {
    let shown = |body: &[u8]| {
        let shown = show_body(body, 1000);
        (shown.format.as_str(), shown.text)
    };
    let laid_out =
        "{\n  \"z\": 123456789012345678901234567890.10,\n  \"a\": [\n    {},\n    \"ж\\\\\",\n    \"\\\",\"\n  ]\n}";
    assert_eq!(
        shown(br#"{"z":123456789012345678901234567890.10, "a":[{ } ,"\u0436\\","\","]}"#),
        ("json", laid_out.into())
    );
    assert_eq!(shown(b"{cut short \x1b[2J\r\n"), ("text", "{cut short \\u001b[2J\n".into()));
    assert_eq!(shown(b"\0\x01A"), ("hex", format!("00000000  00 01 41 {}..A", " ".repeat(40))));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_mangled_message_comes_back_byte_for_byte(sample in mangled(samples())) {
        prop_assert_eq!(through_json(&sample.message), sample.message);
    }

    #[test]
    fn a_shown_body_is_the_start_of_the_whole(sample in mangled(samples()), limit in 0..300_usize) {
        for format in [BodyFormat::Json, BodyFormat::Text, BodyFormat::Hex] {
            let [start, whole] = [limit, usize::MAX].map(|limit| show_body_as(&sample.message.body, format, limit));
            prop_assert!(start.text.len() <= limit && whole.text.starts_with(&start.text));
            prop_assert_eq!((start.is_cut, whole.is_cut), (start.text != whole.text, false));
            prop_assert!(!whole.text.contains(|next: char| next.is_control() && !"\n\t".contains(next)));
        }
    }
}
