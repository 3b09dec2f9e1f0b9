//! Another program that fills the disk, and the ways out of that.

use restante_store::StoreError;

use super::Run;
use super::session::Session;
use crate::rig::{GUEST, SECOND};

/// Each round takes a second.
const ROUNDS: usize = 400;

impl Run<'_> {
    /// As often as it likes, so that it may get the broker's reserve too.
    pub(super) fn take_or_give_space(&mut self) {
        let random = &mut self.scene.random;
        self.machine.disk.leave_free([0, 0, random.u64(..20_000), u64::MAX][random.usize(..4)]);
    }

    pub(super) fn give_space(&mut self) -> Result<(), StoreError> {
        self.machine.disk.leave_free(u64::MAX);
        self.machine.advance(2 * SECOND)?;
        assert!(!self.machine.broker.alarms().any(), "the alarm outlasts the lack of space");
        self.come_to_rest()
    }

    /// The disk fills up under load and gets no space back. Emptying the queues must be possible, and end the alarm.
    pub(super) fn fill_and_empty(&mut self) -> Result<(), StoreError> {
        self.give_space()?;
        self.scene.has_full_disk = false;
        self.machine.disk.leave_free(self.scene.random.u64(..20_000));
        let checkpoint_bytes = self.machine.disk.sizes()["checkpoint"];
        self.load(80)?;
        let was_full = self.machine.broker.alarms().disk;
        self.sessions.iter().for_each(|session| self.machine.cut(&session.client));
        self.come_to_rest()?;

        self.machine.pass(self.scene.clock.lateness + self.scene.clock.set_back);
        let mut way = if self.scene.is_destructive { self.scene.random.usize(1..3) } else { 0 };
        for round in 0..ROUNDS {
            // The administrator leaves a queue alone while it has a message that a peek does not show.
            if self.sessions.is_empty() && (way == 0 || round == ROUNDS / 10) {
                (way, self.connections) = (0, self.connections + 1);
                self.sessions.push(Session::sweeping(self.machine.connect(), self.connections, &mut self.scene));
            }
            self.machine.advance(SECOND)?;
            self.listen();
            let broker = &self.machine.broker;
            if broker.totals().depth.total() == 0 && broker.holders(GUEST).is_empty() && !broker.alarms().disk {
                let way = ["consuming", "purging", "deleting"][way];
                self.scene.reached.add(&format!("operation: emptying a full disk by {way}"), was_full.into());
                return Ok(());
            }
            // Definitions made meanwhile stay, and take room both in the checkpoint and in the reserve for the next.
            if round == ROUNDS / 2 && broker.totals().depth.total() == 0 {
                let growth = self.machine.disk.sizes()["checkpoint"].saturating_sub(checkpoint_bytes);
                self.machine.disk.leave_free(self.machine.disk.free_bytes() + 2 * growth as u64);
            }
            if way == 0 {
                while self.sessions[0].ack_all(&mut self.scene) {
                    self.come_to_rest()?;
                }
                continue;
            }
            for queue in self.scene.queues.clone() {
                self.administrator.empty(&mut self.machine, &mut self.scene, &queue, way == 2)?;
                self.machine.turn()?;
                self.come_to_rest()?;
            }
        }
        panic!(
            "the full disk cannot be emptied: {:?}, {:?}",
            self.machine.broker.totals().depth,
            self.machine.disk.sizes()
        );
    }
}
