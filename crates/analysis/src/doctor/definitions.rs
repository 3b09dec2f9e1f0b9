//! A definitions file, examined with no broker.

use std::collections::BTreeMap;

use restante_input::definitions::{self, Object};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Evidence, Examination, Product, Report};
use crate::Settings;
use crate::own::{DEAD_LETTERS, OWN_ARGUMENT};
use crate::topology::{ListedBinding, ListedExchange, ListedPolicy, ListedQueue, ListedTopology, Topology};

/// One line, with the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadDefinitions(String);

pub struct Definitions {
    product: Product,
    vhosts: BTreeMap<String, ListedTopology>,
}

#[derive(Deserialize)]
struct Vhost {
    name: String,
    default_queue_type: Option<String>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
struct Parameter {
    vhost: Option<String>,
    component: String,
    name: String,
    value: Value,
}

impl Definitions {
    pub const LIMIT_BYTES: u64 = 256 << 20;

    /// With `vhost`, only that one is kept. It is also the name of a virtual host that the file leaves unnamed.
    pub fn read(bytes: &[u8], vhost: Option<&str>) -> Result<Self, BadDefinitions> {
        let file = definitions::Definitions::<ListedQueue, ListedExchange, ListedBinding, ListedPolicy>::read(
            bytes,
            Self::LIMIT_BYTES as usize,
        )
        .map_err(BadDefinitions)?;
        let (version, other) = (file.version().to_owned(), Value::Object(file.other));
        let exported_vhost = other["original_vhost_name"].as_str();
        let home = vhost.or(exported_vhost).unwrap_or("/");
        let (mut vhosts, mut queue_types) = (BTreeMap::<String, ListedTopology>::new(), BTreeMap::new());
        let default_type = |metadata: &Value| metadata["default_queue_type"].as_str().map(String::from);
        queue_types.insert(home.to_owned(), default_type(&other["metadata"]));
        if file.vhosts.is_empty() && exported_vhost.is_some() {
            vhosts.entry(home.into()).or_default();
        }
        for Vhost { name, default_queue_type, metadata } in typed("vhosts", file.vhosts)? {
            queue_types.insert(name.clone(), default_type(&metadata).or(default_queue_type));
            vhosts.entry(name).or_default();
        }

        macro_rules! sort_into {
            ($list:ident, $objects:expr) => {
                for mut object in $objects {
                    vhosts.entry(object.vhost.take().unwrap_or_else(|| home.into())).or_default().$list.push(object);
                }
            };
        }
        sort_into!(queues, file.queues);
        sort_into!(exchanges, file.exchanges);
        sort_into!(bindings, file.bindings);
        sort_into!(policies, file.policies);
        sort_into!(operator_policies, operator_policies(typed("parameters", file.parameters)?)?);

        for (name, listed) in &mut vhosts {
            for queue in listed.queues.iter_mut().filter(|queue| queue.kind.is_none()) {
                queue.kind = queue_types.get(name).cloned().flatten();
            }
        }
        if let Some(vhost) = vhost.filter(|_| !vhosts.is_empty()) {
            let names = super::listed(vhosts.keys().map(String::as_str));
            vhosts.retain(|name, _| name == vhost);
            if vhosts.is_empty() {
                return Err(BadDefinitions(format!("it has no virtual host '{vhost}', only {names}")));
            }
        }
        let product = Product::new(other["product_name"].as_str().unwrap_or_default(), &version);
        if product.is_built_in() {
            vhosts.values_mut().for_each(add_desks_route);
        }
        Ok(Self { product, vhosts })
    }

    pub fn examine(self, settings: &Settings) -> Report {
        let mut report = Report::default();
        for (vhost, listed) in self.vhosts {
            let topology = Topology::new(vhost, listed);
            report.add(Examination::new(&topology, self.product, settings, &Evidence::default()).report_all(|_| true));
        }
        report
    }
}

/// Restante's export leaves out what the desk declares for itself, and keeps the policies and arguments that name it.
fn add_desks_route(listed: &mut ListedTopology) {
    let policies = listed.policies.iter().map(|policy| &policy.definition);
    let mut settings = policies.chain(listed.queues.iter().map(|queue| &queue.arguments)).flat_map(|it| it.0.values());
    let is_listed = listed.exchanges.iter().any(|exchange| exchange.name == DEAD_LETTERS)
        || listed.queues.iter().any(|queue| queue.name == DEAD_LETTERS);
    if is_listed || !settings.any(|value| value.as_str() == Some(DEAD_LETTERS)) {
        return;
    }
    let own = |kind: &str| json!({ "name": DEAD_LETTERS, "type": kind, "arguments": { OWN_ARGUMENT: true } });
    let binding = json!({ "source": DEAD_LETTERS, "destination": DEAD_LETTERS, "destination_type": "queue" });
    listed.exchanges.extend(ListedExchange::deserialize(own("fanout")).ok());
    listed.queues.extend(ListedQueue::deserialize(own("quorum")).ok());
    listed.bindings.extend(ListedBinding::deserialize(binding).ok());
}

fn typed<T: DeserializeOwned>(list: &str, objects: Vec<Object>) -> Result<Vec<T>, BadDefinitions> {
    let read = |(at, object)| {
        T::deserialize(Value::Object(object)).map_err(|error| BadDefinitions(format!("{list}[{at}]: {error}")))
    };
    objects.into_iter().enumerate().map(read).collect()
}

fn operator_policies(parameters: Vec<Parameter>) -> Result<Vec<ListedPolicy>, BadDefinitions> {
    let policies = parameters.into_iter().enumerate().filter(|(_, parameter)| parameter.component == "operator_policy");
    let read = |(at, Parameter { vhost, name, mut value, .. })| {
        if let Some(fields) = value.as_object_mut() {
            fields.extend([("name".into(), name.into()), ("vhost".into(), vhost.into())]);
        }
        ListedPolicy::deserialize(value).map_err(|error| BadDefinitions(format!("parameters[{at}].value: {error}")))
    };
    policies.map(read).collect()
}
