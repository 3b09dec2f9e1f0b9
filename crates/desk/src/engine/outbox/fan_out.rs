//! Scheduled messages that reach several queues.
//!
//! If one queue refuses a message, the others take it all the same, and the broker does not say which refused. So the
//! message then goes only to the queues that can refuse. If several can, it goes to each queue by itself in good time.

use std::collections::BTreeMap;

use restante_amqp::Message;
use restante_analysis::topology::{Overflow, Queue, Reach, Topology};

use super::destination::{Fresh, TOPOLOGY_AGE};

/// Who may lack a message that was refused.
pub enum Lacking {
    /// It reaches one queue, or none of its queues has a limit.
    All,
    Queues(Vec<String>),
    /// Headers or a plugin choose among queues that can refuse.
    Unknown,
}

struct Reached<'a> {
    all: Vec<&'a Queue>,
    limited: Vec<&'a Queue>,
    is_sure: bool,
}

fn can_refuse(queue: &Queue) -> bool {
    queue.max_length.or(queue.max_length_bytes).is_some() && queue.overflow != Overflow::DropHead
}

fn names(queues: &[&Queue]) -> Vec<String> {
    queues.iter().map(|queue| queue.name.clone()).collect()
}

fn reached<'a>(topology: &'a Topology, message: &Message) -> Option<Reached<'a>> {
    let Reach { queues, sure, .. } = topology.reach_of(message)?;
    let (is_sure, all) = (queues == sure, Vec::from_iter(queues.into_iter().map(|id| &topology[id])));
    Some(Reached { limited: all.iter().copied().filter(|queue| can_refuse(queue)).collect(), all, is_sure })
}

pub async fn after_refusal(message: &Message, fresh: &mut Fresh<'_>) -> Lacking {
    let Ok(topology) = fresh.get().await else { return Lacking::Unknown };
    match reached(&topology, message).filter(|it| it.all.len() > 1 && !it.limited.is_empty()) {
        None => Lacking::All,
        Some(Reached { limited, is_sure, .. }) if is_sure || limited.len() == 1 => Lacking::Queues(names(&limited)),
        Some(_) => Lacking::Unknown,
    }
}

/// Finds the messages of a batch that must go to each queue by itself.
pub struct Splitter {
    batch: u64,
    /// Whether any two queues of the virtual host can refuse.
    is_needed: Option<bool>,
    nearly_full: BTreeMap<String, bool>,
}

impl Splitter {
    pub fn new(batch: usize) -> Self {
        Self { batch: batch as u64, is_needed: None, nearly_full: BTreeMap::new() }
    }

    pub async fn queues(&mut self, message: &Message, fresh: &mut Fresh<'_>) -> Option<Vec<String>> {
        let (broker, vhost) = (&fresh.context.broker, fresh.vhost);
        let known = self.is_needed.unwrap_or(true).then(|| broker.known_topology(vhost, 2 * TOPOLOGY_AGE))??;
        let has_two = || known.queues().iter().filter(|queue| can_refuse(queue)).nth(1).is_some();
        let reached_now = self.is_needed.get_or_insert_with(has_two).then(|| reached(&known, message))??;
        let mut may_be_refused = false;
        for queue in reached_now.limited.iter().filter(|_| reached_now.is_sure && reached_now.limited.len() > 1) {
            if !self.nearly_full.contains_key(&queue.name) {
                let ready = u64::from(broker.inspect(vhost, &queue.name).await.ok()?.messages);
                let by_count = queue.max_length.is_some_and(|limit| ready + self.batch > limit.value as u64);
                self.nearly_full
                    .insert(queue.name.clone(), by_count || (queue.max_length_bytes.is_some() && ready > 0));
            }
            may_be_refused |= self.nearly_full[&queue.name];
        }
        may_be_refused.then_some(())?;
        let topology = fresh.get().await.ok()?;
        reached(&topology, message).filter(|it| it.is_sure && it.all.len() > 1).map(|it| names(&it.all))
    }
}
