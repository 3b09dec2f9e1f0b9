//! Deleting what has been kept for long enough.

use std::time::Duration;

use jiff::Timestamp;
use restante_ledger::{Act, Removal, Selection};

use crate::{Desk, State};

const ACTIVITY_AGE: Duration = Duration::from_hours(7 * 24);
/// After this long without a letter, a cause is new again.
const CAUSE_AGE: Duration = Duration::from_hours(30 * 24);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

impl Desk {
    pub(crate) async fn apply_retention(self) {
        let settings = self.settings();
        let ages = [
            (State::CLOSED, settings.keep_closed, "keep_closed"),
            (&[State::Review], settings.keep_review, "keep_review"),
        ];
        let shortest = ages.iter().filter_map(|(_, age, _)| *age).min().unwrap_or(Duration::MAX);
        loop {
            let now = self.insist(|| self.ledger().now()).await;
            let ago = |age: Duration| now.checked_sub(age).unwrap_or(Timestamp::MIN);
            for (states, age, key) in ages {
                let Some(age) = age else { continue };
                let selection =
                    Selection { states: states.into(), unchanged_since: Some(ago(age)), ..Selection::default() };
                let act =
                    Act { user: "(retention)".into(), action: "prune", subject: format!("letters older than {key}") };
                self.insist(|| self.ledger().remove(Removal::Expire, selection.clone(), u64::MAX, act.clone())).await;
            }
            self.insist(|| self.ledger().forget_activity(ago(ACTIVITY_AGE))).await;
            self.insist(|| self.ledger().forget_causes(ago(CAUSE_AGE))).await;
            tokio::time::sleep((shortest / 10).clamp(Duration::from_millis(500), LONGEST_PAUSE)).await;
        }
    }
}
