//! What an import leaves out.

use std::collections::BTreeSet;
use std::fmt::Display;

use restante_amqp::Value;
use restante_amqp::queue_settings::{POLICY_KEYS, Rule, TTL_MS};

use super::{Definitions, is_built_in, resource};
use crate::accounts::check_not_desk;
use crate::name::{Name, Resource, Shown};
use crate::topology::standard_exchange_kind;

/// The policy keys of mirrored queues and of federation start with these.
const FOREIGN_POLICY_KEYS: [&[u8]; 2] = [b"ha-", b"federation-"];

/// Something in an import that was left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub kind: &'static str,
    pub vhost: Option<Name>,
    pub name: Name,
    pub reason: String,
}

impl Display for Skipped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let place = self.vhost.as_ref().map_or(String::new(), |vhost| format!(" in vhost '{vhost}'"));
        write!(formatter, "{} '{}'{place}: {}", self.kind, self.name, self.reason)
    }
}

impl Skipped {
    pub(super) fn new(Resource { kind, name, vhost }: Resource, reason: impl Display) -> Self {
        Self { kind, vhost: Some(vhost.into()), name: name.into(), reason: reason.to_string() }
    }
}

impl Definitions {
    /// Takes out what Restante has no counterpart of.
    pub(super) fn remove_unsupported(&mut self) -> Vec<Skipped> {
        let mut skipped = Vec::new();
        self.users.retain(|user| {
            let Err(error) = check_not_desk(&user.name) else { return true };
            skipped.push(Skipped { kind: "user", vhost: None, name: user.name.clone(), reason: error.text });
            false
        });
        self.permissions.retain(|permission| check_not_desk(&permission.user).is_ok());
        self.queues.retain(|queue| {
            let kind = queue.arguments.as_table().get("x-queue-type");
            let reason = if kind == Some(Value::text("stream")) {
                "streams are not supported"
            } else if kind == Some(Value::text("quorum")) && (queue.auto_delete || !queue.durable) {
                "a quorum queue must be durable, and cannot be auto-delete"
            } else if is_built_in(&queue.name) {
                "its name is empty or reserved"
            } else {
                return true;
            };
            skipped.push(Skipped::new(resource("queue", &queue.vhost, &queue.name), reason));
            false
        });
        // Older releases export the standard exchanges too.
        self.exchanges.retain(|exchange| standard_exchange_kind(&exchange.name).is_none());
        self.exchanges.retain(|exchange| {
            let reason = match exchange.spec().unsupported_kind() {
                Some(kind) => format!("the exchange type '{}' is not supported", Shown(kind)),
                None if is_built_in(&exchange.name) => "its name is reserved".into(),
                None => return true,
            };
            skipped.push(Skipped::new(resource("exchange", &exchange.vhost, &exchange.name), reason));
            false
        });
        let gone: BTreeSet<_> = skipped.iter().map(|each| (each.kind, each.vhost.clone(), each.name.clone())).collect();
        self.bindings.retain(|binding| {
            // A plugin's exchanges, such as amq.rabbitmq.event, are bound to and never exported.
            let is_gone = |kind, name: &Name| {
                gone.contains(&(kind, Some(binding.vhost.clone()), name.clone()))
                    || (is_built_in(name) && standard_exchange_kind(name).is_none())
            };
            let (source, destination) = (&binding.source, &binding.destination);
            let reason = if is_gone("exchange", source) || is_gone(binding.destination_kind(), destination) {
                "one of its ends is not imported"
            } else if source.is_empty() && binding.to_queue && binding.key == *destination {
                // Every queue has this one, and /api/bindings lists it.
                return false;
            } else if source.is_empty() || destination.is_empty() {
                "the default exchange takes no bindings"
            } else {
                return true;
            };
            skipped.push(Skipped::new(resource("binding", &binding.vhost, &binding.label()), reason));
            false
        });
        for policy in &mut self.policies {
            // RabbitMQ limits the durations in arguments, and not those in policies.
            let capped = policy.definition.as_table().iter().map(|(name, value)| {
                let is_duration = POLICY_KEYS.iter().any(|(key, _, rule, ..)| {
                    key.as_bytes() == name && matches!(rule, Rule::Integer(_, most) if *most == TTL_MS as i64)
                });
                if !is_duration || value.as_integer().is_none_or(|millis| millis <= TTL_MS as i64) {
                    return (name, value);
                }
                let reason = format!("'{}' is set to ten years, which is the limit", Shown(name));
                skipped.push(Skipped::new(resource("policy keys", &policy.vhost, &policy.name), reason));
                (name, Value::I64(TTL_MS as i64))
            });
            policy.definition = capped.collect();
        }
        self.policies.retain_mut(|policy| {
            let is_foreign = |name: &[u8]| FOREIGN_POLICY_KEYS.iter().any(|prefix| name.starts_with(prefix));
            let (foreign, kept): (Vec<_>, Vec<_>) =
                policy.definition.as_table().iter().partition(|(name, _)| is_foreign(name));
            if foreign.is_empty() {
                return true;
            }
            let keys = foreign.iter().map(|(name, _)| Shown(name).to_string()).collect::<Vec<_>>().join(", ");
            let (keep, kind) = if kept.is_empty() { (false, "policy") } else { (true, "policy keys") };
            let reason = format!("mirroring and federation are not supported: {keys}");
            skipped.push(Skipped::new(resource(kind, &policy.vhost, &policy.name), reason));
            policy.definition = kept.into_iter().collect();
            keep
        });
        skipped
    }
}
