//! Working out the groups of one queue's rows, and storing those that have changed.

use std::collections::{BTreeMap, HashMap, HashSet};

use restante_analysis::cause::grouping::{self, Found};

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

struct Row {
    id: CauseId,
    text: String,
    signature: String,
    seen: u64,
    joined_to: Option<CauseId>,
    template: Option<String>,
    status: Option<String>,
    note: Option<String>,
    group: Option<CauseGroup>,
}

pub fn regroup(transaction: &dyn Transaction, source: &Source, revision: i64) -> Result<()> {
    let sql = "SELECT id, text, signature, seen, joined_to, template, status, note, group_id, group_about FROM causes
               WHERE vhost = ?1 AND queue = ?2 AND reason = ?3 AND taken_from = coalesce(?4, taken_from) ORDER BY id";
    let read = |mut row: Fields| {
        let (id, text, signature, seen) = (row.number(), row.text().into(), row.text().into(), row.count());
        let (joined_to, template) = (row.optional_number(), row.optional_text().map(Into::into));
        let [status, note] = [(); 2].map(|()| row.optional_text().map(Into::into));
        Ok(Row { id, text, signature, seen, joined_to, template, status, note, group: CauseGroup::read(&mut row) })
    };
    let Source { vhost, queue, reason, taken_from } = source;
    let rows = transaction.rows(
        sql,
        values![vhost, queue.as_deref().unwrap_or_default(), reason.as_str(), taken_from],
        read,
    )?;

    let found = learn(&rows);
    let full = found.iter().filter(|found| found.members.len() >= ROWS_OF_A_GROUP);
    let templates: HashMap<_, _> =
        full.filter_map(|it| Some((*it.members.iter().min()?, it.template.as_ref()?))).collect();
    let groups = groups(&rows, &found);
    share_statuses(transaction, &rows, &groups)?;
    for (place, (row, group)) in rows.iter().zip(groups).enumerate() {
        let template = templates.get(&place).map(serde_json::to_string).transpose()?;
        if template != row.template {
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
fn learn(rows: &[Row]) -> Vec<Found> {
    let signed: Vec<_> = (0..rows.len()).filter(|&place| !rows[place].signature.is_empty()).collect();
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
        if row.signature.is_empty() && row.text != FORGOTTEN {
            sets.join(place, *by_text.entry(&row.text).or_insert(place));
        }
    }

    let mut named = BTreeMap::new();
    // A merged cause has the text of the one that the others were merged into.
    let is_merged_into = |place: &usize| rows[*place].joined_to == Some(rows[*place].id);
    let merged_into = found.iter().filter(|found| found.members.iter().any(is_merged_into));
    for Found { members, text, made_by, .. } in merged_into.chain(found) {
        let first = sets.first(members[0]);
        named.entry(first).or_insert_with(|| CauseGroup {
            id: rows[first].id,
            text: text.clone(),
            made_by: made_by.clone(),
        });
    }
    let (lasting, forgotten): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|&place| rows[place].text != FORGOTTEN);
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
