//! A letter's values as links to the letters that share them.

use restante_analysis::field::{Part, Step, each_place, escape_pattern, write_path};
use restante_analysis::json::Json;
use restante_analysis::message::{BodyFormat, ShownBody};

use super::link::Link;

/// Nobody looks for a longer value, and it would not fit an address.
const VALUE_BYTES: usize = 300;
const LINKS: usize = 2000;

pub fn sharing(place: &[Step], value: &str) -> Option<Link> {
    let path = write_path(place);
    let fits = value.len() <= VALUE_BYTES && path.len() <= VALUE_BYTES;
    fits.then(|| Link::to("/letters").with("field", format!("{path}={}", escape_pattern(value))))
}

/// For a header or a property.
pub fn sharing_member(part: Part, object: Option<Json>, name: &str) -> Option<Link> {
    let value = object?.member(name).filter(|value| !value.is_container())?;
    sharing(&[Step::Name(part.as_str().into()), Step::Name(name.into())], &value.text())
}

/// The text in pieces: what comes before a value, and that value with its link.
pub fn linked(body: &ShownBody) -> Vec<(&str, Option<(&str, Link)>)> {
    let (text, mut pieces, mut done) = (body.text.as_str(), Vec::new(), 0);
    let root = Json::trusted(if body.format == BodyFormat::Json { text } else { "{}" });
    each_place(root, &mut vec![Step::Name(Part::Body.as_str().into())], &mut |place, value| {
        if value.is_container() {
            return pieces.len() < LINKS;
        }
        let (start, length) = (value.offset_in(text), value.raw().len());
        // Objects in a list may come in any order. Other items, such as a task's arguments, mean what their place says.
        let general = |(at, step): (usize, &Step)| match (step, place.get(at + 1), place.get(at.wrapping_sub(1))) {
            (Step::Index(_), Some(Step::Name(_)), Some(Step::Name(_))) if at > 1 => Step::All,
            _ => step.clone().into_owned(),
        };
        let is_whole = start + length < text.len() && pieces.len() < LINKS;
        if let Some(link) =
            sharing(&Vec::from_iter(place.iter().enumerate().map(general)), &value.text()).filter(|_| is_whole)
        {
            pieces.push((&text[done..start], Some((value.raw(), link))));
            done = start + length;
        }
        false
    });
    pieces.push((&text[done..], None));
    pieces
}
