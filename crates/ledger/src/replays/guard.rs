//! What keeps a replay with canaries, or one that waits for an outage to end, from sending letters that would only die.
//!
//! Such a replay goes in waves. After each it waits until consumers have taken the wave and the intake has caught up,
//! so that the deaths are known before much more is sent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::LetterId;

/// The alarm goes when more than a fifth of this many in a row have died.
const WINDOW: u64 = 100;
/// The letters that one replay remembers to send again.
const REMEMBERED: usize = 1000;
/// Once anything has been handled, a letter that dies this often is taken for poison.
const DEATHS_OF_POISON: u8 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Guard {
    pub wave: Wave,
    /// How many sends have been planned. Each has its number.
    pub numbered: u64,
    /// The number of the latest canary or probe that began a trial. Older sends raise no alarm.
    first: u64,
    /// The numbers of the latest that died, in order.
    deaths: Vec<u64>,
    /// Whether a trial has ever been passed.
    pub has_passed: bool,
    /// Letters that died, and are to go again after the others.
    pub again: VecDeque<LetterId>,
    strikes: BTreeMap<LetterId, u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wave {
    pub size: u64,
    pub planned: u64,
    pub sent: u64,
    pub died: u64,
    /// Where it went, with the virtual hosts.
    pub queues: BTreeSet<(String, String)>,
    /// Set once consumers have taken it: how many other messages were in its queues.
    pub backlog: Option<u64>,
}

impl Guard {
    pub fn begin_trial(&mut self, size: u64) {
        (self.first, self.deaths) = (self.numbered, Vec::new());
        self.begin_wave(size);
    }

    pub fn begin_wave(&mut self, size: u64) {
        self.wave = Wave { size, ..Wave::default() };
    }

    pub fn count_death(&mut self, number: u64) {
        if number < self.first {
            return;
        }
        self.wave.died += u64::from(number + self.wave.planned >= self.numbered);
        self.deaths.insert(self.deaths.partition_point(|&other| other < number), number);
        self.deaths.drain(..self.deaths.len().saturating_sub(WINDOW as usize));
    }

    pub fn has_deaths(&self) -> bool {
        !self.deaths.is_empty()
    }

    /// Deaths come late, so any run of sends counts, and not only the newest. Fewer than `least` are not judged.
    pub fn too_many_died(&self, least: usize) -> bool {
        let enough = least.max(WINDOW.min(self.numbered - self.first) as usize / 5 + 1);
        self.deaths.windows(enough).any(|run| run[enough - 1] - run[0] < WINDOW)
    }

    /// Returns whether the letter is to go again.
    pub fn keep(&mut self, letter: LetterId) -> bool {
        if self.strikes.len() >= REMEMBERED && !self.strikes.contains_key(&letter) {
            return false;
        }
        let strikes = self.strikes.entry(letter).or_default();
        *strikes += u8::from(self.has_passed);
        self.again.extend((*strikes < DEATHS_OF_POISON).then_some(letter));
        *strikes < DEATHS_OF_POISON
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alarms(sent: u64, dead: impl IntoIterator<Item = u64>) -> bool {
        let mut guard = Guard { numbered: sent, ..Guard::default() };
        dead.into_iter().for_each(|number| guard.count_death(number));
        guard.too_many_died(5)
    }

    #[test]
    fn the_alarm_takes_more_than_a_fifth_of_a_hundred_in_a_row() {
        assert!(!alarms(5000, (0..5000).step_by(5)));
        assert!(!alarms(5000, 300..320));
        assert!(alarms(5000, (300..321).rev()));
        assert!(alarms(5000, (0..100).step_by(4)));
        assert_eq!([alarms(10, 6..10), alarms(10, 5..10), alarms(25, 5..10)], [false, true, false]);
    }
}
