//! One replay's state: its pace, its canaries and its counts.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CaughtUp, Control};
use crate::database::{Transaction, millis, time, values};
use crate::error::Result;
use crate::{Act, LetterId, ReplayState};

/// Sends that are planned and not answered. It bounds what still goes out after a pause.
const AHEAD: u64 = 500;
/// How far a paced replay may catch up after a hiccup.
const CATCH_UP_MS: f64 = 200.0;
/// Each step is a transaction, so a fast pace takes several letters at a time.
const SHORTEST_STEP: Duration = Duration::from_millis(20);

/// After a wait for canaries, how long the other desks have to store what they hold.
const OTHER_DESKS_MS: i64 = 60_000;

#[derive(Clone, Debug, Default)]
pub struct ReplayOrder {
    /// How many letters the selection has, or fewer to take only the oldest.
    pub total: u64,
    pub to: Option<String>,
    pub rate: Option<f64>,
    pub canary: Option<u64>,
    pub canary_wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Replay {
    pub id: String,
    pub state: ReplayState,
    pub user: String,
    /// Which letters, for people.
    pub subject: String,
    /// The queue that takes them all. Null if each goes back to where it died.
    pub to: Option<String>,
    /// Letters a second.
    pub rate: Option<f64>,
    pub canary: Option<u64>,
    /// The letters that matched at the start.
    pub total: u64,
    pub sent: u64,
    /// They could not be sent, and are in review with their problem.
    pub failed: u64,
    /// Someone or something else dealt with them first.
    pub skipped: u64,
    /// Of those that were sent. It may still rise after the end.
    pub died_again: u64,
    /// Why it stopped, or why the latest letter could not be sent.
    pub problem: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// When it goes on, if its canaries live.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub watching_until: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub number: i64,
    pub replay: Replay,
    /// The last letter that it has looked at.
    pub place: Option<LetterId>,
    planned: u64,
    unanswered: u64,
    is_exhausted: bool,
    /// Until the canaries have lived through their wait.
    is_on_trial: bool,
    canary_wait_ms: i64,
    /// The desks that have stored all that had died when that wait ended.
    #[serde(default)]
    caught_up: Vec<i64>,
    /// When the pace allows the next send.
    next_ms: f64,
}

impl Job {
    pub fn new(number: i64, order: ReplayOrder, act: &Act, now: i64) -> Self {
        let replay = Replay {
            id: number.to_string(),
            state: ReplayState::Running,
            user: act.user.clone(),
            subject: act.subject.clone(),
            to: order.to,
            rate: order.rate,
            canary: order.canary,
            total: order.total,
            sent: 0,
            failed: 0,
            skipped: 0,
            died_again: 0,
            problem: None,
            started_at: time(now),
            watching_until: None,
            ended_at: None,
        };
        let mut job = Self {
            number,
            replay,
            place: None,
            planned: 0,
            unanswered: 0,
            is_exhausted: order.total == 0,
            is_on_trial: order.canary.is_some(),
            canary_wait_ms: millis(order.canary_wait),
            next_ms: now as f64,
            caught_up: Vec::new(),
        };
        job.advance(now);
        job
    }

    /// `None` also if it cannot be read, so that a damaged replay holds up no send.
    pub fn load(transaction: &dyn Transaction, id: i64) -> Result<Option<Self>> {
        let sql = "SELECT job FROM replays WHERE id = ?1";
        Ok(transaction.row(sql, values![id], |mut row| Ok(serde_json::from_str(row.text()).ok()))?.flatten())
    }

    pub fn store(&self, transaction: &dyn Transaction) -> Result<()> {
        let sql = "UPDATE replays SET is_open = ?2, job = ?3 WHERE id = ?1";
        transaction.execute(sql, values![self.number, self.replay.state.is_open(), serde_json::to_string(self)?])
    }

    /// How many sends it may plan, whatever its pace.
    fn allowance(&self) -> u64 {
        if self.replay.state != ReplayState::Running || self.is_exhausted {
            return 0;
        }
        // What piles up while the broker is away goes out at once, and must not be more than a second's worth.
        let ahead = self.replay.rate.map_or(AHEAD, |rate| ((rate / 2.0) as u64).clamp(1, AHEAD));
        self.goal().saturating_sub(self.planned).min(ahead.saturating_sub(self.unanswered))
    }

    fn goal(&self) -> u64 {
        self.replay
            .canary
            .filter(|_| self.is_on_trial)
            .map_or(self.replay.total, |canary| canary.min(self.replay.total))
    }

    /// How many sends it may plan now.
    pub fn room(&self, now: i64) -> u64 {
        let by_pace = self.replay.rate.map_or(u64::MAX, |rate| {
            let behind = (now as f64 - self.next_ms).min(CATCH_UP_MS);
            if behind < 0.0 { 0 } else { (behind * rate / 1000.0) as u64 + 1 }
        });
        self.allowance().min(by_pace)
    }

    /// Until time alone lets it go on.
    pub fn wait(&self, now: i64) -> Option<Duration> {
        let until = |then: f64| Duration::from_millis((then - now as f64).ceil() as u64);
        match (self.replay.state, self.replay.watching_until) {
            (ReplayState::Watching, Some(end)) => Some(until(end.as_millisecond() as f64)),
            _ if self.allowance() == 0 => None,
            _ => Some(self.replay.rate.map_or(Duration::ZERO, |_| until(self.next_ms).max(SHORTEST_STEP))),
        }
    }

    pub fn count_planned(&mut self, count: u64, place: Option<LetterId>, was_last: bool, now: i64) {
        self.planned += count;
        self.unanswered += count;
        self.place = place.or(self.place);
        self.is_exhausted = was_last || self.planned >= self.replay.total;
        if let Some(rate) = self.replay.rate {
            self.next_ms = self.next_ms.max(now as f64 - CATCH_UP_MS) + count as f64 * 1000.0 / rate;
        }
    }

    /// Returns whose replay it is.
    pub fn count_sent(&mut self) -> String {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.replay.sent += 1;
        self.replay.user.clone()
    }

    pub fn count_failed(&mut self, problem: &str) {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.replay.failed += 1;
        if self.replay.state != ReplayState::Stopped {
            self.replay.problem = Some(problem.into());
        }
    }

    /// Of its unanswered sends, the letters have only `left`.
    pub fn count_lost(&mut self, left: u64) {
        (left..self.unanswered).for_each(|_| self.count_failed("a letter is damaged"));
    }

    pub fn count_withdrawn(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    pub fn count_died_again(&mut self) {
        self.replay.died_again += 1;
    }

    pub fn control(&mut self, control: Control, now: i64) -> std::result::Result<(), String> {
        match (control, self.replay.state) {
            (Control::Pause, ReplayState::Running | ReplayState::Watching) => self.replay.state = ReplayState::Paused,
            (Control::Resume, ReplayState::Paused) => self.replay.state = ReplayState::Running,
            (Control::Cancel, state) if state.is_open() => self.end(ReplayState::Cancelled, now),
            (_, state) => return Err(format!("replay {} is {state} already", self.number)),
        }
        Ok(())
    }

    /// When the wait for its canaries ended, if it has and the replay has not gone on.
    pub fn watch_ended(&self, now: i64) -> Option<Timestamp> {
        self.replay
            .watching_until
            .filter(|end| self.replay.state == ReplayState::Watching && end.as_millisecond() <= now)
    }

    /// Lets it go on once every desk has caught up. Returns whether anything changed.
    pub fn pass_canaries(&mut self, CaughtUp { desk, to, desks }: CaughtUp, now: i64) -> bool {
        let Some(end) = self.watch_ended(now).filter(|&end| to >= Some(end)) else { return false };
        let is_news = !self.caught_up.contains(&desk);
        self.caught_up.extend(is_news.then_some(desk));
        let has_passed = self.caught_up.len() >= desks as usize || now > end.as_millisecond() + OTHER_DESKS_MS;
        if has_passed {
            (self.is_on_trial, self.replay.watching_until, self.replay.state) = (false, None, ReplayState::Running);
        }
        is_news || has_passed
    }

    /// Moves on to whatever state its counts and the time call for.
    pub fn advance(&mut self, now: i64) {
        let replay = &mut self.replay;
        if !replay.state.is_open() || self.unanswered > 0 && !(self.is_on_trial && replay.died_again > 0) {
            return;
        }
        if self.is_on_trial && replay.died_again + replay.failed > 0 {
            let why = replay.problem.take().map(|problem| format!("a canary could not be sent: {problem}"));
            replay.problem = why.filter(|_| replay.died_again == 0).or(Some("a canary died again".into()));
            return self.end(ReplayState::Stopped, now);
        }
        if replay.state == ReplayState::Paused {
            return;
        }
        if self.is_on_trial && (self.is_exhausted || self.planned >= self.goal()) {
            if self.replay.sent > 0 {
                self.replay.watching_until.get_or_insert(time(now + self.canary_wait_ms));
                return self.replay.state = ReplayState::Watching;
            }
            self.is_on_trial = false;
        }
        if self.is_exhausted {
            self.replay.skipped = self.replay.total - self.replay.sent - self.replay.failed;
            self.end(ReplayState::Done, now);
        }
    }

    fn end(&mut self, state: ReplayState, now: i64) {
        (self.replay.state, self.replay.ended_at, self.replay.watching_until) = (state, Some(time(now)), None);
    }
}
