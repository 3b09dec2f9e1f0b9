//! The keys that exist, and what someone meant by one that does not.

use std::collections::{BTreeMap, BTreeSet};

use super::file::{Entry, Value, name_of, table_of, without_indexes};

/// Below this [`similarity`] a guess would mislead, so the choices are listed.
const NEAR: f64 = 0.8;

/// The keys that have been asked for, table by table.
#[derive(Default)]
pub struct Known(BTreeMap<String, Vec<String>>);

impl Known {
    pub fn add(&mut self, key: &str) {
        let keys = self.0.entry(table_of(key).into()).or_default();
        if !keys.iter().any(|known| known == key) {
            keys.push(key.into());
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.values().flatten().map(String::as_str)
    }

    /// The mistake and the advice. `None` for a known key, and for what is inside an unknown one.
    pub fn judge(&self, entry: &Entry) -> Option<(String, String)> {
        let (key, table, name) = (entry.key.as_str(), table_of(&entry.key), name_of(&entry.key));
        let siblings = self.0.get(table).map_or(&[][..], Vec::as_slice);
        if key.ends_with(']') || siblings.iter().any(|known| known == key) || siblings.is_empty() && !table.is_empty() {
            return None;
        }
        let siblings: Vec<&str> = siblings.iter().map(|key| name_of(key)).collect();
        let sections: BTreeSet<&str> = self.keys().filter_map(|key| key.split(['.', '[']).next()).collect();
        let list_sections = || format!("the sections are {}", Vec::from_iter(sections.iter().copied()).join(", "));
        let near = |known: &&str| similarity(name, known) >= NEAR;

        match (&entry.value, table.is_empty(), self.0.get(key).and_then(|keys| keys.first())) {
            (Value::Table, _, Some(_)) => None,
            (_, _, Some(first)) => Some((
                format!("`{key}` is a section"),
                format!("write [{key}] on a line, and `{} = ...` below it", name_of(first)),
            )),
            (Value::Table | Value::List(_), true, None) => {
                let guess = Some(nearest(name, sections.iter().copied())).filter(near);
                let advice = guess.map_or_else(list_sections, |guess| format!("did you mean {}?", self.heading(guess)));
                Some((format!("unknown section `{key}`"), advice))
            }
            _ => {
                let elsewhere = || self.keys().filter(|key| key.contains('.'));
                // Of equally near names the last wins, which is the one in this table.
                let names = elsewhere().map(name_of).chain(siblings.iter().copied());
                let advice = match Some(nearest(name, names)).filter(near) {
                    Some(guess) if siblings.contains(&guess) => format!("did you mean `{guess}`?"),
                    Some(guess) => {
                        let homes = elsewhere().filter(|key| name_of(key) == guess);
                        let homes: BTreeSet<String> = homes.map(|key| self.heading(table_of(key))).collect();
                        format!("did you mean `{guess}` in {}?", Vec::from_iter(homes).join(" or "))
                    }
                    None if table.is_empty() => list_sections(),
                    None => format!("the keys of {} are {}", self.heading(table), siblings.join(", ")),
                };
                Some((format!("unknown key `{}`", without_indexes(key)), advice))
            }
        }
    }

    /// `[log]`, `[[rule]]` or `` `rule.retry` ``.
    fn heading(&self, table: &str) -> String {
        let name = without_indexes(table);
        match (name.contains('.'), self.0.contains_key(&format!("{name}[0]"))) {
            (true, _) => format!("`{name}`"),
            (false, true) => format!("[[{name}]]"),
            (false, false) => format!("[{name}]"),
        }
    }
}

pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    known.max_by(|a, b| similarity(typed, a).total_cmp(&similarity(typed, b))).unwrap_or_default()
}

/// From 0 to 2. Edits find a slip of the finger, and shared pairs of letters find a missing word.
fn similarity(typed: &str, known: &str) -> f64 {
    let (typed, known) = (typed.to_lowercase(), known.to_lowercase());
    strsim::normalized_damerau_levenshtein(&typed, &known) + strsim::sorensen_dice(&typed, &known)
}
