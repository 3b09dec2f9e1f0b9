//! A definitions file, examined with no broker.

use std::collections::BTreeMap;

use restante_input::text_file;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Evidence, Examination, Product, Report};
use crate::Settings;
use crate::own::{DEAD_LETTERS, OWN_ARGUMENT};
use crate::topology::{ListedBinding, ListedExchange, ListedPolicy, ListedQueue, ListedTopology, Topology};

const EXPORT_ADVICE: &str = "export them with `rabbitmqctl export_definitions FILE`, or from /api/definitions";

/// One line, with the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadDefinitions(String);

pub struct Definitions {
    product: Product,
    vhosts: BTreeMap<String, ListedTopology>,
}

#[derive(Deserialize)]
struct File {
    product_name: Option<String>,
    rabbit_version: Option<String>,
    /// With the next, only in the export of one virtual host.
    original_vhost_name: Option<String>,
    #[serde(default)]
    metadata: Value,
    users: Option<Vec<IgnoredAny>>,
    vhosts: Option<Vec<Vhost>>,
    queues: Option<Vec<ListedQueue>>,
    exchanges: Option<Vec<ListedExchange>>,
    bindings: Option<Vec<ListedBinding>>,
    policies: Option<Vec<ListedPolicy>>,
    parameters: Option<Vec<Parameter>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a virtual host")]
struct Vhost {
    name: String,
    default_queue_type: Option<String>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "a parameter")]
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
        let file = parse(bytes).map_err(BadDefinitions)?;
        let home = vhost.or(file.original_vhost_name.as_deref()).unwrap_or("/");
        let (mut vhosts, mut queue_types) = (BTreeMap::<String, ListedTopology>::new(), BTreeMap::new());
        let default_type = |metadata: &Value| metadata["default_queue_type"].as_str().map(String::from);
        queue_types.insert(home.to_owned(), default_type(&file.metadata));
        if file.vhosts.is_none() && file.original_vhost_name.is_some() {
            vhosts.entry(home.into()).or_default();
        }
        for Vhost { name, default_queue_type, metadata } in file.vhosts.into_iter().flatten() {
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
        sort_into!(queues, file.queues.into_iter().flatten());
        sort_into!(exchanges, file.exchanges.into_iter().flatten());
        sort_into!(bindings, file.bindings.into_iter().flatten());
        sort_into!(policies, file.policies.into_iter().flatten());
        sort_into!(operator_policies, operator_policies(file.parameters.unwrap_or_default())?);

        for (name, listing) in &mut vhosts {
            for queue in listing.queues.iter_mut().filter(|queue| queue.kind.is_none()) {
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
        let product = Product::new(&file.product_name.unwrap_or_default(), &file.rabbit_version.unwrap_or_default());
        if product.is_built_in() {
            vhosts.values_mut().for_each(add_desks_route);
        }
        Ok(Self { product, vhosts })
    }

    pub fn examine(self, settings: &Settings) -> Report {
        let mut report = Report::default();
        for (vhost, listing) in self.vhosts {
            let topology = Topology::new(vhost, listing);
            report.add(Examination::new(&topology, self.product, settings, &Evidence::default()).report_all(|_| true));
        }
        report
    }
}

/// Restante's export leaves out what the desk declares for itself, and keeps the policies and arguments that name it.
fn add_desks_route(listing: &mut ListedTopology) {
    let policies = listing.policies.iter().map(|policy| &policy.definition);
    let mut settings = policies.chain(listing.queues.iter().map(|queue| &queue.arguments)).flat_map(|it| it.0.values());
    let is_listed = listing.exchanges.iter().any(|exchange| exchange.name == DEAD_LETTERS)
        || listing.queues.iter().any(|queue| queue.name == DEAD_LETTERS);
    if is_listed || !settings.any(|value| value.as_str() == Some(DEAD_LETTERS)) {
        return;
    }
    let own = |kind: &str| json!({ "name": DEAD_LETTERS, "type": kind, "arguments": { OWN_ARGUMENT: true } });
    let binding = json!({ "source": DEAD_LETTERS, "destination": DEAD_LETTERS, "destination_type": "queue" });
    listing.exchanges.extend(ListedExchange::deserialize(own("fanout")).ok());
    listing.queues.extend(ListedQueue::deserialize(own("quorum")).ok());
    listing.bindings.extend(ListedBinding::deserialize(binding).ok());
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

fn parse(bytes: &[u8]) -> Result<File, String> {
    if bytes.len() as u64 > Definitions::LIMIT_BYTES {
        return Err(format!("it is larger than {} MiB", Definitions::LIMIT_BYTES >> 20));
    }
    let text = text_file::decode(bytes)?;
    match text.trim_start().chars().next() {
        Some('{') => {}
        None => return Err(format!("it is empty; {EXPORT_ADVICE}")),
        Some(other) => {
            let line = text[..text.len() - text.trim_start().len()].split('\n').count();
            let kind = if other == '[' { "a list" } else { "not JSON" };
            return Err(format!("line {line} is {kind}, and definitions are a JSON object; {EXPORT_ADVICE}"));
        }
    }

    let mut json = serde_json::Deserializer::from_str(&text);
    let file: File = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let (path, error) = (error.path().to_string(), error.into_inner());
        let within = if matches!(path.as_str(), "." | "?") {
            String::new()
        } else {
            format!(", in {}", path.trim_end_matches(".?"))
        };
        let (line, column) = (error.line(), error.column());
        match error.classify() {
            serde_json::error::Category::Eof => {
                format!("it is cut short: the JSON ends at line {line} column {column}{within}; {EXPORT_ADVICE}")
            }
            serde_json::error::Category::Data => format!("these are not valid definitions: {error}{within}"),
            _ => format!("this is not valid JSON: {error}{within}"),
        }
    })?;
    json.end().map_err(|error| format!("this is not valid JSON: {error}"))?;
    let File { users, vhosts, queues, exchanges, bindings, policies, .. } = &file;
    let lists = [
        users.is_some(),
        vhosts.is_some(),
        queues.is_some(),
        exchanges.is_some(),
        bindings.is_some(),
        policies.is_some(),
    ];
    if !lists.contains(&true) {
        return Err(format!(
            "these are not definitions, which have lists such as 'queues' and 'bindings'; {EXPORT_ADVICE}"
        ));
    }
    Ok(file)
}
