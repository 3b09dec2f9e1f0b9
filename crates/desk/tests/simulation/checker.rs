//! The desk's promises, held against what the model broker saw and what the ledger has at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use restante_ledger::{Counts, Entry, Happening, LetterId, ReplayOrder, SendKind, State};

use crate::broker::{Arrival, Broker, name_of};
use crate::rig::{ATTEMPTS, DELAY, DUE, Rig, TICKS};

pub const TICK_SECONDS: i64 = 4;

/// What applications and people did.
#[derive(Default)]
pub struct Story {
    pub failing: BTreeMap<String, Failing>,
    /// When each is due.
    pub scheduled: BTreeMap<String, i64>,
    /// In the order of their confirms.
    pub keyed: Vec<Keyed>,
    pub pauses: Vec<Paused>,
    pub replays: Vec<Replayed>,
}

pub struct Failing {
    pub queue: &'static str,
    /// How many of the desk's sends it fails.
    pub failures: usize,
    /// It died before any desk started.
    pub is_old: bool,
    pub is_handled: bool,
}

pub struct Keyed {
    pub name: String,
    pub key: &'static str,
    pub at: i64,
    /// A cancel has none.
    pub due: Option<i64>,
}

pub struct Paused {
    pub queue: &'static str,
    pub since: i64,
    pub until: Option<i64>,
}

pub struct Replayed {
    pub order: ReplayOrder,
    pub started_at: i64,
    pub planned: Vec<LetterId>,
}

/// As how many unrelated messages one may have been stored.
type Copies<'a> = dyn Fn(&String) -> usize + 'a;

/// A send that a letter's history tells of.
struct Recorded {
    letter: LetterId,
    kind: SendKind,
}

/// What the desks have still to do.
pub async fn unfinished(rig: &Rig) -> Option<String> {
    let waiting: u64 = rig.ledger.causes().await.unwrap().iter().map(|cause| cause.letters.waiting).sum();
    let (scheduled, replays) =
        (rig.ledger.delaying().await.unwrap(), rig.ledger.replays(None, true, None, 1).await.unwrap());
    // The next occurrence always waits.
    let scheduled =
        Vec::from_iter(scheduled.iter().filter(|it| it.exchange != "clock" || it.count > 1 || it.wait < -1000));
    let broker = rig.world.broker.lock().unwrap();
    let queues = broker.queues.iter().filter(|(name, it)| *name != TICKS && it.ready.len() + it.unacknowledged > 0);
    let queues = Vec::from_iter(queues.map(|(name, _)| name));
    let is_done = waiting == 0 && scheduled.is_empty() && replays.is_empty() && queues.is_empty();
    (!is_done).then(|| format!("{waiting} letters, {scheduled:?}, {replays:?}, queues {queues:?}"))
}

pub async fn check(rig: &Rig, story: &Story) {
    assert_eq!(unfinished(rig).await, None, "something has not gone out, though the faults have stopped");
    let letters = rig.letters().await;
    for cause in rig.ledger.causes().await.unwrap() {
        let of = |state| letters.iter().filter(|it| it.cause == cause.key && it.letter.state == state).count() as u64;
        let [waiting, sent, review, discarded] = [State::Waiting, State::Sent, State::Review, State::Discarded].map(of);
        assert_eq!(cause.letters, Counts { waiting, sent, review, discarded }, "the counts are not those of the rows");
    }

    let planned = rig.ledger.count_recurring().await.unwrap();
    assert_eq!(planned.len(), rig.recurring.lock().unwrap().len(), "a recurring message has no next occurrence");

    let (broker, mut sends) = (rig.world.broker.lock().unwrap(), BTreeMap::new());
    for Entry { letter, history, .. } in &letters {
        for event in history {
            if let Happening::Sent { kind, send_id, .. } = event.what {
                sends.insert(send_id.to_string(), Recorded { letter: letter.id, kind });
            }
        }
    }
    if std::env::var_os("DESK_SEED").is_some() {
        broker.deaths.iter().for_each(|death| println!("{death:?}"));
        broker.arrivals.iter().for_each(|arrival| println!("{arrival:?}"));
        for Entry { letter, history, .. } in &letters {
            let history = Vec::from_iter(history.iter().map(|it| format!("{} {}", it.time.as_millisecond(), it.what)));
            println!(
                "{:?} {} {}, repeat of {:?}: {history:?}",
                letter.message_id, letter.id, letter.state, letter.repeat_of
            );
        }
    }
    nothing_is_lost(&broker, story, &letters);
    keys_are_obeyed(&broker, story, &letters);
    occurrences_are_sent_once(&broker);
    // A desk that loses its connection in a commit cannot know that another has stored the redelivery first.
    let may_race = rig.ledger.is_shared() && rig.world.lost_connections.load(Ordering::Relaxed) > 0;
    let copies = |name: &String| 1 + broker.requeues.get(name).filter(|_| may_race).copied().unwrap_or(0) as usize;
    let faults = [&rig.world.crashes, &rig.world.lost_connections].map(|count| count.load(Ordering::Relaxed));
    let firsts = repeats_have_a_cause(&broker, faults != [0; 2], &copies);
    for Arrival { at, queue, name, routing_key, send } in &broker.arrivals {
        assert_eq!(routing_key, "key", "{name} has lost its routing key");
        if queue == TICKS {
            continue;
        }
        let keyed = story.keyed.iter().find(|it| it.name == *name).and_then(|it| it.due);
        if let Some(due) = story.scheduled.get(name).copied().or(keyed) {
            assert!(*at >= due && DUE.contains(&queue.as_str()), "{name} is early, or in another queue");
            continue;
        }
        assert_eq!(queue, story.failing[name].queue, "{name} was sent to another queue");
        assert!(sends.contains_key(send), "{name} was sent, and no history says so");
        let is_held = |it: &Paused| ["*", queue].contains(&it.queue) && it.since < *at && Some(*at) < it.until;
        assert!(!story.pauses.iter().any(is_held), "{name} was sent during a pause");
    }
    let of_kind = |kind| {
        Vec::from_iter(firsts.iter().copied().filter(|it| sends.get(&it.send).is_some_and(|it| it.kind == kind)))
    };
    let (retries, replayed) = (of_kind(SendKind::Retry), of_kind(SendKind::Replay));
    retries_keep_to_their_rule(&broker, story, &letters, &retries, &replayed, &copies);
    let mut by_replay = vec![Vec::new(); story.replays.len()];
    for arrival in replayed {
        let letter = sends[&arrival.send].letter;
        let number = story.replays.iter().rposition(|it| it.started_at <= arrival.at && it.planned.contains(&letter));
        by_replay[number.unwrap_or_else(|| panic!("{} was replayed without a plan", arrival.name))]
            .push((letter, arrival));
    }
    story.replays.iter().zip(by_replay).for_each(|(replay, sent)| replay_keeps_to_its_order(&broker, replay, &sent));
}

fn nothing_is_lost(broker: &Broker, story: &Story, letters: &[Entry]) {
    let is_kept =
        |name: &String| letters.iter().any(|it| name_of(&it.message) == *name && it.letter.state == State::Review);
    for (name, failing) in &story.failing {
        assert!(failing.is_handled || is_kept(name), "{name} is lost");
    }
    for (name, queue) in story.scheduled.keys().flat_map(|name| DUE.map(|queue| (name, queue))) {
        let has_arrived = broker.arrivals.iter().any(|it| it.name == *name && it.queue == queue);
        assert!(has_arrived || is_kept(name), "{name} has not reached {queue}, and is lost");
    }
}

fn keys_are_obeyed(broker: &Broker, story: &Story, letters: &[Entry]) {
    for (place, Keyed { name, key, due, .. }) in story.keyed.iter().enumerate() {
        let has_reached = |queue| broker.arrivals.iter().any(|it| it.name == *name && it.queue == queue);
        let is_letter = letters.iter().any(|it| name_of(&it.message) == *name);
        let has_gone_out = DUE.into_iter().any(has_reached) || is_letter;
        match (due, story.keyed[place + 1..].iter().find(|later| later.key == *key)) {
            (None, _) => assert!(!has_gone_out, "the cancel {name} went somewhere"),
            (Some(due), Some(later)) if later.at < *due => {
                assert!(!has_gone_out, "{name} was delivered, though {} had cancelled or replaced it", later.name)
            }
            // After the due time, either may be first.
            (Some(_), Some(_)) => {}
            (Some(_), None) => assert!(DUE.into_iter().all(has_reached) || is_letter, "{name} is lost"),
        }
    }
}

/// A repeat under one id needs a cause, as any other does.
fn occurrences_are_sent_once(broker: &Broker) {
    let mut sends = BTreeMap::new();
    for Arrival { at, name, send, .. } in broker.arrivals.iter().filter(|it| it.queue == TICKS) {
        let time = name.strip_prefix("tick@").unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
        assert!(time % (TICK_SECONDS * 1000) == 0 && *at >= time, "{name} is early, or not of its cron line");
        assert_eq!(*sends.entry(name).or_insert(send), send, "{name} was sent under two ids");
    }
}

/// Returns the first arrival of each send in each queue.
fn repeats_have_a_cause<'a>(broker: &'a Broker, was_in_doubt: bool, copies: &Copies) -> Vec<&'a Arrival> {
    let (mut sends, mut firsts) = (BTreeSet::new(), Vec::new());
    for arrival in &broker.arrivals {
        let is_first = sends.insert((&arrival.queue, &arrival.send));
        assert!(is_first || was_in_doubt, "{} was repeated with no crash and no lost connection", arrival.name);
        firsts.extend(is_first.then_some(arrival));
    }
    for first in firsts.iter().filter(|it| DUE.contains(&it.queue.as_str())) {
        let ids = firsts.iter().filter(|it| (&it.name, &it.queue) == (&first.name, &first.queue));
        assert!(ids.count() <= copies(&first.name), "{} was repeated under another id", first.name);
    }
    firsts
}

fn retries_keep_to_their_rule(
    broker: &Broker,
    story: &Story,
    letters: &[Entry],
    retries: &[&Arrival],
    replayed: &[&Arrival],
    copies: &Copies,
) {
    for Entry { letter, .. } in letters {
        assert!(letter.attempts <= ATTEMPTS, "{letter:?} was retried more often than its rule allows");
    }
    for (name, failing) in &story.failing {
        let retries = Vec::from_iter(retries.iter().filter(|it| it.name == *name));
        let replays = Vec::from_iter(replayed.iter().filter(|it| it.name == *name));
        let Some(first) = retries.first() else {
            let is_dealt_with = failing.is_old || !replays.is_empty();
            assert!(
                is_dealt_with,
                "{name} was never retried: {:?}",
                letters.iter().find(|it| name_of(&it.message) == *name)
            );
            continue;
        };
        assert!(!failing.is_old || replays.iter().any(|it| it.at < first.at), "{name} is old, and was retried");
        // People replay each copy of a letter under an id of its own.
        let retries = Vec::from_iter(retries.iter().filter(|retry| replays.iter().all(|it| retry.at < it.at)));
        assert!(
            retries.len() <= ATTEMPTS as usize * copies(name),
            "{name} was retried {} times under different ids",
            retries.len()
        );
        for (attempt, retry) in retries.iter().enumerate().map(|(at, retry)| (at / copies(name), retry)) {
            // The death before it is the first of all, or that of an earlier send.
            let follows = |send: &Option<String>| attempt == 0 || send.is_some();
            let died = broker.deaths.iter().find(|it| it.name == *name && follows(&it.send)).map(|it| it.at);
            let wait = (DELAY.as_millis() as i64) << attempt;
            assert!(died.is_some_and(|died| retry.at >= died + wait), "retry {} of {name} is early", attempt + 1);
        }
    }
}

fn replay_keeps_to_its_order(
    broker: &Broker,
    Replayed { order, started_at, planned }: &Replayed,
    sent: &[(LetterId, &Arrival)],
) {
    let mut seen = BTreeSet::new();
    for (letter, Arrival { at, name, .. }) in sent {
        assert!(seen.insert(letter), "{name} was replayed twice");
        let most = order.rate.map_or(f64::MAX, |rate| (at - started_at) as f64 * rate / 1000.0 + 1.0);
        assert!(seen.len() as f64 <= most, "the replay of {name} is ahead of its rate");
    }
    let is_canary = |letter| planned.iter().take(order.canary.unwrap_or(0) as usize).any(|it| it == letter);
    let (canaries, others): (Vec<_>, Vec<_>) = sent.iter().partition(|(letter, _)| is_canary(letter));
    let Some(end) = canaries.iter().map(|(_, it)| it.at + order.canary_wait.as_millis() as i64).max() else { return };
    let has_died = |(_, canary): &(_, &Arrival)| {
        broker.deaths.iter().any(|it| it.send.as_ref() == Some(&canary.send) && it.at < end)
    };
    for (_, Arrival { at, name, .. }) in others {
        assert!(*at >= end, "{name} was replayed before the wait for the canaries was over");
        assert!(!canaries.iter().any(has_died), "{name} was replayed after a canary had died");
    }
}
