//! What a role or a token allows, and where. `docs/rights.md` describes it for users.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Glob;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Can {
    View,
    Operate,
    Admin,
}

#[derive(Clone, Debug)]
pub struct Scope {
    pub can: Can,
    pub vhost: Glob,
    /// Also held against the exchange of a scheduled message.
    pub queues: Vec<Glob>,
}

#[derive(Clone, Debug)]
pub struct Role {
    /// From OpenID Connect, or a broker user's tags.
    pub groups: Vec<String>,
    pub users: Vec<String>,
    pub scope: Scope,
}

impl Scope {
    pub fn allows(&self, can: Can, vhost: &str, name: &str) -> bool {
        self.can >= can && self.vhost.matches(vhost) && self.queues.iter().any(|queues| queues.matches(name))
    }

    /// Like [`Self::allows`], for every name that two patterns can match.
    pub fn covers(&self, can: Can, vhosts: &str, names: &str) -> bool {
        // A `?` would match the other pattern's `*`, which stands for more than one character.
        let includes = |own: &Glob, other| own.matches(other) && !(own.as_str().contains('?') && other.contains('*'));
        self.can >= can && includes(&self.vhost, vhosts) && self.queues.iter().any(|queues| includes(queues, names))
    }
}

impl FromStr for Can {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_it = |can: &Self| can.to_string().eq_ignore_ascii_case(text.trim());
        [Self::View, Self::Operate, Self::Admin].into_iter().find(is_it).ok_or("write view, operate or admin".into())
    }
}

impl fmt::Display for Can {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::View => "view",
            Self::Operate => "operate",
            Self::Admin => "admin",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_covered_only_if_all_that_it_matches_is() {
        let scope = |queues| Scope { can: Can::Operate, vhost: Glob::new("*"), queues: vec![Glob::new(queues)] };
        for (own, other) in [("*", "*"), ("pay.*", "pay.*"), ("pay.*", "pay.e?.*"), ("pay.?", "pay.1")] {
            assert!(scope(own).covers(Can::Operate, "*", other), "{own} {other}");
            assert!(!scope(own).covers(Can::Admin, "*", other));
        }
        for (own, other) in [("pay.*", "*"), ("pay.*", "pay*"), ("pay.?", "pay.*"), ("?", "*"), ("pay.1", "pay.?")] {
            assert!(!scope(own).covers(Can::View, "*", other), "{own} {other}");
        }
    }
}
