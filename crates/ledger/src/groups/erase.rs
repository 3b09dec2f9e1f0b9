//! Erasing the wordings of errors that no letter has any more.
//!
//! The row stays, with its id, counts and status, and with a digest of its key for a signature. By that the same error
//! finds the row again, and is no new cause. One row of a group that goes on keeps what the group's letters had in common.

use std::collections::{BTreeMap, HashMap, HashSet};

use ring::digest::{SHA256, digest};

use super::FORGOTTEN;
use super::placing::OTHER_CAUSES;
use super::regroup::{Row, Source, learn, load, regroup};
use crate::causes::{COLUMNS, read};
use crate::changes::Changes;
use crate::database::{Transaction, time, values};
use crate::error::Result;
use crate::{Cause, CauseKey, CauseStatus};

/// The text of an erased row that keeps nothing.
pub const ERASED: &str = "(erased)";
const IS_UNUSED: &str = "waiting + sent + review + discarded = 0";

pub fn digest_of(key: &CauseKey) -> String {
    let parts = serde_json::json!([key.reason.as_str(), key.text, key.signature, key.taken_from, key.unrouted]);
    let sum = digest(&SHA256, parts.to_string().as_bytes());
    format!("#{:032x}", u128::from_be_bytes(sum.as_ref().first_chunk().copied().unwrap_or_default()))
}

/// No real signature begins like a digest.
pub fn is_digest(signature: &str) -> bool {
    signature.starts_with('#')
}

/// Returns whether it has erased anything. It does nothing during an import, whose letters are not counted yet.
pub fn erase_unused(changes: &mut Changes) -> Result<bool> {
    let (transaction, mut by_source, mut has_erased) = (changes.transaction, BTreeMap::<_, Vec<_>>::new(), false);
    let sql = format!(
        "SELECT {COLUMNS} FROM causes WHERE {IS_UNUSED} AND text NOT IN (?1, ?2, ?3) AND (text <> '' OR signature <> '')
         AND NOT EXISTS (SELECT 1 FROM imports WHERE finished IS NULL) ORDER BY id"
    );
    // A damaged row is left as it is.
    let unused = transaction.rows(&sql, values![ERASED, FORGOTTEN, OTHER_CAUSES], |row| Ok(read(row)))?;
    unused.into_iter().flatten().for_each(|cause| by_source.entry(Source::of(&cause.key)).or_default().push(cause));
    for (source, unused) in by_source {
        if erase_rows(transaction, &load(transaction, &source)?, &unused)? {
            regroup(transaction, &source, changes.revision)?;
            // It raises the revision, by which the alerts notice a change.
            changes.tally(unused[0].id);
            has_erased = true;
        }
    }
    if has_erased {
        let unused = format!("SELECT id FROM causes WHERE {IS_UNUSED}");
        transaction.execute(&format!("DELETE FROM former_groups WHERE cause IN ({unused})"), &[])?;
        // A merge has recorded the texts of the causes that it joined.
        let sql = "UPDATE cause_events SET detail = '' WHERE action = 'merge' AND cause IN (SELECT id FROM causes
                   WHERE group_id IN (SELECT group_id FROM causes WHERE signature LIKE '#%'))";
        transaction.execute(sql, &[])?;
    }
    Ok(has_erased)
}

fn erase_rows(transaction: &dyn Transaction, rows: &[Row], unused: &[Cause]) -> Result<bool> {
    let groups = |is: fn(&Row) -> bool| {
        HashSet::<_>::from_iter(rows.iter().filter(|row| is(row)).filter_map(|row| Some(row.group.as_ref()?.id)))
    };
    let (in_use, merged) =
        (groups(|row| row.letters > 0), groups(|row| row.joined_to.is_some() && row.text != FORGOTTEN));
    let found = if unused.iter().all(|cause| is_digest(&cause.key.signature)) { Vec::new() } else { learn(rows) };
    let members = found.iter().flat_map(|found| found.members.iter().map(move |&place| (rows[place].id, found)));
    let (found, mut kept, mut has_erased) = (HashMap::<_, _>::from_iter(members), HashSet::new(), false);
    for cause @ Cause { id, key, group, .. } in unused {
        let is_marked = cause.status(time(transaction.now())) != CauseStatus::Open
            || cause.note.is_some()
            || merged.contains(&group.id);
        let goes_on = is_marked || in_use.contains(&group.id);
        let (text, signature, template) = if is_digest(&key.signature) {
            if is_marked || (goes_on && rows.iter().any(|row| row.id == *id && row.template.is_some())) {
                continue;
            }
            (ERASED, key.signature.clone(), None)
        } else {
            let text = found.get(id).map_or(key.text.as_str(), |found| &found.text);
            let template = found.get(id).and_then(|found| found.template.as_ref());
            let is_needed = (goes_on && template.is_some()) || (is_marked && group.text.starts_with(text));
            let keeps = is_needed && kept.insert((group.id, text));
            (if keeps { text } else { ERASED }, digest_of(key), template.filter(|_| keeps))
        };
        let sql = "UPDATE causes SET text = ?2, signature = ?3, template = ?4 WHERE id = ?1";
        transaction.execute(sql, values![id, text, signature, template.map(serde_json::to_string).transpose()?])?;
        has_erased = true;
    }
    Ok(has_erased)
}
