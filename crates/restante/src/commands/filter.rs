//! FILTER: the flags that pick letters.

use clap::builder::NonEmptyStringValueParser;
use restante_desk::spelling::{self, Time};
use restante_desk::{Batch, Filter, Reason, State};

use super::terminal::text;
use crate::units;

/// No value may be empty: a shell variable that is not set must not widen a filter.
#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub struct FilterFlags {
    /// In this virtual host
    #[arg(long, value_parser = units::name)]
    vhost: Option<String>,
    /// That died in this queue: a name, or a pattern with * and ?
    #[arg(long, value_parser = units::name)]
    queue: Option<String>,
    /// Taken from this dead-letter queue: a name or a pattern
    #[arg(long, value_name = "QUEUE", value_parser = units::name)]
    taken_from: Option<String>,
    /// Any of rejected, expired, maxlen, delivery_limit, failed, unroutable
    #[arg(long, value_delimiter = ',')]
    reason: Vec<Reason>,
    /// Any of waiting, sent, review, discarded
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    /// In this group of `restante letters groups`: its id, or its whole cause
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    cause: Option<String>,
    /// With this text, in any case, in the body, the headers or the error
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    search: Option<String>,
    /// With this header, or K alone for any value. May be repeated
    #[arg(long, value_name = "K=V", value_parser = NonEmptyStringValueParser::new())]
    header: Vec<String>,
    /// That last died since this time, or within this duration
    #[arg(long, value_name = "TIME", value_parser = bound)]
    since: Option<Bound>,
    /// That last died longer ago than this duration, or before this time
    #[arg(long, value_name = "DURATION", value_parser = bound)]
    older_than: Option<Bound>,
    /// At most this many
    #[arg(long, value_name = "N", value_parser = units::limit)]
    pub limit: Option<u64>,
}

#[derive(Clone)]
enum Bound {
    /// It is counted back by the desk's clock.
    Age(String),
    /// It is read in the zone of whoever typed it.
    At(Time),
}

impl FilterFlags {
    /// Says how a time without a zone was understood.
    pub fn filter(self) -> Filter {
        let Self { vhost, queue, taken_from, reason, state, cause, search, header, since, older_than, .. } = self;
        let spell = |flag, bound| match bound {
            Bound::Age(age) => age,
            Bound::At(time) => text::echoed(flag, &time).to_string(),
        };
        let since = since.map(|bound| spell("--since", bound));
        let older_than = older_than.map(|bound| spell("--older-than", bound));
        Filter {
            vhost,
            queue,
            taken_from,
            reason,
            state,
            cause,
            search,
            header,
            since,
            older_than,
            ..Filter::default()
        }
    }
}

/// The letters that a command changes.
#[derive(clap::Args)]
pub struct BatchFlags {
    /// Letters by their ids, in place of a filter
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    #[command(flatten)]
    filter: FilterFlags,
}

impl BatchFlags {
    pub fn batch(self) -> Batch {
        Batch { limit: self.filter.limit, filter: Filter { id: self.ids, ..self.filter.filter() } }
    }
}

fn bound(text: &str) -> Result<Bound, String> {
    if spelling::duration(text).is_ok() { Ok(Bound::Age(text.into())) } else { spelling::since(text).map(Bound::At) }
}
