//! Paths, conditions, mends and edits, on bodies in each format.

use std::io::Write;

use proptest::prelude::*;
use restante_amqp::{Message, Properties, TableBuf, Value};
use restante_analysis::Settings;
use restante_analysis::body::Decoding;
use restante_analysis::cause::{diagnose, rerun, stack_trace};
use restante_analysis::field::{Condition, Document, LinkTemplate, Mend, Path, Source, escape_pattern, write_path};
use restante_analysis::json::Json;

use crate::making::{Sample, seeded};

const ORDER: &str = r#"{"id": 123456789012345678901234567890, "total": 1.10, "first name": "Z\u00e9", "note": "a*b",
  "items": [{"sku": "A", "n": 1}, {"sku": "B", "n": 2}], "wanted": 2, "gift": null}"#;
const SOURCE: Source = Source { queue: Some("orders"), exchange: Some(b"shop"), routing_key: b"order.paid" };

fn message(content_type: &str, body: impl AsRef<[u8]>) -> Message {
    let inner = TableBuf::new().with("zone", Value::U8(3));
    let headers = TableBuf::new()
        .with("x-tenant", Value::text("acme"))
        .with("NServiceBus.Retries", Value::I16(4))
        .with("price", Value::Decimal { scale: 2, digits: 990 })
        .with("place", Value::Table(inner.as_table()));
    let (headers, mut properties) = (Some(headers.as_table()), Vec::new());
    Properties { content_type: Some(content_type.as_bytes()), headers, ..Properties::default() }.write(&mut properties);
    let (exchange, routing_key) = Default::default();
    Message { exchange, routing_key, properties: properties.into(), body: body.as_ref().to_vec().into() }
}

fn holds(message: &Message, condition: &str) -> bool {
    condition.parse::<Condition>().unwrap().holds(&Document::of(message, SOURCE, &Decoding::default()))
}

/// A change with no `=` outside its brackets unsets.
fn mended(message: &Message, changes: &[&str]) -> Result<Message, String> {
    let sets = |change: &String| change.rsplit(']').next().unwrap().contains('=') || change.contains("=[");
    let (set, unset): (Vec<_>, Vec<_>) = changes.iter().map(|change| change.to_string()).partition(sets);
    let draft = Mend::new(&set, &unset)?.apply(&Document::of(message, SOURCE, &Decoding::default()), None)?;
    let Some(draft) = draft else { return Ok(message.clone()) };
    let body = draft.body.map_or(message.body.clone(), |body| body.pack().into());
    Ok(Message { properties: draft.properties, body, ..message.clone() })
}

fn readable(message: &Message) -> String {
    String::from_utf8(Decoding::default().body(message, None).readable().into()).unwrap()
}

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn a_condition_is_held_against_the_value_as_it_is_written() {
    let order = message("application/json", ORDER);
    for condition in [
        "body.id=123456789012345678901234567890",
        "body.total=1.10",
        "body['first name']=Zé",
        "$.body[\"first name\"] = Z?",
        r"body.note=a\*b",
        "body.items[*].sku=B",
        "body.items[-1].n=2",
        "body.items[*].sku!=C",
        "body.items[?@.sku=='B'].n=2",
        "body.items[?@.n==$.body.wanted].sku=B",
        "body..sku=A",
        "body.items[0]={\"sku\":\"A\",\"n\":1}",
        "body.gift",
        "body.gift=null",
        "body.absent!=*",
        "headers.x-tenant=ac*",
        "headers.NServiceBus.Retries=4",
        "headers.place.zone=3",
        "headers.price=9.90",
        "properties.content_type=application/json",
        "routing_key=order.*",
        "exchange=shop",
    ] {
        assert!(holds(&order, condition), "{condition}");
    }
    for condition in [
        "body.id=123456789012345678901234567891",
        "body.total=1.1",
        r"body.note=a\*",
        "body.items[*].sku!=B",
        "body.items[2]",
        "body.items.sku",
        "body.items[?@.sku=='B'].n=1",
        "body.absent",
        "headers.x-tenant=ACME",
        "properties.message_id",
    ] {
        assert!(!holds(&order, condition), "{condition}");
    }
    assert!(holds(&message("", "plain words"), "body=plain*"));
    assert!(!holds(&message("", b"\xff\0"), "body"));
}

#[test]
fn a_wrong_path_says_what_is_wrong() {
    for (path, advice) in [
        ("country", "as in body.country"),
        ("", "starts with body"),
        ("body.items[", "from '[' on"),
        ("body.a b", "from '.a b' on"),
        ("body.", "from '.' on"),
        ("properties.contentType", "there are content_type"),
        ("routing_key.x", "has no fields"),
        ("body..*..*", "one `..`"),
    ] {
        let error = path.parse::<Path>().unwrap_err();
        assert!(error.contains(advice), "{path}: {error}");
    }
}

#[test]
fn a_mend_of_json_leaves_every_other_byte() {
    let spaced = "\u{feff}{\n  \"a\": 1.10,\n  \"b\": [1, 2, 3],\n  \"c\": {}\n}\n";
    for (body, changes, expected) in [
        (spaced, &["body.a=x"][..], spaced.replace("1.10", "\"x\"")),
        (spaced, &["body.d.e=1e3"], spaced.replace("{}", "{},\n  \"d\": {\"e\":1e3}")),
        (spaced, &["body.c.k=\"7\""], spaced.replace("{}", "{\"k\":\"7\"}")),
        (spaced, &["body.a"], spaced.replace("\"a\": 1.10,\n  ", "")),
        (spaced, &["body.c"], spaced.replace(",\n  \"c\": {}", "")),
        (spaced, &["body.b[?@<3]"], spaced.replace("1, 2, 3", "3")),
        (spaced, &["body.b[*]=0"], spaced.replace("1, 2, 3", "0, 0, 0")),
        (spaced, &["body.absent"], spaced.into()),
        (r#"[{"k":1,"k":2},{},null,3]"#, &["body[*].k=9"], r#"[{"k":9,"k":9},{"k":9},{"k":9},3]"#.into()),
        (r#"{"k":{"k":1}}"#, &["body..k=0"], r#"{"k":0}"#.into()),
    ] {
        assert_eq!(readable(&mended(&message("", body), changes).unwrap()), expected, "{changes:?}");
    }
    assert_eq!(mended(&message("", spaced), &["body.b[3]=1"]).unwrap_err(), "there is no place for body.b[3]");
    assert_eq!(mended(&message("", "words"), &["body.a=1"]).unwrap_err(), "the body has no fields");
}

#[test]
fn a_header_keeps_its_type() {
    let changes =
        ["headers.x-tenant=42", "headers.NServiceBus.Retries=0", "headers.price=-1.5", "headers.place.zone=4"];
    let new =
        mended(&message("", ""), &[&changes[..], &["headers.a.b=true", "properties.priority=3"]].concat()).unwrap();
    let zone = TableBuf::new().with("zone", Value::U8(4));
    let expected = [
        Value::text("42"),
        Value::I16(0),
        Value::Decimal { scale: 1, digits: -15_i32 as u32 },
        Value::Table(zone.as_table()),
        Value::Bool(true),
    ];
    assert_eq!(Vec::from_iter(new.headers().iter().map(|(_, value)| value)), expected);
    assert_eq!((new.header("a.b").is_some(), new.properties().priority), (true, Some(3)));
    for change in ["headers.NServiceBus.Retries=many", "properties.priority=256", "properties.expiration=1h"] {
        assert!(mended(&new, &[change]).unwrap_err().contains("cannot hold the value"), "{change}");
    }
}

#[test]
fn what_json_cannot_say_survives_a_change_beside_it() {
    // In each, the last field is "n": 1.
    for (content_type, before, shown) in [
        (
            "application/msgpack",
            "86 01c402ff00 a131d6ff00000001 a166ca3dcccccd a177cd0001 a173a1ff a16e01",
            r#"{"1":"/wA=","1":{"extension":-1,"base64":"AAAAAQ=="},"f":0.1,"w":1,"s":"�","n":1}"#,
        ),
        (
            "application/cbor",
            "a6 01f7 6174c11a00000001 6162c249010000000000000000 61699f5f41ff4100ffff 6168f97e00 616e01",
            r#"{"1":null,"t":1,"b":18446744073709551616,"i":["/wA="],"h":"NaN","n":1}"#,
        ),
    ] {
        let old = message(content_type, hex(before));
        assert_eq!(readable(&old), shown);
        assert_eq!(mended(&old, &["body.n=2"]).unwrap().body, hex(&format!("{}2", &before[..before.len() - 1])));
    }
    let tagged = message("application/cbor", hex("82 c101 c11a00000002"));
    assert_eq!(mended(&tagged, &["body[0]"]).unwrap().body, hex("81 c11a00000002"));
    assert_eq!(mended(&tagged, &["body[0]=5"]).unwrap().body, hex("82 c105 c11a00000002"));
}

#[test]
fn protobuf_with_no_schema_has_numbered_fields() {
    let old = message("application/x-protobuf", hex("089601 1203425241 1a020801 1a020802 2501000000 2a01ff"));
    assert_eq!(readable(&old), r#"{"1":150,"2":"BRA","3":[{"1":1},{"1":2}],"4":1,"5":"/w=="}"#);
    let new = mended(&old, &["body.2=BR", "body.3[1].1=3", "body.4=2"]).unwrap();
    assert_eq!(new.body, hex("089601 12024252 1a020801 1a020803 2502000000 2a01ff"));
}

#[test]
fn a_body_that_does_not_decode_says_why() {
    for (content_type, body, why) in [
        ("application/json", b"{\"a\":".to_vec(), "not valid JSON"),
        ("", [[b'['; 101], [b']'; 101]].concat(), "nests more than 100"),
        ("application/msgpack", vec![0x91; 100_000], "nests more than 100"),
        ("application/msgpack", hex("ddffffffff"), "not valid MessagePack"),
        ("application/msgpack", b"{}".to_vec(), "more follows"),
        ("application/cbor", vec![0xc1; 100_000], "nests more than 100"),
        ("application/cbor", hex("5bffffffffffffffff"), "not valid CBOR"),
        ("application/cbor", [vec![0xa1; 90], vec![0x60; 91]].concat(), "more than 16 MiB"),
        ("application/protobuf", hex("0aff"), "not valid Protobuf"),
    ] {
        let (message, decoding) = (message(content_type, &body), Decoding::default());
        let read = decoding.body(&message, None);
        assert!(read.problem().unwrap().contains(why), "{:?} for {why}", read.problem());
        assert_eq!(read.readable(), body);
    }
}

#[test]
fn a_framework_is_read_in_a_compressed_body_which_stays_compressed() {
    let mut renewed_bodies = 0;
    let job = message("", r#"{"uuid":"1","displayName":"A","job":"B","retryUntil":1798696466}"#);
    let job = Sample { source: "Laravel".into(), lay_in: "failed".into(), message: job };
    let is_plain = |sample: &Sample| !Decoding::default().body(&sample.message, None).is_decoded();
    for Sample { lay_in, message, .. } in crate::samples::framework_letters().into_iter().filter(is_plain).chain([job])
    {
        let gzipped = |message: &Message| {
            let mut properties = Vec::new();
            Properties { content_encoding: Some(b"gzip"), ..message.properties() }.write(&mut properties);
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            packed.write_all(&message.body).unwrap();
            Message { properties: properties.into(), body: packed.finish().unwrap().into(), ..message.clone() }
        };
        let (packed, settings) = (gzipped(&message), Settings::default());
        if message.header("x-death").is_none() {
            assert_eq!(diagnose(&packed, &lay_in, &settings), diagnose(&message, &lay_in, &settings));
        }
        assert_eq!(stack_trace(&packed), stack_trace(&message));
        if let Some((plain, packed)) = rerun(&message).map(|plain| (plain, rerun(&packed).unwrap())) {
            let (decoding, is_labelled) = (Decoding::default(), packed.properties().content_encoding == Some(b"gzip"));
            assert_eq!(decoding.body(&packed, None).unpacked(), decoding.body(&plain, None).unpacked());
            assert_eq!(packed.body.starts_with(b"\x1f\x8b"), is_labelled);
            renewed_bodies += usize::from(is_labelled && plain.body != message.body);
        }
    }
    assert!(renewed_bodies > 0);
}

#[test]
fn a_link_has_its_values_encoded() {
    let (order, decoding) = (message("", r#"{"id": "a/b?c&d é", "up": ".."}"#), Decoding::default());
    let fill = |url| LinkTemplate::new("Shop".into(), url).map(|it| it.fill(&Document::of(&order, SOURCE, &decoding)));
    let link = fill(r#"https://shop.example/{body.id}?q={"t":"{headers.x-tenant}"}"#).unwrap().unwrap();
    assert_eq!(link.url, r#"https://shop.example/a%2Fb%3Fc%26d%20%C3%A9?q={"t":"acme"}"#);
    for lacking in ["https://shop.example/{trace_id}", "https://shop.example/{body.up}", "http://a/{body.absent}"] {
        assert_eq!(fill(lacking), Ok(None));
    }
    for wrong in ["javascript:alert(1)", "{body.id}", "https://a/{traceid}", "https://a/{body.id"] {
        assert!(fill(wrong).is_err(), "{wrong}");
    }
}

fn any_json() -> impl Strategy<Value = serde_json::Value> {
    let text = || "[a.=!*?'\"\\\\\\[\\] \n$é0-]{0,4}";
    let leaf = prop_oneof![any::<i64>().prop_map(Into::into), text().prop_map(Into::into), Just(().into())];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        let members = prop::collection::vec((text(), inner.clone()), 0..4).prop_map(serde_json::Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Into::into), members]
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_written_path_and_pattern_of_any_value_find_it_again(json in any_json()) {
        let (message, decoding) = (message("application/json", format!("{json:#}")), Decoding::default());
        let document = Document::of(&message, SOURCE, &decoding);
        document.each_place(|place, value| {
            assert_eq!(write_path(place).parse::<Path>().unwrap().find(&document), [value]);
            let condition = format!("{}={}", write_path(place), escape_pattern(&value.text()));
            assert!(holds(&message, &condition) && !holds(&message, &format!("{condition}?")), "{condition}");
            true
        });
    }

    #[test]
    fn a_mangled_body_is_read_and_mended_or_refused(
        (content_type, content_encoding) in (
            prop::sample::select(&["", "a/json", "a/msgpack", "a/cbor", "a/protobuf"]),
            prop::sample::select(&["", "", "gzip", "deflate", "zstd"]),
        ),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let (mut properties, decoding) = (Vec::new(), Decoding::default());
        let [content_type, content_encoding] = [content_type, content_encoding].map(|text| Some(text.as_bytes()));
        Properties { content_type, content_encoding, ..Properties::default() }.write(&mut properties);
        let mut message = Message { properties: properties.into(), ..message("", "") };
        let sound = br#"{"1": [{"2": "one, two, one, two"}, {"2": "one, two"}], "3": -7, "4": {"5": {"6": 300}}}"#;
        let mut body = decoding.body(&message, None).encode(sound).unwrap().pack();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut body) = byte);
        message.body = body.into();

        if let Some(json) = decoding.body(&message, None).json() {
            prop_assert!(Json::parse(json.raw().as_bytes()).is_ok());
        }
        if let Ok(new) = mended(&message, &["body.1[0]", "body.9=1"]) {
            prop_assert!(holds(&new, "body.9=1"));
        }
    }

    #[test]
    fn a_binary_body_reads_as_what_it_was_changed_to(first in any_json(), second in any_json()) {
        for content_type in ["application/msgpack", "application/cbor"] {
            let mut message = message(content_type, "");
            for json in [&first, &second].map(|json| format!("{json:#}")) {
                message.body = Decoding::default().body(&message, None).encode(json.as_bytes()).unwrap().pack().into();
                prop_assert_eq!(readable(&message), Json::trusted(&json).compact());
            }
        }
    }
}
