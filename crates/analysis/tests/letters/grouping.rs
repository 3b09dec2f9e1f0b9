use std::collections::{BTreeMap, BTreeSet, HashMap};

use fastrand::Rng;
use proptest::prelude::*;
use restante_analysis::Settings;
use restante_analysis::cause::diagnose;
use restante_analysis::cause::grouping::{Basis, Found, Template, group, signature, text_of};

use crate::making::{letter, seeded};

const WORDS: &str = include_str!("errors/words.txt");
const TUNING: &str = include_str!("errors/tuning.txt");
const HELD_OUT: &str = include_str!("errors/held-out.txt");

fn fill(pattern: &str, words: &HashMap<&str, String>, random: &mut Rng) -> String {
    let Some((before, rest)) = pattern.split_once("<<") else { return pattern.into() };
    let (name, after) = rest.split_once(">>").unwrap();
    let value = match (name.parse(), words.get(name)) {
        (Ok(most), _) => random.u64(1..=most).to_string(),
        (_, Some(choices)) => fill(random.choice(Vec::from_iter(choices.split('|'))).unwrap(), words, random),
        _ if name == "error" => "\0".into(),
        _ => return format!("{before}<{}", fill(&pattern[before.len() + 1..], words, random)),
    };
    format!("{before}{value}{}", fill(after, words, random))
}

/// Each with its queue, its label and its signature.
fn letters(file: &'static str, random: &mut Rng) -> Vec<(&'static str, &'static str, String)> {
    let mut causes = file.split("\n== ");
    let lines = WORDS.lines().chain(causes.next().unwrap().lines()).map(|line| line.split_once(" = ").unwrap());
    let words = lines.map(|(name, choices)| (name, choices.replace("\\n", "\n").replace("\\t", "\t"))).collect();
    let mut letters = Vec::new();
    for (title, text) in causes.map(|cause| cause.split_once('\n').unwrap()) {
        let (error, stack) = text.split_once("\n--\n").unwrap_or((text, ""));
        for _ in 0..random.usize(8..=20) {
            let error = fill(error, &words, random);
            let stack = fill(stack, &words, random).replace('\0', &error);
            let headers = [("x-error", error.as_str()), ("x-stacktrace", &stack)];
            let message = letter("k", &headers[..1 + usize::from(!stack.is_empty())], &[]);
            let (queue, label) = title.split_once(' ').unwrap();
            letters.push((queue, label, diagnose(&message, "dead", &Settings::default()).signature));
        }
    }
    letters
}

/// As the ledger does it: each signature once, in the order of arrival. The members are places in `signatures`.
fn grouped<'a>(signatures: impl IntoIterator<Item = &'a String>) -> Vec<Found> {
    let mut rows = Vec::<(&str, Vec<usize>)>::new();
    for (place, signature) in signatures.into_iter().enumerate() {
        match rows.iter_mut().find(|(known, _)| known == signature) {
            Some((_, places)) => places.push(place),
            None => rows.push((signature, vec![place])),
        }
    }
    let mut found = group(&Vec::from_iter(rows.iter().map(|(signature, places)| (*signature, places.len() as u64))));
    found.iter_mut().for_each(|it| it.members = it.members.iter().flat_map(|&row| rows[row].1.clone()).collect());
    found
}

/// The labels of each group's letters, by its queue and text.
fn labels(letters: &[(&'static str, &'static str, String)]) -> BTreeMap<(&'static str, String), Vec<&'static str>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for queue in BTreeSet::from_iter(letters.iter().map(|letter| letter.0)) {
        let own: Vec<_> = letters.iter().filter(|letter| letter.0 == queue).collect();
        for Found { members, text, .. } in grouped(own.iter().map(|letter| &letter.2)) {
            groups.entry((queue, text)).or_default().extend(members.iter().map(|&member| own[member].1));
        }
    }
    groups.values_mut().for_each(|labels| labels.sort_unstable());
    groups
}

#[test]
fn labelled_errors_are_grouped_by_their_causes_in_any_order() {
    for (file, least, seed) in [(TUNING, 0.94, 1), (TUNING, 0.94, 2), (HELD_OUT, 0.85, 3), (HELD_OUT, 0.85, 4)] {
        let mut random = Rng::with_seed(seed);
        let mut letters = letters(file, &mut random);
        let groups = labels(&letters);
        let is_pure = |labels: &Vec<&str>| labels.first() == labels.last();
        let is_whole = |labels: &Vec<&str>| labels.len() == letters.iter().filter(|it| it.1 == labels[0]).count();
        let wrong: Vec<_> = groups.iter().filter(|(_, labels)| !is_pure(labels) || !is_whole(labels)).collect();
        let accuracy = 1.0 - wrong.iter().map(|(_, labels)| labels.len()).sum::<usize>() as f64 / letters.len() as f64;
        assert!(accuracy >= least && groups.values().all(is_pure), "{accuracy} with seed {seed}: {wrong:#?}");

        random.shuffle(&mut letters);
        assert_eq!(labels(&letters), groups);
    }
}

fn texts(errors: &[&str]) -> Vec<String> {
    let signatures = Vec::from_iter(errors.iter().map(|error| signature(error, None, b"")));
    grouped(&signatures).into_iter().map(|found| found.text).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn codes_and_names_stay_apart_from_the_first_letter() {
    for errors in [
        &["HTTP 404", "HTTP 429", "HTTP 500", "HTTP 502", "HTTP 503", "HTTP 504"][..],
        &["exit status 1", "exit status 137", "exit status 2"],
        &["KeyError: 'city'", "KeyError: 'name'", "KeyError: 'plan'", "KeyError: 'zip'"],
        &["no column \"line1\"", "no column \"line2\"", "no column \"total\""],
        &["OSError: failed", "TypeError: failed", "UserError: failed", "ValueError: failed", "ZipError: failed"],
        &["bad password", "disk full", "no route", "out of stock", "timeout", "unknown", "user is blocked"],
    ] {
        assert_eq!(texts(errors), errors);
    }
}

#[test]
fn a_number_that_only_looks_like_a_status_joins_the_others() {
    assert_eq!(texts(&["order 404 is closed", "order 17 is closed"]), ["order * is closed"]);
    assert_eq!(texts(&["waited 500 ms", "waited 2 s"]).len(), 1);
}

#[test]
fn a_value_does_not_swallow_the_rest_of_a_longer_message() {
    let words = ["ash", "birch", "cedar", "elm", "fir", "larch", "oak", "pine", "teak", "yew"];
    let short = words.map(|word| format!("login was refused from {word}"));
    let long = words.map(|word| format!("login was refused from {word}s as {word}y"));
    let errors = Vec::from_iter(short.iter().chain(&long).map(String::as_str));
    assert_eq!(texts(&errors), ["login was refused from *", "login was refused from * as *"]);
}

#[test]
fn a_value_that_varies_freely_may_have_any_shape() {
    let words = ["ash", "birch", "cedar", "elm", "fir", "larch", "oak", "pine", "teak", "yew"];
    let odd = [
        "ash (1.2~rc-3)",
        "elm (2+beta-1)",
        "elm (3+beta-2)",
        "fir:all (7)",
        "k9 (4)",
        "oak (HTTP 503)",
        "oak (no space)",
    ];
    let values = words.map(|word| format!("{word} (1.0)")).into_iter().chain(odd.map(String::from));
    let errors = Vec::from_iter(values.map(|value| format!("cannot install {value} here")));
    assert_eq!(
        texts(&Vec::from_iter(errors.iter().map(String::as_str))),
        ["cannot install * (*) here", "cannot install oak (HTTP 503) here", "cannot install oak (no space) here"]
    );
}

#[test]
fn a_busy_user_is_one_of_many_whose_names_are_masked() {
    let users = ["u17", "u18", "u19"].into_iter().chain(["guest"; 9]);
    let errors = Vec::from_iter(users.map(|user| format!("the quota is used up for user '{user}'")));
    assert_eq!(texts(&Vec::from_iter(errors.iter().map(String::as_str))), ["the quota is used up for user '*'"]);
}

#[test]
fn a_group_says_what_it_was_made_by() {
    let trace = |caller: &str| {
        format!(
            "a.Wrapper: no\n\tat a.Main.run(Main.java:1)\nCaused by: a.Boom: 7 left\n\tat java.util.List.get(List.java:1)\n\tat a.Stock.take(Stock.java:9)\n\tat a.{caller}(B.java:3)"
        )
    };
    let signatures = ["Cart.buy", "Gift.send"].map(|it| signature("a.Wrapper: no", Some(trace(it).as_bytes()), b""));
    let found = grouped(&signatures);
    assert_eq!((found.len(), found[0].text.as_str()), (2, "a.Boom: * left (in Stock.take < Cart.buy)"));
    assert_eq!(
        (found[0].made_by.basis, &found[0].made_by.frames[..]),
        (Basis::RootException, &["Stock.take", "Cart.buy"].map(String::from)[..])
    );
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_errors_get_bounded_groups(
        parts in prop::collection::vec(r#"(.|[a-c*'"`(){}:. \n\t#]|\n  at |File "|\nCaused by: |:1:in |é|[a-z]{3} ){0,12}"#, 3..6),
        picks in prop::collection::vec((0..3_usize, 0..3_usize, "[a-zé '(]{0,5}"), 1..20),
    ) {
        let sign = |(start, end, value): &(usize, usize, String)| {
            let error = format!("{}{value}{}", parts[*start], parts[*end]);
            signature(&error, Some(parts.concat().as_bytes()).filter(|_| *start == 0), b"")
        };
        let signatures = Vec::from_iter(picks.iter().map(sign));
        let found = grouped(&signatures);
        assert_eq!(found.iter().map(|it| it.members.len()).sum::<usize>(), picks.len());
        let templates = Vec::from_iter(found.iter().filter_map(|it| it.template.clone()));
        let general = signatures.iter().filter_map(|it| Template::generalise(&templates, it));
        for text in found.into_iter().map(|it| it.text).chain(general.map(|it| text_of(&it))) {
            assert!(text.chars().count() <= 200 && !text.contains(char::is_control), "{text:?}");
        }
    }
}
