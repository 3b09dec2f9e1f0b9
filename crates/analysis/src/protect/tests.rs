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
