//! Giving signatures to the letters of a ledger that had none.
//!
//! An old row takes the signature of its oldest letter, and letters with other signatures move to new rows. Those keep
//! the old row's text, so that no two old rows share one and a selection can name exactly the letters that it did.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use restante_amqp::Message;
use restante_analysis::cause::signature;

use super::placing::OTHER_CAUSES;
use super::{CauseGroup, Placing, Source};
use crate::causes::{self, COLUMNS};
use crate::database::{Fields, Transaction, list, values};
use crate::error::Result;
use crate::{Cause, CauseId, CauseKey, LetterId};

const BATCH_ROWS: i64 = 500;

/// The letters that went from an old row to a new one, by the minute in which they came.
type Moves = BTreeMap<(CauseId, CauseId), BTreeMap<i64, i64>>;

pub fn sign_stored_letters(transaction: &dyn Transaction) -> Result<()> {
    // A damaged row is left as it is.
    let old =
        transaction.rows(&format!("SELECT {COLUMNS} FROM causes ORDER BY id"), &[], |row| Ok(causes::read(row)))?;
    let old: BTreeMap<_, _> = old.into_iter().flatten().map(|cause| (cause.id, cause)).collect();
    if old.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE counters SET revision = revision + 1 RETURNING revision";
    let revision = transaction.number(sql, &[])?.unwrap_or_default();
    let (mut signed, mut moves, mut after) = (HashSet::new(), Moves::new(), -1);
    while let letters @ [.., (last, ..)] = &read_letters(transaction, after)?[..] {
        let (mut placing, mut moved) = (Placing::default(), BTreeMap::<_, Vec<_>>::new());
        for (letter, from, signature) in letters {
            let Some(Cause { key, .. }) = old.get(from).filter(|cause| !cause.key.has_own_error()) else { continue };
            if key.text != OTHER_CAUSES && signed.insert(*from) {
                transaction
                    .execute("UPDATE causes SET signature = ?2, seen = 0 WHERE id = ?1", values![from, signature])?;
            }
            let signed = CauseKey { signature: signature.clone(), ..key.clone() };
            let to = placing.try_row(transaction, &signed, |_| key.text.clone())?.unwrap_or(*from);
            placing.count(to);
            if to != *from {
                moved.entry(to).or_default().push(*letter);
                let minute = LetterId(*letter).time().as_second() / 60;
                *moves.entry((*from, to)).or_default().entry(minute).or_default() += 1;
            }
        }
        for (to, letters) in moved {
            transaction
                .execute(&format!("UPDATE letters SET cause = ?1 WHERE id IN ({})", list(letters)), values![to])?;
        }
        placing.finish(transaction, revision)?;
        after = *last;
    }
    let mut placing = Placing::default();
    old.values().for_each(|cause| placing.touch(Source::of(&cause.key)));
    placing.finish(transaction, revision)?;

    record_former_groups(transaction, &old, &moves, revision)?;
    if !moves.is_empty() {
        causes::recount(transaction)?;
        move_history(transaction, &moves)?;
        widen_replays(transaction, &moves)?;
    }
    Ok(())
}

/// Each with its row and its signature.
fn read_letters(transaction: &dyn Transaction, after: i64) -> Result<Vec<(i64, CauseId, String)>> {
    let sql = "SELECT id, cause, error, properties, body FROM letters CROSS JOIN messages
               WHERE letter = id AND id > ?1 AND letter > ?1 AND error IS NOT NULL ORDER BY id LIMIT ?2";
    transaction.rows(sql, values![after, BATCH_ROWS], |mut row: Fields| {
        let (id, cause, error, (exchange, routing_key)) = (row.number(), row.number(), row.text(), Default::default());
        let message = Message { exchange, routing_key, properties: row.owned_bytes(), body: row.owned_bytes() };
        Ok((id, cause, signature(&message, error)))
    })
}

/// Rows with the same label were one group, and a plan may have been made of it.
fn record_former_groups(
    transaction: &dyn Transaction,
    old: &BTreeMap<CauseId, Cause>,
    moves: &Moves,
    revision: i64,
) -> Result<()> {
    transaction.execute("DELETE FROM former_groups", &[])?;
    let mut firsts = HashMap::new();
    for (from, to) in old.keys().map(|&id| (id, id)).chain(moves.keys().copied()) {
        let Cause { key, .. } = &old[&from];
        let group = CauseGroup::alone(*firsts.entry((&key.vhost, key.label(&key.text))).or_insert(from), &key.text);
        let (about, now) = (serde_json::to_string(&group)?, transaction.now());
        let row = values![to, revision, group.id, about, now];
        transaction.execute("INSERT INTO former_groups VALUES (?1, 0, ?2, ?3, ?4, ?5)", row)?;
    }
    Ok(())
}

/// The times, and each letter's first death in the charts. Its later deaths and its sends stay with the old row.
fn move_history(transaction: &dyn Transaction, moves: &Moves) -> Result<()> {
    for ((from, to), minutes) in moves {
        let sql = "UPDATE causes SET (first_seen, last_seen) =
                   (SELECT min(died_at), max(died_at) FROM letters WHERE cause = ?1) WHERE id = ?1";
        transaction.execute(sql, values![to])?;
        for (minute, letters) in minutes {
            let sql = "SELECT deaths FROM activity WHERE minute = ?1 AND cause = ?2";
            let deaths = transaction.number(sql, values![minute, from])?.unwrap_or_default().min(*letters);
            if deaths > 0 {
                let sql =
                    "UPDATE activity SET deaths = deaths - ?3, letters = letters - ?3 WHERE minute = ?1 AND cause = ?2";
                transaction.execute(sql, values![minute, from, deaths])?;
                transaction
                    .execute("INSERT INTO activity VALUES (?1, ?2, ?3, 0, 0, ?3)", values![minute, to, deaths])?;
            }
        }
    }
    Ok(())
}

fn widen_replays(transaction: &dyn Transaction, moves: &Moves) -> Result<()> {
    let sql = "SELECT id, selection FROM replays WHERE is_open = 1";
    for (id, json) in transaction.rows(sql, &[], |mut row| Ok((row.number(), row.text().to_owned())))? {
        let Ok(mut selection) = serde_json::from_str::<crate::Selection>(&json) else { continue };
        let Some(causes) = &mut selection.causes else { continue };
        let named = BTreeSet::from_iter(causes.iter().copied());
        causes.extend(moves.keys().filter(|(from, _)| named.contains(from)).map(|(_, to)| to));
        let sql = "UPDATE replays SET selection = ?2 WHERE id = ?1";
        transaction.execute(sql, values![id, serde_json::to_string(&selection)?])?;
    }
    Ok(())
}
