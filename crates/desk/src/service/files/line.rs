//! One line of an export: all that the ledger has of a letter.

use jiff::Timestamp;
use restante_amqp::Message;
use restante_analysis::message::{self, MessageView};
use restante_ledger::{CauseKey, Entry, Event, Letter, LetterId, Origin};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use utoipa::ToSchema;

use crate::{Reason, State};

const FORMAT_VERSION: u32 = 1;
const ADVICE: &str = "give a file from `restante letters export`, with one JSON object on each line";

/// One line of an export.
#[derive(Serialize, ToSchema)]
pub struct ExportedLetter {
    format_version: u32,
    #[serde(flatten)]
    letter: Letter,
    /// The cause without its queue and reason.
    cause_text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    routing_key_base64: Option<String>,
    /// As the desk last took it, or as it was edited since.
    message: MessageView,
    /// As it was before its first edit.
    original: Option<MessageView>,
    history: Vec<Event>,
}

impl From<Entry> for ExportedLetter {
    fn from(Entry { letter, cause, origin, message, original, history, .. }: Entry) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            letter,
            cause_text: cause.text,
            exchange_base64: origin.exchange.as_deref().and_then(message::base64_unless_text),
            routing_key_base64: message::base64_unless_text(&origin.routing_key),
            message: (&message).into(),
            original: original.as_ref().map(Into::into),
            history,
        }
    }
}

/// What is read back. The ledger works out the rest again.
#[derive(Deserialize)]
struct Line {
    format_version: u32,
    id: LetterId,
    state: State,
    reason: Reason,
    vhost: String,
    queue: Option<String>,
    #[serde(default)]
    source_verified: bool,
    taken_from: String,
    attempts: u32,
    replays: u32,
    deaths: u32,
    exchange: Option<String>,
    exchange_base64: Option<String>,
    routing_key: String,
    routing_key_base64: Option<String>,
    error: Option<String>,
    cause_text: String,
    problem: Option<String>,
    unrouted: Option<String>,
    framework: Option<String>,
    died_at: Timestamp,
    #[serde(default)]
    damaged: bool,
    #[serde(default)]
    masked: bool,
    repeat_of: Option<LetterId>,
    message: MessageView,
    original: Option<MessageView>,
    #[serde(default)]
    history: Vec<Event>,
}

/// With `vhost`, the letter moves there. The error says what is wrong with the line.
pub fn read(json: &str, vhost: Option<&str>) -> Result<Entry, String> {
    let mut line: Line = serde_json::from_str(json).map_err(|error| explain(json, &error))?;
    check_version(line.format_version.into())?;
    if line.masked {
        return Err("it was exported by a viewer, so it is masked and not whole; have an operator export it".into());
    }
    if let Some(vhost) = vhost.filter(|vhost| *vhost != line.vhost) {
        (line.vhost, line.source_verified) = (vhost.into(), false);
    }
    line.check_lengths()?;
    line.into_entry()
}

/// Whether it is a whole line that says which format it has, as no other tool's dump does.
pub fn is_of_export(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(rename = "format_version")]
        _version: IgnoredAny,
    }
    serde_json::from_slice::<Versioned>(line).is_ok()
}

fn check_version(found: u64) -> Result<(), String> {
    match found == u64::from(FORMAT_VERSION) {
        true => Ok(()),
        false => Err(format!(
            "it has format version {found}, and this Restante reads version {FORMAT_VERSION}; use the release that wrote it"
        )),
    }
}

/// Reads the line again, slowly, to say where its fault is.
fn explain(json: &str, error: &serde_json::Error) -> String {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: Option<u64>,
    }
    let without_place = |error: &serde_json::Error| {
        let text = error.to_string();
        let text = text.rsplit_once(" at line ").map_or(text.as_str(), |(text, _)| text);
        format!("{text:.300}")
    };
    if let Some(first) = json.chars().next().filter(|&first| first != '{') {
        return format!("it is not a JSON object, for it starts with {first:?}; {ADVICE}");
    }
    match serde_json::from_str(json) {
        Ok(Versioned { format_version: None }) => return format!("it has no `format_version`; {ADVICE}"),
        Ok(Versioned { format_version: Some(found) }) => {
            if let Err(problem) = check_version(found) {
                return problem;
            }
        }
        Err(error) if error.classify() == Category::Eof => {
            return "it ends too soon: the file is cut short, or a letter is spread over several lines (use `jq -c`)"
                .into();
        }
        Err(error) if error.classify() == Category::Syntax => {
            return format!("it is not valid JSON at column {}: {}", error.column(), without_place(&error));
        }
        Err(_) => {}
    }
    let path = serde_path_to_error::deserialize::<_, Line>(&mut serde_json::Deserializer::from_str(json)).err();
    match path.map(|error| error.path().to_string()).filter(|path| path != ".") {
        Some(path) => format!("`{path:.200}`: {}", without_place(error)),
        None => without_place(error),
    }
}

impl Line {
    /// Lists and groups hold these for many letters at once.
    fn check_lengths(&self) -> Result<(), String> {
        let names = [
            ("vhost", Some(&self.vhost)),
            ("queue", self.queue.as_ref()),
            ("taken_from", Some(&self.taken_from)),
            ("unrouted", self.unrouted.as_ref()),
            ("framework", self.framework.as_ref()),
        ];
        for (field, name) in names {
            if name.is_some_and(|name| !(1..=255).contains(&name.len()) || name.contains('\0')) {
                return Err(format!("`{field}` must be a name of 1 to 255 bytes"));
            }
        }
        let texts = [
            ("cause_text", Some(&self.cause_text), 200),
            ("error", self.error.as_ref(), 1000),
            ("problem", self.problem.as_ref(), 10_000),
        ];
        for (field, text, most) in texts {
            if text.is_some_and(|text| text.chars().count() > most) {
                return Err(format!("`{field}` may have at most {most} characters"));
            }
        }
        match self.cause_text.contains(char::is_control) {
            true => Err("`cause_text` must be one line, with no control characters".into()),
            false => Ok(()),
        }
    }

    fn into_entry(self) -> Result<Entry, String> {
        let whole = |field, view| Message::try_from(view).map_err(|error| format!("`{field}`: {error}"));
        let name = |text: &str, exact: &Option<String>, field| {
            message::name(text.into(), exact.as_deref(), field).map_err(|error| error.to_string())
        };
        let origin = Origin {
            exchange: self.exchange.as_ref().map(|text| name(text, &self.exchange_base64, "exchange")).transpose()?,
            routing_key: name(&self.routing_key, &self.routing_key_base64, "routing_key")?,
        };
        let message_id = self.message.properties.message_id.clone();
        let message = whole("message", self.message)?;
        let original = self.original.map(|view| whole("original", view)).transpose()?;
        let mut cause = CauseKey {
            vhost: self.vhost.clone(),
            queue: self.queue.clone(),
            reason: self.reason,
            text: self.cause_text,
            signature: String::new(),
            taken_from: self.taken_from.clone(),
            unrouted: self.unrouted.clone(),
        };
        if let Some(error) = self.error.as_ref().filter(|_| !cause.has_own_error()) {
            cause.signature = restante_analysis::cause::signature(&message, error);
        }
        let letter = Letter {
            id: self.id,
            state: self.state,
            reason: self.reason,
            vhost: self.vhost,
            queue: self.queue,
            source_verified: self.source_verified,
            taken_from: self.taken_from,
            attempts: self.attempts,
            replays: self.replays,
            deaths: self.deaths,
            message_id,
            exchange: self.exchange,
            routing_key: self.routing_key,
            error: self.error,
            cause: cause.label(&cause.text),
            cause_id: String::new(),
            problem: self.problem,
            unrouted: self.unrouted,
            framework: self.framework,
            size: message.body.len() as u64,
            died_at: self.died_at,
            changed_at: self.died_at,
            due: None,
            edited: original.is_some(),
            damaged: self.damaged,
            repeat_of: self.repeat_of,
            masked: false,
        };
        Ok(Entry { letter, cause, origin, message, original, history: self.history, version: 0 })
    }
}
