//! What a viewer sees of a message.

use proptest::prelude::*;
use restante_amqp::{Message, Properties, TableBuf, Value};
use restante_analysis::masks::{Mask, Masked, Masks, Subject, Values};
use restante_analysis::{Glob, Origin};

use crate::making::{letter, mangled, samples, seeded, with_table};

fn masked(fields: &[&str], message: &Message) -> Masked {
    let fields = fields.iter().map(|field| Mask::field(field).unwrap()).collect();
    let masks = Masks::new(vec![Mask { fields, queues: vec![Glob::new("ord*")] }], Default::default());
    let origin = &Origin { exchange: None, routing_key: message.routing_key.clone() };
    masks.apply(Subject { queue: Some("orders"), taken_from: "dead", origin, message, original: None, error: "" })
}

fn body(fields: &[&str], text: &str) -> String {
    String::from_utf8(masked(fields, &with_table("key", &[], text.to_owned())).message.body.into()).unwrap()
}

#[test]
fn a_path_masks_what_it_could_mean_and_leaves_every_other_byte() {
    for (field, text, expected) in [
        ("body.a.b", r#"{"a": {"b": 7, "c": 1.10}}"#, r#"{"a": {"b": "***", "c": 1.10}}"#),
        ("body.a", r#"{"a": {"b": "Zora"}, "to": "Dear Zora"}"#, r#"{"a": "***", "to": "Dear ***"}"#),
        ("body.a", r#"{"a": 1, "A": 2, "\u0061": 3, "n": 1}"#, r#"{"a": "***", "A": "***", "\u0061": "***", "n": 1}"#),
        ("body.a[*].b", r#"{"a": [{"b": 1}, {"c": 2}]}"#, r#"{"a": [{"b": "***"}, {"c": 2}]}"#),
        ("body.a.b", r#"{"a": [{"b": 1}], "a.b": 2}"#, r#"{"a": [{"b": "***"}], "a.b": "***"}"#),
        ("body[-1]", "[1, 2]", r#"[1, "***"]"#),
        ("body..b", r#"{"a": [{"b": 1}], "c": 2}"#, r#"{"a": [{"b": "***"}], "c": 2}"#),
        ("body..b", r#"{"a": {"b": 1}, "a": {}}"#, r#""***""#),
        ("body..b", r#"{"b": 1, "n": 1e999}"#, r#""***""#),
        ("body.a[?@.k == 1].v", r#"{"a": [{"k": 1, "v": 5}, {"v": 6}]}"#, r#"{"a": [{"k": 1, "v": "***"}, {"v": 6}]}"#),
        ("body.a.b", r#"{"a": "{\"b\": 1}"}"#, r#"{"a": "{\"b\": \"***\"}"}"#),
        ("body.a.b", r#"{"a": "{\"b\": 1"}"#, r#"{"a": "***"}"#),
        ("body.b", r#"{"Message": "{\"b\": 1}"}"#, r#"{"Message": "{\"b\": \"***\"}"}"#),
        ("body.b", r#"{"Message": "eyJiIjogMX0="}"#, r#"{"Message": "***"}"#),
        ("body.a", r#"{"a": "4111 1111", "n": 41111111, "41111111": 0}"#, r#"{"a": "***", "n": "***", "***": 0}"#),
        ("body", r#"{"a": 1}"#, r#""***""#),
    ] {
        assert_eq!(body(&[field], text), expected, "{field}");
    }
}

#[test]
fn secret_names_are_masked_with_no_configuration() {
    for name in ["password", "userPassword", "CLIENT_SECRET", "x-auth-token", "refreshtoken", "Authorization", "apiKey"]
    {
        assert_eq!(body(&[], &format!(r#"[{{"{name}": [1]}}]"#)), format!(r#"[{{"{name}": "***"}}]"#));
    }
    for (text, expected) in [
        (r#"{"secretary": "Ann", "url": "/a?token=abc1&n=2"}"#, r#"{"secretary": "Ann", "url": "/a?token=***&n=2"}"#),
        (r#"{"error": "invalid token: expired"}"#, r#"{"error": "invalid token: expired"}"#),
        ("[INFO] an ordinary line", "[INFO] an ordinary line"),
        ("user=ann&password=s3cr3t", "user=ann&password=***"),
        ("Authorization: Bearer abc.def", "Authorization: ***"),
        ("<a><Password>open up</Password></a>", "<a><Password>***</Password></a>"),
        (r#"s:8:\"password\";s:4:\"open\";"#, r#"s:8:\"password\";s:4:\"***\";"#),
        ("", ""),
    ] {
        assert_eq!(body(&[], text), expected);
    }
    for (fields, text) in [(&[][..], r#"{"password": "cut"#), (&[], "\0\x01\x02"), (&["body.a"], "plain text")] {
        assert!(body(fields, text).starts_with("(withheld"), "{text}");
    }
    assert_eq!(body(&["headers.a"], "plain text"), "plain text");
}

#[test]
fn headers_keep_their_types_and_lose_their_masked_values() {
    let inner = TableBuf::new().with("pin", Value::I32(90210)).with("n", Value::U8(3));
    let headers = TableBuf::new()
        .with("X.Card", Value::Table(inner.as_table()))
        .with("raw", Value::Bytes(b"\xff 90210"))
        .with("again", Value::I64(90210))
        .with("kept", Value::Bytes(b"\xff"));
    let message = with_table("pin.90210", headers.as_table().as_bytes(), "{}");
    let seen = masked(&["headers.x.card.pin"], &message).message;
    let inner = TableBuf::new().with("pin", Value::text("***")).with("n", Value::U8(3));
    let expected = TableBuf::new()
        .with("X.Card", Value::Table(inner.as_table()))
        .with("raw", Value::text("\u{fffd} ***"))
        .with("again", Value::text("***"))
        .with("kept", Value::Bytes(b"\xff"));
    assert_eq!((seen.headers(), &seen.routing_key[..]), (expected.as_table(), &b"pin.***"[..]));

    let seen = masked(&["headers", "routing_key"], &letter("ann", &[("a", "b")], &[])).message;
    assert_eq!((seen.header("a"), &seen.routing_key[..]), (Some(Value::text("***")), &b"***"[..]));
}

#[test]
fn a_value_is_found_however_a_text_spells_it() {
    let values = Values::of(["Zoë \"Q\" a/b", "123", "Bearer abc.def", "correct horse battery"].map(Into::into).into());
    for text in
        [r#"Zoë \"Q\" a/b"#, r#"Zo\u00EB \"Q\" a\/b"#, "ZOË \"Q\" A/B", "Zo%C3%AB+%22Q%22+a%2Fb", "123", "abc.def"]
    {
        assert_eq!(values.hide(&format!("no '{text}' here")), "no '***' here");
    }
    assert_eq!(values.hide("order 41234, ('correct hor...', 123)"), "order 41234, ('***...', ***)");
    let too_many = Values::of((0..100_001).map(|number| number.to_string()).collect());
    assert_eq!(too_many.hide("any text"), "***");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_letter_becomes_a_sound_message(sample in mangled(samples())) {
        let seen = masked(&["body..id", "headers.x-death[*].queue", "properties"], &sample.message).message;
        prop_assert!(Properties::parse(&seen.properties).is_ok() || Properties::parse(&sample.message.properties).is_err());
    }
}
