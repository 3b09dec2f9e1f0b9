//! Finding the row for a letter, within one transaction.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, btree_map};

use restante_analysis::cause::grouping::{self, Template};

use super::FORGOTTEN;
use super::erase::digest_of;
use super::regroup::{Source, regroup};
use crate::database::{Transaction, values};
use crate::error::Result;
use crate::{CauseId, CauseKey};

/// Errors that cannot be brought together must not make every list of groups slow.
const GROUPS_OF_A_QUEUE: usize = 1000;
const ROWS_OF_A_QUEUE: usize = 3000;
pub const OTHER_CAUSES: &str = "(other errors)";

#[derive(Default)]
pub struct Placing {
    known: HashMap<CauseKey, CauseId>,
    rows: BTreeMap<CauseId, Row>,
    /// By virtual host and queue. Read only once a key turns out to have no row.
    queues: BTreeMap<(String, String), Queue>,
    /// Those to group again.
    touched: BTreeSet<Source>,
}

struct Row {
    source: Source,
    seen: u64,
    gained: u64,
}

#[derive(Default)]
struct Queue {
    /// The checksum of each row's text, which saves a query for a key that is new.
    texts: HashSet<u32>,
    rows: usize,
    groups: usize,
    templates: BTreeMap<String, Vec<Template>>,
    /// By their digests.
    erased: HashMap<String, CauseId>,
}

impl Placing {
    pub fn row(&mut self, transaction: &dyn Transaction, key: &CauseKey) -> Result<CauseId> {
        if let Some(&id) = self.known.get(key) {
            return Ok(id);
        }
        let id = match self.try_row(transaction, key, grouping::text_of)? {
            Some(id) => id,
            None => {
                let other = CauseKey { text: OTHER_CAUSES.into(), signature: String::new(), ..key.clone() };
                self.find(transaction, &other)?.map_or_else(|| self.add(transaction, &other), Ok)?
            }
        };
        self.known.insert(key.clone(), id);
        Ok(id)
    }

    /// `None` if the queue has no room for it. Once a group has all its rows, a letter that fits its template joins a
    /// row for the template, whose text is `text_of` its signature.
    pub(super) fn try_row(
        &mut self,
        transaction: &dyn Transaction,
        key: &CauseKey,
        text_of: impl Fn(&str) -> String,
    ) -> Result<Option<CauseId>> {
        if let Some(id) = self.find(transaction, key)? {
            return Ok(Some(id));
        }
        let queue = self.queue(transaction, key)?;
        let templates = queue.templates.get(key.reason.as_str());
        let general = templates.and_then(|templates| Template::generalise(templates, &key.signature));
        let has_room = queue.rows < ROWS_OF_A_QUEUE && queue.groups < GROUPS_OF_A_QUEUE;
        let Some(signature) = general else { return self.restore_or_add(transaction, key, has_room) };
        let has_room = queue.rows < ROWS_OF_A_QUEUE + GROUPS_OF_A_QUEUE;
        let general = CauseKey { text: text_of(&signature), signature, ..key.clone() };
        match self.find(transaction, &general)? {
            None => self.restore_or_add(transaction, &general, has_room),
            found => Ok(found),
        }
    }

    fn restore_or_add(
        &mut self,
        transaction: &dyn Transaction,
        key: &CauseKey,
        has_room: bool,
    ) -> Result<Option<CauseId>> {
        let erased = &mut self.queue(transaction, key)?.erased;
        let Some(id) = (!erased.is_empty()).then(|| erased.remove(&digest_of(key))).flatten() else {
            return has_room.then(|| self.add(transaction, key)).transpose();
        };
        let sql = "UPDATE causes SET text = ?2, signature = ?3 WHERE id = ?1 RETURNING seen";
        let seen = transaction.number(sql, values![id, key.text, key.signature])?.unwrap_or_default();
        self.touch(Source::of(key));
        Ok(Some(self.remember(key, id, seen as u64)))
    }

    fn find(&mut self, transaction: &dyn Transaction, key: &CauseKey) -> Result<Option<CauseId>> {
        if let Some(&id) = self.known.get(key) {
            return Ok(Some(id));
        }
        let (queue, unrouted) = (key.queue.clone().unwrap_or_default(), key.unrouted.as_deref().unwrap_or_default());
        let loaded = self.queues.get(&(key.vhost.clone(), queue.clone()));
        if loaded.is_some_and(|queue| !queue.texts.contains(&crc32fast::hash(key.text.as_bytes()))) {
            return Ok(None);
        }
        let sql = "SELECT id, seen FROM causes WHERE vhost = ?1 AND queue = ?2 AND reason = ?3 AND text = ?4
                   AND taken_from = ?5 AND unrouted = ?6 AND signature = ?7";
        let reason = key.reason.as_str();
        let row = values![key.vhost, queue, reason, key.text, key.taken_from, unrouted, key.signature];
        let found = transaction.row(sql, row, |mut row| Ok((row.number(), row.count())))?;
        Ok(found.map(|(id, seen)| self.remember(key, id, seen)))
    }

    fn add(&mut self, transaction: &dyn Transaction, key: &CauseKey) -> Result<CauseId> {
        let counted = self.queue(transaction, key)?;
        counted.texts.insert(crc32fast::hash(key.text.as_bytes()));
        (counted.rows, counted.groups) = (counted.rows + 1, counted.groups + 1);
        let (queue, unrouted) = (key.queue.as_deref().unwrap_or_default(), key.unrouted.as_deref().unwrap_or_default());
        let sql =
            "INSERT INTO causes (vhost, queue, reason, text, taken_from, unrouted, signature, first_seen, last_seen)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8) RETURNING id";
        let (reason, now) = (key.reason.as_str(), transaction.now());
        let row = values![key.vhost, queue, reason, key.text, key.taken_from, unrouted, key.signature, now];
        let id = transaction.number(sql, row)?.unwrap_or_default();
        self.touch(Source::of(key));
        Ok(self.remember(key, id, 0))
    }

    fn remember(&mut self, key: &CauseKey, id: CauseId, seen: u64) -> CauseId {
        self.known.insert(key.clone(), id);
        self.rows.entry(id).or_insert_with(|| Row { source: Source::of(key), seen, gained: 0 });
        id
    }

    fn queue(&mut self, transaction: &dyn Transaction, key: &CauseKey) -> Result<&mut Queue> {
        let place = match self.queues.entry((key.vhost.clone(), key.queue.clone().unwrap_or_default())) {
            btree_map::Entry::Occupied(known) => return Ok(known.into_mut()),
            btree_map::Entry::Vacant(place) => place,
        };
        let sql =
            "SELECT text, coalesce(group_id, id) - id, reason, template,
             CASE WHEN substr(signature, 1, 1) = '#' THEN signature END, id FROM causes WHERE vhost = ?1 AND queue = ?2";
        let (mut queue, (vhost, name)) = (Queue::default(), place.key());
        transaction.visit(sql, values![vhost, name], &mut |mut row| {
            let (text, is_first, reason, template) = (row.text(), row.number() == 0, row.text(), row.optional_text());
            queue.erased.extend(row.optional_text().map(|digest| (digest.to_owned(), row.number())));
            queue.texts.insert(crc32fast::hash(text.as_bytes()));
            queue.rows += usize::from(text != FORGOTTEN);
            queue.groups += usize::from(is_first);
            if let Some(template) = template.and_then(|json| serde_json::from_str(json).ok()) {
                queue.templates.entry(reason.into()).or_default().push(template);
            }
            Ok(true)
        })?;
        Ok(place.insert(queue))
    }

    /// A letter has come into a row that this has found. One that dies there again does not count.
    pub fn count(&mut self, id: CauseId) {
        self.rows.entry(id).and_modify(|row| row.gained += 1);
    }

    pub(super) fn touch(&mut self, source: Source) {
        self.touched.insert(source);
    }

    /// Returns whether it has grouped anything again.
    pub fn finish(mut self, transaction: &dyn Transaction, revision: i64) -> Result<bool> {
        for (id, Row { source, seen, gained }) in self.rows {
            // Past the highest weight the count tells nothing more, and a common error costs no statement.
            if gained > 0 && grouping::weight(seen) < grouping::weight(u64::MAX) {
                transaction.execute("UPDATE causes SET seen = seen + ?2 WHERE id = ?1", values![id, gained])?;
                self.touched.extend((grouping::weight(seen) != grouping::weight(seen + gained)).then_some(source));
            }
        }
        self.touched.iter().try_for_each(|source| regroup(transaction, source, revision))?;
        Ok(!self.touched.is_empty())
    }
}
