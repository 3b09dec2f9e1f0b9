//! The `after` of a list of scheduled messages.

use std::fmt;
use std::str::FromStr;

/// How far a list has come in each of the two places.
#[derive(Clone, Default)]
pub struct Position {
    pub broker: Option<String>,
    pub ledger: Option<(i64, i64)>,
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ledger = self.ledger.map(|(due, id)| format!("{due}-{id}"));
        write!(formatter, "{}_{}", self.broker.as_deref().unwrap_or_default(), ledger.unwrap_or_default())
    }
}

impl FromStr for Position {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (broker, ledger) = text.split_once('_').ok_or(())?;
        let numbers = |text: &str| text.split_terminator('-').map(|part| part.parse::<u64>().map_err(drop)).collect();
        let (in_broker, in_ledger): (Result<Vec<_>, ()>, _) = (numbers(broker), numbers(ledger));
        let ledger = match in_ledger?[..] {
            [] => None,
            [due, id] => Some((due as i64, id as i64)),
            _ => return Err(()),
        };
        match in_broker?.len() {
            0 | 3 => Ok(Self { broker: Some(broker.into()).filter(|_| !broker.is_empty()), ledger }),
            _ => Err(()),
        }
    }
}
