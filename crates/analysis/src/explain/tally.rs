//! The fields of two samples of messages, with how many messages have each value.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;

use super::ranges::Span;
use crate::field::{Document, Step, write_path};
use crate::json::{Json, Kind};
use crate::topology::words_of;

/// For each sample: the values that are counted, and the bytes that are read.
const VALUES: usize = 1_000_000;
const BYTES: usize = 64 << 20;
const FIELDS: usize = 5000;
/// An object with more names is a map by id, and would use up the fields.
const NAMES_OF_AN_OBJECT: usize = 500;
const ITEMS_OF_A_LIST: i64 = 100;
const VALUE_BYTES: usize = 200;
/// A header with one of these words tells of the failure, and not of its cause.
const OF_FAILURES: &str = "acquired count, attempt, attempts, death, delivery count, error, exception, failed, failure, \
    fault, mt host, mt reason, original, rascal, redelivery, restante, retries, retry, source queue, stack, stacktrace, traceback";
/// A date this near to a letter's death says only when it was sent.
const NEAR_HOURS: i64 = 31 * 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Letters,
    Baseline,
}

pub struct Tally {
    /// A field comes after the one that holds it. The first is the document.
    pub(super) columns: Vec<Column>,
    pub(super) sizes: [u32; 2],
    /// The values and the bytes of each sample so far.
    used: [(usize, usize); 2],
    /// The messages whose way to their queue is not known.
    unrouted: [u32; 2],
    ignored_headers: Vec<String>,
    hasher: RandomState,
}

#[derive(Default)]
pub(super) struct Column {
    pub parent: Option<usize>,
    step: Option<Step<'static>>,
    /// `None` for those that are ignored.
    names: HashMap<String, Option<usize>>,
    items: Vec<(Option<i64>, usize)>,
    pub sides: [Counted; 2],
    /// The values that several of the letters have, by their hashes.
    pub texts: HashMap<u64, String>,
}

#[derive(Default)]
pub(super) struct Counted {
    pub present: Messages,
    pub kinds: [Messages; Kind::ALL.len()],
    pub values: HashMap<u64, Messages>,
    /// In the order of the messages.
    pub numbers: Vec<Span>,
    with_numbers: Messages,
    /// How many begin with a value that looks like the time of their sending.
    pub times: u32,
}

/// Counts a message once, however often it has a value.
#[derive(Clone, Copy, Default)]
pub(super) struct Messages {
    pub count: u32,
    last: u32,
}

impl Messages {
    /// Messages are numbered from 1. Returns whether it is new.
    fn add(&mut self, message: u32) -> bool {
        let is_new = std::mem::replace(&mut self.last, message) != message;
        self.count += u32::from(is_new);
        is_new
    }
}

impl Tally {
    /// `ignored_headers` are those in which the application reports failures.
    pub fn new(ignored_headers: Vec<String>) -> Self {
        let (sizes, used, unrouted, hasher) = Default::default();
        Self { columns: vec![Column::default()], sizes, used, unrouted, ignored_headers, hasher }
    }

    pub fn size(&self, side: Side) -> u32 {
        self.sizes[side as usize]
    }

    /// Give them in their order of arrival, or its reverse. Returns whether there is room for more.
    pub fn add(&mut self, side: Side, document: &Document, time: Timestamp) -> bool {
        let side = side as usize;
        self.sizes[side] += 1;
        self.unrouted[side] += u32::from(document.source.exchange.is_none());
        // Celery's body is a list of arguments by position, a table of those by name, and more.
        let is_tuple = document.body().json().is_some_and(|body| {
            body.kind() == Kind::Array && body.entries().next().is_some_and(|first| first.value.kind() == Kind::Array)
        });
        let mut trail = vec![0];
        document.each_place(|steps, json| {
            trail.truncate(steps.len());
            let is_by_position = is_tuple && steps.len() <= 3 && steps[0] == Step::Name("body".into());
            let Some(at) = self.column(trail[steps.len() - 1], steps, is_by_position) else { return false };
            self.count(at, side, json, time);
            trail.push(at);
            true
        });
        let (values, bytes) = &mut self.used[side];
        *bytes += document.cost();
        *values < VALUES && *bytes < BYTES
    }

    /// Empties the sample that was added last.
    pub fn forget(&mut self, side: Side) {
        let at = side as usize;
        (self.sizes[at], self.used[at], self.unrouted[at]) = Default::default();
        for column in &mut self.columns {
            column.sides[at] = Counted::default();
            column.texts.retain(|_, _| side == Side::Baseline);
        }
    }

    fn column(&mut self, parent: usize, steps: &[Step], is_by_position: bool) -> Option<usize> {
        let (next, column) = (self.columns.len(), &mut self.columns[parent]);
        let step = match *steps.last()? {
            Step::Name(ref name) => {
                if let Some(&known) = column.names.get(&**name) {
                    return known;
                }
                (next < FIELDS && column.names.len() < NAMES_OF_AN_OBJECT).then_some(())?;
                let is_ignored = tells_of_failure(steps, &self.ignored_headers);
                column.names.entry(name.to_string()).or_insert((!is_ignored).then_some(next)).as_ref()?;
                Step::Name(name.to_string().into())
            }
            Step::Index(index) if index < ITEMS_OF_A_LIST => {
                let position = is_by_position.then_some(index);
                if let Some(&(_, known)) = column.items.iter().find(|(its, _)| *its == position) {
                    return Some(known);
                }
                (next < FIELDS).then(|| column.items.push((position, next)))?;
                position.map_or(Step::All, Step::Index)
            }
            _ => return None,
        };
        self.columns.push(Column { parent: Some(parent), step: Some(step), ..Column::default() });
        Some(next)
    }

    fn count(&mut self, at: usize, side: usize, json: Json, time: Timestamp) {
        let (Column { sides, texts, .. }, message) = (&mut self.columns[at], self.sizes[side]);
        let (counted, kind) = (&mut sides[side], json.kind());
        let is_first = counted.present.add(message);
        counted.kinds[kind as usize].add(message);
        self.used[side].0 += 1;
        if json.raw().len() > VALUE_BYTES || (json.is_container() && json.entries().next().is_some()) {
            return;
        }
        let text = json.text();
        let hash = self.hasher.hash_one(&text);
        let value = counted.values.entry(hash).or_default();
        if value.add(message) && value.count == 2 && side == Side::Letters as usize {
            texts.insert(hash, text.to_string());
        }
        let number = json.number();
        counted.times += u32::from(is_first && is_near(&text, number, time));
        if let Some(number) = number {
            if counted.with_numbers.add(message) {
                counted.numbers.push([number; 2]);
            }
            counted.numbers.last_mut().into_iter().for_each(|span| *span = [span[0].min(number), span[1].max(number)]);
        }
    }

    /// Without the exchange and the key, if for many messages those are only of the error queue.
    pub(super) fn comparable(&self) -> impl Iterator<Item = (usize, &Column)> {
        let knows_routes = (0..2).all(|side| self.unrouted[side] * 10 <= self.sizes[side]);
        let parts = &self.columns[0].names;
        let hidden =
            ["exchange", "routing_key"].map(|part| parts.get(part).copied().flatten().filter(|_| !knows_routes));
        self.columns.iter().enumerate().skip(1).filter(move |&(at, _)| !hidden.contains(&Some(at)))
    }

    pub(super) fn path(&self, at: usize) -> String {
        let upward = std::iter::successors(Some(&self.columns[at]), |column| Some(&self.columns[column.parent?]));
        let mut steps = Vec::from_iter(upward.filter_map(|column| column.step.clone()));
        steps.reverse();
        write_path(&steps)
    }
}

fn tells_of_failure(steps: &[Step], ignored_headers: &[String]) -> bool {
    match steps {
        [Step::Name(part), Step::Name(name)] if part == "headers" => {
            let phrase = format!(" {} ", words_of(name).join(" "));
            ignored_headers.iter().any(|ignored| ignored.eq_ignore_ascii_case(name))
                || name == "CC"
                || OF_FAILURES.split(", ").any(|part| phrase.contains(&format!(" {part} ")))
        }
        // A broker removes it from a message that dies, as it may `CC`.
        [Step::Name(part), Step::Name(name)] => part == "properties" && name == "expiration",
        // Dramatiq's.
        [_, Step::Name(options), Step::Name(name)] => {
            options == "options" && ["traceback", "retries"].contains(&&**name)
        }
        _ => false,
    }
}

/// Whether it is a date, or a count of seconds or their fractions since 1970, near this time.
fn is_near(text: &str, number: Option<f64>, time: Timestamp) -> bool {
    let is_near = |seconds: f64| (seconds - time.as_second() as f64).abs() < (NEAR_HOURS * 3600) as f64;
    let date = || text.get(..10).filter(|start| start.as_bytes()[4] == b'-')?.parse::<jiff::civil::Date>().ok();
    let midnight = || jiff::tz::Offset::UTC.to_timestamp(date()?.into()).ok();
    match number {
        Some(number) => [1.0, 1e3, 1e6, 1e9].into_iter().any(|unit| is_near(number / unit)),
        None => midnight().is_some_and(|then| is_near(then.as_second() as f64)),
    }
}
