//! `[broker]`.

use restante_broker::{Config, limits};

use super::{BrokerFlags, Sources};
use crate::values;

pub fn read(sources: &mut Sources, flags: &BrokerFlags) -> Config {
    let mut config = Config::default();
    let size = flags.max_message_size.or(sources.get("broker.max_message_size", max_message_size));
    config.max_message_bytes = size.unwrap_or(config.max_message_bytes);
    let budget = flags.memory_budget.or(sources.get("broker.memory_budget", memory_budget));
    let limit = flags.memory_limit.or(sources.get("broker.memory_limit", memory_limit));
    config.memory_limit = limit.or_else(restante_server::default_memory_limit);
    let affordable = config.memory_limit.and_then(|limit| usize::try_from(limit / 4).ok()).unwrap_or(usize::MAX);
    let default_budget = affordable.clamp(*limits::MEMORY_BUDGET.start(), config.store.memory_budget);
    config.store.memory_budget = budget.unwrap_or(default_budget);
    config.disk_free_limit = flags.disk_free_limit.or(sources.get("broker.disk_free_limit", disk_free_limit));
    let timeout = flags.consumer_timeout.or(sources.get("broker.consumer_timeout", values::millis));
    config.consumer_timeout_ms = timeout.unwrap_or(config.consumer_timeout_ms);
    let keep = flags.keep_unrouted.or(sources.get("broker.keep_unrouted", values::boolean));
    config.keep_unrouted = keep.unwrap_or(config.keep_unrouted);
    config
}

pub fn max_message_size(text: &str) -> Result<usize, String> {
    values::size_within(1..=limits::MESSAGE_BYTES)(text)
}

pub fn memory_limit(text: &str) -> Result<u64, String> {
    values::size_within(1 << 20..=1 << 50)(text).map(|bytes| bytes as u64)
}

pub fn disk_free_limit(text: &str) -> Result<u64, String> {
    values::size_within(0..=1 << 50)(text).map(|bytes| bytes as u64)
}

pub fn memory_budget(text: &str) -> Result<usize, String> {
    values::size_within(limits::MEMORY_BUDGET)(text)
}
