//! Someone who purges and deletes what the clients are using, changes definitions, and uses the management API.
//!
//! They look at a queue and act on it in the same instant, so the model knows exactly which messages must go.

use restante_amqp::{Method, ReplyCode};
use restante_broker::{Afterwards, Preview, Publication, QueuedId, ScheduledQuery, UNROUTED_QUEUE};
use restante_store::{Position, StoreError};

use super::definitions::Definitions;
use super::model::{CopyId, Settlement, number_of};
use super::paths::{LATER, Queue, Shape};
use super::session::{Scene, compose};
use crate::rig::{Client, GUEST, Machine};

/// No session has this number.
const PUBLISHER: usize = 0;

/// What was done, and is not answered yet.
#[derive(Default)]
struct Act {
    name: String,
    /// Without it, the first reply on the connection is the answer.
    position: Option<Position>,
    /// What the reply must give as the number of messages.
    count: Option<usize>,
    removed: Vec<CopyId>,
    published: Option<usize>,
    definitions: Option<Definitions>,
}

#[derive(Default)]
pub struct Administrator {
    client: Client,
    /// Whether replies are still to come.
    is_waiting: bool,
    act: Option<Act>,
    /// As far as they were answered.
    pub definitions: Definitions,
    /// What a restart may find instead.
    in_doubt: Option<Definitions>,
}

impl Administrator {
    /// After each start.
    pub fn begin(&mut self, machine: &mut Machine, scene: &Scene) {
        let found = Definitions::read(&machine.broker);
        let is_doubted = self.in_doubt.take().is_some_and(|doubted| doubted == found);
        assert!(is_doubted || found == self.definitions, "{found:?} is found, and not {:?}", self.definitions);
        self.definitions = found;
        self.client = machine.connect();
        for queue in scene.queues.iter().filter(|queue| !queue.is_durable()) {
            queue.declare(&self.client);
        }
        self.rush(machine);
    }

    fn rush(&mut self, machine: &mut Machine) {
        // Its reply is the last.
        self.client.send(Method::ChannelFlow { active: true });
        machine.rush(&self.client);
        self.is_waiting = true;
    }

    pub fn is_answered(&self) -> bool {
        !self.is_waiting && self.act.is_none()
    }

    /// Straight after a turn. Returns whether another must follow.
    pub fn step(&mut self, machine: &mut Machine, scene: &mut Scene) -> Result<bool, StoreError> {
        if !self.can_act(machine) {
            return Ok(false);
        }
        let queue = scene.queues[scene.random.usize(..scene.queues.len())].clone();
        let act = match scene.random.u8(..60) {
            0..8 => Some(self.define(machine, scene)),
            8 => publish(machine, scene),
            9 => Some(get(machine, scene, &queue)),
            10 => remove_peeked(machine, scene, &queue)?,
            11 | 12 if scene.is_destructive => self.purge(machine, scene, &queue)?,
            13 | 14 if scene.is_destructive => self.delete_queue(machine, scene, &queue)?,
            15..18 if scene.is_destructive => self.delete_exchange(machine, scene)?,
            _ => return Ok(false),
        };
        self.await_answer(act, scene);
        Ok(true)
    }

    /// Purges or deletes a queue if that can be done now. A turn must follow.
    pub fn empty(
        &mut self,
        machine: &mut Machine,
        scene: &mut Scene,
        queue: &Queue,
        deletes: bool,
    ) -> Result<(), StoreError> {
        if self.can_act(machine) {
            let act = match deletes && queue.name != UNROUTED_QUEUE {
                true => self.delete_queue(machine, scene, queue)?,
                false => self.purge(machine, scene, queue)?,
            };
            self.await_answer(act, scene);
        }
        Ok(())
    }

    /// Work that is due would be done between the look and the act.
    fn can_act(&self, machine: &Machine) -> bool {
        self.is_answered() && machine.broker.next_deadline().is_none_or(|deadline| deadline > machine.time.steady)
    }

    fn await_answer(&mut self, act: Option<Act>, scene: &mut Scene) {
        act.iter().flat_map(|act| &act.removed).for_each(|&id| scene.model.settle(id, Settlement::Ack));
        self.act = act;
    }

    fn define(&mut self, machine: &mut Machine, scene: &mut Scene) -> Act {
        let mut definitions = self.definitions.clone();
        let (kind, is_there) = definitions.change(&mut machine.broker, &self.client, &mut scene.random);
        if kind.is_by_amqp() {
            self.rush(machine);
        }
        Act {
            name: format!("definition: {kind:?} {}", if is_there { "put" } else { "deleted" }),
            position: (!kind.is_by_amqp()).then(|| machine.broker.position()),
            definitions: Some(definitions),
            ..Act::default()
        }
    }

    fn purge(&mut self, machine: &mut Machine, scene: &mut Scene, queue: &Queue) -> Result<Option<Act>, StoreError> {
        let Some(removed) = contents(machine, scene, queue)? else { return Ok(None) };
        let held = machine.depth(&queue.name).unacknowledged;
        self.client.send(Method::QueuePurge { queue: queue.name.as_bytes(), no_wait: false });
        self.rush(machine);
        // On a full disk it also takes the messages that have no room to move.
        let stuck =
            held.saturating_sub(machine.depth(&queue.name).unacknowledged) * u64::from(machine.broker.alarms().disk);
        scene.model.allow_loss(queue, stuck);
        let count = Some(removed.len() + stuck as usize);
        Ok(Some(Act { name: "operation: purge".into(), count, removed, ..Act::default() }))
    }

    /// And declares it again in the same turn, so that no client finds it missing.
    fn delete_queue(
        &mut self,
        machine: &mut Machine,
        scene: &mut Scene,
        queue: &Queue,
    ) -> Result<Option<Act>, StoreError> {
        // A rejected message on its way here could still arrive in between.
        let is_awaited = queue.is_for_letters && machine.depth(&queue.path.source(queue.branch)).unacknowledged > 0;
        if queue.name == UNROUTED_QUEUE || is_awaited {
            return Ok(None);
        }
        let Some(removed) = contents(machine, scene, queue)? else { return Ok(None) };
        let (depth, unrouted) = (machine.depth(&queue.name), machine.depth(UNROUTED_QUEUE).total());
        let held_elsewhere = |machine: &Machine| -> u64 {
            let others = scene.queues.iter().filter(|other| other.name != queue.name);
            others.map(|other| machine.depth(&other.name).unacknowledged).sum()
        };
        let held = held_elsewhere(machine);
        let (if_unused, if_empty, no_wait) = Default::default();
        self.client.send(Method::QueueDelete { queue: queue.name.as_bytes(), if_unused, if_empty, no_wait });
        queue.declare(&self.client);
        self.rush(machine);
        // Rejected messages of other queues may have waited behind one of this queue's, and be unrouted now.
        let (kept, moved) = (unrouted + depth.waiting, held.saturating_sub(held_elsewhere(machine)));
        assert!((kept..=kept + moved).contains(&machine.depth(UNROUTED_QUEUE).total()), "waiting letters must be kept");
        scene.model.allow_loss(queue, depth.unacknowledged);
        scene.model.end_routes(queue.path.shape);
        scene.reached.add("state: delivery outlives its queue", depth.unacknowledged);
        Ok(Some(Act { name: "operation: queue.delete".into(), count: Some(removed.len()), removed, ..Act::default() }))
    }

    fn delete_exchange(&mut self, machine: &mut Machine, scene: &mut Scene) -> Result<Option<Act>, StoreError> {
        let Some(queue) = scene.queues.iter().find(|queue| queue.path.shape == Shape::Delayed).cloned() else {
            return Ok(None);
        };
        let Some(removed) = scheduled(machine, scene, LATER)? else { return Ok(None) };
        self.client.send(Method::ExchangeDelete { exchange: LATER.as_bytes(), if_unused: false, no_wait: false });
        queue.path.declare(&self.client);
        self.rush(machine);
        scene.model.end_routes(Shape::Delayed);
        Ok(Some(Act { name: "operation: exchange.delete".into(), removed, ..Act::default() }))
    }

    pub fn listen(&mut self, machine: &Machine, scene: &mut Scene) {
        for event in self.client.events() {
            let count = match event.method() {
                Method::ConnectionClose { code, .. } if code == ReplyCode::ConnectionForced as u16 => continue,
                Method::QueuePurgeOk { messages } | Method::QueueDeleteOk { messages } => Some(messages as usize),
                method => {
                    assert_eq!(event.refusal(), None);
                    self.is_waiting &= !matches!(method, Method::ChannelFlowOk { .. });
                    None
                }
            };
            if let Some(act) = self.act.take_if(|act| act.position.is_none()) {
                assert!(act.count.is_none() || act.count == count, "{} gives the wrong count", act.name);
                self.cover(act, scene);
            }
        }
        let synced = machine.broker.synced();
        if let Some(act) = self.act.take_if(|act| act.position.is_some_and(|position| position <= synced)) {
            self.cover(act, scene);
        }
    }

    fn cover(&mut self, act: Act, scene: &mut Scene) {
        scene.reached.note(&act.name);
        scene.reached.add("state: message removed by the administrator", act.removed.len() as u64);
        if let Some(number) = act.published {
            scene.model.confirm(number);
        }
        if let Some(definitions) = act.definitions {
            self.definitions = definitions;
        }
    }

    pub fn end(&mut self, scene: &mut Scene) {
        if let Some(act) = self.act.take() {
            scene.reached.note("state: administrator's act in doubt");
            act.removed.into_iter().for_each(|id| scene.model.doubt(id, Settlement::Ack));
            self.in_doubt = act.definitions;
        }
    }
}

fn see(scene: &mut Scene, branch: usize, preview: Preview) -> CopyId {
    let id = (number_of(&preview.content.expect("it was asked for").body), branch);
    scene.model.see_waiting(id);
    id
}

/// The first of a queue's ready messages, unless some are being written.
fn peek(
    machine: &Machine,
    scene: &mut Scene,
    queue: &Queue,
    count: u64,
) -> Result<Option<Vec<(QueuedId, CopyId)>>, StoreError> {
    let caller = machine.broker.caller(GUEST, b"/").unwrap();
    let scan = machine.broker.peek(&caller, queue.name.as_bytes(), count as usize, usize::MAX).unwrap();
    let Some(peeked) = machine.scan_now(scan)? else { return Ok(None) };
    Ok(Some(peeked.into_iter().map(|it| (it.id, see(scene, queue.branch, it.preview))).collect()))
}

fn scheduled(machine: &Machine, scene: &mut Scene, holder: &str) -> Result<Option<Vec<CopyId>>, StoreError> {
    let mut holders = machine.broker.holders(GUEST);
    holders.retain(|it| *it.name == *holder.as_bytes());
    let query = ScheduledQuery { limit: usize::MAX, truncate: Some(usize::MAX), ..ScheduledQuery::default() };
    let Some(page) = machine.scan_now(machine.broker.list_scheduled(holders, query))? else { return Ok(None) };
    Ok(Some(page.messages.into_iter().map(|message| see(scene, 0, message.preview)).collect()))
}

/// All that is ready or delayed, if there is any and all can be seen. What is about to die cannot.
fn contents(machine: &Machine, scene: &mut Scene, queue: &Queue) -> Result<Option<Vec<CopyId>>, StoreError> {
    let depth = machine.depth(&queue.name);
    let (ready, held) = (peek(machine, scene, queue, depth.ready)?, scheduled(machine, scene, &queue.name)?);
    let all: Vec<_> = ready.into_iter().flatten().map(|(_, id)| id).chain(held.into_iter().flatten()).collect();
    Ok(Some(all).filter(|all| !all.is_empty() && all.len() as u64 == depth.ready + depth.delayed))
}

fn by_management(name: &str, machine: &Machine) -> Act {
    Act { name: format!("operation: management {name}"), position: Some(machine.broker.position()), ..Act::default() }
}

fn remove_peeked(machine: &mut Machine, scene: &mut Scene, queue: &Queue) -> Result<Option<Act>, StoreError> {
    let Some(mut peeked) = peek(machine, scene, queue, 20)? else { return Ok(None) };
    peeked.retain(|_| scene.random.u8(..4) == 0);
    let (caller, ids) = (machine.broker.caller(GUEST, b"/").unwrap(), peeked.iter().map(|&(id, _)| id).collect());
    let (count, loading) = machine.broker.remove_peeked(&caller, queue.name.as_bytes(), ids).unwrap();
    let removed: Vec<_> = peeked.into_iter().filter(|(id, _)| !loading.contains(id)).map(|(_, id)| id).collect();
    assert_eq!(count, removed.len() as u64);
    Ok((count > 0).then(|| Act { removed, ..by_management("peek and remove", machine) }))
}

fn publish(machine: &mut Machine, scene: &mut Scene) -> Option<Act> {
    let path = Some(scene.paths[scene.random.usize(..scene.paths.len())]).filter(|it| !it.shape.refuses_publishes())?;
    let (number, message) = compose(scene, path, (PUBLISHER, false), scene.clock.time(machine.time.wall));
    let (caller, (exchange, key)) = (machine.broker.caller(GUEST, b"/").unwrap(), path.address());
    let address = (exchange.as_bytes(), key.as_bytes());
    match machine.broker.publish_directly(&caller, address, &message.properties(), &message.body).unwrap() {
        Publication::Routed => Some(Act { published: Some(number), ..by_management("publish", machine) }),
        Publication::Congested | Publication::Blocked(_) => None,
        other => panic!("a publish is {other:?}"),
    }
}

fn get(machine: &mut Machine, scene: &mut Scene, queue: &Queue) -> Act {
    let afterwards = if scene.random.bool() { Afterwards::Remove } else { Afterwards::Requeue };
    let caller = machine.broker.caller(GUEST, b"/").unwrap();
    let mut get = machine.broker.begin_get(&caller, queue.name.as_bytes(), 3, usize::MAX, afterwards).unwrap();
    machine.broker.continue_get(&mut get);
    let got = machine.broker.finish_get(get);
    let mut removed: Vec<_> = got.iter().map(|got| (number_of(&got.content.body), queue.branch)).collect();
    removed.iter().for_each(|&id| scene.model.see_waiting(id));
    removed.retain(|_| afterwards == Afterwards::Remove);
    Act { removed, ..by_management(if got.is_empty() { "get of nothing" } else { "get" }, machine) }
}
