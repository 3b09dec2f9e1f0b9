//! One exchange and its bindings, which cost the broker far less to list than a whole topology.

use serde_json::json;

use super::{DestinationType, Key, ListedBinding, ListedExchange, ListedTopology, Topology};

pub struct Bindings {
    exchange: String,
    /// Each destination is a queue here, with a first letter that tells its kind.
    topology: Topology,
}

impl Bindings {
    pub fn new(exchange: ListedExchange, mut bindings: Vec<ListedBinding>) -> Self {
        for binding in &mut bindings {
            let kind = std::mem::replace(&mut binding.destination_type, DestinationType::Queue);
            binding.destination.insert(0, if matches!(kind, DestinationType::Queue) { 'q' } else { 'e' });
        }
        let queues = bindings.iter().filter_map(|it| serde_json::from_value(json!({"name": it.destination})).ok());
        let (name, queues) = (exchange.name.clone(), queues.collect());
        let listed = ListedTopology { queues, exchanges: vec![exchange], bindings, ..ListedTopology::default() };
        Self { exchange: name, topology: Topology::new(String::new(), listed) }
    }

    /// Whether a message with this key reaches this queue at once, whatever its headers, and nothing else.
    pub fn lead_only_to(&self, queue: &str, key: &[u8]) -> bool {
        let exchange = self.topology.exchange(&self.exchange).filter(|it| it.delays_for().is_none());
        let Some((exchange, key)) = exchange.zip(str::from_utf8(key).ok()) else { return false };
        let reach = self.topology.reach(exchange, &Key::exact(key));
        matches!(reach.queues[..], [only] if reach.sure == [only] && self.topology[only].name.strip_prefix('q') == Some(queue))
    }
}
