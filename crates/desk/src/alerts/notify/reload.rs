//! Changing the receivers while notices are on their way.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Notice, Notifier, Receiver, Route, Status};
use crate::alerts::Alert;

/// Ways to know a receiver again, the surest first. The name alone comes last, since one that was left out of the file
/// depends on the receivers above it.
const MATCHES: [fn(&Receiver, &Receiver) -> bool; 4] = [
    |old, new| (&old.destination, &old.queues, old.min_severity) == (&new.destination, &new.queues, new.min_severity),
    |old, new| old.destination.has_readers_of(&new.destination) && old.name == new.name,
    |old, new| old.destination.has_readers_of(&new.destination),
    |old, new| old.destination.kind() == new.destination.kind() && old.name == new.name,
];

impl Notifier {
    /// A receiver that stays keeps its pending notices. Each gets one for what is `firing` and news to it, and one that
    /// keeps a list of open alerts gets the end of those that it will no longer hear of.
    pub fn set_receivers(&self, receivers: &[Receiver], firing: &[&Alert]) {
        let (mut unmatched, mut matched) = (self.routes.get().to_vec(), vec![None; receivers.len()]);
        for is_same in MATCHES {
            for (receiver, route) in receivers.iter().zip(&mut matched).filter(|(_, route)| route.is_none()) {
                let place = unmatched.iter().position(|route| is_same(&route.receiver.get(), receiver));
                *route = place.map(|place| unmatched.remove(place));
            }
        }
        for route in unmatched {
            route.removed.cancel();
            let (receiver, dropped) = (&route.receiver.get().name, route.pending().notices().len());
            if dropped > 0 {
                tracing::warn!(receiver, dropped, "a receiver was removed, with the notices that waited for it");
            }
        }
        let follow = |(receiver, route): (&Receiver, Option<Arc<Route>>)| {
            let earlier = route.as_ref().map(|route| route.receiver.get());
            let route = route.unwrap_or_else(|| Route::new(receiver, &self.origin));
            route.receiver.replace(receiver.clone());
            route.catch_up(earlier.as_deref(), firing);
            route
        };
        self.routes.replace(receivers.iter().zip(matched).map(follow).collect());
    }
}

impl Route {
    /// `earlier` is the receiver as it was before the reload.
    fn catch_up(&self, earlier: Option<&Receiver>, firing: &[&Alert]) {
        let (receiver, mut pending) = (self.receiver.get(), self.pending());
        let told = earlier.filter(|earlier| earlier.destination.has_readers_of(&receiver.destination));
        if told.is_none() {
            let wanted = pending.notices().iter().filter(|notice| receiver.wants(notice)).cloned().collect();
            pending.replace(wanted);
        }
        for notice in firing.iter().map(|&alert| Notice::firing(alert.clone(), Timestamp::now())) {
            let was_told = told.is_some_and(|told| told.wants(&notice));
            let last = pending.notices().iter().rfind(|waiting| waiting.alert.subject == notice.alert.subject);
            let is_known = was_told || last.is_some_and(|waiting| waiting.status == Status::Firing);
            match receiver.wants(&notice) {
                true if !is_known => pending.push(notice),
                false if was_told && !receiver.destination.is_for_people() => {
                    let detail = Some("the receiver's filters have changed, and no longer match this alert".into());
                    pending.push(Notice::resolved(Alert { detail, causes: Vec::new(), ..notice.alert }, notice.time));
                }
                _ => {}
            }
        }
    }
}
