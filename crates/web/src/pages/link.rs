//! Addresses within the site.

use std::fmt;

use axum::response::Redirect;
use restante_desk::Filter;

#[derive(Clone)]
pub struct Link {
    path: String,
    query: Vec<(&'static str, String)>,
}

/// One of several views of a page.
pub struct Tab {
    pub label: &'static str,
    pub count: Option<u64>,
    pub link: Link,
    pub is_current: bool,
}

/// The ways on from one page of a list.
pub struct Pager {
    pub back: Option<(&'static str, Link)>,
    pub next: Option<Link>,
}

impl Link {
    /// `path` must need no encoding.
    pub fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), query: Vec::new() }
    }

    pub fn filtered(path: &str, filter: &Filter) -> Self {
        Self { path: path.into(), query: filter.pairs() }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub fn with_any(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub fn redirect(&self) -> Redirect {
        Redirect::to(&self.to_string())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        write!(out, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

impl Pager {
    /// For a list that goes on after a key.
    pub fn by_key(first: Link, is_first: bool, next: Option<&String>) -> Self {
        Self {
            next: next.map(|after| first.clone().with("after", after)),
            back: (!is_first).then_some(("First page", first)),
        }
    }

    /// Pages count from 1.
    pub fn by_number(first: Link, page: u32, pages: u32) -> Self {
        Self {
            next: (page < pages).then(|| first.clone().with("page", page + 1)),
            back: (page > 1).then(|| ("Previous", first.with("page", (page - 1).min(pages.max(1))))),
        }
    }
}
