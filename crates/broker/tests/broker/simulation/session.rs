//! One client's connection: what it does at random, and what it tells the model.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use restante_amqp::{Method, ReplyCode};
use restante_broker::UNROUTED_QUEUE;

use super::model::{CopyId, Model, Publish, Settlement, body};
use super::paths::{LONGEST_WAIT, Path, QUEUE_TTL, Queue, Shape};
use crate::rig::{Client, MILLISECOND, Reached, message, passive};

/// What all the sessions of one run share.
pub struct Scene<'a> {
    pub random: Rng,
    pub model: Model,
    pub paths: Vec<Path>,
    pub queues: Vec<Queue>,
    pub reached: &'a mut Reached,
}

#[derive(Clone, Copy)]
struct Held {
    tag: u64,
    id: CopyId,
    is_letter: bool,
}

/// What the answer to one request will cover.
#[derive(Default)]
struct Batch {
    publishes: Vec<usize>,
    settlements: Vec<(CopyId, Settlement)>,
}

pub struct Session {
    pub client: Client,
    number: usize,
    is_transactional: bool,
    /// Whether it is the only consumer, and only acknowledges.
    is_sole: bool,
    is_closing: bool,
    /// The chances in 100 that a step publishes, and that it settles.
    habits: [u8; 2],
    unconfirmed: VecDeque<(u64, usize)>,
    published: u64,
    /// Queues, by their place in the scene.
    consuming: BTreeSet<usize>,
    gets: VecDeque<usize>,
    held: Vec<Held>,
    uncommitted: Vec<(Held, Settlement)>,
    open: Batch,
    asked: VecDeque<Batch>,
}

impl Session {
    pub fn new(client: Client, number: usize, random: &mut Rng) -> Self {
        let is_transactional = random.u8(..3) == 0;
        client.send(if is_transactional { Method::TxSelect } else { Method::ConfirmSelect { no_wait: true } });
        let habits = [[5, 25, 50][random.usize(..3)], [5, 30, 30][random.usize(..3)]];
        Self { is_transactional, habits, is_sole: false, ..Self::sole(client, number) }
    }

    fn sole(client: Client, number: usize) -> Self {
        let (unconfirmed, published, consuming, gets, held, uncommitted, open, asked) = Default::default();
        let (is_transactional, is_sole, is_closing, habits) = (false, true, false, [0, 0]);
        Self {
            client,
            number,
            is_transactional,
            is_sole,
            is_closing,
            habits,
            unconfirmed,
            published,
            consuming,
            gets,
            held,
            uncommitted,
            open,
            asked,
        }
    }

    /// One that consumes from every queue, for [`Self::ack_all`] to empty them.
    pub fn sweeping(client: Client, number: usize, scene: &mut Scene) -> Self {
        scene.queues.iter().for_each(|queue| client.consume(&queue.name, scene.random.u16(..40)));
        Self::sole(client, number)
    }

    pub fn step(&mut self, scene: &mut Scene, now: u64) {
        if self.is_closing || self.client.unread_bytes() > 30_000 {
            return;
        }
        let (roll, queue) = (scene.random.u8(..100), scene.random.usize(..scene.queues.len()));
        let name = scene.queues[queue].name.as_bytes();
        match scene.random.u8(..100) {
            _ if roll < self.habits[0] => self.publish(scene, now),
            _ if roll < self.habits[0] + self.habits[1] => {
                (0..scene.random.u8(1..8)).for_each(|_| self.settle(scene, now))
            }
            0..6 if self.consuming.insert(queue) => {
                self.client.consume(&scene.queues[queue].name, scene.random.u16(..12))
            }
            6..20 if self.consuming.remove(&queue) => {
                self.client.send(Method::BasicCancel { consumer: name, no_wait: true })
            }
            20..32 => {
                self.client.send(Method::BasicGet { queue: name, no_ack: false });
                self.gets.push_back(queue);
            }
            32..52 if self.is_transactional => self.commit(scene, now),
            32..42 => self.ask(passive(UNROUTED_QUEUE)),
            52..55 if self.is_transactional => {
                self.client.send(Method::TxRollback);
                self.open.publishes.clear();
                self.held.extend(self.uncommitted.drain(..).map(|(held, _)| held));
            }
            99 if scene.random.bool() => self.close(scene),
            _ => {}
        }
    }

    fn publish(&mut self, scene: &mut Scene, now: u64) {
        let (path, random) = (scene.paths[scene.random.usize(..scene.paths.len())], &mut scene.random);
        // A full queue would end the channel with the commit half done, as on RabbitMQ.
        if self.is_transactional && path.shape.refuses_publishes() {
            return;
        }
        for _ in 0..random.u8(1..5) {
            let longest = if random.u8(..4) == 0 { LONGEST_WAIT } else { 200 * MILLISECOND };
            let (wait, is_persistent) = (random.u64(..longest / MILLISECOND) * MILLISECOND, random.u8(..5) > 0);
            let expires = path.shape.has_queue_ttl().then_some(now + QUEUE_TTL);
            let mut publish = Publish { path, publisher: self.number, is_persistent, priority: 0, due: now, expires };
            let mut message = if is_persistent { message("") } else { message("").transient() };
            match path.shape {
                Shape::Priorities => {
                    publish.priority = random.u8(..10);
                    message = message.priority(publish.priority);
                }
                Shape::MessageTtl if random.u8(..5) > 0 => {
                    (publish.expires, message) = (Some(now + wait), message.ttl(wait))
                }
                Shape::Delayed => (publish.due, message) = (now + wait, message.delay(wait)),
                Shape::DeliveryTime => {
                    publish.due = now - now % MILLISECOND + wait;
                    message = message.delivery_time(publish.due);
                }
                _ => {}
            }
            let (number, (exchange, key)) = (scene.model.publish(publish, self.is_transactional), path.address());
            message.body = body(number);
            self.client.publish(exchange, &key, &message);
            if self.is_transactional {
                self.open.publishes.push(number);
            } else {
                self.published += 1;
                self.unconfirmed.push_back((self.published, number));
            }
        }
    }

    fn settle(&mut self, scene: &mut Scene, now: u64) {
        if self.held.is_empty() {
            return;
        }
        let held = self.held.swap_remove(scene.random.usize(..self.held.len()));
        let settlement = match scene.random.u8(..10) {
            0..3 if !held.is_letter => Settlement::Reject,
            3..6 => Settlement::Requeue(now),
            _ => Settlement::Ack,
        };
        let (tag, requeue) = (held.tag, settlement != Settlement::Reject);
        let multiple = settlement == Settlement::Ack && scene.random.u8(..8) == 0;
        self.client.send(match settlement {
            Settlement::Ack => Method::BasicAck { tag, multiple },
            _ if scene.random.bool() => Method::BasicReject { tag, requeue },
            _ => Method::BasicNack { tag, multiple, requeue },
        });
        for held in self.held.extract_if(.., |other| multiple && other.tag < tag).chain([held]) {
            if self.is_transactional {
                self.uncommitted.push((held, settlement));
            } else {
                scene.model.settle(held.id, settlement);
                self.open.settlements.push((held.id, settlement));
            }
        }
    }

    /// Returns whether it held any.
    pub fn ack_all(&mut self, scene: &mut Scene) -> bool {
        let any = !self.held.is_empty();
        for Held { tag, id, .. } in self.held.drain(..) {
            self.client.send(Method::BasicAck { tag, multiple: false });
            scene.model.settle(id, Settlement::Ack);
        }
        any
    }

    fn commit(&mut self, scene: &mut Scene, now: u64) {
        let settlements = self.uncommitted.drain(..).map(|(held, settlement)| match settlement {
            Settlement::Requeue(_) => (held.id, Settlement::Requeue(now)),
            _ => (held.id, settlement),
        });
        self.open.settlements.extend(settlements);
        scene.model.commit(&self.open.publishes, &self.open.settlements);
        self.ask(Method::TxCommit);
    }

    fn ask(&mut self, method: Method) {
        self.client.send(method);
        self.asked.push_back(std::mem::take(&mut self.open));
    }

    pub fn close(&mut self, scene: &mut Scene) {
        if !std::mem::replace(&mut self.is_closing, true) {
            self.client.close();
            self.asked.push_back(Batch { publishes: Vec::new(), ..std::mem::take(&mut self.open) });
            self.release(scene);
        }
    }

    fn release(&mut self, scene: &mut Scene) {
        let held = self.held.drain(..).chain(self.uncommitted.drain(..).map(|(held, _)| held));
        held.for_each(|held| scene.model.release(held.id));
    }

    /// The connection is gone.
    pub fn end(mut self, scene: &mut Scene) {
        self.release(scene);
        for (id, settlement) in self.asked.into_iter().chain([self.open]).flat_map(|batch| batch.settlements) {
            scene.model.doubt(id, settlement);
        }
    }

    pub fn is_answered(&self) -> bool {
        self.unconfirmed.is_empty() && self.asked.is_empty() && self.gets.is_empty()
    }

    pub fn listen(&mut self, scene: &mut Scene, now: u64) {
        for event in self.client.events() {
            let queue = match event.method() {
                Method::BasicDeliver { consumer, .. } => {
                    scene.queues.iter().position(|queue| queue.name.as_bytes() == consumer)
                }
                Method::BasicGetOk { .. } | Method::BasicGetEmpty => self.gets.pop_front(),
                method => {
                    let code = event.refusal().map(|(code, _)| code);
                    assert!(code.is_none_or(|code| code == ReplyCode::ConnectionForced as u16), "{event:?}");
                    self.handle_answer(method, scene);
                    continue;
                }
            };
            // What crosses its `connection.close` is given back at once, and may already be with another.
            if let Some((tag, _)) = event.delivery().filter(|_| !self.is_closing) {
                let queue = &scene.queues[queue.expect("a delivery was asked for")];
                let id = scene.model.receive((self.number, self.is_sole), queue, &event, now, scene.reached);
                self.held.push(Held { tag, id, is_letter: queue.is_for_letters });
            }
        }
    }

    fn handle_answer(&mut self, method: Method, scene: &mut Scene) {
        match method {
            Method::BasicAck { tag, multiple } | Method::BasicNack { tag, multiple, .. } => {
                let first = self.unconfirmed.front().expect("a confirm answers a publish").0;
                assert!(
                    first == tag || (multiple && (first..=self.published).contains(&tag)),
                    "confirms come in order"
                );
                while let Some((_, number)) = self.unconfirmed.pop_front_if(|(next, _)| *next <= tag) {
                    if let Method::BasicAck { .. } = method {
                        scene.model.confirm(number);
                    } else {
                        scene.model.refuse(number);
                        scene.reached.note("refused publish");
                    }
                }
            }
            Method::QueueDeclareOk { .. } | Method::TxCommitOk | Method::ConnectionCloseOk => {
                // When the broker closes first, it ignores what is still to come, and its last answer covers nothing.
                let Some(batch) = self.asked.pop_front() else { return };
                batch.publishes.into_iter().for_each(|number| scene.model.confirm(number));
                batch.settlements.into_iter().for_each(|(id, settlement)| scene.model.cover(id, settlement));
            }
            Method::ConnectionClose { .. } => {
                self.is_closing = true;
                self.open.settlements.extend(self.asked.drain(..).flat_map(|batch| batch.settlements));
                self.client.send_on(0, Method::ConnectionCloseOk);
            }
            _ => {}
        }
    }
}
