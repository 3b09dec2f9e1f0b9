//! The two passes over JSON. Every byte that is not masked stays as it is.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{HIDDEN, Values, names};
use crate::field::{Part, Path, Step, each_place};
use crate::json::{Json, Kind, quoted};

/// How many levels of JSON within a string are read. A deeper one is masked whole.
const NESTED_LEVELS: usize = 4;

/// A mask's path, with the steps that are still to be taken.
type Rest<'a> = (&'a Path, &'a [Step<'static>]);

/// Changes to a text, which come in its order.
struct Rewrite<'a> {
    text: &'a str,
    out: String,
    done: usize,
}

impl<'a> Rewrite<'a> {
    fn of(json: Json<'a>) -> Self {
        Self { text: json.raw(), out: String::new(), done: 0 }
    }

    fn replace(&mut self, old: Json, text: &str) {
        let start = old.offset_in(self.text);
        self.out.extend([&self.text[self.done..start], &quoted(text)]);
        self.done = start + old.raw().len();
    }

    /// `None` if nothing was replaced.
    fn finish(self) -> Option<String> {
        (self.done > 0).then(|| self.out + &self.text[self.done..])
    }
}

struct FirstPass<'a, 'b> {
    paths: &'a [&'a Path],
    found: &'b mut Vec<String>,
    rewrite: Rewrite<'b>,
    /// Where the values begin that a path's query has selected.
    selected: HashSet<usize>,
    level: usize,
}

/// Replaces the masked fields of one part of a message, and adds their values to `found`. `None` if it has none.
pub fn hide_fields<'a>(json: Json, part: Part, paths: &'a [&'a Path], found: &mut Vec<String>) -> Option<String> {
    let start = |(path, steps): Rest<'a>| match steps {
        // Headers and properties keep their names.
        [] if part != Part::Body && !path.has_query() => (path, &[Step::All][..]),
        _ => (path, steps),
    };
    let rests = Vec::from_iter(starts(paths, part).map(start));
    FirstPass::run(json, &rests, paths, found, 0)
}

fn starts<'a>(paths: &'a [&'a Path], part: Part) -> impl Iterator<Item = Rest<'a>> {
    paths.iter().filter(move |path| path.part == Some(part)).map(|&path| (path, &path.steps[..]))
}

impl<'a> FirstPass<'a, '_> {
    fn run(
        json: Json,
        rests: &[Rest<'a>],
        paths: &'a [&'a Path],
        found: &mut Vec<String>,
        level: usize,
    ) -> Option<String> {
        let mut pass = FirstPass { paths, found, rewrite: Rewrite::of(json), selected: HashSet::new(), level };
        pass.visit(json, rests);
        pass.rewrite.finish()
    }

    fn visit(&mut self, json: Json, rests: &[Rest<'a>]) {
        let ends_here = rests.iter().filter(|(_, steps)| steps.is_empty()).any(|(path, _)| self.select(path, json));
        if ends_here || self.selected.contains(&json.raw().as_ptr().addr()) {
            return self.hide(json);
        }
        if json.kind() == Kind::Text {
            return self.visit_text(json, rests);
        }
        let is_from_the_end = |(_, steps): &Rest| matches!(steps, [Step::Index(..0), ..]);
        let length = if rests.iter().any(is_from_the_end) { json.entries().count() as i64 } else { 0 };
        for (index, entry) in (0..).zip(json.entries()) {
            let name = entry.key.map(Json::text);
            if name.as_deref().is_some_and(names::is_secret) {
                self.hide(entry.value);
                continue;
            }
            let follow = |&(path, steps): &Rest<'a>| {
                let rest = match (steps.split_first()?, &name) {
                    ((Step::All, rest), _) => rest,
                    ((Step::Index(wanted), rest), None) if [index, index - length].contains(wanted) => rest,
                    ((Step::Index(_), _), _) => return None,
                    // A forgotten `[*]` must not leave a field in the open.
                    ((Step::Name(_), _), None) => steps,
                    ((Step::Name(_), _), Some(name)) => after_name(steps, name)?,
                };
                Some((path, rest))
            };
            self.visit(entry.value, &Vec::from_iter(rests.iter().filter_map(follow)));
        }
    }

    /// Notes what the path's query selects in a value. Returns whether all of that value is masked.
    fn select(&mut self, path: &Path, json: Json) -> bool {
        if !path.has_query() || !can_be_queried(json) {
            return true;
        }
        path.follow(json, &[], &mut |value| {
            self.selected.insert(value.raw().as_ptr().addr());
            false
        });
        false
    }

    /// A string may hold JSON. The paths lead on into it, and also begin there again, since frameworks wrap whole bodies so.
    fn visit_text(&mut self, json: Json, rests: &[Rest<'a>]) {
        let text = json.text();
        let is_base64 = ["ey", "ew", "W3", "W1"].iter().any(|start| text.starts_with(start));
        let unpacked = is_base64.then(|| BASE64_STANDARD.decode(&*text).ok()).flatten();
        let bytes = unpacked.as_deref().unwrap_or(text.as_bytes());
        let inner = matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]).then(|| Json::parse(bytes).ok()).flatten();
        let Some(inner) = inner else {
            // The path expects fields in it, and they cannot be read.
            let is_unreadable = !rests.is_empty() && text.trim_start().starts_with('{');
            return if is_unreadable { self.hide(json) } else { names::find_assigned(&text, false, self.found) };
        };
        if self.level == NESTED_LEVELS {
            return self.hide(json);
        }
        let anew = starts(self.paths, Part::Body).filter(|(path, steps)| !steps.is_empty() || path.has_query());
        let rests = Vec::from_iter(rests.iter().copied().chain(anew));
        if let Some(masked) = Self::run(inner, &rests, self.paths, self.found, self.level + 1) {
            self.rewrite.replace(json, if unpacked.is_some() { HIDDEN } else { &masked });
        }
    }

    fn hide(&mut self, json: Json) {
        gather(json, self.found, self.level);
        self.rewrite.replace(json, HIDDEN);
    }
}

/// In any case. A name with dots takes as many steps, as in `headers.NServiceBus.MessageId`.
fn after_name<'a>(steps: &'a [Step<'static>], name: &str) -> Option<&'a [Step<'static>]> {
    let take = |steps: &'a [Step<'static>], name: &str| match steps.split_first()? {
        (Step::Name(wanted), rest) if wanted.eq_ignore_ascii_case(name) => Some(rest),
        _ => None,
    };
    take(steps, name).or_else(|| name.split('.').try_fold(steps, take))
}

/// A query works on a tree, which cannot hold every number, nor both values of a repeated name.
fn can_be_queried(json: Json) -> bool {
    let mut is_plain = serde_json::from_str::<serde_json::Value>(json.raw()).is_ok();
    each_place(json, &mut Vec::new(), &mut |_, value| {
        let mut names = HashSet::new();
        is_plain = is_plain && value.entries().filter_map(|entry| entry.key).all(|key| names.insert(key.text()));
        is_plain
    });
    is_plain
}

/// Every string and number in a value.
pub fn gather(json: Json, found: &mut Vec<String>, level: usize) {
    each_place(json, &mut Vec::new(), &mut |_, value| {
        if matches!(value.kind(), Kind::Text | Kind::Number) {
            let text = value.text();
            let inner = (level < NESTED_LEVELS && text.starts_with(['{', '['])).then(|| Json::parse(text.as_bytes()));
            inner.into_iter().flatten().for_each(|inner| gather(inner, found, level + 1));
            found.push(text.into_owned());
        }
        true
    });
}

/// Replaces the copies of masked values, in strings, numbers and names. `None` if there is none.
pub fn hide_copies(json: Json, values: &Values) -> Option<String> {
    fn visit(json: Json, values: &Values, rewrite: &mut Rewrite) {
        if matches!(json.kind(), Kind::Text | Kind::Number) {
            values.hide_in_field(&json.text()).inspect(|text| rewrite.replace(json, text));
        }
        for entry in json.entries() {
            if let Some(key) = entry.key {
                values.hide_in_key(&key.text()).inspect(|text| rewrite.replace(key, text));
            }
            visit(entry.value, values, rewrite);
        }
    }
    let mut rewrite = Rewrite::of(json);
    if !values.is_empty() {
        visit(json, values, &mut rewrite);
    }
    rewrite.finish()
}
