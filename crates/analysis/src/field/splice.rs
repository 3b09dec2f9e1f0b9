//! Setting and removing values in JSON text. Every other byte stays as it is.

use std::ops::Range;

use super::path::{Path, Step};
use crate::body::{MAX_BYTES, too_large};
use crate::json::{self, Json, Kind};

/// Members that are missing are made, but no items. `None` if the path leads nowhere.
pub fn set(text: &str, path: &Path, value: &str) -> Result<Option<String>, String> {
    let (root, mut places) = (Json::trusted(text), Vec::new());
    let steps = path.steps_in(root);
    if path.has_query() {
        places.extend(selected(root, path).into_iter().map(|json| Place::Value(json, &[])));
    } else {
        find_places(root, &steps, &mut places);
    }
    let (mut out, mut done) = (String::new(), 0);
    for place in &places {
        let (span, new) = place.change(text, value);
        // One that lies within the last has gone with it.
        if span.start >= done {
            out.extend([&text[done..span.start], &new]);
            done = span.end;
        }
        if out.len() + text.len() - done > MAX_BYTES {
            return Err(too_large());
        }
    }
    Ok((!places.is_empty()).then(|| out + &text[done..]))
}

/// Each with the names that are still to be made there.
enum Place<'a, 'b> {
    Value(Json<'a>, &'b [Step<'b>]),
    EndOfObject(Json<'a>, &'b [Step<'b>]),
}

fn find_places<'a, 'b>(json: Json<'a>, steps: &'b [Step<'b>], places: &mut Vec<Place<'a, 'b>>) {
    let Some((step, rest)) = steps.split_first() else { return places.push(Place::Value(json, steps)) };
    let is_missing = step.select(json).map(|inner| find_places(inner, rest, places)).count() == 0;
    if is_missing && steps.iter().all(|step| step.name().is_some()) {
        match json.kind() {
            Kind::Object => places.push(Place::EndOfObject(json, steps)),
            Kind::Null => places.push(Place::Value(json, steps)),
            _ => {}
        }
    }
}

impl Place<'_, '_> {
    fn change(&self, text: &str, value: &str) -> (Range<usize>, String) {
        let nested = |names: &[Step]| {
            names.iter().filter_map(Step::name).rfold(value.to_owned(), |inner, name| json::object([(name, inner)]))
        };
        let (object, names) = match *self {
            Self::Value(old, names) => return (span(old, text), nested(names)),
            Self::EndOfObject(object, names) => (object, names),
        };
        let (name, value) = (json::quoted(names[0].name().unwrap_or_default()), nested(&names[1..]));
        let Some((key, last)) = object.entries().last().and_then(|entry| Some((entry.key?, entry.value))) else {
            let inside = object.offset_in(text) + 1;
            return (inside..inside, format!("{name}:{value}"));
        };
        // It is laid out like the member before it.
        let (key, last) = (span(key, text), span(last, text));
        let (indent, colon) = (&text[text[..key.start].trim_ascii_end().len()..key.start], &text[key.end..last.start]);
        (last.end..last.end, format!(",{indent}{name}{colon}{value}"))
    }
}

pub fn unset(text: &str, path: &Path) -> String {
    let (root, mut out) = (Json::trusted(text), String::with_capacity(text.len()));
    let mut starts = Vec::from_iter(selected(root, path).into_iter().map(|json| json.offset_in(text)));
    starts.sort_unstable();
    copy_without(root, &starts, text, &mut out);
    out
}

fn copy_without(json: Json, starts: &[usize], text: &str, out: &mut String) {
    let whole = span(json, text);
    let within = starts.get(starts.partition_point(|&start| start <= whole.start));
    if within.is_none_or(|&start| start >= whole.end) {
        return out.push_str(json.raw());
    }
    let (mut done, mut has_kept) = (whole.start, false);
    for entry in json.entries() {
        let (start, value) = (entry.key.unwrap_or(entry.value).offset_in(text), span(entry.value, text));
        let is_kept = starts.binary_search(&value.start).is_err();
        // The opening bracket, or the comma before the entry.
        if done == whole.start || (is_kept && has_kept) {
            out.push_str(&text[done..start]);
        }
        if is_kept {
            out.push_str(&text[start..value.start]);
            copy_without(entry.value, starts, text, out);
        }
        (done, has_kept) = (value.end, has_kept || is_kept);
    }
    out.push_str(&text[done..whole.end]);
}

fn selected<'a>(root: Json<'a>, path: &Path) -> Vec<Json<'a>> {
    let mut found = Vec::new();
    path.follow(root, &path.steps_in(root), &mut |json| {
        found.push(json);
        false
    });
    found
}

fn span(json: Json, text: &str) -> Range<usize> {
    json.offset_in(text)..json.offset_in(text) + json.raw().len()
}
