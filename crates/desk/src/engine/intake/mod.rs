//! Which queues the desk takes from. Each gets a `consumer`, which reads `letters`, `notes` or `scheduled` messages.

mod consumer;
mod letters;
mod notes;
mod progress;
mod scheduled;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use restante_amqp::client::Budget;
use restante_analysis::own::{DEAD_LETTERS, ERROR_NOTES, INTAKE_PREFIX, OWN_PREFIX, UNROUTED_QUEUE};
use restante_analysis::topology::Unfit;
use restante_ledger::Watched;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use self::consumer::{Consumer, Shared};
pub use self::consumer::{PREFETCH, replay_command};
pub use self::letters::read_dumped;
use self::progress::{Phase, Progress};
use super::inventory::Seen;
use super::{Committer, Context, INTAKE_BYTES, Inventory, Upkeep};
use crate::Settings;
use crate::lock::Lock;

/// Further queues are passed over.
const MOST_QUEUES: usize = 20_000;
/// How many queues are subscribed to, or asked about, at a time.
const AT_ONCE: usize = 16;
const GLANCE: Duration = Duration::from_millis(20);

/// A virtual host and a queue.
type Key = (String, String);

fn holds_letters(queue: &str) -> bool {
    !queue.starts_with(INTAKE_PREFIX) && queue != ERROR_NOTES
}

/// A queue whose letters the desk takes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TakenQueue {
    pub vhost: String,
    pub queue: String,
    /// Whether the desk is consuming from it now.
    pub consuming: bool,
    /// Deliveries that are being stored.
    pub in_hand: u64,
    /// How many letters went to review because they were there before the watch began.
    #[serde(default)]
    pub already_waiting: u64,
}

/// A queue that a watch covers, and that the desk leaves alone.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PassedOver {
    pub vhost: String,
    pub queue: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Nothing,
    /// The desk's own queues, as far as they exist.
    Own,
    All,
}

#[derive(Default)]
struct Chosen {
    consumers: BTreeMap<Key, Arc<Consumer>>,
    unfit: BTreeMap<Key, Unfit>,
    /// The virtual hosts of which every queue has been judged.
    complete: BTreeSet<String>,
    scope: Option<Scope>,
    settings: Option<Arc<Settings>>,
}

pub struct Intake {
    shared: Arc<Shared>,
    inventory: Arc<Inventory>,
    scope: watch::Sender<Option<Scope>>,
    chosen: Lock<Chosen>,
    /// Consumers that were told to finish.
    finishing: Lock<Vec<Arc<Consumer>>>,
    started: Instant,
}

impl Intake {
    pub(super) fn new(
        context: &Context,
        inventory: &Arc<Inventory>,
        committer: &Arc<Committer>,
        upkeep: &Arc<Upkeep>,
    ) -> Arc<Self> {
        let shared = Shared {
            context: context.clone(),
            committer: committer.clone(),
            upkeep: upkeep.clone(),
            // Apart from the publishers' connections, which a broker that is short of room stops reading.
            connections: context.broker.connections("restante desk: taking", Some(Budget::new(INTAKE_BYTES))),
            subscribing: Semaphore::new(AT_ONCE),
            tracing: Lock::default(),
        };
        let (inventory, (chosen, finishing)) = (inventory.clone(), Default::default());
        let scope = watch::Sender::new(context.settings.get().look_only.then_some(Scope::All));
        Arc::new(Self { shared: Arc::new(shared), inventory, scope, chosen, finishing, started: Instant::now() })
    }

    /// The queues that it takes letters from, or would if it did not only look, and those that it passes over.
    pub fn queues(&self) -> (Vec<TakenQueue>, Vec<PassedOver>) {
        let (chosen, mut taken) = (self.chosen.lock(), Vec::new());
        let mut unfit = chosen.unfit.clone();
        for (key, consumer) in chosen.consumers.iter().filter(|((_, queue), _)| holds_letters(queue)) {
            let (Progress { phase, in_hand, .. }, (vhost, queue)) = (consumer.progress(), key.clone());
            match phase {
                Phase::Unfit(why) => _ = unfit.insert((vhost, queue), why),
                _ => taken.push(TakenQueue {
                    vhost,
                    queue,
                    consuming: phase.is_consuming(),
                    in_hand,
                    already_waiting: 0,
                }),
            }
        }
        let passed = |((vhost, queue), why): (Key, Unfit)| PassedOver { vhost, queue, reason: why.explain().into() };
        (taken, unfit.into_iter().map(passed).collect())
    }

    /// Whether a queue's letters go to the desk, as far as is known.
    pub fn takes(&self, vhost: &str, queue: &str) -> bool {
        let settings = &self.shared.context.settings.get();
        let is_unfit = self.chosen.lock().unfit.contains_key(&(vhost.into(), queue.into()))
            || self.progress(vhost, queue).is_some_and(|it| matches!(it.phase, Phase::Unfit(_)));
        let is_taking = !settings.look_only && self.scope.borrow().is_none_or(|scope| scope == Scope::All);
        is_taking && !is_unfit && settings.asks_for(vhost, queue).is_some()
    }

    pub fn progress(&self, vhost: &str, queue: &str) -> Option<Progress> {
        self.chosen.lock().consumers.get(&(vhost.into(), queue.into())).map(|consumer| consumer.progress())
    }

    pub(super) fn set_scope(&self, scope: Scope) {
        self.scope.send_if_modified(|known| known.replace(scope) != Some(scope));
    }

    /// Returns once it has let go of all other queues.
    pub(super) async fn narrow_to(&self, scope: Scope) {
        self.set_scope(scope);
        while self.chosen.lock().scope != Some(scope) || self.is_finishing() {
            sleep(GLANCE).await;
        }
    }

    fn is_finishing(&self) -> bool {
        self.finishing.lock().iter().any(|consumer| consumer.progress().phase.is_consuming())
    }

    /// Waits until each queue has been tried once.
    pub(super) async fn counted(&self) {
        let is_counted = || {
            let chosen = self.chosen.lock();
            let is_known = |vhost: &String| chosen.complete.contains(vhost);
            self.inventory.vhosts().iter().all(is_known)
                && chosen.settings.as_ref().is_some_and(|settings| self.shared.context.settings.is(settings))
                && chosen.consumers.values().all(|consumer| !matches!(consumer.progress().phase, Phase::Starting))
        };
        while !is_counted() {
            sleep(GLANCE / 4).await;
        }
    }

    /// Returns once all that the queues hold now is stored, with the most consumers that any of them has.
    /// It waits for a queue that cannot be taken only if that is among the `needed`, and never returns in a stop.
    pub async fn catch_up(&self, needed: &BTreeSet<Key>) -> u32 {
        let is_judged = |key: &Key| {
            let chosen = self.chosen.lock();
            let is_asked_for = self.shared.context.settings.get().serves(&key.0) && self.takes_by_settings(key);
            !is_asked_for || chosen.consumers.contains_key(key) || chosen.complete.contains(&key.0)
        };
        while !needed.iter().all(is_judged) {
            sleep(GLANCE).await;
        }
        let consumers = self.chosen.lock().consumers.clone();
        let each: Vec<_> = consumers.iter().map(|(key, consumer)| consumer.catch_up(needed.contains(key))).collect();
        let consumers: Vec<_> = futures_util::stream::iter(each).buffer_unordered(AT_ONCE).collect().await;
        // A consumer that stops gives up with its queue as it is.
        if self.shared.context.tasks.is_stopping() {
            std::future::pending::<()>().await;
        }
        consumers.into_iter().max().unwrap_or(0)
    }

    fn takes_by_settings(&self, (vhost, queue): &Key) -> bool {
        self.shared.context.settings.get().asks_for(vhost, queue).is_some()
    }

    pub(super) async fn close(&self) {
        self.shared.connections.close().await;
    }

    pub(super) async fn run(self: Arc<Self>) {
        let (mut scopes, mut recorded) = (self.scope.subscribe(), BTreeMap::new());
        // Queues that are named in full need no listing, but one that comes at once tells more.
        if let (None, listed) = self.inventory.follow() {
            tokio::time::timeout(Duration::from_millis(500), listed).await.ok();
        }
        let current = &self.shared.context.settings;
        let (mut latest, mut applied, mut told) = (current.get(), current.get(), self.started);
        loop {
            let (_, changed) = self.inventory.follow();
            // A new watch waits for a new listing. A queue that an older one lacks would pass for new, with all it holds.
            let listed = self.inventory.listed_with();
            if !current.is(&latest) {
                (latest, told) = (current.get(), Instant::now());
                self.release_unwatched(&latest).await;
            }
            let settings = listed.unwrap_or_else(|| latest.clone());
            if !Arc::ptr_eq(&settings, &applied) {
                applied = settings;
                recorded.clear();
            }
            let scope = *scopes.borrow_and_update();
            if let Some(scope) = scope {
                let vhosts: Vec<_> =
                    self.inventory.vhosts().into_iter().map(|it| (self.inventory.seen(&it), it)).collect();
                if scope == Scope::All && !self.shared.context.settings.get().look_only {
                    self.record_watches(&applied, told, &vhosts, &mut recorded).await;
                }
                self.choose(&applied, &latest, &vhosts, scope);
            }
            tokio::select! {
                biased;
                _ = scopes.changed() => {}
                () = changed => {}
                () = current.replaced(&latest) => {}
            }
        }
    }

    /// Returns once their last letters are stored, for which the ledger must still know the watch.
    async fn release_unwatched(&self, settings: &Settings) {
        let unwatched = self.chosen.lock().consumers.extract_if(.., |key, _| !is_wanted(settings, key)).collect();
        self.finish(unwatched);
        while self.is_finishing() {
            sleep(GLANCE).await;
        }
    }

    /// Tells the ledger what is watched, before any of it is taken. `recorded` says whether that was with a listing.
    async fn record_watches(
        &self,
        settings: &Settings,
        told: Instant,
        vhosts: &[(Option<Seen>, String)],
        recorded: &mut BTreeMap<String, bool>,
    ) {
        let Context { ledger, health, .. } = &self.shared.context;
        // `x-death` has whole seconds. What dies in a virtual host that came later is new, even in the first of them.
        let margin = if recorded.is_empty() { Duration::ZERO } else { Duration::from_secs(1) };
        for (seen, vhost) in vhosts {
            let names = seen.as_ref().and_then(|seen| seen.names.as_ref());
            if recorded.get(vhost).is_some_and(|&was_listed| was_listed || names.is_none()) {
                continue;
            }
            let taking = settings.watches_in(vhost).filter(|watch| watch.take).map(|watch| &watch.queue);
            let taking = taking.filter(|glob| names.is_some() || glob.literal().is_some()).map(|glob| glob.as_str());
            let mut watches: BTreeMap<_, Vec<_>> =
                taking.chain([DEAD_LETTERS, UNROUTED_QUEUE]).map(|pattern| (pattern.to_owned(), Vec::new())).collect();
            for queue in Self::candidates(settings, vhost, names.map(|names| &**names)) {
                let pattern = match (settings.asks_for(vhost, queue), settings.watch(vhost, queue)) {
                    (Some(true), _) => queue,
                    (Some(false), Some(watch)) => watch.queue.as_str(),
                    _ => continue,
                };
                watches.entry(pattern.into()).or_default().push(queue.to_owned());
            }
            let watched = || Watched {
                vhost: vhost.clone(),
                age: told.elapsed() + margin,
                watches: watches.clone(),
                is_all: names.is_some(),
            };
            health.insist(|| ledger.record_watches(watched())).await;
            recorded.insert(vhost.clone(), names.is_some());
        }
    }

    /// Without a listing, a queue that is named in full is simply tried.
    fn candidates<'a>(settings: &'a Settings, vhost: &str, names: Option<&'a BTreeSet<String>>) -> BTreeSet<&'a str> {
        match names {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => {
                let named = settings.watches_in(vhost).filter_map(|watch| watch.queue.literal());
                named.chain([DEAD_LETTERS]).collect()
            }
        }
    }

    /// Starts and ends consumers to match what was last seen. It leaves out what the `latest` settings no longer want.
    fn choose(&self, settings: &Arc<Settings>, latest: &Settings, vhosts: &[(Option<Seen>, String)], scope: Scope) {
        let mut chosen = self.chosen.lock();
        let mut old = std::mem::take(&mut *chosen).consumers;
        for (seen, vhost) in vhosts {
            let (names, topology) =
                seen.as_ref().map_or((None, None), |it| (it.names.as_deref(), it.topology.as_deref()));
            let mut queues = Self::candidates(settings, vhost, names);
            queues.extend(
                (scope == Scope::All && !settings.look_only)
                    .then_some([DEAD_LETTERS, ERROR_NOTES])
                    .into_iter()
                    .flatten(),
            );
            let mut is_complete = topology.is_some() || (seen.is_some() && names.is_none());
            for queue in queues {
                let (key, is_own) = ((vhost.clone(), queue.to_owned()), queue.starts_with(OWN_PREFIX));
                let Some(is_named) = settings.asks_for(vhost, queue).or((!holds_letters(queue)).then_some(true)) else {
                    continue;
                };
                if scope == Scope::Nothing || (scope == Scope::Own && !is_own) || !is_wanted(latest, &key) {
                    continue;
                }
                let known = topology.and_then(|topology| Some((topology, topology.queue(queue)?)));
                let unfit = known.and_then(|(topology, queue)| topology.unfit(queue, is_named));
                if let Some(why) =
                    unfit.or((chosen.consumers.len() >= MOST_QUEUES && !is_own).then_some(Unfit::TooMany))
                {
                    chosen.unfit.insert(key, why);
                } else if known.is_some() || is_named {
                    let start = || Consumer::start(&self.shared, key.clone(), is_named, known.map(|(_, queue)| queue));
                    let consumer = old.remove(&key).unwrap_or_else(start);
                    consumer.set_named(is_named);
                    consumer.set_declaring(scope == Scope::All && [DEAD_LETTERS, ERROR_NOTES].contains(&queue));
                    chosen.consumers.insert(key, consumer);
                } else {
                    is_complete = false;
                }
            }
            chosen.complete.extend(is_complete.then(|| vhost.clone()));
        }
        self.finish(old);
        self.shared.connections.retain(&Vec::from_iter(vhosts.iter().map(|(_, vhost)| vhost.clone())));
        (chosen.scope, chosen.settings) = (Some(scope), Some(settings.clone()));
    }

    fn finish(&self, consumers: BTreeMap<Key, Arc<Consumer>>) {
        let (health, mut finishing) = (&self.shared.context.health, self.finishing.lock());
        finishing.retain(|consumer| consumer.progress().phase.is_consuming());
        for ((vhost, queue), consumer) in consumers {
            consumer.tasks.tell_to_finish();
            health.forget(consumer.concern().of(&vhost, Some(&queue)));
            finishing.push(consumer);
        }
    }
}

fn is_wanted(settings: &Settings, (vhost, queue): &Key) -> bool {
    settings.serves(vhost) && (settings.asks_for(vhost, queue).is_some() || !holds_letters(queue))
}
