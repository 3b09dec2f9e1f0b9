//! Connections that have published under an alarm, and are not read until it is over.

use restante_amqp::{Method, frame};

use super::stall::{Interrupt, Stall};
use super::{Connection, ConnectionId, Sessions};
use crate::alarms::Alarms;

impl Connection {
    pub fn is_blocked(&self) -> bool {
        self.stall == Some(Stall::Alarm)
    }
}

impl Sessions {
    #[cold]
    pub(super) fn block(&mut self, id: ConnectionId, alarms: Alarms) -> Interrupt {
        let reason = alarms.reason().unwrap_or_default().as_bytes();
        self.notify(id, Method::ConnectionBlocked { reason });
        Interrupt::Stall(Stall::Alarm)
    }

    pub fn blocked(&self) -> impl Iterator<Item = ConnectionId> {
        self.stalled.iter().copied().filter(|&id| self.connections.get(id).is_some_and(Connection::is_blocked))
    }

    pub fn unblock(&mut self) {
        for id in self.blocked().collect::<Vec<_>>() {
            self.connections[id].stall = Some(Stall::Turn);
            self.notify(id, Method::ConnectionUnblocked);
        }
    }

    /// Has those that wait for the disk handle their frame again, so that publishers learn of the alarm.
    pub fn reconsider_held_back(&mut self) {
        for &id in &self.stalled {
            if let Some(connection) = self.connections.get_mut(id).filter(|connection| connection.is_held_back()) {
                connection.stall = Some(Stall::Turn);
            }
        }
    }

    pub fn probe_blocked(&mut self) {
        for id in self.blocked().collect::<Vec<_>>() {
            if self.connections[id].output.unsent() == 0 {
                frame::write_heartbeat(self.out(id));
            }
        }
    }

    fn notify(&mut self, id: ConnectionId, method: Method) {
        if self.connections[id].has_capability("connection.blocked") {
            method.write(self.out(id), 0);
        }
    }
}
