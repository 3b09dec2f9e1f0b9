//! What someone meant by a name that does not exist.

use std::collections::BTreeSet;

use super::file::{Entry, Value, name_of, section_of};

/// Below this [`similarity`] a guess would mislead, so the choices are listed.
const NEAR: f64 = 0.8;

/// The mistake and the advice. `None` for a known section, and for what is inside an unknown one.
pub fn unknown_key(entry: &Entry, keys: &[String]) -> Option<(String, String)> {
    let (key, section, name) = (entry.key.as_str(), section_of(&entry.key), name_of(&entry.key));
    let sections: BTreeSet<&str> = keys.iter().map(|key| section_of(key)).collect();
    let siblings: Vec<&str> = keys.iter().filter(|key| section_of(key) == section).map(|key| name_of(key)).collect();
    let list_sections = || format!("the sections are {}", Vec::from_iter(sections.iter().copied()).join(", "));
    let near = |known: &&str| similarity(name, known) >= NEAR;

    match (&entry.value, key == section, siblings.first()) {
        (Value::Section, true, Some(_)) | (_, false, None) => None,
        (_, true, Some(first)) => {
            Some((format!("`{key}` is a section"), format!("write [{key}] on a line, and `{first} = ...` below it")))
        }
        (Value::Section | Value::List, true, None) => {
            let guess = Some(nearest(name, sections.iter().copied())).filter(near);
            let advice = guess.map_or_else(list_sections, |guess| format!("did you mean [{guess}]?"));
            Some((format!("unknown section `{key}`"), advice))
        }
        _ => {
            // Of equally near names the last wins, which is the one in this section.
            let names = keys.iter().map(|key| name_of(key)).chain(siblings.iter().copied());
            let advice = match Some(nearest(name, names)).filter(near) {
                Some(guess) if siblings.contains(&guess) => format!("did you mean `{guess}`?"),
                Some(guess) => {
                    let homes = keys.iter().filter(|key| name_of(key) == guess).map(|key| section_of(key));
                    format!("did you mean `{guess}` in [{}]?", Vec::from_iter(homes).join("] or ["))
                }
                None if siblings.is_empty() => list_sections(),
                None => format!("the keys of [{section}] are {}", siblings.join(", ")),
            };
            Some((format!("unknown key `{key}`"), advice))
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
