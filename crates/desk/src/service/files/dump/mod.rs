//! The dumps of other tools: JSON objects, one for each message, in arrays or one after another.

mod headers;
mod place;
mod tools;

use std::io::{self, BufRead, Read};

pub use place::Place;
use restante_analysis::message::MessageView;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use serde_json::{Map, Value};

const ADVICE: &str = "give a file from `restante letters export`, the JSON of the management API's get or of \
                      `rabbitmqadmin -f raw_json get`, or what rabtap or `rabbitmq-dump-queue -full` saved";

/// One message of a dump.
#[derive(Serialize, Deserialize)]
pub struct Dumped {
    message: MessageView,
    /// Whether the dump has the exchange and the key that it came by.
    has_route: bool,
}

/// Holds one message in memory at a time.
pub struct Reader<R> {
    file: R,
    most_bytes: u64,
    at: At,
    /// That of the latest message, from 1.
    number: u64,
    /// The file in a directory that the latest message came from.
    origin: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum At {
    Top,
    ArrayStart,
    AfterItem,
    AfterComma,
}

impl<R: BufRead> Reader<R> {
    /// `most_bytes` is the limit for the JSON of one message.
    pub fn new(file: R, most_bytes: u64) -> Self {
        Self { file, most_bytes, at: At::Top, number: 0, origin: None }
    }

    /// The message that was read last, or could not be, for an error.
    pub fn position(&self) -> String {
        let origin = self.origin.as_ref().map(|name| format!(" ({name:.255})"));
        format!("message {}{}", self.number, origin.unwrap_or_default())
    }

    /// An error says what is wrong with the message at [`Self::position`].
    pub fn next(&mut self) -> Result<Option<Dumped>, String> {
        (self.number, self.origin) = (self.number + 1, None);
        loop {
            self.at = match (self.at, skip_blanks(&mut self.file).map_err(|error| error.to_string())?.1) {
                (At::Top, None) => return Ok(None),
                (_, None) => return Err("the file is cut short: its array has no end".into()),
                (At::Top | At::ArrayStart | At::AfterComma, Some(b'{')) => return self.message().map(Some),
                (At::Top, Some(b'[')) => At::ArrayStart,
                (At::ArrayStart | At::AfterItem, Some(b']')) => At::Top,
                (At::AfterItem, Some(b',')) => At::AfterComma,
                (At::AfterItem, Some(_)) => return Err("it is not valid JSON: expected `,` or `]` before it".into()),
                (_, Some(first)) => {
                    return Err(format!(
                        "it is not a JSON object, for it starts with '{}'; {ADVICE}",
                        first.escape_ascii()
                    ));
                }
            };
            self.file.consume(1);
        }
    }

    fn message(&mut self) -> Result<Dumped, String> {
        let mut limited = self.file.by_ref().take(self.most_bytes);
        let object = Map::<String, Value>::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited));
        let object = object.map_err(|error| match error.classify() {
            Category::Eof if limited.limit() == 0 => format!("it is longer than {} MiB", self.most_bytes >> 20),
            Category::Eof => "it ends too soon: the file is cut short".into(),
            _ => format!("it is not valid JSON in UTF-8: {error} of the message"),
        })?;
        if self.at != At::Top {
            self.at = At::AfterItem;
        }
        self.origin = object.get("file").and_then(Value::as_str).map(Into::into);
        if object.contains_key("format_version") {
            return Err("it is a letter of an export, which needs one letter on each line (use `jq -c`)".into());
        }
        tools::read(object).unwrap_or_else(|| Err(format!("it was written by an unknown tool; {ADVICE}")))
    }
}

/// Returns how many lines it has passed, and the next byte, which stays in `file`.
pub fn skip_blanks(file: &mut impl BufRead) -> io::Result<(u64, Option<u8>)> {
    let (mut lines, mut last) = (0, 0);
    loop {
        match file.fill_buf()?.first().copied() {
            Some(byte) if byte.is_ascii_whitespace() => {
                lines += u64::from(byte == b'\r' || (byte == b'\n' && last != b'\r'));
                last = byte;
                file.consume(1);
            }
            next => return Ok((lines, next)),
        }
    }
}
