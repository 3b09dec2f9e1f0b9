//! Taking in letters that another ledger exported.

use restante_amqp::Message;

use crate::changes::Changes;
use crate::database::{storable, time, values};
use crate::error::{Error, Result};
use crate::record::Record;
use crate::{Act, CauseKey, Entry, Event, Happening, Ledger, State, damage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Imported {
    pub imported: u64,
    /// Letters whose id is in the ledger already. They are left as they are.
    pub already_there: u64,
}

impl Ledger {
    /// Takes all, or none if one of them is an error. `entries` may block. A waiting letter goes to review.
    pub async fn import(
        &self,
        entries: impl Iterator<Item = std::result::Result<Entry, String>> + Send + 'static,
        act: Act,
    ) -> Result<Imported> {
        self.change(move |changes| {
            let mut counts = Imported::default();
            for entry in entries {
                let entry = entry.map_err(Error::Refused)?;
                let id = entry.letter.id;
                if id.is_from_the_future(time(changes.now)) {
                    return Err(Error::Refused(format!("the id of letter {id} is from the future")));
                }
                if changes.transaction.number("SELECT id FROM letters WHERE id = ?1", values![id])?.is_some() {
                    counts.already_there += 1;
                } else {
                    add(changes, entry, &act.user)?;
                    counts.imported += 1;
                }
            }
            act.record(changes.transaction, counts.imported).map(|_| counts)
        })
        .await
    }
}

fn add(
    changes: &mut Changes,
    Entry { letter, cause, origin, message, original, history, .. }: Entry,
    user: &str,
) -> Result<()> {
    let optional = |text: Option<String>| text.as_deref().map(storable);
    let cause = CauseKey {
        vhost: storable(&cause.vhost),
        queue: optional(cause.queue),
        reason: cause.reason,
        text: storable(&cause.text),
        taken_from: storable(&cause.taken_from),
        unrouted: optional(cause.unrouted),
    };
    changes.adopt_id(letter.id);
    // The counts have room to rise.
    let count = |count: u32| count.min(u32::MAX / 2);
    let mut record = Record {
        state: if letter.state == State::Waiting { State::Review } else { letter.state },
        died_at: letter.died_at.as_millisecond(),
        error: optional(letter.error),
        problem: optional(letter.problem),
        framework: optional(letter.framework),
        attempts: count(letter.attempts),
        replays: count(letter.replays),
        deaths: count(letter.deaths),
        is_edited: original.is_some(),
        is_imported: true,
        damage: letter.damaged.then(|| damage::IMPORTED.into()),
        // Whoever imports it may write to its queue.
        is_source_verified: letter.source_verified && cause.queue.is_some(),
        repeat_of: letter.repeat_of,
        ..Record::new(letter.id, changes.cause(&cause)?, cause.vhost, origin)
    };
    changes.restore(&mut record, &message, original.as_ref(), &history)?;
    changes.note(&mut record, Happening::Imported { user: user.into() })?;
    changes.save(&mut record)
}

impl Changes<'_> {
    /// Stores all that belongs to a letter from another ledger, but for its row.
    pub fn restore(
        &self,
        record: &mut Record,
        message: &Message,
        original: Option<&Message>,
        history: &[Event],
    ) -> Result<()> {
        record.put_message(self.transaction, message)?;
        original.into_iter().try_for_each(|first| record.put_original(self.transaction, first))?;
        history.iter().try_for_each(|event| self.add_event(record, event))
    }
}
