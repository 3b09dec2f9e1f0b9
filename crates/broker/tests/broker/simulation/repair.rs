//! After damage: verify must name it, and a repair must cost no more than it reports.

use std::sync::Arc;

use restante_broker::{Afterwards, Assessment, Credentials, MESSAGE_CHECK, OpenError, PermissionSpec};
use restante_store::StoreError;
use restante_store::salvage::{self, Certainty, Report};

use super::Run;
use super::model::number_of;
use crate::rig::{GUEST, YEAR};

/// What the broker has reported, and ended over.
pub struct Damage {
    pub file: String,
    /// What a running broker reads may be transient, or in no checkpoint yet, and so be gone after the crash.
    pub is_lasting: bool,
}

impl Run<'_> {
    fn verify(&self) -> Result<Report, StoreError> {
        salvage::verify(Arc::new(self.machine.disk.clone()), self.machine.config.store, MESSAGE_CHECK)
    }

    /// Restores the file or repairs the store. Returns the report on which it was repaired.
    pub(super) fn mend(&mut self, Damage { file, is_lasting }: Damage) -> Result<Option<Report>, StoreError> {
        let report = match self.verify() {
            Ok(report) => report,
            // A wrong version in a newest segment that is still empty cannot be told from a newer release's.
            Err(error @ StoreError::NewerFormat { .. }) => {
                let name = self.rot.blamed(&error).filter(|name| name.starts_with("journal")).ok_or(error)?;
                self.rot.restore(&self.machine.disk, &name);
                return if name == file { Ok(None) } else { self.mend(Damage { file, is_lasting }) };
            }
            Err(error) => return Err(error),
        };
        let is_named = report.damage.iter().any(|damage| damage.file == file);
        assert!(is_named || !is_lasting, "verify overlooks the damage to {file}: {:?}", report.damage);
        for damage in &report.damage {
            // Only the next segment's header can clear a torn tail of suspicion.
            let number = damage.file.strip_prefix("journal-").map(|number| number.parse::<u64>().unwrap());
            let next = number.map(|number| format!("journal-{:010}", number + 1));
            let is_in_doubt = report.damage.iter().any(|it| Some(&it.file) == next.as_ref() && it.offset == Some(0));
            assert!(self.rot.has(&damage.file) || is_in_doubt, "verify finds damage that was not done: {damage:?}");
        }
        if !is_named {
            // Should the broker meet it again, that is an error without a cause.
            self.rot.forget(&file);
            return Ok(None);
        }
        self.scene.reached.note("operation: verify");
        if self.scene.random.u8(..6) >= if file.starts_with("journal") { 3 } else { 1 } {
            self.rot.restore(&self.machine.disk, &file);
            return Ok(None);
        }
        if self.scene.random.bool() {
            self.machine.disk.fail_after(self.scene.random.u64(..20));
            match self.repair() {
                Err(StoreError::Io { .. }) => self.scene.reached.note("fault: crash in repair"),
                other => other?,
            }
            self.machine.disk.lose_power(self.scene.random.u64(..));
        }
        self.repair()?;
        self.machine.disk.lose_power(self.scene.random.u64(..));
        assert_eq!(self.verify()?.damage, [], "damage is left after a repair");
        self.scene.reached.note(&format!("operation: repair with {:?} counts", report.certainty));
        Ok(Some(report))
    }

    fn repair(&self) -> Result<(), StoreError> {
        let (disk, amendments) = (&self.machine.disk, Assessment::of(&self.verify()?).amendments);
        disk.leave_free(u64::MAX);
        salvage::repair(Arc::new(disk.clone()), self.machine.config.store, MESSAGE_CHECK, 7, &amendments, |_| Ok(()))
            .map(drop)
    }

    /// Ends the run. Definitions may be lost too, so it takes the messages from wherever they now are.
    pub(super) fn count_after_repair(&mut self, report: &Report) -> Result<(), OpenError> {
        let machine = &mut self.machine;
        machine.config.first_user = Some(Credentials { user: "guest".into(), password: "guest".into() });
        machine.restart()?;
        machine.advance(YEAR)?;
        let mut found = Vec::new();
        while machine.broker.totals().depth.total() > 0 {
            let (mut queues, before) = (Vec::new(), found.len());
            machine.broker.queues(&machine.broker.scope(None, None).unwrap(), 0, &mut queues);
            for queue in queues.into_iter().filter(|queue| queue.depth.ready > 0).map(|queue| queue.definition) {
                let (broker, [configure, write, read]) = (&mut machine.broker, [".*"; 3].map(String::from));
                let permission = PermissionSpec { user: GUEST.into(), vhost: queue.vhost, configure, write, read };
                broker.put_permission(&permission).unwrap();
                let caller = broker.caller(GUEST, &permission.vhost).unwrap();
                let mut get =
                    broker.begin_get(&caller, &queue.name, usize::MAX, usize::MAX, Afterwards::Remove).unwrap();
                while !machine.broker.continue_get(&mut get) {
                    machine.turn()?;
                }
                found.extend(machine.broker.finish_get(get).iter().map(|got| number_of(&got.content.body)));
            }
            machine.turn()?;
            machine.advance(YEAR)?;
            assert!(found.len() > before, "the repaired queues cannot be emptied");
        }
        let tolls = Assessment::of(report).holdings.into_iter().map(|holding| (holding.lost, holding.repeated));
        let reported = tolls.fold((0, 0), |sum, toll| (sum.0 + toll.0, sum.1 + toll.1));
        let reported = match report.certainty {
            Certainty::Exact => reported,
            // A flipped length can make one record swallow the next, and leave the rest readable.
            Certainty::Estimated => (reported.0 + 1, reported.1 + 1),
            Certainty::Unknown => (u64::MAX, u64::MAX),
        };
        self.scene.model.finish_after_repair(&found, reported, self.scene.reached);
        Ok(())
    }
}
