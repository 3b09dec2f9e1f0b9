//! The properties that a consumer sees: those published, with the headers that the note stands for.

use jiff::fmt::temporal::DateTimePrinter;
use restante_amqp::delay::{self, DELAY_HEADER};
use restante_amqp::table::{write_array_entry, write_entry, write_table_value};
use restante_amqp::wire::Put;
use restante_amqp::{Properties, Value};

use super::note::Death;
use super::{Flags, Message};
use crate::name::is_same;

const DELIVERY_COUNT: &[u8] = b"x-delivery-count";
const UNROUTED: &[u8] = b"x-restante-unrouted";
const DEATH_HEADERS: [&[u8]; 8] = [
    b"x-death",
    b"x-first-death-exchange",
    b"x-first-death-queue",
    b"x-first-death-reason",
    b"x-first-death-time",
    b"x-last-death-exchange",
    b"x-last-death-queue",
    b"x-last-death-reason",
];

/// The death headers that were built last. Letters come in runs that died together, and so have the same ones.
#[derive(Default)]
pub struct DeathHeaders {
    /// All that they were built from: the history, and the exchange, key and expiration as published.
    sources: [Vec<u8>; 4],
    entries: Vec<u8>,
}

impl Message<'_> {
    /// Appends the encoded properties. `failures` is the `x-delivery-count`, which is left out while it is zero.
    #[inline(always)]
    pub fn write_properties(&self, out: &mut Vec<u8>, failures: u32, last: &mut DeathHeaders) {
        if self.note.is_invisible() && failures == 0 {
            out.extend_from_slice(self.envelope.properties);
        } else {
            self.write_amended_properties(out, failures, last);
        }
    }

    fn write_amended_properties(&self, out: &mut Vec<u8>, failures: u32, last: &mut DeathHeaders) {
        let published = Properties::trusted(self.envelope.properties);
        let expiration = published.expiration.filter(|_| !self.note.has_died());
        Properties { expiration, ..published }
            .write_with_headers(out, |out| self.write_headers(out, &published, failures, last));
    }

    /// Appends the entries of the headers table.
    pub fn write_headers(&self, out: &mut Vec<u8>, published: &Properties, failures: u32, last: &mut DeathHeaders) {
        let (note, headers) = (&self.note, published.headers.unwrap_or_default());
        let served = if note.released { delay::served(headers) } else { None };
        headers.copy_entries(out, |name| {
            let is_replaced = (note.has_died() && DEATH_HEADERS.contains(&name))
                || (served.is_some() && name == DELAY_HEADER.as_bytes())
                || (failures > 0 && name == DELIVERY_COUNT)
                || (note.unrouted.is_some() && name == UNROUTED);
            !is_replaced
        });
        if note.has_died() {
            out.extend_from_slice(self.death_headers(published, last));
        }
        if let Some(delay) = served {
            write_entry(out, DELAY_HEADER, delay);
        }
        if failures > 0 {
            write_entry(out, DELIVERY_COUNT, Value::I64(failures.into()));
        }
        if let Some(cause) = note.unrouted {
            write_entry(out, UNROUTED, Value::text(cause.name()));
        }
    }

    fn death_headers<'l>(&self, published: &Properties, last: &'l mut DeathHeaders) -> &'l [u8] {
        let (envelope, expiration) = (&self.envelope, published.expiration.unwrap_or_default());
        let sources = [self.note.history, envelope.exchange, envelope.key, expiration];
        let has_copies = envelope.flags.has(Flags::COPIES);
        if has_copies || !last.sources.iter().zip(sources).all(|(old, new)| is_same(old, new)) {
            last.entries.clear();
            self.write_history(&mut last.entries, published);
            // The `CC` keys are a source too, and rare enough not to be remembered.
            let sources = if has_copies { Default::default() } else { sources };
            last.sources.iter_mut().zip(sources).for_each(|(old, new)| new.clone_into(old));
        }
        &last.entries
    }

    fn write_history(&self, out: &mut Vec<u8>, published: &Properties) {
        let Some(history) = self.note.history() else { return };
        let [deaths, first_exchange, first_queue, first_reason, first_time, last_exchange, last_queue, last_reason] =
            DEATH_HEADERS;
        let (mut first, mut last) = (None, None);
        write_array_entry(out, deaths, |out| {
            for death in history.deaths() {
                write_table_value(out, |out| self.write_death(out, death, published));
                last = last.or(Some(death));
                first = first.or(death.is_first().then_some(death));
            }
        });
        let (Some(first), Some(last)) = (first, last) else { return };
        write_entry(out, first_exchange, Value::Text(self.envelope.exchange));
        write_entry(out, first_queue, Value::Text(first.queue));
        write_entry(out, first_reason, Value::text(first.reason.name()));
        out.put_short(first_time);
        out.push(b'S');
        out.put_sized(|out| write_time(out, history.first_death_ms));
        write_entry(out, last_exchange, Value::Text(history.previous_exchange.unwrap_or(self.envelope.exchange)));
        write_entry(out, last_queue, Value::Text(last.queue));
        write_entry(out, last_reason, Value::text(last.reason.name()));
    }

    fn write_death(&self, out: &mut Vec<u8>, death: Death, published: &Properties) {
        write_entry(out, "count", Value::I64(death.count as i64));
        write_entry(out, "reason", Value::text(death.reason.name()));
        write_entry(out, "queue", Value::Text(death.queue));
        write_entry(out, "time", Value::Timestamp(death.seconds));
        write_entry(out, "exchange", Value::Text(death.exchange.unwrap_or(self.envelope.exchange)));
        write_array_entry(out, "routing-keys", |out| {
            Value::Text(death.key.unwrap_or(self.envelope.key)).write(out);
            if death.key.is_none() {
                self.cc().iter().filter(|key| key.as_text().is_some()).for_each(|key| key.write(out));
            }
        });
        if let Some(expiration) = published.expiration.filter(|_| death.is_first()) {
            write_entry(out, "original-expiration", Value::Text(expiration));
        }
    }
}

/// As in `2026-01-31T09:30:00.250Z`.
fn write_time(out: &mut Vec<u8>, wall_ms: u64) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    let time = jiff::Timestamp::from_millisecond(wall_ms as i64).unwrap_or(jiff::Timestamp::MAX);
    PRINTER.print_timestamp(&time, out).expect("writing to a Vec cannot fail");
}
