//! Whose messages each lane holds, and a new owner for those whose own is lost.

use std::collections::BTreeMap;

use restante_amqp::{TableBuf, Value};
use restante_store::salvage::{Amendment, STRAYS, Toll};

use super::{Assessor, Holding, RECOVERED, describe, text};
use crate::catalog::{Definition, Role};
use crate::queue::UNROUTED_QUEUE;
use crate::restore::DEFAULT_VHOST;

impl Assessor<'_> {
    pub(super) fn check_lanes(&mut self) {
        let orphans: BTreeMap<u64, u64> = (self.standing.values())
            .filter_map(
                |&found| if let Definition::Orphans { vhost, lane } = found { Some((lane, vhost)) } else { None },
            )
            .collect();
        let mut owners: BTreeMap<(u64, bool), Vec<_>> = BTreeMap::new();
        for (&key, &toll) in &self.report.lanes {
            if let Some(vhost) = orphans.get(&key) {
                self.hold(Some((self.vhosts[vhost].clone(), UNROUTED_QUEUE.into())), false, &[toll], false);
            } else {
                let (owner, role) = Role::of_lane(key).unwrap_or((key, Role::Level(0)));
                owners.entry((owner, role == Role::Delayed)).or_default().push((key, role, toll));
            }
        }
        for ((owner, is_exchange), lanes) in owners {
            let tolls: Vec<Toll> = lanes.iter().map(|&(.., toll)| toll).collect();
            let place = match (self.standing.get(&owner), is_exchange) {
                (Some(Definition::Queue { vhost, name, .. }), false)
                | (Some(Definition::Exchange { vhost, name, .. }), true) => {
                    Some((self.vhosts[vhost].clone(), text(name)))
                }
                _ if tolls.iter().any(|toll| toll.kept > 0) => {
                    let place = self.adopt(owner, is_exchange, &lanes);
                    self.hold(Some(place), is_exchange, &tolls, true);
                    continue;
                }
                _ => {
                    let empty = lanes.iter().filter(|(.., toll)| toll.exists);
                    self.assessment.amendments.extend(empty.map(|&(lane, ..)| Amendment::Drop { lane }));
                    None
                }
            };
            self.hold(place, is_exchange, &tolls, false);
        }
    }

    fn hold(&mut self, place: Option<(String, String)>, is_exchange: bool, tolls: &[Toll], is_adopted: bool) {
        let mut holding = Holding { place, is_exchange, is_affected: is_adopted, ..Holding::default() };
        for toll in tolls {
            holding.kept += toll.kept;
            holding.lost += toll.lost;
            holding.repeated += toll.repeated;
            holding.is_affected |= toll.has_damaged_block || toll.lost + toll.repeated > 0;
        }
        self.assessment.holdings.push(holding);
    }

    /// Gives messages whose owner is lost a new one. It has a new name, for the old one is to be declared again with
    /// arguments that we do not know.
    fn adopt(&mut self, owner: u64, is_exchange: bool, lanes: &[(u64, Role, Toll)]) -> (String, String) {
        let (vhost, key) = (self.home(), self.new_key());
        let name = format!("{RECOVERED}-{key}");
        let (definition, arguments);
        if is_exchange {
            arguments = TableBuf::new().with("x-delayed-type", Value::text("direct"));
            let (name, kind, arguments) = (name.as_bytes(), b"x-delayed-message", arguments.as_table());
            definition = Definition::Exchange { vhost, name, kind, auto_delete: false, internal: false, arguments };
        } else {
            // There is no such exchange, so what expires is kept as an unrouted letter.
            arguments = TableBuf::new().with("x-dead-letter-exchange", Value::text(&name));
            let (name, arguments) = (name.as_bytes(), arguments.as_table());
            definition = Definition::Queue { vhost, name, kind: b"classic", auto_delete: false, arguments };
        }
        self.define(key, definition);
        let moves = lanes.iter().map(|&(lane, role, _)| Amendment::Rekey { lane, to: role.lane_key(key) });
        self.assessment.amendments.extend(moves);

        let known = self.report.catalog.get(&owner).or(self.report.glimpsed.get(&owner));
        let whose = match known.and_then(|value| Definition::read(value).ok()) {
            _ if owner == STRAYS => "all messages in the cold files, consumed and scheduled ones too,".into(),
            Some(former) => format!("the messages of what seems to have been {}", describe(former)),
            None => "the messages of a lost definition".into(),
        };
        let vhost = self.vhosts[&vhost].clone();
        let fate = if is_exchange { "; each becomes a letter when it is due" } else { "" };
        self.remark(format!("{whose} go to {} in virtual host '{vhost}'{fate}", describe(definition)));
        (vhost, name)
    }

    /// With several virtual hosts, messages must not turn up in another tenant's.
    fn home(&mut self) -> u64 {
        let is_home = |name: &String| self.vhosts.len() == 1 || name == RECOVERED;
        if let Some((&key, _)) = self.vhosts.iter().find(|(_, name)| is_home(name)) {
            return key;
        }
        let key = self.new_key();
        self.make_vhost(key, if self.vhosts.is_empty() { DEFAULT_VHOST } else { RECOVERED }, |_| false);
        key
    }
}
