//! Sending the letters that are due: claim, publish, see the confirm, and then mark them sent.

mod outgoing;
mod publisher;
mod round;
mod way_back;

use std::collections::HashSet;
use std::time::Duration;

use restante_amqp::ReplyCode;
use restante_ledger::SendOutcome;
use tokio::sync::mpsc;

pub(crate) use self::outgoing::{FORWARDS_HEADER, LETTER_HEADER, QUEUE_HEADER};
pub(crate) use self::publisher::{Published, Publishers};
pub(crate) use self::way_back::{Address, Way, WaysBack, bind_way_back};
use crate::pause::Pause;
use crate::{Concern, Desk};

/// A crash between their confirms and the next commit repeats this many at most.
const BATCH: usize = 250;
/// After this long, another desk takes over a dead one's claims.
pub(crate) const LEASE: Duration = Duration::from_secs(20);
/// How soon a desk notices what another has planned.
pub(crate) const SHARED_POLL: Duration = Duration::from_secs(1);

impl Desk {
    /// Each virtual host has rounds of its own, so that one that is down or blocked holds up no other.
    pub(crate) async fn dispatch(self) {
        if !self.ledger().is_shared() {
            self.insist(|| self.ledger().abandon_claims(LEASE)).await;
        }
        let (mut busy, (finished, mut idle)) = (HashSet::new(), mpsc::unbounded_channel());
        loop {
            // The wall clock may be set meanwhile, so even the only desk looks again now and then.
            let mut wait = if self.ledger().is_shared() { SHARED_POLL } else { Duration::from_secs(30) };
            for (vhost, due_in) in self.insist(|| self.ledger().next_sends()).await {
                if due_in > 0 {
                    wait = wait.min(Duration::from_millis(due_in as u64));
                } else if self.settings().serves(&vhost) && busy.insert(vhost.clone()) {
                    let (desk, finished) = (self.clone(), finished.clone());
                    tokio::spawn(async move {
                        desk.send_all_due(&vhost).await;
                        finished.send(vhost).ok();
                    });
                }
            }
            tokio::select! {
                Some(vhost) = idle.recv() => drop(busy.take(&vhost)),
                () = self.0.sends_changed.notified() => {}
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    async fn send_all_due(&self, vhost: &str) {
        let (mut running, mut pause, subject) = (self.running(), Pause::default(), Concern::Sending.of(vhost, None));
        // Nothing is claimed without a connection, so that it stays free to be discarded or sent by another desk.
        while let Some(connected) = running.unless_stopped(self.0.publishers.connection(vhost)).await {
            let refusal =
                connected.err().map(|error| (error.is(ReplyCode::NotAllowed), self.cannot_connect(vhost, &error)));
            if let Some((false, why)) = &refusal {
                self.0.health.report(subject.clone(), format!("letters wait in the ledger: {why}"));
                running.unless_stopped(pause.wait()).await;
                continue;
            }
            self.0.health.clear(subject.clone());
            let claims = self.insist(|| self.ledger().claim(vhost, self.in_doubt(BATCH) as u32, LEASE)).await;
            if claims.is_empty() {
                // A replay may wait for letters that the claim found damaged.
                self.0.replays_changed.notify_one();
                return;
            }
            let outcomes = match refusal {
                Some((_, why)) => vec![SendOutcome::Failed(why); claims.len()],
                None => {
                    let renew =
                        || self.ledger().extend_claims(claims.iter().map(|claim| claim.letter).collect(), LEASE);
                    self.hold_claims(vhost, renew, self.send_round(vhost, &claims)).await
                }
            };
            let is_unsure = outcomes.iter().any(|outcome| matches!(outcome, SendOutcome::Unknown));
            let outcomes: Vec<_> =
                claims.iter().zip(outcomes).map(|(claim, outcome)| (claim.letter, claim.send, outcome)).collect();
            self.insist(|| self.ledger().conclude(outcomes.clone())).await;
            self.0.replays_changed.notify_one();
            if is_unsure {
                running.unless_stopped(pause.wait()).await;
            }
        }
    }

    /// Renews the lease for as long as `work` takes.
    pub(crate) async fn hold_claims<T, F: Future>(
        &self,
        vhost: &str,
        renew: impl Fn() -> F,
        work: impl Future<Output = T>,
    ) -> T {
        let renewing = async {
            loop {
                tokio::time::sleep(LEASE / 8).await;
                if let Some(why) = self.0.publishers.blocked(vhost).await {
                    let message = format!("what is due waits in the ledger: the broker blocks publishers ({why})");
                    self.0.health.report(Concern::Sending.of(vhost, None), message);
                }
                // If this fails, so will the next step, which says so.
                renew().await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = renewing => never,
        }
    }
}
