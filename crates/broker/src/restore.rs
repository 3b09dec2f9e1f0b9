//! Starting: the catalog becomes the topology and the accounts again, and each lane finds its owner.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use restante_amqp::TableBuf;
use restante_store::codec::Malformed;
use restante_store::{Disk, LaneId, Store, Workers};

use crate::accounts::{Accounts, Algorithm, Password, Permission, Rights};
use crate::agenda::Owner;
use crate::broker::{Broker, Stage};
use crate::catalog::{Catalog, Definition, Role};
use crate::clock::{Clock, Time};
use crate::config::{Config, Credentials};
use crate::error::OpenError;
use crate::message::MESSAGE_CHECK;
use crate::name::Name;
use crate::policy::{PolicyKind, PolicySpec};
use crate::queue::{Orphans, QueueKind, QueueSpec, UNROUTED_QUEUE};
use crate::tokens::Tokens;
use crate::topology::{Binding, Destination, ExchangeSpec, VhostId};

pub const DEFAULT_VHOST: &str = "/";
/// Some 36,000 years, in microseconds. No clock is that wrong, and below it no sum of times overflows.
const LARGEST_CLOCK_OFFSET: u64 = 1 << 60;

/// What each catalog key has become.
#[derive(Default)]
struct Restored {
    vhosts: HashMap<u64, VhostId>,
    destinations: HashMap<u64, Destination>,
    users: HashMap<u64, Name>,
    /// By key, the lanes that have no owner yet.
    lanes: HashMap<u64, LaneId>,
}

impl Restored {
    fn vhost(&self, key: u64) -> Result<VhostId, Malformed> {
        self.vhosts.get(&key).copied().ok_or(Malformed)
    }

    fn destination(&self, key: u64) -> Result<Destination, Malformed> {
        self.destinations.get(&key).copied().ok_or(Malformed)
    }
}

impl Broker {
    /// Recovers from `disk`, or sets up an empty one. This is the only call that waits for the disk.
    /// `seed` must be secret and random: generated names and password salts come from it.
    pub fn open(
        disk: Arc<dyn Disk>,
        config: Config,
        seed: &[u8; 32],
        time: Time,
    ) -> Result<(Self, Workers), OpenError> {
        let mut tokens = Tokens::new(seed);
        let (store, workers) = Store::open(disk, config.store, MESSAGE_CHECK, u64::from_le_bytes(tokens.bytes()))?;
        let definitions: Vec<(u64, Vec<u8>)> = store.catalog().map(|(key, value)| (key, value.to_vec())).collect();
        let mut broker = Self {
            config,
            clock: Clock::start(time, 0),
            tokens,
            store,
            catalog: Catalog::default(),
            accounts: Accounts::default(),
            topology: Default::default(),
            sessions: Default::default(),
            agenda: Default::default(),
            timers: Default::default(),
            meter: Default::default(),
            watch: Default::default(),
            scratch: Some(Box::default()),
            stage: Stage::Running,
        };
        if definitions.is_empty() {
            broker.set_up();
        }
        let mut restored =
            Restored { lanes: broker.store.lanes().map(|(id, key)| (key, id)).collect(), ..Restored::default() };
        for (key, value) in &definitions {
            broker.restore(*key, value, time, &mut restored).map_err(|Malformed| OpenError::Definition(*key))?;
        }
        let topology = &broker.topology;
        for vhost in topology.vhosts.values() {
            if !topology.queues.contains_key(vhost.unrouted) || !topology.exchanges.contains_key(vhost.default_exchange)
            {
                return Err(OpenError::Definition(vhost.key));
            }
        }
        for (id, key) in broker.store.lanes().filter(|(_, key)| restored.lanes.contains_key(key)).collect::<Vec<_>>() {
            broker.restore_lane(id, key, &restored).map_err(|Malformed| OpenError::Definition(key))?;
        }
        if let Some(first_user) = broker.config.first_user.take() {
            broker.add_administrator(&first_user);
        }
        for &vhost in restored.vhosts.values().collect::<BTreeSet<_>>() {
            broker.apply_policies(vhost);
        }
        broker.watch_store();
        Ok((broker, workers))
    }

    fn set_up(&mut self) {
        self.catalog.define(&mut self.store, Catalog::CLOCK_KEY, Definition::Clock { offset: 0 });
        self.create_vhost(Name::from(DEFAULT_VHOST), TableBuf::new());
        if self.config.first_user.is_none() {
            self.add_administrator(&Credentials { user: "guest".into(), password: "guest".into() });
        }
    }

    /// Leaves a user who exists as they are.
    fn add_administrator(&mut self, Credentials { user, password }: &Credentials) {
        let user = Name::from(user);
        if self.accounts.users.contains_key(&user) {
            return;
        }
        let password = Password::new(password.as_bytes(), self.tokens.bytes());
        self.store_user(&user, password, vec!["administrator".into()]);
        if let Some(&vhost) = self.topology.vhost_names.get(DEFAULT_VHOST.as_bytes()) {
            self.store_permission(&user, vhost, Rights::everything());
        }
    }

    /// Whether the broker could have stored this after the definitions before it. All else counts on that.
    fn fits(&self, definition: Definition, restored: &Restored) -> Result<bool, Malformed> {
        let topology = &self.topology;
        let vhost_at = |key| restored.vhost(key).map(|id| &topology.vhosts[id]);
        Ok(match definition {
            Definition::Clock { offset } => offset.unsigned_abs() <= LARGEST_CLOCK_OFFSET,
            Definition::Vhost { name, .. } => !topology.vhost_names.contains_key(name),
            Definition::Exchange { vhost, name, kind, auto_delete, arguments, .. } => {
                let is_plain = kind == b"direct" && !auto_delete && arguments.is_empty();
                !vhost_at(vhost)?.exchanges.contains_key(name) && (is_plain || !name.is_empty())
            }
            Definition::Queue { vhost, name, auto_delete, arguments, .. } => {
                let is_plain = !auto_delete && arguments.is_empty();
                !vhost_at(vhost)?.queues.contains_key(name) && (is_plain || name != UNROUTED_QUEUE.as_bytes())
            }
            Definition::Binding { source, destination, key, arguments } => {
                let Destination::Exchange(source) = restored.destination(source)? else { return Ok(false) };
                let (source, destination) = (&topology.exchanges[source], restored.destination(destination)?);
                let vhost = match destination {
                    Destination::Queue(id) => topology.queues[id].vhost,
                    Destination::Exchange(id) => topology.exchanges[id].vhost,
                };
                vhost == source.vhost && !source.bindings.contains_key(&Binding::new(destination, key, arguments))
            }
            Definition::Orphans { vhost, .. } => topology.queues.contains_key(vhost_at(vhost)?.unrouted),
            _ => true,
        })
    }

    fn restore(&mut self, key: u64, value: &[u8], time: Time, restored: &mut Restored) -> Result<(), Malformed> {
        let definition = Definition::read(value)?;
        if !self.fits(definition, restored)? {
            return Err(Malformed);
        }
        match definition {
            Definition::Clock { offset } => self.clock = Clock::start(time, offset),
            Definition::Vhost { name, metadata } => {
                restored.vhosts.insert(key, self.topology.add_vhost(key, name.into(), metadata.to_buf()));
            }
            Definition::Exchange { vhost, name, kind, auto_delete, internal, arguments } => {
                let spec = ExchangeSpec { name, kind, durable: true, auto_delete, internal, arguments };
                let id = self.topology.add_exchange(key, restored.vhost(vhost)?, &spec).map_err(|_| Malformed)?;
                restored.destinations.insert(key, Destination::Exchange(id));
            }
            Definition::Queue { vhost, name, kind, auto_delete, arguments } => {
                let spec = QueueSpec { name, durable: true, exclusive: false, auto_delete, arguments };
                let kind = QueueKind::named(kind).ok_or(Malformed)?;
                let id = self.add_queue(key, restored.vhost(vhost)?, &spec, kind, None);
                restored.destinations.insert(key, Destination::Queue(id));
            }
            Definition::Binding { source, destination, key: routing_key, arguments } => {
                let Destination::Exchange(source) = restored.destination(source)? else { return Err(Malformed) };
                self.topology.add_binding(
                    source,
                    Binding::new(restored.destination(destination)?, routing_key, arguments),
                    key,
                );
            }
            Definition::Orphans { vhost, lane } => {
                let lane = restored.lanes.remove(&lane).unwrap_or_else(|| self.store.add_lane(lane, true));
                self.add_orphans(restored.vhost(vhost)?, Orphans { key, lane });
            }
            Definition::User { name, algorithm, hash, tags } => {
                let password = Password { algorithm: Algorithm::named(algorithm).ok_or(Malformed)?, hash: hash.into() };
                let tags = tags.split(',').filter(|tag| !tag.is_empty()).map(String::from).collect();
                self.accounts.add_user(key, name.into(), password, tags);
                restored.users.insert(key, name.into());
            }
            Definition::Permission { user, vhost, configure, write, read } => {
                let rights = Rights::new(configure, write, read).map_err(|_| Malformed)?.into();
                let user = restored.users.get(&user).and_then(|name| self.accounts.users.get_mut(name));
                user.ok_or(Malformed)?.permissions.insert(restored.vhost(vhost)?, Permission { key, rights });
            }
            Definition::Policy { vhost, name, operator, pattern, apply_to, priority, definition } => {
                let vhost = &mut self.topology.vhosts[restored.vhost(vhost)?];
                let spec = PolicySpec {
                    vhost: vhost.name.clone(),
                    name: name.into(),
                    kind: if operator { PolicyKind::Operator } else { PolicyKind::Regular },
                    pattern: pattern.into(),
                    apply_to: apply_to.into(),
                    priority,
                    definition: definition.to_buf(),
                };
                let pattern = spec.compile().map_err(|_| Malformed)?;
                vhost.policies.insert(key, spec, pattern);
            }
            Definition::ClusterName { name } => self.catalog.cluster_name = Some((key, name.into())),
        }
        Ok(())
    }

    fn restore_lane(&mut self, lane: LaneId, key: u64, restored: &Restored) -> Result<(), Malformed> {
        let (owner, role) = Role::of_lane(key)?;
        // There a tally says how far back a message's first number lies.
        let holds = matches!(role, Role::Held | Role::Delayed);
        if holds && self.store.tallies_from(lane, 0).any(|(seq, back)| u64::from(back) > seq) {
            return Err(Malformed);
        }
        let owner = match (restored.destination(owner)?, role) {
            (Destination::Exchange(id), Role::Delayed) => {
                self.topology.exchanges[id].delayed = Some(lane);
                Owner::Exchange(id)
            }
            (Destination::Exchange(_), _) | (_, Role::Delayed) => return Err(Malformed),
            (Destination::Queue(id), role) => {
                self.topology.queues[id].lanes.set(role, lane);
                Owner::Queue(id)
            }
        };
        self.topology.owners.insert(lane, owner);
        self.schedule(owner);
        Ok(())
    }
}
