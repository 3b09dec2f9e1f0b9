//! Long lists, a page at a time.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Error, Result};

const DEFAULT_ROWS: u64 = 100;
pub const MOST_ROWS: u64 = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// From 1 to 1,000. The default is 100.
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` of the next page. Null on the last.
    pub next: Option<String>,
}

impl Paging {
    /// As many as one page can hold.
    pub fn all() -> Self {
        Self { after: None, limit: Some(MOST_ROWS) }
    }

    pub(crate) fn rows(&self) -> Result<u64> {
        let rows = Some(self.limit.unwrap_or(DEFAULT_ROWS)).filter(|rows| (1..=MOST_ROWS).contains(rows));
        rows.ok_or_else(|| Error::Invalid(format!("limit must be from 1 to {MOST_ROWS}; follow `next` for more")))
    }

    pub(crate) fn after<T: std::str::FromStr>(&self) -> Result<Option<T>> {
        let invalid = |_| Error::Invalid("after must be the `next` of the page before".into());
        self.after.as_deref().filter(|after| !after.is_empty()).map(|after| after.parse().map_err(invalid)).transpose()
    }
}

impl<T> Page<T> {
    /// For a list that is never long.
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None }
    }

    /// `items` has one more than `rows` if there are more.
    pub(crate) fn of(mut items: Vec<T>, rows: u64, key: impl Fn(&T) -> String) -> Self {
        let has_more = items.len() as u64 > rows;
        items.truncate(rows as usize);
        Self { next: items.last().filter(|_| has_more).map(key), items }
    }
}
