//! `explain` on generated incidents: 30 fields with decoys, and one planted cause or none.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use restante_analysis::body::Decoding;
use restante_analysis::explain::{Finding, Side, Tally, onset};
use restante_analysis::field::{Condition, Document, Source};
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const COUNTRIES: [&str; 8] = ["DE", "FR", "US", "GB", "NL", "PL", "JP", "ES"];

type Spoil = fn(&mut Value, &mut Rng);

/// The field that each kind of cause shows in, and how it spoils a message.
const CAUSES: [(&str, Spoil); 10] = [
    ("body.customer.country", |it, _| it["customer"]["country"] = json!("BRA")),
    ("body.customer.country", |it, _| it["customer"]["country"] = json!("JP")),
    ("body.customer.email", |it, _| _ = it["customer"].as_object_mut().unwrap().remove("email")),
    ("body.customer", |it, _| _ = it.as_object_mut().unwrap().remove("customer")),
    ("body.total", |it, _| it["total"] = json!(it["total"].to_string())),
    ("body.total", |it, rng| it["total"] = json!(rng.u32(900..5000))),
    ("body.weight", |it, rng| it["weight"] = json!(rng.f64() * 10.0 + 45.0)),
    ("body.items[*].quantity", |it, rng| it["items"][0]["quantity"] = json!(-rng.i32(1..50))),
    ("body.items[*].sku", |it, _| it["items"][0]["sku"] = json!("OLD*1")),
    ("body.voucher", |it, rng| it["voucher"] = json!({"code": rng.u64(..).to_string()})),
];

/// The baseline is older, so its serial numbers and times are all smaller.
fn order(number: u32, rng: &mut Rng) -> Value {
    let time = NOW - SignedDuration::from_secs(if number < 100_000 { 86_400 * 3 } else { 0 });
    let items = (0..rng.u8(1..4)).map(|_| json!({"sku": format!("SKU-{}", rng.u8(..40)), "quantity": rng.u8(1..6)}));
    let mut order = json!({
        "items": Vec::from_iter(items), "order": number + rng.u32(..3), "uuid": format!("{:032x}", rng.u128(..)),
        "version": 2, "currency": "EUR", "placed": time.to_string(), "placed_ms": time.as_millisecond(),
        "customer": {"id": rng.u32(..50_000), "country": rng.choice(COUNTRIES), "email": format!("{}@example.com", rng.u32(..))},
        "total": rng.u32(1..1000), "weight": rng.f64() * 100.0, "gift": rng.f64() < 0.1,
        "channel": if rng.f64() < 0.95 { "web" } else { "phone" }, "note": if rng.bool() { json!(null) } else { json!("") },
    });
    for decoy in 0..14_u8 {
        if decoy % 4 > 0 || rng.bool() {
            order[format!("field{decoy}")] = json!(format!("v{}", rng.u8(..2 + decoy).min(rng.u8(..2 + decoy))));
        }
    }
    order
}

fn with_document<T>(body: &Value, look: impl FnOnce(&Document) -> T) -> T {
    let source = Source { queue: None, exchange: Some(b"shop"), routing_key: b"order" };
    look(&Document::new(&[0, 0], body.to_string().as_bytes(), source, &Decoding::default()))
}

fn explain(letters: &[Value], baseline: &[Value]) -> Vec<Finding> {
    let mut tally = Tally::new(Vec::new());
    for (side, bodies) in [(Side::Letters, letters), (Side::Baseline, baseline)] {
        bodies.iter().for_each(|body| assert!(with_document(body, |document| tally.add(side, document, NOW))));
    }
    tally.findings(letters.len() as u64, |_, _| false)
}

/// Returns the letters, and what was found.
fn incident(seed: u64, spoil: Option<Spoil>) -> (Vec<Value>, Vec<Finding>) {
    let rng = &mut Rng::with_seed(seed);
    let (sizes, share) = ([rng.u32(30..200), rng.u32(30..200)], 0.6 + 0.4 * rng.f64());
    let mut make = |numbers: std::ops::Range<u32>, share: f64| {
        Vec::from_iter(numbers.map(|number| {
            let mut body = order(number, rng);
            spoil.filter(|_| rng.f64() < share).inspect(|spoil| spoil(&mut body, rng));
            body
        }))
    };
    let (baseline, letters) = (make(0..sizes[0], 0.02), make(100_000..100_000 + sizes[1], share));
    let findings = explain(&letters, &baseline);
    (letters, findings)
}

#[test]
fn a_planted_cause_comes_first_and_its_filter_selects_what_it_counts() {
    let is_first = |seed: &u64| {
        let (field, spoil) = CAUSES[*seed as usize % CAUSES.len()];
        let (letters, findings) = incident(*seed, Some(spoil));
        for finding in findings.iter().take(2) {
            let conditions = Vec::from_iter(finding.filter.iter().map(|text| text.parse::<Condition>().unwrap()));
            let is_selected = |body: &&Value| with_document(body, |it| conditions.iter().all(|test| test.holds(it)));
            assert_eq!(letters.iter().filter(is_selected).count() as u64, finding.count, "{finding:?}");
        }
        findings.first().is_some_and(|first| first.field == field)
    };
    let missed = Vec::from_iter((0..100).filter(|seed| !is_first(seed)));
    println!("the cause came first in {} of 100", 100 - missed.len());
    assert!(missed.len() <= 5, "seeds {missed:?}");
}

#[test]
fn with_no_cause_nothing_stands_out() {
    let false_alarms = Vec::from_iter((100..200).filter_map(|seed| incident(seed, None).1.pop()));
    println!("nothing stood out in {} of 100", 100 - false_alarms.len());
    assert!(false_alarms.len() <= 5, "{false_alarms:?}");
}

#[test]
fn each_kind_of_cause_is_put_plainly() {
    let said = |cause: usize| {
        let findings = incident(1, Some(CAUSES[cause].1)).1;
        String::from_iter(findings.iter().map(|it| format!("{} {}", it.field, it.phrase())))
    };
    assert_eq!(said(0), "body.customer.country = BRA");
    assert_eq!(said(3), "body.customer is absent");
    assert_eq!(said(4), "body.total is of type string");
    assert!(said(6).starts_with("body.weight from 4"), "{}", said(6));
    assert_eq!(said(7), "body.items[*].quantity <= -1");
    assert_eq!(said(9), "body.voucher is present");
}

#[test]
fn with_no_baseline_it_lists_what_they_share_and_no_id() {
    let task = |number: u32| json!([[number, "eu"], {"country": null, "test": false}, {}]);
    let findings = explain(&Vec::from_iter((0..20).map(task)), &[]);
    let filters = Vec::from_iter(findings.iter().map(|it| it.filter.concat()));
    assert_eq!(filters, ["body[1].country=null", "body[2]={}", "body[0][1]=eu", "body[1].test=false"]);
    assert!(findings.iter().all(|it| it.baseline_share.is_none() && it.share == 1.0));
}

#[test]
fn an_onset_is_a_flood_after_a_trickle() {
    let times = |seconds: Vec<i64>| Vec::from_iter(seconds.into_iter().map(|it| NOW + SignedDuration::from_secs(it)));
    let trickle = || (1..=20).map(|hour| -3600 * hour);
    assert_eq!(onset(&mut times(trickle().chain(0..180).collect())), Some((NOW, 0.9)));
    assert_eq!(onset(&mut times(trickle().collect())), None);
    assert_eq!(onset(&mut times((0..180).collect())), None);
}
