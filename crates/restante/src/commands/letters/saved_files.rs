//! The files that rabtap and rabbitmq-dump-queue save, one or two for each message, as JSON for the desk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use restante_input::text_file;
use serde_json::{Map, Value, json};

use crate::terminal::note;

/// In Base64 it must fit the desk's limit for a message.
const FILE_BYTES: u64 = 180 << 20;
const DUMP_QUEUE_ENDING: &str = "-headers+properties.json";

/// The files of one message.
#[derive(Default)]
pub struct Saved {
    is_by_dump_queue: bool,
    json: Option<PathBuf>,
    body: Option<PathBuf>,
}

/// What a file's name says: which message it belongs to, whether rabbitmq-dump-queue wrote it, and whether it is a body.
fn classify(path: &Path) -> Option<(String, bool, bool)> {
    let name = path.file_name()?.to_str().filter(|name| !name.starts_with('.'))?;
    let is_numbered = name.strip_prefix("msg-").is_some_and(|number| number.parse::<u64>().is_ok());
    let by_ending = [(DUMP_QUEUE_ENDING, true, false), (".json", false, false), (".dat", false, true)];
    let mut by_ending = by_ending.into_iter().filter_map(|(ending, is_by_dump_queue, is_body)| {
        Some((name.strip_suffix(ending)?.to_owned(), is_by_dump_queue, is_body))
    });
    by_ending.next().or_else(|| is_numbered.then(|| (name.into(), true, true)))
}

/// The messages in a directory, in the order in which they were saved.
pub fn in_directory(directory: &Path) -> anyhow::Result<Vec<Saved>> {
    let (mut messages, mut others) = (BTreeMap::<_, Saved>::new(), Vec::new());
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let Some((stem, is_by_dump_queue, is_body)) = classify(&path).filter(|_| !path.is_dir()) else {
            others.push(name(&path));
            continue;
        };
        // `msg-10000` follows `msg-9999`.
        let saved = messages.entry((is_by_dump_queue, stem.len(), stem)).or_default();
        saved.is_by_dump_queue = is_by_dump_queue;
        *(if is_body { &mut saved.body } else { &mut saved.json }) = Some(path);
    }
    if messages.is_empty() {
        bail!("this directory has no files that rabtap or rabbitmq-dump-queue saved");
    }
    let messages = Vec::from_iter(messages.into_values());
    check_pairs(&messages)?;
    others.retain(|name| !name.starts_with('.'));
    if let Some(first) = others.iter().min() {
        let more = if others.len() > 1 { format!(" and {} more", others.len() - 1) } else { String::new() };
        note!("Leaving out {first:?}{more}, which neither rabtap nor rabbitmq-dump-queue saved.");
    }
    Ok(messages)
}

/// The message that a file is one half of. `None` if the file stands alone.
pub fn beside(file: &Path) -> anyhow::Result<Option<Saved>> {
    let Some((stem, is_by_dump_queue, is_body)) = classify(file) else { return Ok(None) };
    let [json, body] = if is_by_dump_queue { [DUMP_QUEUE_ENDING, ""] } else { [".json", ".dat"] }
        .map(|ending| Some(file.with_file_name(format!("{stem}{ending}"))).filter(|path| path.is_file()));
    let is_rabtaps = stem.starts_with("rabtap-") && (is_body || body.is_some());
    if !file.is_file() || !(is_by_dump_queue || is_rabtaps || json.is_some() && body.is_some()) {
        return Ok(None);
    }
    let saved = Saved { is_by_dump_queue, json, body };
    check_pairs(std::slice::from_ref(&saved))?;
    Ok(Some(saved))
}

/// rabbitmq-dump-queue saves headers only with `-full`, and then for every message.
fn check_pairs(messages: &[Saved]) -> anyhow::Result<()> {
    let is_full = messages.iter().any(|saved| saved.is_by_dump_queue && saved.json.is_some());
    for Saved { is_by_dump_queue, json, body } in messages {
        match (json, body) {
            (None, Some(body)) if is_full || !is_by_dump_queue => {
                bail!("the dump is cut short: the headers and properties of {} are missing", name(body))
            }
            (Some(json), None) if *is_by_dump_queue => bail!(no_body(json)),
            _ => {}
        }
    }
    Ok(())
}

fn no_body(json: &Path) -> String {
    format!("the dump is cut short: the body of {} is missing", name(json))
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = File::open(path).and_then(|file| text_file::read_at_most(file, FILE_BYTES));
    bytes.with_context(|| format!("cannot read {}", name(path)))
}

fn read_object(path: &Path) -> anyhow::Result<Map<String, Value>> {
    let bytes = read(path)?;
    let text = text_file::decode(&bytes).map_err(|why| anyhow!("{}: {why}", name(path)))?;
    match serde_json::from_str(&text) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => bail!("{} is not one message of rabtap's or rabbitmq-dump-queue's; import it by itself", name(path)),
        Err(error) if error.is_eof() => bail!("{} is cut short", name(path)),
        Err(error) => bail!("{} is not the JSON of one message: {error}", name(path)),
    }
}

/// Writes one object for each message, with its body and the name of its file.
pub fn write_all(messages: &[Saved], out: &mut impl std::io::Write) -> anyhow::Result<()> {
    // With `--format json` rabtap saves no `.dat` at all, and an empty `Body` is then an empty message.
    let has_dat_files = messages.iter().any(|saved| !saved.is_by_dump_queue && saved.body.is_some());
    for Saved { is_by_dump_queue, json, body } in messages {
        let mut object = match json {
            Some(json) => read_object(json)?,
            None => Map::from_iter([("headers".into(), Value::Null), ("properties".into(), json!({}))]),
        };
        let lacks_body = object.get("Body").is_some_and(|body| body.is_null() || body == "");
        match (json, body) {
            (_, Some(body)) if *is_by_dump_queue || lacks_body => {
                let field = if *is_by_dump_queue { "body_base64" } else { "Body" };
                object.insert(field.into(), BASE64_STANDARD.encode(read(body)?).into());
            }
            (Some(json), None) if has_dat_files && lacks_body => bail!(no_body(json)),
            _ => {}
        }
        object.insert("file".into(), json.as_deref().or(body.as_deref()).map(name).into());
        serde_json::to_writer(&mut *out, &object)?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}
