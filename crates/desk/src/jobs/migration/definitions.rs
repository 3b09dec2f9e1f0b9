//! This broker's definitions, as RabbitMQ can take them.

use std::collections::{BTreeMap, BTreeSet};

use restante_amqp::pattern::Expression;
use restante_amqp::queue_settings::{QUEUE_ARGUMENTS, Scope};
use restante_analysis::own::{DEAD_LETTERS, RETURN_EXCHANGE, SHIELD_POLICY, intake_of, shield_policy};
use restante_analysis::topology::DELAYED_TYPE;
use restante_input::definitions::{Definitions, Object};
use serde_json::{Value, json};

use super::plan::Differences;
use super::target::Target;
use crate::{Error, Result};

/// The keys by which a policy can cost a queue its messages.
const LIMITS: [&str; 5] = ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"];

pub fn text<'a>(object: &'a Object, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}

/// How the plan names a queue, an exchange or a policy.
pub fn label(vhost: &str, name: &str) -> String {
    if vhost == "/" { name.into() } else { format!("{name} (in {vhost})") }
}

fn label_of(object: &Object) -> String {
    label(text(object, "vhost"), text(object, "name"))
}

/// Returns the exchanges that have stopped delaying, by virtual host and name.
pub fn adapt(ours: &mut Definitions, target: &Target, differences: &mut Differences) -> BTreeSet<(String, String)> {
    let mut delaying = BTreeSet::new();
    for exchange in ours.exchanges.iter_mut().filter(|exchange| text(exchange, "type") == DELAYED_TYPE) {
        let arguments = exchange.get_mut("arguments").and_then(Value::as_object_mut);
        let kind = arguments.and_then(|arguments| arguments.remove("x-delayed-type")).unwrap_or("direct".into());
        exchange.insert("type".into(), kind);
        delaying.insert((text(exchange, "vhost").into(), text(exchange, "name").into()));
        differences.add(
                "RabbitMQ has no delayed exchange. Each becomes one of its x-delayed-type, with a twin that a desk serves: \
                 declare it with that type, and publish what must wait to NAME.delayed. A delayed message that is published \
                 to NAME itself arrives at once",
                label_of(exchange),
            );
    }
    for queue in &mut ours.queues {
        adapt_queue(queue, target.makes_quorum_queues, differences);
    }
    if !target.is_at_least(4, 3) {
        ours.policies.retain_mut(|policy| {
                let label = label_of(policy);
                let Some(definition) = policy.get_mut("definition").and_then(Value::as_object_mut) else { return true };
                if definition.keys().any(|key| key.starts_with("delayed-retry-")) {
                    definition.retain(|key, _| !key.starts_with("delayed-retry-"));
                    let text = "These policies lose their delayed-retry keys, which this RabbitMQ refuses. One with no other key is left out";
                    differences.add(text, label);
                }
                !definition.is_empty()
            });
    }
    delaying
}

/// Leaves out what the cluster has under the same name, for an import would overwrite some of that.
pub fn spare(ours: &mut Definitions, there: &Definitions, differences: &mut Differences) {
    let mut spare = |ours: &mut Vec<Object>, theirs: &[Object], kind: &str, key: [&str; 2], compared: &[&str]| {
        let key_of = |object| key.map(|field| text(object, field));
        let theirs: BTreeMap<_, _> = theirs.iter().map(|object| (key_of(object), object)).collect();
        ours.retain(|object| {
            let Some(other) = theirs.get(&key.map(|field| text(object, field))) else { return true };
            if compared.iter().any(|field| comparable(object, field) != comparable(other, field)) {
                let name = match key.map(|field| text(object, field)) {
                    ["", name] => name.into(),
                    [vhost, name] => label(vhost, name),
                };
                differences.add(
                    &format!("These {kind} exist there already, in another form, and stay as they are there"),
                    name,
                );
            }
            false
        });
    };
    spare(&mut ours.vhosts, &there.vhosts, "virtual hosts", ["", "name"], &[]);
    spare(&mut ours.users, &there.users, "users", ["", "name"], &["password_hash", "tags"]);
    spare(
        &mut ours.permissions,
        &there.permissions,
        "users' permissions",
        ["vhost", "user"],
        &["configure", "write", "read"],
    );
    spare(&mut ours.policies, &there.policies, "policies", ["vhost", "name"], &["pattern", "definition", "priority"]);
    spare(&mut ours.parameters, &there.parameters, "operator policies", ["vhost", "name"], &["value"]);
    spare(&mut ours.queues, &there.queues, "queues", ["vhost", "name"], &["durable", "arguments"]);
    spare(&mut ours.exchanges, &there.exchanges, "exchanges", ["vhost", "name"], &["type", "durable", "arguments"]);
}

/// A policy for every queue would also expire or drop what waits in the desk's own, until a desk is attached.
pub fn shield_own_queues(
    ours: &mut Definitions,
    vhosts: &[String],
    delaying: &BTreeSet<(String, String)>,
    there: &Definitions,
    differences: &mut Differences,
) -> Result<()> {
    for vhost in vhosts {
        let exchanges = delaying.iter().filter(|(its, _)| its == vhost).map(|(_, name)| name.as_str());
        let intakes = exchanges.chain([RETURN_EXCHANGE]).map(intake_of);
        let own: Vec<String> = intakes.chain([DEAD_LETTERS.into()]).collect();
        let endangers = |policy: &Object| {
            let has = |key| policy.get("definition").is_some_and(|definition| definition.get(key).is_some());
            !matches!(text(policy, "apply-to"), "exchanges" | "classic_queues" | "streams")
                && LIMITS.into_iter().any(has)
                && Expression::new(text(policy, "pattern")).is_ok_and(|it| own.iter().any(|name| it.is_found_in(name)))
        };
        let is_here = |policy: &&Object| text(policy, "vhost") == vhost;
        let mut operators = ours.parameters.iter().chain(&there.parameters).filter(is_here);
        if let Some(policy) = operators.find(|it| it.get("value").and_then(Value::as_object).is_some_and(endangers)) {
            return Err(Error::Conflict(format!(
                "operator policy {} would limit the desk's own queues, and lose what waits there; let its pattern pass over \
                     names that start with `restante.`",
                label_of(policy)
            )));
        }
        let policies: Vec<_> = ours.policies.iter().chain(&there.policies).filter(is_here).collect();
        let priorities = policies
            .iter()
            .filter(|policy| endangers(policy))
            .map(|policy| policy.get("priority").and_then(Value::as_i64));
        let Some(highest) = priorities.map(Option::unwrap_or_default).max() else { continue };
        let mut shield = json!(shield_policy(highest));
        (shield["vhost"], shield["name"]) = (json!(vhost), json!(SHIELD_POLICY));
        ours.policies.extend(shield.as_object().cloned());
        differences.add(
                &format!(
                    "In these virtual hosts the policy {SHIELD_POLICY} keeps your policies' limits off the desk's own queues"
                ),
                vhost.clone(),
            );
    }
    Ok(())
}

/// The account that moves the messages needs every permission in every virtual host.
pub fn admit(
    ours: &mut Definitions,
    user: &str,
    vhosts: &[String],
    there: &Definitions,
    differences: &mut Differences,
) {
    let known = ours.permissions.iter().chain(&there.permissions).filter(|permission| text(permission, "user") == user);
    let known: BTreeSet<String> = known.map(|permission| text(permission, "vhost").into()).collect();
    for vhost in vhosts.iter().filter(|vhost| !known.contains(*vhost)) {
        let all = json!({ "user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*" });
        ours.permissions.extend(all.as_object().cloned());
        differences.add(
            &format!("User '{user}' is given every permission in these virtual hosts, to move their messages"),
            vhost.clone(),
        );
    }
}

/// RabbitMQ writes out the type of a classic queue, whether or not it was given.
fn comparable(object: &Object, field: &str) -> Option<Value> {
    let mut value = object.get(field).cloned()?;
    if let Some(arguments) = value.as_object_mut() {
        arguments.retain(|name, value| name != "x-queue-type" || value != "classic");
    }
    Some(value)
}

fn adapt_queue(queue: &mut Object, makes_quorum: bool, differences: &mut Differences) {
    let (label, is_lasting) =
        (label_of(queue), queue.get("durable") == Some(&true.into()) && queue.get("auto_delete") != Some(&true.into()));
    let Some(arguments) = queue.get_mut("arguments").and_then(Value::as_object_mut) else { return };
    if text(arguments, "x-queue-type") == "quorum" {
        return;
    }
    let may_be_quorum = is_lasting
        && text(arguments, "x-overflow") != "reject-publish-dlx"
        && !QUEUE_ARGUMENTS.iter().any(|&(name, scope, _)| scope == Scope::Classic && arguments.contains_key(name));
    // Written out, or the cluster's default type would decide.
    arguments.insert("x-queue-type".into(), if makes_quorum && may_be_quorum { "quorum" } else { "classic" }.into());
    differences.add(
        match (makes_quorum, may_be_quorum) {
            (true, true) => {
                "These queues become quorum queues. Declare them with x-queue-type: quorum from now on. They give a message \
                 up after 20 deliveries, and take no prefetch that is global"
            }
            (true, false) => "These queues cannot be quorum queues, and stay classic, with one copy",
            (false, _) => {
                "These classic queues have one copy on RabbitMQ too, and confirm before the disk has the message; --quorum \
                 makes quorum queues of those that can be"
            }
        },
        label,
    );
}
