//! The names of letters and of sends.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::database::time;

/// Before the number of a scheduled message, in its id.
pub const SCHEDULED_PREFIX: &str = "sch_";
/// Crockford's: no letter can be mistaken for a digit.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const LENGTH: usize = 13;
/// What is left of 63 bits lasts until the year 2248.
const SEQUENCE_BITS: u32 = 20;

/// Rises with the time of arrival, and so differs between ledgers too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String, example = "1m9xq4tz0c7ka")]
pub struct LetterId(pub(crate) i64);

/// It is the same only for a repeat of one send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String)]
pub struct SendId(pub(crate) i64);

impl LetterId {
    pub(crate) fn after(last: Self, now: i64) -> Self {
        let by_clock = now.clamp(0, i64::MAX >> (SEQUENCE_BITS + 1)) << SEQUENCE_BITS;
        Self(if by_clock > last.0 { by_clock + fastrand::i64(0..1 << (SEQUENCE_BITS - 1)) } else { last.0 + 1 })
    }

    /// When a desk first took the letter.
    pub fn time(self) -> Timestamp {
        time(self.0 >> SEQUENCE_BITS)
    }

    /// By more than clocks differ. Ids only rise, so such a letter would make later ones look as if they were too.
    pub fn is_from_the_future(self, now: Timestamp) -> bool {
        self.time().duration_since(now) > SignedDuration::from_mins(1)
    }
}

impl SendId {
    pub fn random() -> Self {
        Self(fastrand::i64(0..))
    }

    /// As good as random, but the same for the same id of a letter or a send.
    pub(crate) fn following(id: i64) -> Self {
        Self(fastrand::Rng::with_seed(id as u64).i64(0..))
    }
}

macro_rules! spelled {
    ($($id:ident),*) => {$(
        impl fmt::Display for $id {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.pad(&spell(self.0))
            }
        }

        impl FromStr for $id {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                read(text).map(Self).ok_or_else(|| format!("an id is {LENGTH} letters and digits, such as 1m9xq4tz0c7ka"))
            }
        }

        impl From<$id> for String {
            fn from(id: $id) -> Self {
                spell(id.0)
            }
        }

        impl TryFrom<String> for $id {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}

spelled!(LetterId, SendId);

fn spell(number: i64) -> String {
    (0..LENGTH).rev().map(|place| char::from(DIGITS[(number >> (5 * place)) as usize & 31])).collect()
}

fn read(text: &str) -> Option<i64> {
    let text = Some(text.trim()).filter(|text| text.len() == LENGTH)?;
    text.bytes().try_fold(0i64, |number, letter| {
        let digit = memchr::memchr(letter.to_ascii_lowercase(), DIGITS)?;
        number.checked_mul(32)?.checked_add(digit as i64)
    })
}
