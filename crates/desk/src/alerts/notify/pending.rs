//! The notices that one receiver has yet to get.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use super::Notice;

const MAX_NOTICES: usize = 1000;
const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub struct Pending {
    notices: VecDeque<Notice>,
    pub delivered: u64,
    pub failed_attempts: u64,
    /// Refused for good, too old, or pushed out by newer ones.
    pub dropped: u64,
    /// Until a delivery succeeds.
    pub last_error: Option<String>,
}

impl Pending {
    pub fn push(&mut self, notice: Notice) {
        if notice.reminder && self.notices.iter().any(|waiting| waiting.alert.subject == notice.alert.subject) {
            return;
        }
        self.notices.push_back(notice);
        if self.notices.len() > MAX_NOTICES {
            let reminder = self.notices.iter().position(|waiting| waiting.reminder);
            self.notices.remove(reminder.unwrap_or(0));
            self.dropped += 1;
        }
    }

    pub fn notices(&self) -> &VecDeque<Notice> {
        &self.notices
    }

    pub fn replace(&mut self, notices: Vec<Notice>) {
        self.notices = notices.into();
    }

    /// The oldest notices. They stay until they are removed.
    pub fn next(&mut self, now: Timestamp, most: usize) -> Vec<Notice> {
        let before = self.notices.len();
        self.notices.retain(|notice| now.duration_since(notice.time) < MAX_AGE);
        self.dropped += (before - self.notices.len()) as u64;
        self.notices.iter().take(most).cloned().collect()
    }

    pub fn remove(&mut self, done: &[Notice]) {
        self.notices.retain(|waiting| done.iter().all(|notice| notice.id != waiting.id));
    }

    /// Lets other alerts pass one that the receiver chokes on. The notices of each alert keep their order.
    pub fn put_last(&mut self, stuck: &Notice) {
        self.notices.make_contiguous().sort_by_key(|waiting| waiting.alert.subject == stuck.alert.subject);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::notify::notice::tests::notice;

    fn queues(pending: &Pending) -> Vec<&str> {
        pending.notices.iter().filter_map(|notice| notice.alert.subject.queue.as_deref()).collect()
    }

    #[test]
    fn a_full_pending_gives_up_reminders_first_and_then_the_oldest() {
        let mut pending = Pending::default();
        pending.push(notice("oldest"));
        pending.push(Notice { reminder: true, ..notice("reminded") });
        (1..MAX_NOTICES).for_each(|_| pending.push(notice("flood")));
        assert_eq!(queues(&pending)[..2], ["oldest", "flood"]);
        pending.push(notice("flood"));
        assert_eq!((queues(&pending), pending.dropped), (vec!["flood"; MAX_NOTICES], 2));
    }

    #[test]
    fn reminders_do_not_pile_up_behind_what_they_remind_of() {
        let mut pending = Pending::default();
        pending.push(notice("dead"));
        pending.push(Notice { reminder: true, ..notice("dead") });
        assert_eq!(queues(&pending), ["dead"]);
    }

    #[test]
    fn a_notice_is_given_up_after_a_day() {
        let (mut pending, notice) = (Pending::default(), notice("dead"));
        pending.push(notice.clone());
        assert_eq!(pending.next(notice.time + SignedDuration::from_hours(23), 5).len(), 1);
        assert_eq!((pending.next(notice.time + MAX_AGE, 5).len(), pending.dropped), (0, 1));
    }

    #[test]
    fn a_resolution_never_passes_its_firing() {
        let (mut pending, stuck, other) = (Pending::default(), notice("stuck"), notice("other"));
        let over = Notice::resolved(stuck.alert.clone(), stuck.time);
        [&stuck, &other, &over].into_iter().for_each(|notice| pending.push(notice.clone()));
        pending.put_last(&stuck);
        assert_eq!(pending.notices, [other, stuck, over]);
    }
}
