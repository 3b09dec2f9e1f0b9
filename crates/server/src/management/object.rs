//! Writing JSON objects straight into the reply. A field that `columns` leaves out costs one comparison.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use restante_amqp::TableBuf;
use serde::Serialize;
use serde_json::Value;

use super::call::Call;
use super::failure::{Failure, Reply};
use super::tables::{Text, table_json};

/// The names in one `columns`, and the parts of each.
const COLUMNS: usize = 100;
const COLUMN_DEPTH: usize = 8;

/// The fields to write, each with its own. None stands for all.
#[derive(Default)]
pub struct Columns(Vec<(String, Columns)>);

static ALL: Columns = Columns(Vec::new());

impl Columns {
    /// From names such as `message_stats.publish_details.rate`, separated by commas.
    pub fn parse(list: &str) -> Reply<Self> {
        let mut paths: Vec<Vec<_>> =
            list.split(',').filter(|path| !path.is_empty()).map(|path| path.trim().split('.').collect()).collect();
        if paths.len() > COLUMNS || paths.iter().any(|path| path.len() > COLUMN_DEPTH) {
            return Err(Failure::bad_request(format!("at most {COLUMNS} columns of {COLUMN_DEPTH} parts are allowed")));
        }
        paths.sort();
        // A whole field includes its parts.
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        let mut columns = Self::default();
        for path in paths {
            path.into_iter().fold(&mut columns, |Self(siblings), part| {
                if siblings.last().is_none_or(|(name, _)| name != part) {
                    siblings.push((part.into(), Self::default()));
                }
                let last = siblings.len() - 1;
                &mut siblings[last].1
            });
        }
        Ok(columns)
    }

    fn within(&self, name: &str) -> Option<&Self> {
        if self.0.is_empty() {
            return Some(&ALL);
        }
        self.0.iter().find(|(found, _)| found == name).map(|(_, columns)| columns)
    }

    fn prune(&self, json: &mut Value) {
        if let Value::Object(fields) = json {
            fields.retain(|name, value| self.within(name).map(|columns| columns.prune(value)).is_some());
        }
    }
}

/// How a request wants its objects.
pub struct View {
    pub node: String,
    pub has_statistics: bool,
    /// Whether a queue shows its counts, though statistics are off.
    pub has_totals: bool,
    /// The definitions of one virtual host do not name it in each object.
    pub names_vhost: bool,
    pub columns: Columns,
}

impl View {
    pub fn of(call: &Call) -> Reply<Self> {
        Ok(Self {
            node: call.node.name.clone(),
            has_statistics: !call.flag("disable_stats"),
            has_totals: call.flag("enable_queue_totals"),
            names_vhost: true,
            columns: Columns::parse(call.parameter("columns").unwrap_or_default())?,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>, columns: &Columns, fields: impl FnOnce(&mut Object)) {
        out.push(b'{');
        fields(&mut Object { view: self, out, columns });
        out.push(b'}');
    }

    fn write_array<T>(
        &self,
        out: &mut Vec<u8>,
        columns: &Columns,
        items: impl IntoIterator<Item = T>,
        fields: impl Fn(T, &mut Object),
    ) {
        out.push(b'[');
        for (index, item) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            self.write(out, columns, |object| fields(item, object));
        }
        out.push(b']');
    }

    pub fn reply(&self, fields: impl FnOnce(&mut Object)) -> Response {
        let mut out = Vec::new();
        self.write(&mut out, &self.columns, fields);
        json_reply(out)
    }

    pub fn reply_array<T>(&self, items: impl IntoIterator<Item = T>, fields: impl Fn(T, &mut Object)) -> Response {
        let mut out = Vec::new();
        self.write_array(&mut out, &self.columns, items, fields);
        json_reply(out)
    }
}

impl Call {
    pub fn reply(&self, fields: impl FnOnce(&mut Object)) -> Reply {
        Ok(View::of(self)?.reply(fields))
    }
}

pub fn json_reply(json: Vec<u8>) -> Response {
    ([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-cache")], json).into_response()
}

/// An object that is being written. The names of its fields need no escaping.
pub struct Object<'a> {
    pub view: &'a View,
    out: &'a mut Vec<u8>,
    columns: &'a Columns,
}

impl<'a> Object<'a> {
    /// Writes the name if the field is wanted, and returns which of its parts are.
    fn begin(&mut self, name: &str) -> Option<&'a Columns> {
        let columns = self.columns.within(name)?;
        self.out.extend_from_slice(if self.out.last() == Some(&b'{') { b"\"" } else { b",\"" });
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        Some(columns)
    }

    pub fn put(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        let written = match self.begin(name) {
            None => Ok(()),
            Some(Columns(parts)) if parts.is_empty() => serde_json::to_writer(&mut *self.out, &value),
            Some(columns) => serde_json::to_value(value).and_then(|mut json| {
                columns.prune(&mut json);
                serde_json::to_writer(&mut *self.out, &json)
            }),
        };
        written.expect("every key is a string, and writing to a Vec cannot fail");
        self
    }

    /// Leaves the field out if there is no value.
    pub fn put_some(&mut self, name: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.put(name, value),
            None => self,
        }
    }

    pub fn text(&mut self, name: &str, text: &[u8]) -> &mut Self {
        self.put(name, Text(text))
    }

    pub fn table(&mut self, name: &str, table: &TableBuf) -> &mut Self {
        self.put(name, table_json(table.as_table()))
    }

    pub fn vhost(&mut self, vhost: &[u8]) -> &mut Self {
        self.put_some("vhost", self.view.names_vhost.then_some(Text(vhost)))
    }

    pub fn node(&mut self) -> &mut Self {
        self.put("node", &self.view.node)
    }

    pub fn object(&mut self, name: &str, fields: impl FnOnce(&mut Object)) -> &mut Self {
        if let Some(columns) = self.begin(name) {
            self.view.write(self.out, columns, fields);
        }
        self
    }

    /// An array whose items have columns of their own.
    pub fn narrowed_array<T>(
        &mut self,
        name: &str,
        columns: &Columns,
        items: impl IntoIterator<Item = T>,
        fields: impl Fn(T, &mut Object),
    ) {
        if self.begin(name).is_some() {
            self.view.write_array(self.out, columns, items, fields);
        }
    }

    pub fn array<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        fields: impl Fn(T, &mut Object),
    ) -> &mut Self {
        if let Some(columns) = self.begin(name) {
            self.view.write_array(self.out, columns, items, fields);
        }
        self
    }
}
