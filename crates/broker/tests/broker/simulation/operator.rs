//! Someone who lists scheduled messages, and cancels and moves them, while the load runs.

use restante_amqp::ReplyCode;
use restante_broker::{Change, Changed, ScheduledId, ScheduledQuery};
use restante_store::{Position, StoreError};

use super::paths::LONGEST_WAIT;
use super::session::Scene;
use crate::rig::{GUEST, MILLISECOND, Machine};

#[derive(Default)]
pub enum Operator {
    #[default]
    Idle,
    Asking(usize, ScheduledId, Change),
    /// The answer waits for this position in the journal.
    Waiting(usize, Change, Position),
}

impl Operator {
    pub fn step(&mut self, machine: &mut Machine, scene: &mut Scene) -> Result<(), StoreError> {
        machine.broker.set_time(machine.time);
        if matches!(self, Self::Idle) && scene.random.u8(..6) == 0 {
            *self = choose(machine, scene)?;
        }
        let Self::Asking(number, id, change) = *self else { return Ok(()) };
        let changed = machine.broker.change_scheduled(GUEST, id, change).unwrap_or_else(|error| {
            assert!(scene.is_destructive && error.code == ReplyCode::NotFound, "{error}");
            Changed::Gone
        });
        match changed {
            Changed::Busy => scene.reached.note("state: change waits for a read"),
            Changed::Gone => {
                scene.reached.note("state: change too late");
                *self = Self::Idle;
            }
            Changed::Done(message) => {
                let change = match change {
                    Change::Cancel => Change::Cancel,
                    Change::Move(due) => Change::Move(scene.clock.time(due.max(machine.time.wall))),
                };
                assert_eq!(message.id, id);
                scene.model.change(number, change);
                *self = Self::Waiting(number, change, machine.broker.position());
            }
        }
        Ok(())
    }

    pub fn listen(&mut self, machine: &Machine, scene: &mut Scene) {
        if let Self::Waiting(number, change, position) = *self
            && position <= machine.broker.synced()
        {
            let name = if matches!(change, Change::Cancel) { "cancel" } else { "move" };
            scene.reached.note(&format!("operation: {name} of a scheduled message"));
            scene.model.cover_change(number, change);
            *self = Self::Idle;
        }
    }

    /// A time that was chosen before a step of the clock would be far off after it.
    pub fn think_again(&mut self) {
        if matches!(self, Self::Asking(..)) {
            *self = Self::Idle;
        }
    }

    pub fn end(&mut self, scene: &mut Scene) {
        if let Self::Waiting(number, change, _) = std::mem::take(self) {
            scene.reached.note("state: change in doubt");
            scene.model.doubt_change(number, change);
        }
    }
}

/// Checks a listing against the model and against the counts, and picks from it.
fn choose(machine: &Machine, scene: &mut Scene) -> Result<Operator, StoreError> {
    let (broker, now) = (&machine.broker, machine.time.wall);
    let (holders, edge) = (broker.holders(GUEST), now + scene.random.u64(..300 * MILLISECOND));
    let query = ScheduledQuery { limit: usize::MAX, truncate: Some(8), ..ScheduledQuery::default() };
    let page = machine.scan_now(broker.list_scheduled(holders.clone(), query))?;
    let (Some(page), Some(counts)) = (page, machine.scan_now(broker.count_scheduled(&holders, &[edge]))?) else {
        return Ok(Operator::Idle);
    };
    let before = page.messages.iter().filter(|message| message.due < edge).count() as u64;
    assert_eq!(counts, [before, holders.iter().map(|holder| holder.count).sum::<u64>() - before]);
    assert_eq!(page.messages.len() as u64, counts.iter().sum());
    assert!(page.messages.is_sorted_by_key(|message| message.due));

    let mut listed = Vec::new();
    for message in page.messages.into_iter().filter(|message| !message.is_retry) {
        let number = u64::from_be_bytes(message.preview.content.unwrap().body.try_into().unwrap()) as usize;
        scene.model.see_scheduled(number, message.id, scene.clock.time(message.due), scene.reached);
        listed.push((number, message.id));
    }
    let Some((number, id)) = scene.random.choice(listed) else { return Ok(Operator::Idle) };
    let change = match scene.random.u8(..4) {
        0 => Change::Cancel,
        1 => Change::Move(0),
        _ => Change::Move(now + scene.random.u64(..LONGEST_WAIT)),
    };
    Ok(Operator::Asking(number, id, change))
}
