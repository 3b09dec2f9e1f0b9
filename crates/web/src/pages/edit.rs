//! Editing a letter: a form, then what would change, then the change.

use askama::Template;
use axum::Extension;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use restante_analysis::body::Body;
use restante_analysis::json::Json;
use restante_analysis::message::{BodyFormat, HeaderContent, HeaderValue, show_body};
use restante_desk::{Edit, Entry, Error, Letter, Message, Result, State};

use super::diff::Diff;
use super::fields::Fields;
use super::letter::name_of;
use super::link::Link;
use super::message::{HEADERS, without_body};
use super::screen::status_of;
use super::text::Sentence;
use super::{Outcome, Screen, Section, Visit};

const BODY_BYTES: usize = 1 << 20;
const VALUE_BYTES: usize = 1000;

/// The form's fields, as they were filled in last.
struct Draft {
    /// `None` if a text area would not give its bytes back.
    body: Option<String>,
    encoding: Option<String>,
    headers: Vec<Header>,
    new_name: String,
    new_value: String,
}

struct Header {
    name: String,
    /// `None` if it can only be removed.
    value: Option<String>,
    is_removed: bool,
}

#[derive(Template)]
#[template(path = "edit.html")]
struct Form<'a> {
    visit: &'a Visit,
    letter: &'a Letter,
    version: u32,
    draft: &'a Draft,
    problem: Option<String>,
    /// With it, the page asks whether to save.
    diff: Option<Diff>,
    breaks_json: bool,
}

pub async fn begin(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Outcome<Response> {
    let entry = editable(&visit, &id).await?;
    // On Back a browser puts what was typed at an address into the same fields, which in another version are other
    // headers. So each version has an address of its own.
    let version = visit.fields.number("version")?;
    if version != Some(entry.version) {
        if version.is_some() {
            visit.session.tell("The letter has changed since you began to edit it. This is how it is now.");
        }
        let current = Link::to(format!("/letters/{}/edit", entry.letter.id)).with("version", entry.version);
        return Ok(current.redirect().into_response());
    }
    let draft = Draft::of(&entry.message, visit.desk.letters.document(&entry, &visit.desk.settings().decoding).body());
    Ok(Form::new(&visit, &entry, &draft).screen().into_response())
}

pub async fn submit(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Outcome<Response> {
    let entry = editable(&visit, &id).await?;
    // The fields name headers by their places, which only this version is sure to have.
    if visit.fields.number("version")? != Some(entry.version) {
        let why = format!("letter {} has changed meanwhile, and nothing was done; look at it again", entry.letter.id);
        return Err(Error::Conflict(why).into());
    }
    let (decoding, queue) = (&visit.desk.settings().decoding, entry.cause.queue.as_deref());
    let body = decoding.body(&entry.message, queue);
    let stored = Draft::of(&entry.message, &body);
    let draft = stored.filled_in(&visit.fields);
    let form = Form::new(&visit, &entry, &draft);
    let changed = draft
        .changes(&stored, entry.version, body.readable())
        .and_then(|edit| Ok((edit.apply(&entry.message, decoding, queue)?, edit)));
    let screen = match (visit.fields.text("step"), changed) {
        ("change", _) => form.screen(),
        (_, Err(error)) => Form { problem: Some(error.to_string()), ..form }.screen().with_status(status_of(&error)),
        ("save", Ok((_, edit))) => {
            visit.desk.letters.edit(&visit.caller, &id, &edit).await?;
            visit.session.tell("Saved. The letter will be sent as it is now, and its original is kept.");
            return Ok(Link::to(format!("/letters/{}", entry.letter.id)).redirect().into_response());
        }
        (_, Ok((message, _))) => {
            let is_json =
                |message: &Message| show_body(decoding.body(message, queue).readable(), 0).format == BodyFormat::Json;
            let breaks_json = is_json(&entry.message) && !is_json(&message);
            Form { diff: Some(Diff::between(&entry.message, &message, &entry, &visit)), breaks_json, ..form }.screen()
        }
    };
    Ok(screen.into_response())
}

/// So that nobody types what could not be saved.
async fn editable(visit: &Visit, id: &str) -> Result<Entry> {
    visit.desk.letters.edit(&visit.caller, id, &Edit::default()).await
}

impl<'a> Form<'a> {
    fn new(visit: &'a Visit, entry: &'a Entry, draft: &'a Draft) -> Self {
        let (letter, version) = (&entry.letter, entry.version);
        Self { visit, letter, version, draft, problem: None, diff: None, breaks_json: false }
    }

    fn screen(&self) -> Screen {
        Screen::new(Section::Letters, format!("Edit {}", self.name()), self)
    }

    fn name(&self) -> String {
        name_of(self.letter)
    }
}

impl Draft {
    fn of(message: &Message, body: &Body) -> Self {
        let headers = without_body(message).headers.unwrap_or_default().0.into_iter();
        let headers = headers.filter(|(name, _)| !name.contains(char::REPLACEMENT_CHARACTER)).take(HEADERS);
        let headers = headers.map(|(name, value)| Header { name, value: as_line(value), is_removed: false }).collect();
        let encoding = body.encoding();
        let body = as_area(body.readable()).map(|text| indented(body.readable()).unwrap_or(text));
        Self { body, encoding, headers, new_name: String::new(), new_value: String::new() }
    }

    fn filled_in(&self, fields: &Fields) -> Self {
        let typed = |name: &str, stored: &Option<String>| {
            stored.as_ref().map(|stored| fields.sent(name).map_or(stored.clone(), |text| text.replace("\r\n", "\n")))
        };
        let header = |(place, header): (usize, &Header)| Header {
            name: header.name.clone(),
            value: typed(&format!("value-{place}"), &header.value),
            is_removed: fields.get(&format!("remove-{place}")).is_some(),
        };
        Self {
            body: typed("body", &self.body),
            encoding: self.encoding.clone(),
            headers: self.headers.iter().enumerate().map(header).collect(),
            new_name: fields.text("new_name").trim().into(),
            new_value: fields.text("new_value").into(),
        }
    }

    fn changes(&self, stored: &Self, version: u32, old_body: &[u8]) -> Result<Edit> {
        let line_end = if old_body.contains(&b'\r') { "\r\n" } else { "\n" };
        let in_its_style = |text: &String| {
            indented(old_body).and_then(|_| compacted(text)).unwrap_or_else(|| text.replace('\n', line_end))
        };
        let body = self.body.as_ref().filter(|_| self.body != stored.body).map(in_its_style);
        let mut edit = Edit { version: Some(version), body, ..Edit::default() };
        for (header, old) in self.headers.iter().zip(&stored.headers) {
            if header.is_removed {
                edit.remove_headers.push(header.name.clone());
            } else if header.value != old.value {
                edit.headers.extend(header.value.clone().map(|value| (header.name.clone(), value)));
            }
        }
        if !self.new_name.is_empty() || !self.new_value.is_empty() {
            edit.headers.insert(self.new_name.clone(), self.new_value.clone());
        }
        if edit.body.is_none() && edit.headers.is_empty() && edit.remove_headers.is_empty() {
            return Err(Error::Invalid("nothing has been changed yet".into()));
        }
        Ok(edit)
    }
}

/// Browsers make all line ends alike, so the body must have only one kind.
fn as_area(body: &[u8]) -> Option<String> {
    let text = str::from_utf8(body).ok().filter(|_| body.len() <= BODY_BYTES)?;
    let plain = text.replace("\r\n", "\n");
    let has_one_kind = plain == text || plain.replace('\n', "\r\n") == text;
    (has_one_kind && !plain.contains(|letter: char| letter.is_control() && !"\n\t".contains(letter))).then_some(plain)
}

/// JSON with no white space is hard to edit. It is indented only if taking the white space out gives the same bytes.
fn indented(body: &[u8]) -> Option<String> {
    let shown = show_body(body, BODY_BYTES);
    (compacted(&shown.text)?.as_bytes() == body).then_some(shown.text)
}

/// `None` unless it is JSON.
fn compacted(text: &str) -> Option<String> {
    Some(Json::parse(text.as_bytes()).ok()?.compact().into())
}

fn as_line(header: HeaderValue) -> Option<String> {
    let text = match header.value? {
        HeaderContent::Text(text) => text,
        HeaderContent::Flag(flag) => flag.to_string(),
        HeaderContent::Signed(number) => number.to_string(),
        HeaderContent::Unsigned(number) => number.to_string(),
        HeaderContent::Float(number) => number.to_string(),
        HeaderContent::Array(_) | HeaderContent::Decimal { .. } | HeaderContent::Table(_) => return None,
    };
    (text.len() <= VALUE_BYTES && !text.contains(char::is_control)).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_json_is_edited_indented_and_saved_compact() {
        let body = r#"{"note":"a \" b\\","total":9.90}"#;
        let text = indented(body.as_bytes()).unwrap();
        assert_eq!(text.lines().count(), 4);
        assert_eq!(compacted(&text.replace("9.90", "1.50")), Some(body.replace("9.90", "1.50")));
        for other in [r#"{"spaced": 1}"#, r#"{"escaped":"\u00e9"}"#, "{broken"] {
            assert_eq!(indented(other.as_bytes()), None);
        }
    }

    #[test]
    fn only_a_body_that_a_browser_gives_back_unharmed_is_offered() {
        assert_eq!(as_area(b"one\r\ntwo\r\n").as_deref(), Some("one\ntwo\n"));
        assert_eq!(as_area("\nзаказ\t7".as_bytes()).as_deref(), Some("\nзаказ\t7"));
        for body in [&b"one\r\ntwo\n"[..], b"one\rtwo", b"a\0b", b"\xff", &[b'a'; BODY_BYTES + 1]] {
            assert_eq!(as_area(body), None);
        }
    }
}
