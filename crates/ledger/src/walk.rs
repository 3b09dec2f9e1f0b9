//! Going through the letters of a selection. A search reads every message, so that intake pays for no index.
//!
//! It goes in steps, each a short transaction. So searches can take turns, and none keeps SQLite's log from being reused.

use restante_amqp::Properties;
use restante_amqp::search::{Matcher, header_text};

use crate::database::{Fields, Transaction};
use crate::error::Result;
use crate::{CauseId, LetterId, Order, Selection, State, record};

/// A step ends at whichever comes first.
pub const STEP_ROWS: u64 = 16_384;
pub const STEP_BYTES: usize = 16 << 20;

pub struct Found {
    pub id: LetterId,
    pub cause: CauseId,
    pub state: State,
}

pub struct Walk {
    selection: Selection,
    matcher: Option<Matcher>,
    order: Order,
    /// The last letter that it has looked at.
    after: Option<LetterId>,
    left: u64,
}

pub fn matcher(text: Option<&str>) -> Result<Option<Matcher>> {
    Ok(text.filter(|text| !text.is_empty()).map(str::parse).transpose()?)
}

impl Walk {
    /// Finds up to `limit` letters, from the one that follows `after`.
    pub fn new(selection: Selection, order: Order, after: Option<LetterId>, limit: u64) -> Result<Self> {
        Ok(Self { matcher: matcher(selection.search.as_deref())?, selection, order, after, left: limit })
    }

    pub fn goes_on(&self) -> bool {
        self.left > 0
    }

    pub fn is_search(&self) -> bool {
        self.matcher.is_some() || !self.selection.headers.is_empty()
    }

    /// Whether it may have to read many more rows than a page has.
    pub fn is_long(&self) -> bool {
        self.is_search() || self.selection.has_times() || self.left > STEP_ROWS
    }

    pub fn step(&mut self, transaction: &dyn Transaction) -> Result<Vec<Found>> {
        let rows = if self.is_search() { STEP_ROWS } else { self.left.min(STEP_ROWS) };
        let (sql, mut found, mut seen, mut bytes) = (self.statement(transaction, rows)?, Vec::new(), 0, 0);
        let is_search = self.is_search();
        let each = &mut |mut row: Fields| {
            let (id, cause, state) = (LetterId(row.number()), row.number(), record::state(row.number()));
            if let Some(state) = state.filter(|_| !is_search || self.matches(row, &mut bytes)) {
                found.push(Found { id, cause, state });
                self.left -= 1;
            }
            (self.after, seen) = (Some(id), seen + 1);
            Ok(self.left > 0 && bytes < STEP_BYTES)
        };
        match sql {
            Some(sql) if is_search => transaction.scan(&sql, &[], each)?,
            Some(sql) => transaction.visit(&sql, &[], each)?,
            None => {}
        }
        if seen < rows && bytes < STEP_BYTES {
            self.left = 0;
        } else if self.goes_on() && self.order == Order::OldestFirst && self.selection.last.is_none() {
            // Or it might never catch up with intake.
            self.selection.last = transaction.number("SELECT last_letter FROM counters", &[])?.map(LetterId);
        }
        Ok(found)
    }

    /// `None` if no letter is selected.
    fn statement(&self, transaction: &dyn Transaction, rows: u64) -> Result<Option<String>> {
        let Self { selection, after, .. } = self;
        let (tallies, all_letters) = selection.tallies(transaction)?;
        let candidates: u64 = tallies.values().map(|counts| counts.total()).sum();
        if candidates == 0 || !self.goes_on() {
            return Ok(None);
        }
        let (direction, follows) = if self.order == Order::OldestFirst { ("ASC", '>') } else { ("DESC", '<') };
        let from = |column| after.map(|after| format!("AND {column} {follows} {}", after.0)).unwrap_or_default();
        let order = format!("ORDER BY id {direction} LIMIT {rows}");
        let mut chosen = format!("{} {} {order}", selection.conditions(&tallies), from("id"));
        if !self.is_search() {
            let is_narrow = candidates < all_letters || selection.since.or(selection.before).is_some();
            let table = selection.table(transaction, is_narrow);
            return Ok(Some(format!("SELECT id, cause, state FROM {table} WHERE {chosen}")));
        }
        // Bodies must come in the table's order: sorting them would take them all into memory.
        if candidates < all_letters / 8 {
            let table = selection.table(transaction, true);
            chosen = format!("id IN (SELECT id FROM {table} WHERE {chosen}) {} {order}", from("id"));
        }
        // PostgreSQL does not infer the bound on `letter`, and would read the messages from the first.
        Ok(Some(format!(
            "SELECT id, cause, state, error, problem, letters.routing_key, properties, body
             FROM {} LEFT JOIN messages ON letter = id {} WHERE {chosen}",
            selection.table(transaction, false),
            from("letter")
        )))
    }

    /// The part of the selection that SQL cannot test. Adds the message's size to `bytes`.
    fn matches(&self, mut row: Fields, bytes: &mut usize) -> bool {
        let beside = [row.text().as_bytes(), row.text().as_bytes(), row.bytes()];
        let (properties, body) = (row.bytes(), row.bytes());
        *bytes += properties.len() + body.len();
        let has = |(name, wanted): &(String, Option<String>)| {
            let found = Properties::trusted(properties).headers.and_then(|headers| headers.get(name));
            found.is_some_and(|value| {
                wanted.as_ref().is_none_or(|wanted| header_text(value).is_some_and(|text| text == **wanted))
            })
        };
        self.selection.headers.iter().all(has)
            && self.matcher.as_ref().is_none_or(|matcher| matcher.matches(&beside, properties, body))
    }
}
