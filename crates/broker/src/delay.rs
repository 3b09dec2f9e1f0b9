//! The `x-delayed-message` exchange: when a message is due, and releasing it then.

use restante_amqp::Table;
use restante_amqp::delay::{self, Unreadable, Wait};
use restante_store::{LaneId, Next, Place, Timestamp};

use crate::agenda::{Owner, SLICE, Slice};
use crate::broker::Broker;
use crate::catalog::Role;
use crate::clock::Clock;
use crate::error::{Error, refusal};
use crate::message::{Message, Unrouted};
use crate::name::ShownValue;
use crate::topology::{Delays, ExchangeId};

/// When a message with these headers is due, unless that is now.
pub fn due_time(headers: Table, clock: &Clock) -> Result<Option<Timestamp>, Error> {
    let due = delay::wait(headers)?.map(|wait| match wait {
        Wait::For(micros) => clock.now.after_micros(micros),
        Wait::Until(micros) => clock.at_wall(micros),
    });
    Ok(due.filter(|due| *due > clock.now))
}

impl From<Unreadable<'_>> for Error {
    fn from(Unreadable { header, value, expected }: Unreadable) -> Self {
        refusal!(PreconditionFailed, "invalid header '{header}': expected {expected}, got '{}'", ShownValue(value))
    }
}

impl Broker {
    pub(crate) fn delay_lane(&mut self, id: ExchangeId) -> Option<LaneId> {
        let exchange = self.topology.exchanges.get_mut(id)?;
        Some(*exchange.delayed.get_or_insert_with(|| {
            let lane = self.store.add_lane(Role::Delayed.lane_key(exchange.key), exchange.durable);
            self.topology.owners.insert(lane, Owner::Exchange(id));
            lane
        }))
    }

    pub(crate) fn release_due(&mut self, id: ExchangeId) -> Slice {
        let Some(lane) = self.topology.exchanges[id].delayed else { return Slice::Done };
        let floor = self.agenda.fuel - SLICE;
        while self.agenda.fuel > floor {
            if self.store.is_behind() && !self.slice_may_overtake() {
                return Slice::DiskIsBehind;
            }
            let Next::At(place) = self.store.due(lane, self.clock.now) else { return Slice::Done };
            self.release(id, place);
        }
        Slice::More
    }

    /// Routes a message by the bindings of this moment.
    fn release(&mut self, id: ExchangeId, place: Place) {
        self.with_scratch(|broker, scratch| {
            let entry = broker.store.entry(place);
            broker.meter.counters.releases.record(broker.clock.since(entry.deadline));
            let held = Message::of(entry);
            let message = Message { note: held.note.released(), ..held };
            message.note.write(&mut scratch.note);
            let routed = broker.topology.route(id, &message, Delays::Ignore, &mut scratch.routes);
            let is_lost = routed.is_err() || scratch.routes.list.is_empty();
            let cause = if scratch.routes.gave_up() { Unrouted::RoutingLimit } else { Unrouted::ScheduledNoRoute };
            let vhost = broker.topology.exchanges[id].vhost;
            broker.forward(vhost, place, is_lost.then_some(cause), scratch);
        });
    }
}
