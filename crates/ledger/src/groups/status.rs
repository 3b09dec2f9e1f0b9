//! What people say of a cause: its status, its note, and that several are one.
//!
//! Every row of a group holds the same status and note, so both parts keep them when the group is split.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use restante_analysis::wording;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::causes::{COLUMNS, read};
use crate::changes::{Changes, Tally};
use crate::database::{Transaction, list, millis, storable, time, values};
use crate::error::{Error, Result};
use crate::{Act, Actor, Cause, CauseId, CauseStatus, Ledger};

/// A mute with no end of its own ends at this many times the letters of the cause's busiest hour.
const GROWTH: u64 = 10;
const HOUR_MINUTES: i64 = 60;
const HISTORY_EVENTS: i64 = 100;
pub const NOTE_CHARACTERS: usize = 2000;
const OF_GROUP: &str = "(group_id = ?1 OR id = ?1)";

/// A status as it was set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marking {
    pub status: CauseStatus,
    /// The id that its group had then.
    pub cause: CauseId,
    pub since: Timestamp,
    /// A mute ends at this time, or else once an hour has brought `letters_an_hour`.
    pub until: Option<Timestamp>,
    pub letters_an_hour: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum CauseChange {
    /// An empty one removes the note.
    Note(String),
    /// For a time, or until it grows tenfold.
    Mute(Option<Duration>),
    Fixed,
    Reopen,
    /// These causes join it, and take its status.
    Merge(Vec<CauseId>),
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CauseEvent {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub user: String,
    /// `note`, `mute`, `fixed`, `reopen`, `merge` or `regress`.
    pub action: String,
    /// The note, how long a mute lasts, what was merged, or why the desk changed the status.
    pub detail: String,
}

impl Cause {
    /// `None` if it has never had a status, or its mute has run out.
    pub fn marking_at(&self, now: Timestamp) -> Option<&Marking> {
        self.marking.as_ref().filter(|marking| marking.until.is_none_or(|until| now < until))
    }

    pub fn status(&self, now: Timestamp) -> CauseStatus {
        self.marking_at(now).map_or(CauseStatus::Open, |marking| marking.status)
    }
}

impl Marking {
    fn new(status: CauseStatus, cause: CauseId, now: i64) -> Self {
        Self { status, cause, since: time(now), until: None, letters_an_hour: None }
    }

    pub(crate) fn read(json: Option<&str>) -> Option<Self> {
        serde_json::from_str(json?).ok()
    }

    fn store(&self, transaction: &dyn Transaction, group: CauseId) -> Result<()> {
        let sql = format!("UPDATE causes SET status = ?2 WHERE {OF_GROUP}");
        transaction.execute(&sql, values![group, serde_json::to_string(self)?])
    }
}

impl Ledger {
    /// `id` is that of any of its rows. `user` is an [`Actor`], as text.
    pub async fn change_cause(&self, id: CauseId, change: CauseChange, user: String) -> Result<()> {
        self.change(move |changes| {
            let (transaction, cause) = (changes.transaction, load(changes.transaction, id)?);
            let group = cause.group.id;
            let marking = |status| Marking::new(status, group, transaction.now());
            let (action, detail) = match change {
                CauseChange::Note(text) => {
                    let (sql, text) = (format!("UPDATE causes SET note = ?2 WHERE {OF_GROUP}"), storable(&text));
                    transaction.execute(&sql, values![group, Some(&text).filter(|text| !text.is_empty())])?;
                    ("note", text)
                }
                CauseChange::Mute(Some(period)) => {
                    let until = Some(time(changes.now + millis(period)));
                    Marking { until, ..marking(CauseStatus::Muted) }.store(transaction, group)?;
                    ("mute", format!("for {}", wording::duration(period)))
                }
                CauseChange::Mute(None) => {
                    let limit = tenfold(transaction, &rows_of(transaction, group)?)?;
                    Marking { letters_an_hour: Some(limit), ..marking(CauseStatus::Muted) }
                        .store(transaction, group)?;
                    ("mute", format!("until an hour brings {}", wording::count(limit, "letter")))
                }
                CauseChange::Fixed => {
                    marking(CauseStatus::Fixed).store(transaction, group).map(|()| ("fixed", String::new()))?
                }
                CauseChange::Reopen => {
                    marking(CauseStatus::Open).store(transaction, group).map(|()| ("reopen", String::new()))?
                }
                CauseChange::Merge(others) => ("merge", merge(changes, &cause, &others)?),
            };
            // It raises the revision, by which the alerts notice a change.
            changes.tally(id);
            record(transaction, &cause, user, action, &detail)
        })
        .await
    }

    /// The latest events of a group's rows, oldest first.
    pub async fn cause_history(&self, rows: Vec<CauseId>) -> Result<Vec<CauseEvent>> {
        self.read(move |transaction| history(transaction, rows)).await
    }

    /// Causes have other ids there. A row that has a status, a note or a merge there already stays as it is.
    pub(crate) async fn copy_statuses(&self, target: &Self) -> Result<()> {
        let marked = self.read(|transaction| {
            let sql = format!(
                "SELECT coalesce(joined_to, CASE WHEN signature LIKE '#%' THEN group_id END), {COLUMNS}
                 FROM causes WHERE text <> ?1
                 AND (status IS NOT NULL OR note IS NOT NULL OR joined_to IS NOT NULL) ORDER BY id"
            );
            let rows =
                transaction.rows(&sql, values![super::FORGOTTEN], |mut row| Ok((row.optional_number(), read(row)?)))?;
            let with_history =
                |(joined_to, cause): (_, Cause)| Ok((joined_to, history(transaction, [cause.id])?, cause));
            rows.into_iter().map(with_history).collect::<Result<Vec<_>>>()
        });
        let marked = marked.await?;
        let copy = target.change(move |changes| {
            let (transaction, mut ids) = (changes.transaction, HashMap::new());
            for (_, _, cause) in &marked {
                ids.insert(cause.id, changes.cause(&cause.key)?);
                changes.placing.touch(Source::of(&cause.key));
            }
            for (joined_to, events, Cause { id, marking, note, .. }) in marked {
                let (id, joined_to) = (ids[&id], joined_to.and_then(|id| ids.get(&id)));
                let marking = marking.map(|it| Marking { cause: ids.get(&it.cause).copied().unwrap_or(id), ..it });
                let status = marking.as_ref().map(serde_json::to_string).transpose()?;
                let sql = "UPDATE causes SET status = ?2, note = ?3, joined_to = ?4
                           WHERE id = ?1 AND status IS NULL AND note IS NULL AND joined_to IS NULL RETURNING id";
                if transaction.number(sql, values![id, status, note, joined_to])?.is_some() {
                    events.iter().try_for_each(|event| add_event(transaction, id, event))?;
                }
            }
            Ok(())
        });
        copy.await
    }
}

/// Ends the statuses that these deaths have overtaken. The rows must be in their groups by now.
pub fn follow_deaths(transaction: &dyn Transaction, tallies: &BTreeMap<CauseId, Tally>) -> Result<()> {
    let died =
        Vec::from_iter(tallies.iter().filter_map(|(&id, it)| (it.died_at.is_some() || it.letters > 0).then_some(id)));
    if died.is_empty() {
        return Ok(());
    }
    let sql = format!("SELECT {COLUMNS} FROM causes WHERE status IS NOT NULL AND id IN ({})", list(died));
    let mut causes = transaction.rows(&sql, &[], read)?;
    // Of each group, the row with the latest death.
    causes.sort_by_key(|cause| (cause.group.id, std::cmp::Reverse(tallies[&cause.id].died_at)));
    causes.dedup_by_key(|cause| cause.group.id);
    for cause in causes {
        let (Some(marking), group) = (&cause.marking, cause.group.id) else { continue };
        let (status, action, why) = match (marking.status, marking.letters_an_hour) {
            // A broker tells the time of a death in whole seconds.
            (CauseStatus::Fixed, _) if tallies[&cause.id].died_at >= Some(marking.since.as_second() * 1000) => {
                (CauseStatus::Regressed, "regress", "a letter died of it after it was marked fixed".into())
            }
            (CauseStatus::Muted, Some(limit)) if letters_of_last_hour(transaction, group)? >= limit => {
                (CauseStatus::Open, "reopen", format!("it grew to {} in an hour", wording::count(limit, "letter")))
            }
            _ => continue,
        };
        Marking::new(status, group, transaction.now()).store(transaction, group)?;
        record(transaction, &cause, Actor::Desk.to_string(), action, &why)?;
    }
    Ok(())
}

/// For rows that have become one group: the status that was set last, and all the notes.
pub(super) fn combine<'a>(
    rows: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)> + Clone,
) -> (Option<&'a str>, Option<String>) {
    let (mut statuses, mut notes) = (Vec::from_iter(rows.clone().filter_map(|(status, _)| status)), Vec::new());
    statuses.dedup();
    let status = statuses.into_iter().max_by_key(|json| Marking::read(Some(json)).map(|it| (it.since, it.status)));
    for note in rows.filter_map(|(_, note)| note) {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    (status, (!notes.is_empty()).then(|| notes.join("\n").chars().take(NOTE_CHARACTERS).collect()))
}

/// Returns what it has merged, for people.
fn merge(changes: &mut Changes, into: &Cause, others: &[CauseId]) -> Result<String> {
    let (transaction, mut merged) = (changes.transaction, BTreeMap::new());
    let mut rows = rows_of(transaction, into.group.id)?;
    for &id in others {
        let other = load(transaction, id)?;
        if Source::of(&other.key) != Source::of(&into.key) {
            let place = |Cause { key, .. }: &Cause| format!("'{}' in virtual host '{}'", key.label(""), key.vhost);
            return Err(Error::Refused(format!(
                "only causes with the same queue and reason can be merged; {} is {}, and {id} is {}",
                into.id,
                place(into),
                place(&other)
            )));
        }
        if other.group.id != into.group.id && merged.insert(other.group.id, other.group.text).is_none() {
            rows.extend(rows_of(transaction, other.group.id)?);
        }
    }
    if merged.is_empty() {
        return Err(Error::Refused(format!("these are one cause already, with the id {}", into.group.id)));
    }
    let mut marking = into.marking.clone();
    if let Some(Marking { letters_an_hour: Some(limit), .. }) = &mut marking {
        *limit = tenfold(transaction, &rows)?.max(*limit);
    }
    let status = marking.as_ref().map(serde_json::to_string).transpose()?;
    // Every row, so that none leaves when the grouping learns more.
    let sql = format!("UPDATE causes SET joined_to = ?1, status = ?2 WHERE id IN ({})", list(rows));
    transaction.execute(&sql, values![into.group.id, status])?;
    changes.placing.touch(Source::of(&into.key));
    Ok(Vec::from_iter(merged.iter().map(|(id, text)| format!("cause {id}: {text}"))).join("\n"))
}

fn load(transaction: &dyn Transaction, id: CauseId) -> Result<Cause> {
    let found = transaction.row(&format!("SELECT {COLUMNS} FROM causes WHERE id = ?1"), values![id], read)?;
    found.ok_or_else(|| Error::Refused(format!("cause {id} has just been forgotten")))
}

fn rows_of(transaction: &dyn Transaction, group: CauseId) -> Result<Vec<CauseId>> {
    transaction.rows(&format!("SELECT id FROM causes WHERE {OF_GROUP}"), values![group], |mut row| Ok(row.number()))
}

/// Measured by the hour and not in all, or a steady trickle would end its own mute.
fn tenfold(transaction: &dyn Transaction, rows: &[CauseId]) -> Result<u64> {
    let sql = format!(
        "SELECT CAST(max(letters) AS BIGINT) FROM (
            SELECT sum(letters) OVER (ORDER BY minute RANGE {} PRECEDING) AS letters FROM activity WHERE cause IN ({})
         ) AS hours",
        HOUR_MINUTES - 1,
        list(rows.iter().copied())
    );
    Ok(GROWTH * transaction.number(&sql, &[])?.unwrap_or_default().max(1) as u64)
}

fn letters_of_last_hour(transaction: &dyn Transaction, group: CauseId) -> Result<u64> {
    let sql = format!(
        "SELECT CAST(sum(letters) AS BIGINT) FROM activity
         WHERE minute > ?2 AND cause IN (SELECT id FROM causes WHERE {OF_GROUP})"
    );
    let letters = transaction.number(&sql, values![group, transaction.now() / 60_000 - HOUR_MINUTES])?;
    Ok(letters.unwrap_or_default().max(0) as u64)
}

/// In its history, and without the detail in the audit trail, which is kept for good.
fn record(
    transaction: &dyn Transaction,
    cause: &Cause,
    user: String,
    action: &'static str,
    detail: &str,
) -> Result<()> {
    let event = CauseEvent { time: time(transaction.now()), user, action: action.into(), detail: detail.into() };
    add_event(transaction, cause.group.id, &event)?;
    let sql = "DELETE FROM cause_events WHERE cause = ?1
               AND id <= (SELECT id FROM cause_events WHERE cause = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
    transaction.execute(sql, values![cause.group.id, HISTORY_EVENTS])?;
    let subject = format!("cause {}, {}", cause.group.id, cause.key.label(""));
    Act::new(event.user, action, subject).at_sources([&cause.key]).record(transaction, 1).map(drop)
}

fn add_event(transaction: &dyn Transaction, cause: CauseId, event: &CauseEvent) -> Result<()> {
    let sql = "INSERT INTO cause_events (cause, at, actor, action, detail) VALUES (?1, ?2, ?3, ?4, ?5)";
    let CauseEvent { time, user, action, detail } = event;
    transaction.execute(sql, values![cause, time.as_millisecond(), storable(user), action, detail])
}

fn history(transaction: &dyn Transaction, rows: impl IntoIterator<Item = CauseId>) -> Result<Vec<CauseEvent>> {
    let sql = format!(
        "SELECT at, actor, action, detail FROM cause_events WHERE cause IN ({}) ORDER BY at DESC, id DESC LIMIT ?1",
        list(rows)
    );
    let events = transaction.rows(&sql, values![HISTORY_EVENTS], |mut row| {
        let (time, [user, action, detail]) = (row.time(), [(); 3].map(|()| row.text().to_owned()));
        Ok(CauseEvent { time, user, action, detail })
    })?;
    Ok(events.into_iter().rev().collect())
}
