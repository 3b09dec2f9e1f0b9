//! Lists: their filter, order and pages.

use std::borrow::Cow;
use std::cmp::Ordering;

use axum::http::StatusCode;
use restante_amqp::pattern;
use restante_broker::Pattern;
use serde_json::Value;

use super::call::Call;
use super::failure::{Failure, Reply};
use super::object::{Columns, Object, View, json_reply};
use super::waiting::off_thread;

const DEFAULT_PAGE_SIZE: usize = 100;
const LARGEST_PAGE_SIZE: usize = 500;

/// One entry of a list.
pub trait Row: Send + 'static {
    /// What the `name` filter looks at.
    fn name(&self) -> Cow<'_, [u8]>;

    /// The order when none is asked for.
    fn order(&self, other: &Self) -> Ordering {
        self.name().cmp(&other.name())
    }

    fn write(&self, object: &mut Object);
}

struct Page {
    number: usize,
    size: usize,
    /// A pattern for the name, in any case.
    filter: Option<String>,
}

impl Page {
    /// As on RabbitMQ, the filter acts only with `page`.
    fn of(call: &Call) -> Reply<Option<Self>> {
        let Some(number) = call.parameter("page") else { return Ok(None) };
        let size = call.parameter("page_size").map_or(Ok(DEFAULT_PAGE_SIZE), str::parse);
        let (Ok(number @ 1..), Ok(size @ 1..=LARGEST_PAGE_SIZE)) = (number.parse(), size) else {
            let reason = format!("page must be a number from 1 up, and page_size one from 1 to {LARGEST_PAGE_SIZE}");
            return Err(Failure::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason));
        };
        let filter = call.parameter("name").filter(|name| !name.is_empty());
        let filter = filter.map(|name| if call.flag("use_regex") { name.into() } else { pattern::literal(name) });
        Ok(Some(Self { number, size, filter }))
    }
}

impl Call {
    pub async fn list<R: Row>(&self, rows: Vec<R>) -> Reply {
        let (view, page, is_reversed) = (View::of(self)?, Page::of(self)?, self.flag("sort_reverse"));
        let sort = self.parameter("sort").filter(|sort| !sort.is_empty()).map(String::from);
        off_thread(move || {
            let mut chosen: Vec<&R> = rows.iter().collect();
            if let Some(filter) = page.as_ref().and_then(|page| page.filter.as_ref()) {
                let pattern = Pattern::new(filter, &format!("(?i){filter}"))?;
                chosen.retain(|row| pattern.search(&row.name()));
            }
            chosen.sort_unstable_by(|one, other| one.order(other));
            if let Some(field) = sort {
                sort_by_field(&mut chosen, &field, &view)?;
            }
            if is_reversed {
                chosen.reverse();
            }
            match page {
                None => Ok(view.reply_array(chosen, R::write)),
                Some(page) => page_reply(&view, &page, &chosen, rows.len()),
            }
        })
        .await?
    }
}

fn page_reply<R: Row>(view: &View, page: &Page, rows: &[&R], total: usize) -> Reply {
    let (&Page { number, size, .. }, filtered) = (page, rows.len());
    let items = rows.chunks(size).nth(number - 1).or((number == 1).then_some(&[][..])).ok_or_else(|| {
        let reason = format!("Page out of range, page: {number} page size: {size}, len: {filtered}");
        Failure::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason)
    })?;
    let mut out = Vec::new();
    view.write(&mut out, &Columns::default(), |object| {
        object.put("total_count", total).put("filtered_count", filtered).put("item_count", items.len());
        object.put("page", number).put("page_size", size).put("page_count", filtered.div_ceil(size));
        object.narrowed_array("items", &view.columns, items.iter().copied(), R::write);
    });
    Ok(json_reply(out))
}

/// Rows that lack the field come first, then numbers, then everything else as text.
fn sort_by_field<R: Row>(rows: &mut Vec<&R>, field: &str, view: &View) -> Reply<()> {
    let (columns, mut json) = (Columns::parse(field)?, Vec::new());
    let key = |row: &R, json: &mut Vec<u8>| {
        json.clear();
        view.write(json, &columns, |object| row.write(object));
        let object: Value = serde_json::from_slice(json).unwrap_or_default();
        match field.split('.').fold(&object, |value, part| &value[part]) {
            Value::Null => (f64::NEG_INFINITY, String::new()),
            Value::Number(number) => (number.as_f64().unwrap_or_default(), String::new()),
            Value::String(text) => (f64::INFINITY, text.clone()),
            other => (f64::INFINITY, other.to_string()),
        }
    };
    let mut keyed: Vec<_> = rows.drain(..).map(|row| (key(row, &mut json), row)).collect();
    keyed.sort_by(|(one, _), (other, _)| one.0.total_cmp(&other.0).then_with(|| one.1.cmp(&other.1)));
    rows.extend(keyed.into_iter().map(|(_, row)| row));
    Ok(())
}
