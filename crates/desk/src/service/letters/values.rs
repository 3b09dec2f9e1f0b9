//! Letters by the value of a field.

use std::collections::HashMap;

use restante_analysis::field::{Path, escape_pattern};
use restante_ledger::{Order, Seen};
use serde::{Deserialize, Serialize};

use super::{Filter, Letters};
use crate::{Caller, Error, Result, State};

/// Longer values are told apart by their beginnings.
const VALUE_BYTES: usize = 1000;
/// For all the different values, each with what its entry takes.
const MEMORY_BYTES: usize = 128 << 20;
const ENTRY_BYTES: usize = 80;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ValueGroup {
    /// As text. Null for the letters that do not have the field.
    pub value: Option<String>,
    /// A letter with several values at the path counts once for each.
    pub count: u64,
    /// As `field` in a filter, it selects these letters.
    pub filter: String,
}

#[derive(Default)]
struct Tally {
    counts: HashMap<(String, bool), u64>,
    absent: u64,
    bytes: usize,
}

impl Letters {
    /// The `limit` largest. They count the letters that are waiting or in review, unless the filter names states.
    pub async fn groups_by(&self, caller: &Caller, filter: &Filter, by: &str, limit: usize) -> Result<Vec<ValueGroup>> {
        let path: Path = by.parse().map_err(|advice| Error::invalid("path", advice))?;
        let (selection, by) = (self.select(caller, filter, State::OPEN).await?.selection, path.to_string());
        let count = move |tally: &mut Tally, seen: &Seen| {
            let mut values = Vec::from_iter(path.find(seen.document).into_iter().map(|value| {
                let text = value.text();
                (text[..text.floor_char_boundary(VALUE_BYTES)].to_owned(), text.len() > VALUE_BYTES)
            }));
            values.sort_unstable();
            values.dedup();
            tally.absent += u64::from(values.is_empty());
            for value in values {
                let bytes = value.0.len() + ENTRY_BYTES;
                let count = tally.counts.entry(value).or_default();
                (*count, tally.bytes) = (*count + 1, tally.bytes + if *count == 0 { bytes } else { 0 });
            }
            tally.bytes <= MEMORY_BYTES
        };
        let tally = self.ledger.fold(selection, Order::OldestFirst, None, Tally::default(), count).await?;
        if tally.bytes > MEMORY_BYTES {
            return Err(Error::Invalid(format!("{by} has too many different values to count; narrow the filter")));
        }
        let absent = (tally.absent > 0).then_some((None, tally.absent));
        let mut all = Vec::from_iter(tally.counts.into_iter().map(|(value, count)| (Some(value), count)).chain(absent));
        all.sort_unstable_by(|(a, many), (b, others)| others.cmp(many).then_with(|| a.cmp(b)));
        let group = |(value, count): (Option<(String, bool)>, u64)| match value {
            None => ValueGroup { value: None, count, filter: format!("{by}!=*") },
            Some((text, is_cut)) => {
                let filter = format!("{by}={}{}", escape_pattern(&text), if is_cut { "?*" } else { "" });
                ValueGroup { value: Some(text + if is_cut { "…" } else { "" }), count, filter }
            }
        };
        Ok(all.into_iter().take(limit).map(group).collect())
    }
}
