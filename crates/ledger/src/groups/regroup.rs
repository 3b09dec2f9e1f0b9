//! Working out the groups of one queue's rows, and storing those that have changed.

use std::collections::{BTreeMap, HashMap, HashSet};

use restante_analysis::cause::grouping::{self, Found};

use super::erase::{ERASED, is_digest};
use super::{CauseGroup, FORGOTTEN, status};
use crate::database::{Fields, Transaction, values};
use crate::error::Result;
use crate::{CauseId, CauseKey, Reason};

/// A group keeps this many signatures, so that it can be split if one of them turns out to repeat.
const ROWS_OF_A_GROUP: usize = 64;

/// No group reaches beyond one of these.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    vhost: String,
    queue: Option<String>,
    reason: Reason,
    /// It stands in for an unknown queue.
    taken_from: Option<String>,
}

impl Source {
    pub fn of(CauseKey { vhost, queue, reason, taken_from, .. }: &CauseKey) -> Self {
        let taken_from = queue.is_none().then(|| taken_from.clone());
        Self { vhost: vhost.clone(), queue: queue.clone(), reason: *reason, taken_from }
    }
}

pub struct Row {
    pub id: CauseId,
    pub text: String,
    signature: String,
    seen: u64,
    pub letters: u64,
    pub joined_to: Option<CauseId>,
    pub template: Option<String>,
    status: Option<String>,
    note: Option<String>,
    pub group: Option<CauseGroup>,
}

impl Row {
    fn is_signed(&self) -> bool {
        !self.signature.is_empty() && !is_digest(&self.signature)
    }

    fn has_text(&self) -> bool {
        self.text != FORGOTTEN && self.text != ERASED
    }
}

pub fn load(transaction: &dyn Transaction, source: &Source) -> Result<Vec<Row>> {
    let sql =
        "SELECT id, text, signature, seen, waiting + sent + review + discarded, joined_to, template, status, note,
               group_id, group_about FROM causes
               WHERE vhost = ?1 AND queue = ?2 AND reason = ?3 AND taken_from = coalesce(?4, taken_from) ORDER BY id";
    let read = |mut row: Fields| {
        let (id, text, signature, seen) = (row.number(), row.text().into(), row.text().into(), row.count());
        let (letters, joined_to, template) = (row.count(), row.optional_number(), row.optional_text().map(Into::into));
        let [status, note] = [(); 2].map(|()| row.optional_text().map(Into::into));
        Ok(Row {
            id,
            text,
            signature,
            seen,
            letters,
            joined_to,
            template,
            status,
            note,
            group: CauseGroup::read(&mut row),
        })
    };
    let Source { vhost, queue, reason, taken_from } = source;
    transaction.rows(sql, values![vhost, queue.as_deref().unwrap_or_default(), reason.as_str(), taken_from], read)
}

pub fn regroup(transaction: &dyn Transaction, source: &Source, revision: i64) -> Result<()> {
    let rows = load(transaction, source)?;
    let found = learn(&rows);
    let full = found.iter().filter(|found| found.members.len() >= ROWS_OF_A_GROUP);
    let templates: HashMap<_, _> =
        full.filter_map(|it| Some((*it.members.iter().min()?, it.template.as_ref()?))).collect();
    let groups = groups(&rows, &found);
    share_statuses(transaction, &rows, &groups)?;
    for (place, (row, group)) in rows.iter().zip(groups).enumerate() {
        let template = templates.get(&place).map(serde_json::to_string).transpose()?;
        if template != row.template && !is_digest(&row.signature) {
            transaction.execute("UPDATE causes SET template = ?2 WHERE id = ?1", values![row.id, template])?;
        }
        if row.group.as_ref() == Some(&group) {
            continue;
        }
        if row.group.is_some() {
            let sql = "INSERT INTO former_groups SELECT id, grouped_at, ?2, group_id, group_about, ?3 FROM causes WHERE id = ?1";
            transaction.execute(sql, values![row.id, revision, transaction.now()])?;
        }
        let sql = "UPDATE causes SET group_id = ?2, group_about = ?3, grouped_at = ?4 WHERE id = ?1";
        transaction.execute(sql, values![row.id, group.id, serde_json::to_string(&group)?, revision])?;
    }
    Ok(())
}

/// Gives the rows of each group one status and one note.
fn share_statuses(transaction: &dyn Transaction, rows: &[Row], groups: &[CauseGroup]) -> Result<()> {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    rows.iter().zip(groups).for_each(|(row, group)| by_group.entry(group.id).or_default().push(row));
    for rows in by_group.values() {
        let (status, note) = status::combine(rows.iter().map(|row| (row.status.as_deref(), row.note.as_deref())));
        for row in rows.iter().filter(|row| row.status.as_deref() != status || row.note != note) {
            transaction
                .execute("UPDATE causes SET status = ?2, note = ?3 WHERE id = ?1", values![row.id, status, note])?;
        }
    }
    Ok(())
}

/// What the signatures tell, with places in `rows` as the members.
pub fn learn(rows: &[Row]) -> Vec<Found> {
    let signed: Vec<_> = (0..rows.len()).filter(|&place| rows[place].is_signed()).collect();
    let weighed = Vec::from_iter(signed.iter().map(|&place| (rows[place].signature.as_str(), rows[place].seen)));
    let mut found = grouping::group(&weighed);
    found.iter_mut().flat_map(|found| &mut found.members).for_each(|member| *member = signed[*member]);
    found
}

/// The group of each row.
fn groups(rows: &[Row], found: &[Found]) -> Vec<CauseGroup> {
    let mut sets = Sets((0..rows.len()).collect());
    let mut by_text = HashMap::new();
    for found in found {
        found.members.iter().for_each(|&member| sets.join(member, found.members[0]));
        by_text.entry(found.text.as_str()).or_insert(found.members[0]);
    }
    for (place, row) in rows.iter().enumerate() {
        if let Some(Ok(other)) = row.joined_to.map(|id| rows.binary_search_by_key(&id, |row| row.id)) {
            sets.join(place, other);
        }
        if !row.is_signed() && row.has_text() {
            sets.join(place, *by_text.entry(&row.text).or_insert(place));
        }
    }
    keep_erased_together(rows, &mut sets);

    let mut named = BTreeMap::new();
    // A merged cause has the text of the one that the others were merged into.
    let is_merged_into = |place: &usize| rows[*place].joined_to == Some(rows[*place].id);
    let merged_into = found.iter().filter(|found| found.members.iter().any(is_merged_into));
    let learned = |found: &Found| (found.members[0], found.text.clone(), found.made_by.clone());
    // An erased row has the text that was learned while there was more to learn from.
    let kept = (0..rows.len()).filter(|&place| is_digest(&rows[place].signature) && rows[place].has_text());
    let kept = kept.map(|place| {
        let made_by = rows[place].group.as_ref().map(|group| group.made_by.clone());
        (place, rows[place].text.clone(), made_by.unwrap_or_default())
    });
    let chosen = kept.clone().filter(|(place, ..)| is_merged_into(place)).chain(merged_into.map(learned));
    for (place, text, made_by) in chosen.chain(kept).chain(found.iter().map(learned)) {
        let first = sets.first(place);
        named.entry(first).or_insert(CauseGroup { id: rows[first].id, text, made_by });
    }
    let (lasting, forgotten): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|&place| rows[place].has_text());
    for place in lasting.iter().copied().filter(is_merged_into).chain(lasting.iter().copied()).chain(forgotten) {
        let first = sets.first(place);
        named.entry(first).or_insert_with(|| CauseGroup::alone(rows[first].id, &rows[place].text));
    }
    let mut texts = HashSet::new();
    for group in named.values_mut().filter(|group| !texts.insert(group.text.clone())) {
        group.text = grouping::shortened(&group.text, &format!(" (cause {})", group.id));
    }
    (0..rows.len()).map(|place| named[&sets.first(place)].clone()).collect()
}

/// An erased row stays with the first other row of its group. If it has a template, the others all stay too, for what
/// showed that they belong together is gone.
fn keep_erased_together(rows: &[Row], sets: &mut Sets) {
    let grouped = rows.iter().enumerate().filter_map(|(place, row)| Some((place, row, row.group.as_ref()?.id)));
    let (erased, others): (Vec<_>, Vec<_>) = grouped.partition(|(_, row, _)| is_digest(&row.signature));
    let held = HashSet::<_>::from_iter(erased.iter().filter(|(_, row, _)| row.template.is_some()).map(|it| it.2));
    let mut firsts = HashMap::new();
    for &(place, row, group) in others.iter().chain(&erased) {
        let first = *firsts.entry(group).or_insert(place);
        if is_digest(&row.signature) || held.contains(&group) {
            sets.join(place, first);
        }
    }
}

/// Disjoint sets of places, each known by its lowest.
struct Sets(Vec<usize>);

impl Sets {
    fn first(&mut self, mut place: usize) -> usize {
        while self.0[place] != place {
            self.0[place] = self.0[self.0[place]];
            place = self.0[place];
        }
        place
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.first(one), self.first(other));
        self.0[one.max(other)] = one.min(other);
    }
}
