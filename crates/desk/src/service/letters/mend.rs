//! One change to many letters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use restante_analysis::field::{Draft, Mend};
use restante_analysis::message::{Difference, differences};
use restante_ledger::{Act, LetterId, Mending, Order, Rewrite, Seen, Selection};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::filter::Selected;
use super::{Batch, Filter, Letters, Plan, Verb};
use crate::{Caller, Error, Page, Result, State};

const EXAMPLES: usize = 3;
/// What is read before it is written.
const ROUND_LETTERS: usize = 4000;
const ROUND_BYTES: usize = 16 << 20;
/// What is handed out, and taken back, at one time.
const PAGE_LETTERS: usize = 200;
const PAGE_BYTES: usize = 4 << 20;
const REASONS: usize = 20;
/// Of each half of a mend's id.
const HASH_DIGITS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MendRequest {
    pub filter: Filter,
    /// Only the oldest this many.
    pub limit: Option<u64>,
    /// Each is `PATH=VALUE`. VALUE is JSON if it parses as JSON, and else text.
    #[serde(default)]
    pub set: Vec<String>,
    /// Paths.
    #[serde(default)]
    pub unset: Vec<String>,
    pub through: Option<Through>,
}

/// A change that the caller makes to each body. The desk runs nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Through {
    /// Any text that stands for the change. A letter that was mended under this name is not mended so again.
    pub name: String,
    /// New bodies for those that `/letters/mend/bodies` gave. Only these letters are touched.
    #[serde(default)]
    pub bodies: Vec<LetterBody>,
}

/// As people read it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LetterBody {
    pub id: LetterId,
    /// Null if it does not decode.
    pub body_base64: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MendPlan {
    #[serde(flatten)]
    pub plan: Plan,
    /// How many of them it would leave as they are.
    pub skipped: u64,
    pub reasons: Vec<Skipped>,
    pub examples: Vec<MendExample>,
    /// Null unless there is nothing left to change, and letters that this same request has mended are still to be sent.
    /// Then it is that mend's id.
    pub earlier_mend: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MendExample {
    pub id: LetterId,
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Mended {
    /// The letters that matched.
    pub count: u64,
    pub done: u64,
    pub skipped: u64,
    pub reasons: Vec<Skipped>,
    /// As `mend` in a filter, it selects the mended letters. The same request has the same one, so it also covers an
    /// earlier run that was cut off.
    pub mend: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Skipped {
    pub reason: String,
    pub count: u64,
}

/// Counts of skipped letters.
#[derive(Clone, Debug, Default)]
pub struct Skips(BTreeMap<String, u64>);

impl Skips {
    pub const UNCHANGED: &str = "nothing would change";
    pub const THROUGH_BEFORE: &str = "mended through this command before";
    pub const CHANGED: &str = "being sent, or changed since the count";
    pub const UNDECODED: &str = "the body does not decode";

    pub fn add(&mut self, reason: &str, count: u64) {
        let reason = if self.0.len() < REASONS || self.0.contains_key(reason) { reason } else { "other reasons" };
        if count > 0 {
            *self.0.entry(reason.chars().take(300).collect()).or_default() += count;
        }
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The most frequent first.
    pub fn list(self) -> Vec<Skipped> {
        let mut list = Vec::from_iter(self.0.into_iter().map(|(reason, count)| Skipped { reason, count }));
        list.sort_by_key(|skipped| std::cmp::Reverse(skipped.count));
        list
    }
}

/// A request that has been checked.
struct Job {
    mend: Mend,
    /// With `through`.
    bodies: Option<HashMap<LetterId, Vec<u8>>>,
    /// It has a revision.
    selection: Selection,
    count: u64,
    /// Of `count`, and not in `selection`.
    through_before: u64,
    mending: Mending,
}

#[derive(Default)]
struct Round {
    drafts: Vec<(LetterId, Draft)>,
    bytes: usize,
    /// These three go on from one round to the next.
    last: Option<LetterId>,
    seen: u64,
    skips: Skips,
}

impl MendRequest {
    /// The first half is of the change, and the second of the filter.
    fn id(&self) -> String {
        let hash = |json: serde_json::Value| {
            let sum = digest(&SHA256, json.to_string().as_bytes());
            String::from_iter(sum.as_ref()[..HASH_DIGITS / 2].iter().map(|byte| format!("{byte:02x}")))
        };
        let filter = Filter { revision: None, ..self.filter.clone() }.pairs();
        match &self.through {
            Some(through) => {
                hash(through.name.as_str().into()) + &hash(serde_json::json!([self.set, self.unset, filter]))
            }
            None => hash(serde_json::json!([self.set, self.unset])) + &hash(serde_json::json!(filter)),
        }
    }

    fn read(&self) -> Result<Mend> {
        let mend = Mend::new(&self.set, &self.unset).map_err(Error::Invalid)?;
        if mend.is_empty() && self.through.is_none() {
            return Err(Error::Invalid("name a field to set or to unset".into()));
        }
        if self.filter.state.iter().any(|state| !State::OPEN.contains(state)) {
            return Err(Error::Invalid("only letters that are waiting or in review can be mended".into()));
        }
        Ok(mend)
    }
}

impl Through {
    fn read(&self) -> Result<HashMap<LetterId, Vec<u8>>> {
        if self.bodies.len() > PAGE_LETTERS {
            return Err(Error::Invalid(format!("a request may have at most {PAGE_LETTERS} bodies")));
        }
        let read = |LetterBody { id, body_base64 }: &LetterBody| {
            let body = body_base64.as_ref().and_then(|body| BASE64_STANDARD.decode(body).ok());
            Ok((*id, body.ok_or_else(|| Error::invalid("body_base64", format!("that of letter {id} is not Base64")))?))
        };
        self.bodies.iter().map(read).collect()
    }
}

impl Job {
    /// Returns whether there are letters left to see.
    fn draft(&self, round: &mut Round, seen: &Seen) -> bool {
        let new_body = self.bodies.as_ref().and_then(|bodies| bodies.get(&seen.id));
        match self.mend.apply(seen.document, new_body.map(Vec::as_slice)) {
            _ if Some(seen.edit_revision) > self.selection.revision => round.skips.add(Skips::CHANGED, 1),
            Ok(Some(draft)) => {
                round.bytes += draft.size();
                round.drafts.push((seen.id, draft));
            }
            Ok(None) => round.skips.add(Skips::UNCHANGED, 1),
            Err(reason) => round.skips.add(&reason, 1),
        }
        (round.last, round.seen) = (Some(seen.id), round.seen + 1);
        round.seen < self.count - self.through_before
    }
}

impl Letters {
    /// With `through`, the examples are of the bodies that it has, and no other letter is tried.
    pub async fn plan_mend(&self, caller: &Caller, request: &MendRequest) -> Result<MendPlan> {
        let (plan, mut job) = self.counted(caller, request).await?;
        job.selection.ids = job.bodies.as_ref().map(|bodies| bodies.keys().copied().collect()).or(job.selection.ids);
        let (selection, mut start) = (job.selection.clone(), Round::default());
        start.skips.add(Skips::THROUGH_BEFORE, job.through_before);
        let each = move |round: &mut Round, seen: &Seen| {
            let goes_on = job.draft(round, seen);
            round.drafts.truncate(EXAMPLES);
            goes_on
        };
        let (round, mut examples) = (self.ledger.fold(selection, Order::OldestFirst, None, start, each).await?, vec![]);
        for (id, Draft { properties, body }) in round.drafts {
            let Some(entry) = self.ledger.entry(id).await? else { continue };
            let body = body.map_or_else(|| entry.message.body.clone(), |body| body.pack().into());
            let (new, queue) = (crate::Message { properties, body, ..entry.message.clone() }, entry.cause.queue);
            let differences = differences(&entry.message, &new, &self.settings.get().decoding, queue.as_deref());
            examples.push(MendExample { id, differences });
        }
        let skipped = round.skips.total();
        let earlier_mend = if skipped >= plan.count { self.earlier_mend(caller, request).await? } else { None };
        Ok(MendPlan { plan, skipped, reasons: round.skips.list(), examples, earlier_mend })
    }

    /// A mend goes on when its caller is cut off, who then has not learned its id.
    async fn earlier_mend(&self, caller: &Caller, request: &MendRequest) -> Result<Option<String>> {
        let filter = Filter { mend: Some(request.id()), ..Filter::default() };
        let selection = self.select(caller, &filter, State::OPEN).await?.selection;
        let is_left = !self.ledger.ids(selection, Order::NewestFirst, None, 1).await?.is_empty();
        Ok(filter.mend.filter(|_| is_left))
    }

    /// The next few bodies that are still to go through the caller's change.
    pub async fn bodies_to_mend(
        &self,
        caller: &Caller,
        request: &MendRequest,
        after: Option<LetterId>,
    ) -> Result<Page<LetterBody>> {
        request.read()?;
        let each = |(items, bytes): &mut (Vec<_>, usize), seen: &Seen| {
            let body = seen.document.body();
            // JSON that is not valid is just what a command may be able to mend.
            let is_readable = body.problem().is_none() || body.text().is_some();
            let body_base64 = is_readable.then(|| BASE64_STANDARD.encode(body.readable()));
            *bytes += body_base64.as_ref().map_or(0, String::len);
            items.push(LetterBody { id: seen.id, body_base64 });
            items.len() < PAGE_LETTERS && *bytes < PAGE_BYTES
        };
        let Selected { selection, causes } = self.planned(caller, request).await?;
        let (items, bytes) = self.ledger.fold(selection, Order::OldestFirst, after, Default::default(), each).await?;
        if !items.is_empty() {
            let sent = Selection { ids: Some(items.iter().map(|item| item.id).collect()), ..Selection::default() };
            let counts = self.ledger.count(sent, None).await?;
            let touched = causes.iter().filter(|cause| counts.contains_key(&cause.id)).map(|cause| &cause.key);
            let subject = format!("{}: the bodies, for a mend", request.filter.describe(&causes));
            let (audit, act) = (self.audit(), caller.act("read", subject).at_sources(touched));
            let entry = if after.is_some() { audit.recent(&act).await } else { None };
            audit.record_part(entry, act, items.len() as u64).await;
        }
        let is_full = items.len() == PAGE_LETTERS || bytes >= PAGE_BYTES;
        Ok(Page { next: items.last().filter(|_| is_full).map(|last| last.id.to_string()), items })
    }

    /// It works in many transactions, each of which mends its letters whole.
    pub async fn mend(&self, caller: &Caller, request: &MendRequest) -> Result<Mended> {
        let job = match &request.through {
            Some(through) => self.given(caller, request, through).await?,
            None => self.counted(caller, request).await?.1,
        };
        self.tasks.to_the_end(self.clone().carry_out(Arc::new(job))).await
    }

    async fn carry_out(self, job: Arc<Job>) -> Result<Mended> {
        let (mut round, mut done, mut is_full) = (Round::default(), 0, job.count > 0);
        while is_full {
            let has_room = |round: &Round| round.drafts.len() < ROUND_LETTERS && round.bytes < ROUND_BYTES;
            let (selection, reader) = (job.selection.clone(), job.clone());
            let each = move |round: &mut Round, seen: &Seen| reader.draft(round, seen) && has_room(round);
            round = self.ledger.fold(selection, Order::OldestFirst, round.last, round, each).await?;
            is_full = !has_room(&round) && round.seen < job.count;

            let (drafts, _) = (std::mem::take(&mut round.drafts), std::mem::take(&mut round.bytes));
            let rewrite = |(id, draft): (LetterId, Draft)| Rewrite {
                id,
                properties: draft.properties,
                body: draft.body.map(|body| body.pack().into()),
            };
            let rewrites = tokio::task::spawn_blocking(move || drafts.into_iter().map(rewrite).collect()).await;
            let rewrites = rewrites.map_err(|error| Error::Unavailable(error.to_string()))?;
            let (mended, damaged) = self.ledger.mend(rewrites, &job.selection, &job.mending).await?;
            done += mended;
            round.skips.add("damaged in the ledger", damaged);
        }
        round.skips.add(Skips::CHANGED, job.count.saturating_sub(done + round.skips.total()));
        let (count, mend) = (job.count, job.mending.id.clone());
        Ok(Mended { count, done, skipped: count - done, reasons: round.skips.list(), mend })
    }

    /// Counts the letters, and checks the caller's rights on all of them.
    async fn counted(&self, caller: &Caller, request: &MendRequest) -> Result<(Plan, Job)> {
        request.read()?;
        let letters = Batch { filter: request.filter.clone(), limit: request.limit };
        let (plan, mut selection, act) = self.prepare(caller, Verb::Mend, &letters).await?;
        let mut through_before = 0;
        if request.through.is_some() {
            let change = request.id()[..HASH_DIGITS].to_owned();
            selection.not_mended_by = Some(change);
            let left = self.ledger.count(selection.clone(), Some(plan.count)).await?;
            through_before = plan.count - left.values().map(|counts| counts.total()).sum::<u64>();
        }
        let job = self.job(request, &plan.revision, selection, plan.count, act).await?;
        Ok((plan, Job { through_before, ..job }))
    }

    /// For a step of `through`, which must not count all the letters again.
    async fn planned(&self, caller: &Caller, request: &MendRequest) -> Result<Selected> {
        if request.through.is_none() || request.filter.revision.is_none() || request.limit.is_some() {
            return Err(Error::Invalid("this takes `through`, the plan's revision in the filter, and no limit".into()));
        }
        let mut selected = self.select(caller, &request.filter, State::OPEN).await?;
        selected.selection.not_mended_by = Some(request.id()[..HASH_DIGITS].into());
        Ok(selected)
    }

    async fn given(&self, caller: &Caller, request: &MendRequest, through: &Through) -> Result<Job> {
        let Selected { mut selection, causes } = self.planned(caller, request).await?;
        let is_named = |id: &LetterId| selection.ids.as_ref().is_none_or(|ids| ids.contains(id));
        selection.ids = Some(through.bodies.iter().map(|body| body.id).filter(is_named).collect());
        let counts = self.ledger.count(selection.clone(), None).await?;
        for cause in causes.iter().filter(|cause| counts.contains_key(&cause.id)) {
            caller.require_write_to_queue(&cause.key.vhost, cause.key.guard())?;
        }
        let touched = causes.iter().filter(|cause| counts.contains_key(&cause.id)).map(|cause| &cause.key);
        let act = caller.act(Verb::Mend.as_str(), request.filter.describe(&causes)).at_sources(touched);
        selection.causes = Some(counts.into_keys().collect());
        let revision = request.filter.revision.as_deref().unwrap_or_default();
        self.job(request, revision, selection, through.bodies.len() as u64, act).await
    }

    async fn job(
        &self,
        request: &MendRequest,
        revision: &str,
        mut selection: Selection,
        count: u64,
        mut act: Act,
    ) -> Result<Job> {
        let (mend, bodies) = (request.read()?, request.through.as_ref().map(Through::read).transpose()?);
        let changes = bodies.iter().map(|_| "through a command".to_owned()).chain(mend.describe());
        act.subject += &format!(": {}", Vec::from_iter(changes).join(", "));
        // The revision is what shows that a letter is still as it was read, which a later one could not.
        selection.revision = selection.revision.min(Some(self.ledger.revision().await?));
        let pinned = Filter { revision: Some(revision.into()), ..Filter::default() }.pinned()?;
        let planned_at = pinned.map_or(jiff::Timestamp::MAX, |(_, at, _)| at);
        Ok(Job {
            mend,
            bodies,
            selection,
            count,
            through_before: 0,
            mending: Mending { id: request.id(), act, planned_at },
        })
    }
}
