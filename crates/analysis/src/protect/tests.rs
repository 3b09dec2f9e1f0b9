use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::own::DEAD_LETTERS;
use crate::topology::builder::{Builder, dying_to};
use crate::topology::{Arguments, ListedPolicy, Topology};
use crate::{Glob, Settings};

fn planned(builder: &Builder, glob: &str, undo: bool) -> Protection {
    let planner = Planner { vhost: "/", glob: &Glob::new(glob), settings: &Settings::default(), matches_bytes: false };
    if undo { planner.undo(builder.0.clone()) } else { planner.protect(builder.0.clone()).unwrap() }
}

fn carried_out(builder: &Builder, changes: &[PolicyChange]) -> Builder {
    let mut builder = builder.clone();
    for PolicyChange { action, name, pattern, apply_to, priority, definition } in changes.iter().cloned() {
        builder.0.policies.retain(|policy| policy.name != name);
        let policy = ListedPolicy { name, vhost: None, pattern, apply_to, priority, definition: Arguments(definition) };
        builder.0.policies.extend((action == PolicyAction::Put).then_some(policy));
    }
    builder
}

fn in_force(topology: &Topology, queue: &str) -> Map<String, Value> {
    topology.queue(queue).unwrap().policy.map(|id| topology[id].definition.0.clone()).unwrap_or_default()
}

#[test]
fn each_queue_is_told_why_it_is_protected_or_not() {
    let builder = ["app.plain", "app.routed", "app.broken", "app.bin", "app.dlq"]
        .iter()
        .fold(Builder::default(), |builder, name| builder.queue(name, json!({})))
        .queue("app.own", dying_to("", Some("app.bin")))
        .queue("app.stream", json!({"x-queue-type": "stream"}))
        .queue(DEAD_LETTERS, json!({"x-restante-own": true}))
        .bind("amq.fanout", "", "app.dlq")
        .policy("routed", "routed", 0, json!({"dead-letter-exchange": "amq.fanout"}))
        .policy("broken", "broken", 0, json!({"dead-letter-exchange": "missing"}));

    let plan = planned(&builder, "*", false);

    let outcomes: Vec<_> = plan.queues.iter().map(|each| (each.queue.as_str(), each.outcome)).collect();
    assert_eq!(
        outcomes,
        [
            ("app.bin", QueueOutcome::DeadLetterQueue),
            ("app.broken", QueueOutcome::Protected),
            ("app.dlq", QueueOutcome::DeadLetterQueue),
            ("app.own", QueueOutcome::OwnArguments),
            ("app.plain", QueueOutcome::Protected),
            ("app.routed", QueueOutcome::OwnPolicy),
            ("app.stream", QueueOutcome::Stream),
        ]
    );
    assert!(in_force(&carried_out(&builder, &plan.policies).build(), DEAD_LETTERS).is_empty());
    assert_eq!(planned(&builder, "app.dlq", false).queues[0].outcome, QueueOutcome::Protected);
}

#[test]
fn a_policys_name_gives_back_its_glob_however_odd_or_long() {
    for glob in ["a:b%3A*", "заказы.?", &"x".repeat(200)] {
        let name = policy_name(&format!("{}:", names::base_name(glob).unwrap()), &"ж".repeat(200));
        assert!(name.len() <= 255);
        assert_eq!(glob_of(&name).unwrap(), glob);
    }
    assert_eq!(names::base_name(&":".repeat(67)), None);
}

#[test]
fn any_number_of_names_is_left_out_by_short_expressions_and_each_other_name_passes_one() {
    let word = |number: u32| format!("{:x}", crc32fast::hash(&number.to_be_bytes()));
    let random = (0..300).map(|number| format!("shop.{}_error", word(number)));
    let numbered = (0..300).map(|number| format!("shop.заказ{number}"));
    let mut names: Vec<_> = random.chain(numbered).chain((1..80).map(|count| "(".repeat(count))).collect();
    names.sort();
    let names: Vec<_> = names.iter().map(String::as_str).collect();

    let scopes = spared::all_but(&names, 300).unwrap();

    assert!(scopes.iter().all(|scope| scope.len() <= 300));
    let compile = |scope| restante_amqp::pattern::Expression::new(&format!("^{scope}")).unwrap();
    let scopes: Vec<_> = scopes.iter().map(compile).collect();
    for name in &names {
        for near in [name.to_string(), format!("{name}x"), name[..name.floor_char_boundary(name.len() - 1)].into()] {
            let passes = scopes.iter().filter(|scope| scope.is_found_in(&near)).count();
            assert_eq!(passes, usize::from(!names.contains(&near.as_str())), "{near}");
        }
    }
}

#[test]
fn no_queue_loses_a_key_while_the_parts_of_a_protection_are_replaced() {
    let service = |number: u32| format!("s.{:x}.{}", crc32fast::hash(&number.to_be_bytes()), "long".repeat(15));
    let with_services = |builder: Builder, numbers: std::ops::Range<u32>| {
        numbers.map(service).fold(builder, |it, name| it.queue(&name, json!({})).queue(&(name + "_error"), json!({})))
    };
    let start = with_services(Builder::default().policy("small", "long", 0, json!({"max-length": 1})), 0..20);
    let protected = carried_out(&start, &planned(&start, "s.*", false).policies);
    assert_eq!(globs_in_force(&protected.0.policies), ["s.*"]);

    let grown = with_services(protected, 20..30);
    let changes = planned(&grown, "s.*", false).policies;

    assert!(changes.iter().any(|change| change.action == PolicyAction::Delete));
    for done in 1..=changes.len() {
        let topology = carried_out(&grown, &changes[..done]).build();
        assert!((0..30).all(|number| in_force(&topology, &service(number)).len() == 2), "after {done}");
    }
}

#[test]
fn a_pattern_that_leaves_no_room_is_refused_by_name_unless_the_broker_takes_longer_ones() {
    let plan = |bytes| {
        let builder = Builder::default().policy("wordy", &"a".repeat(bytes), 0, json!({"max-length": 1}));
        Planner { vhost: "/", glob: &Glob::new("*"), settings: &Settings::default(), matches_bytes: false }
            .protect(builder.0)
    };
    assert!(plan(1000).unwrap_err().to_string().contains("'wordy'"));
    assert!(plan(900).is_ok() && plan(1025).is_ok());
}

const NAMES: [&str; 8] = ["a", "a.a", "a.b", "axb", "b.a", "b.b", "a.b.c", "c"];
const GLOBS: [&str; 6] = ["*", "a.*", "*.b", "a.b", "?.a", "b*"];
const PATTERNS: [&str; 8] = [".*", "^a", r"^a\.b$", "b$", r"^b\.", "^c|a$", "^(?!a)", "(?i)A.B"];

fn policies() -> impl Strategy<Value = Vec<(&'static str, i64, bool, bool)>> {
    prop::collection::vec(
        (prop::sample::select(&PATTERNS[..]), -1..3_i64, any::<bool>(), prop::bool::weighted(0.2)),
        0..5,
    )
}

proptest! {
    #![proptest_config(Config {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn only_the_exchange_changes_for_queues_of_now_and_later_and_it_can_be_undone(
        policies in policies(),
        globs in prop::sample::subsequence(&GLOBS[..], 1..3),
        quorum in any::<[bool; 8]>(),
    ) {
        let mut start = Builder::default().queue("z.dlq", json!({})).bind("amq.fanout", "", "z.dlq");
        for (at, (pattern, priority, has_route, is_for_quorum)) in policies.into_iter().enumerate() {
            let mut definition = json!({"max-length": at});
            if has_route {
                definition[EXCHANGE_KEY] = "amq.fanout".into();
            }
            if is_for_quorum {
                definition["delivery-limit"] = 5.into();
            }
            start = start.policy(&format!("p{at}"), pattern, priority, definition);
        }
        let with_queues = |builder: &Builder, count: usize| {
            let kind = |is_quorum| json!({"x-queue-type": if is_quorum { "quorum" } else { "classic" }});
            NAMES.iter().zip(quorum).take(count).fold(builder.clone(), |builder, (name, is)| builder.queue(name, kind(is)))
        };
        let start = with_queues(&start, 3);
        let for_each_glob = |start: Builder, undo| {
            globs.iter().fold(start, |now, glob| carried_out(&now, &planned(&now, glob, undo).policies))
        };
        let protected = for_each_glob(start.clone(), false);

        let (before, after) = (with_queues(&start, 8).build(), with_queues(&protected, 8).build());
        for name in NAMES {
            let mut expected = in_force(&before, name);
            if globs.iter().any(|glob| Glob::new(*glob).matches(name)) {
                expected.entry(EXCHANGE_KEY).or_insert(DEAD_LETTERS.into());
            }
            prop_assert_eq!(in_force(&after, name), expected, "{}", name);
        }
        for glob in &globs {
            prop_assert!(planned(&protected, glob, false).policies.is_empty());
        }
        prop_assert_eq!(for_each_glob(protected, true).0.policies, start.0.policies);
    }
}
