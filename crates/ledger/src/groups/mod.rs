//! Joining the rows of `causes` into groups.
//!
//! A letter stays in its row, so a regrouping changes no count, chart or selection. A group's id is that of its first
//! row, and every row's id leads to the group that the row is in now. A row is deleted only with its whole group.

mod erase;
mod placing;
mod regroup;
mod status;
mod upgrade;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use restante_analysis::cause::grouping::MadeBy;
use serde::{Deserialize, Serialize};

pub use self::erase::erase_unused;
pub use self::placing::Placing;
use self::regroup::Source;
pub use self::status::{CauseChange, CauseEvent, Marking, NOTE_CHARACTERS, follow_deaths};
pub use self::upgrade::sign_stored_letters;
use crate::causes::{COLUMNS, read, read_from};
use crate::database::{Fields, list, time, values};
use crate::error::Result;
use crate::{Cause, CauseId, CauseStatus, Ledger};

/// How long after a regrouping a plan from before it still finds the letters that moved.
const FORMER_GROUPS_MS: i64 = 24 * 3_600_000;
/// The text of a row that is kept only for its id.
const FORGOTTEN: &str = "(forgotten)";

/// What people see as one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CauseGroup {
    #[serde(skip)]
    pub id: CauseId,
    /// No other group of its queue and reason has the same.
    pub text: String,
    pub made_by: MadeBy,
}

impl CauseGroup {
    pub fn alone(id: CauseId, text: &str) -> Self {
        Self { id, text: text.into(), made_by: MadeBy::default() }
    }

    /// Reads `group_id` and `group_about`.
    pub(crate) fn read(row: &mut Fields) -> Option<Self> {
        let (id, about) = (row.optional_number(), row.text());
        Some(Self { id: id?, ..serde_json::from_str(about).ok()? })
    }
}

impl Ledger {
    /// Each in the group that it had at a revision. Leaves out those of which that is no longer known.
    pub async fn causes_at(&self, revision: i64) -> Result<Vec<Cause>> {
        self.read(move |transaction| {
            let sql = "SELECT cause, group_id, group_about FROM former_groups WHERE until > ?1 AND since <= ?1";
            let former =
                transaction.rows(sql, values![revision], |mut row| Ok((row.number(), CauseGroup::read(&mut row))))?;
            let mut former = HashMap::<_, _>::from_iter(former);
            let then = |mut row: Fields| {
                let cause = read_from(&mut row)?;
                Ok(match row.number() <= revision {
                    true => Some(cause),
                    false => former.remove(&cause.id).flatten().map(|group| Cause { group, ..cause }),
                })
            };
            let causes =
                transaction.rows(&format!("SELECT {COLUMNS}, grouped_at FROM causes ORDER BY id"), &[], then)?;
            Ok(causes.into_iter().flatten().collect())
        })
        .await
    }

    /// Erases the text of each row that has no letters and was last seen before then, and forgets a group that has
    /// only such rows. A cause with a status, a note or a merge stays. It does nothing during an import, which may be about to use any.
    pub async fn forget_causes(&self, before: Timestamp) -> Result<()> {
        self.change(move |changes| {
            let transaction = changes.transaction;
            let sql = "DELETE FROM former_groups WHERE ended_at < ?1";
            transaction.execute(sql, values![changes.now - FORMER_GROUPS_MS])?;
            let sql = format!(
                "SELECT {COLUMNS} FROM causes WHERE last_seen < ?1 AND waiting + sent + review + discarded = 0
                 AND text <> ?2 AND note IS NULL AND joined_to IS NULL
                 AND NOT EXISTS (SELECT 1 FROM imports WHERE finished IS NULL)"
            );
            let mut unused = BTreeMap::<_, Vec<_>>::new();
            let mut causes = transaction.rows(&sql, values![before.as_millisecond(), FORGOTTEN], read)?;
            causes.retain(|cause| cause.status(time(changes.now)) == CauseStatus::Open);
            for cause in causes {
                changes.placing.touch(Source::of(&cause.key));
                unused.entry(cause.group.id).or_default().push(cause.id);
            }
            for (group, ids) in unused {
                let ids = list(ids);
                let sql =
                    format!("SELECT min(id) FROM causes WHERE group_id = ?1 AND id NOT IN ({ids}) AND text <> ?2");
                let lasting = transaction.number(&sql, values![group, FORGOTTEN])?;
                transaction.execute(&format!("DELETE FROM former_groups WHERE cause IN ({ids})"), &[])?;
                let erased = format!("id IN ({ids}) OR (group_id = ?1 AND text = ?2)");
                match lasting {
                    None => {
                        let sql =
                            format!("DELETE FROM cause_events WHERE cause IN (SELECT id FROM causes WHERE {erased})");
                        transaction.execute(&sql, values![group, FORGOTTEN])?;
                        transaction.execute(&format!("DELETE FROM causes WHERE {erased}"), values![group, FORGOTTEN])
                    }
                    Some(lasting) => transaction.execute(
                        &format!("UPDATE causes SET text = ?2, signature = '', joined_to = ?3 WHERE {erased}"),
                        values![group, FORGOTTEN, lasting],
                    ),
                }?;
            }
            Ok(())
        })
        .await
    }
}
