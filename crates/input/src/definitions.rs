//! A broker's definitions, in the format of RabbitMQ's files.

use std::collections::HashMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::text_file;

const EXPORT_ADVICE: &str = "export them with `rabbitmqctl export_definitions FILE`, or from /api/definitions";
const LISTS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "global_parameters",
    "parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
];

/// In the order in which RabbitMQ looks for them.
const VERSIONS: [&str; 2] = ["rabbitmq_version", "rabbit_version"];

pub type Object = Map<String, Value>;

/// A caller that gives the objects types of its own gets the line and the column of a field that is wrong.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "Q: Deserialize<'de>, E: Deserialize<'de>, B: Deserialize<'de>, P: Deserialize<'de>"))]
pub struct Definitions<Q = Object, E = Object, B = Object, P = Object> {
    #[serde(default, deserialize_with = "list")]
    pub users: Vec<Object>,
    #[serde(default, deserialize_with = "list")]
    pub vhosts: Vec<Object>,
    #[serde(default, deserialize_with = "list")]
    pub permissions: Vec<Object>,
    #[serde(default, deserialize_with = "list")]
    pub topic_permissions: Vec<Object>,
    #[serde(default, deserialize_with = "list")]
    pub global_parameters: Vec<Object>,
    #[serde(default, deserialize_with = "list")]
    pub parameters: Vec<Object>,
    #[serde(default, deserialize_with = "list")]
    pub policies: Vec<P>,
    #[serde(default, deserialize_with = "list")]
    pub queues: Vec<Q>,
    #[serde(default, deserialize_with = "list")]
    pub exchanges: Vec<E>,
    #[serde(default, deserialize_with = "list")]
    pub bindings: Vec<B>,
    /// The product and its version and, in the export of one virtual host, that one's name and settings.
    #[serde(flatten)]
    pub other: Object,
}

impl<Q, E, B, P> Definitions<Q, E, B, P> {
    /// That of the RabbitMQ which exported them. Empty if the file does not say.
    pub fn version(&self) -> &str {
        VERSIONS.iter().find_map(|name| self.other.get(*name)?.as_str()).unwrap_or_default()
    }
}

fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl<Q: DeserializeOwned, E: DeserializeOwned, B: DeserializeOwned, P: DeserializeOwned> Definitions<Q, E, B, P> {
    /// An error has the place and the cause.
    pub fn read(bytes: &[u8], limit_bytes: usize) -> Result<Self, String> {
        if bytes.len() > limit_bytes {
            return Err(format!("it is larger than {} MiB", limit_bytes >> 20));
        }
        let text = text_file::decode(bytes)?;
        match text.trim_start().chars().next() {
            Some('{') => {}
            None => return Err(format!("it is empty; {EXPORT_ADVICE}")),
            Some(other) => {
                let line = text[..text.len() - text.trim_start().len()].split('\n').count();
                let kind = if other == '[' { "a list" } else { "not JSON" };
                return Err(format!("line {line} is {kind}, and definitions are a JSON object; {EXPORT_ADVICE}"));
            }
        }

        let mut json = serde_json::Deserializer::from_str(&text);
        let file: Self = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let (path, error) = (error.path().to_string(), error.into_inner());
            let within = if matches!(path.as_str(), "." | "?") {
                String::new()
            } else {
                format!(", in {}", path.trim_end_matches(".?"))
            };
            let (line, column) = (error.line(), error.column());
            match error.classify() {
                serde_json::error::Category::Eof => {
                    format!("it is cut short: the JSON ends at line {line} column {column}{within}; {EXPORT_ADVICE}")
                }
                serde_json::error::Category::Data => format!("these are not valid definitions: {error}{within}"),
                _ => format!("this is not valid JSON: {error}{within}"),
            }
        })?;
        json.end().map_err(|error| format!("this is not valid JSON: {error}"))?;
        let names: HashMap<String, IgnoredAny> = serde_json::from_str(&text).unwrap_or_default();
        if !LISTS.iter().chain(&VERSIONS).any(|name| names.contains_key(*name)) {
            return Err(format!(
                "these are not definitions, which have lists such as 'queues' and 'bindings'; {EXPORT_ADVICE}"
            ));
        }
        Ok(file)
    }
}
