//! From the bytes of a definitions file to what it defines.

use restante_broker::{Algorithm, Definitions, Name, PolicyKind, Shown, Skipped};
use restante_input::definitions;
use serde::Deserialize;
use serde_json::Value;

use super::{CLUSTER_NAME, OPERATOR_POLICY, odd_forms};
use crate::management::bindings::BindingFields;
use crate::management::exchanges::ExchangeFields;
use crate::management::fields::{LARGE_BODY_BYTES, Short, convert, short_name};
use crate::management::permissions::PermissionFields;
use crate::management::policies::PolicyFields;
use crate::management::queues::QueueFields;
use crate::management::users::UserFields;
use crate::management::vhosts::VhostFields;

type Section = fn(&mut Reader, &mut Value) -> Result<(), String>;

const NO_LIMITS: &str = "limits are not supported";

struct Reader {
    all: Definitions,
    skipped: Vec<Skipped>,
    /// Where everything goes, whatever it says.
    target: Option<Name>,
    /// Where an object goes that names no virtual host.
    home: Name,
    /// That of a user who names none.
    algorithm: Algorithm,
}

/// With a `target`, all is read into that virtual host. An error is one line.
pub fn read(bytes: &[u8], target: Option<Name>) -> Result<(Definitions, Vec<Skipped>), String> {
    // RabbitMQ imports this as nothing.
    if bytes.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b"{}") {
        return Ok(Default::default());
    }
    let mut file =
        <definitions::Definitions>::read(bytes, LARGE_BODY_BYTES).map_err(|why| Shown(why.as_bytes()).to_string())?;
    let (algorithm, skipped) = (odd_forms::usual_algorithm(file.version()), odd_forms::round_priorities(&mut file));
    // Each list, how one of its objects is read, and whether that belongs in one virtual host's definitions.
    let sections: [(_, _, Section, _); 10] = [
        ("users", file.users, Reader::user, false),
        ("vhosts", file.vhosts, Reader::vhost, false),
        ("permissions", file.permissions, Reader::permission, false),
        ("topic_permissions", file.topic_permissions, Reader::topic_permission, false),
        ("global_parameters", file.global_parameters, Reader::global_parameter, false),
        ("parameters", file.parameters, Reader::parameter, true),
        ("policies", file.policies, Reader::policy, true),
        ("queues", file.queues, Reader::queue, true),
        ("exchanges", file.exchanges, Reader::exchange, true),
        ("bindings", file.bindings, Reader::binding, true),
    ];
    let mut file = Value::Object(file.other);
    let mut reader = Reader { all: Definitions::default(), skipped, target, home: "/".into(), algorithm };
    if reader.target.is_none() && file.get("original_vhost_name").is_some() {
        reader.home = name(&file, "original_vhost_name")?;
        reader.define_vhost(reader.home.clone(), &mut file)?;
    } else if is_filled(&file["limits"]) {
        reader.skip("vhost limits", None, reader.target.clone().unwrap_or(reader.home.clone()), NO_LIMITS);
    }
    for (section, objects, read_object, is_in_vhost) in sections {
        if reader.target.is_some() && !is_in_vhost && !objects.is_empty() {
            reader.skip("section", None, section.into(), "it does not belong to one virtual host");
            continue;
        }
        for (index, mut object) in objects.into_iter().map(Value::Object).enumerate() {
            read_object(&mut reader, &mut object).map_err(|why| {
                let label = ["name", "user", "destination"].iter().find_map(|field| object[field].as_str());
                let label = label.map_or(String::new(), |label| format!(" ('{}')", Shown(label.as_bytes())));
                format!("{section}[{index}]{label}: {}", Shown(why.as_bytes()))
            })?;
        }
    }
    Ok((reader.all, reader.skipped))
}

fn text(object: &Value, field: &str) -> Result<Name, String> {
    let text = object[field].as_str().ok_or_else(|| format!("{field}: expected a string"))?;
    short_name(text).map_err(|why| format!("{field}: {why}"))
}

fn name(object: &Value, field: &str) -> Result<Name, String> {
    Some(text(object, field)?).filter(|name| !name.is_empty()).ok_or_else(|| format!("{field}: it is empty"))
}

fn is_filled(json: &Value) -> bool {
    json.as_array().is_some_and(|list| !list.is_empty()) || json.as_object().is_some_and(|map| !map.is_empty())
}

impl Reader {
    fn skip(&mut self, kind: &'static str, vhost: Option<Name>, name: Name, reason: impl Into<String>) {
        self.skipped.push(Skipped { kind, vhost, name, reason: reason.into() });
    }

    fn vhost_of(&self, object: &Value) -> Result<Name, String> {
        match &self.target {
            Some(target) => Ok(target.clone()),
            None if object["vhost"].is_null() => Ok(self.home.clone()),
            None => name(object, "vhost"),
        }
    }

    fn user(&mut self, object: &mut Value) -> Result<(), String> {
        let user = name(object, "name")?;
        if let Some(reason) = odd_forms::user(object, self.algorithm) {
            self.skip("user password", None, user.clone(), reason);
        }
        let user = convert::<UserFields>(object)?.define(user)?;
        for (vhost, rights) in object["permissions"].as_object().into_iter().flatten() {
            let rights: PermissionFields = convert(rights).map_err(|why| format!("permissions: {why}"))?;
            self.all.permissions.push(rights.define(short_name(vhost)?, user.name.clone()));
        }
        if is_filled(&object["limits"]) {
            self.skip("user limits", None, user.name.clone(), NO_LIMITS);
        }
        self.all.users.push(user);
        Ok(())
    }

    fn vhost(&mut self, object: &mut Value) -> Result<(), String> {
        self.define_vhost(name(object, "name")?, object)
    }

    fn define_vhost(&mut self, name: Name, object: &mut Value) -> Result<(), String> {
        if let Some(reason) = odd_forms::vhost(object) {
            self.skip("vhost setting", None, name.clone(), reason);
        }
        let fields: VhostFields = convert(object)?;
        if let Some(reason) = fields.unsupported() {
            self.skip("vhost setting", None, name.clone(), reason);
        }
        if is_filled(&object["limits"]) {
            self.skip("vhost limits", None, name.clone(), NO_LIMITS);
        }
        self.all.vhosts.push(fields.define(name));
        Ok(())
    }

    fn permission(&mut self, object: &mut Value) -> Result<(), String> {
        let permission = convert::<PermissionFields>(object)?.define(name(object, "vhost")?, name(object, "user")?);
        self.all.permissions.push(permission);
        Ok(())
    }

    fn topic_permission(&mut self, object: &mut Value) -> Result<(), String> {
        let reason = "topic permissions are not supported, so this user may use any routing key";
        self.skip("topic permission", Some(self.vhost_of(object)?), name(object, "user")?, reason);
        Ok(())
    }

    fn global_parameter(&mut self, object: &mut Value) -> Result<(), String> {
        let parameter = name(object, "name")?;
        match parameter.to_text().as_str() {
            CLUSTER_NAME if object["value"].as_str().is_some_and(|name| !name.is_empty()) => {
                self.all.cluster_name = Some(name(object, "value")?)
            }
            // Every export has these, and they say nothing that anyone chose.
            "internal_cluster_id" | "imported_definition_hash" => {}
            "cluster_tags" if !is_filled(&object["value"]) => {}
            _ => self.skip("global parameter", None, parameter, "global parameters are not supported"),
        }
        Ok(())
    }

    fn parameter(&mut self, object: &mut Value) -> Result<(), String> {
        let (vhost, component, name) = (self.vhost_of(object)?, name(object, "component")?, name(object, "name")?);
        if *component == *OPERATOR_POLICY.as_bytes() {
            let fields: PolicyFields = convert(&object["value"]).map_err(|why| format!("value: {why}"))?;
            self.all.policies.push(fields.define(vhost, name, PolicyKind::Operator));
        } else {
            self.skip("parameter", Some(vhost), name, format!("'{component}' is not supported"));
        }
        Ok(())
    }

    fn policy(&mut self, object: &mut Value) -> Result<(), String> {
        let fields: PolicyFields = convert(object)?;
        self.all.policies.push(fields.define(self.vhost_of(object)?, name(object, "name")?, PolicyKind::Regular));
        Ok(())
    }

    fn queue(&mut self, object: &mut Value) -> Result<(), String> {
        odd_forms::queue(object);
        self.all.queues.push(convert::<QueueFields>(object)?.define(self.vhost_of(object)?, &text(object, "name")?));
        Ok(())
    }

    fn exchange(&mut self, object: &mut Value) -> Result<(), String> {
        odd_forms::flags(object);
        let exchange = convert::<ExchangeFields>(object)?;
        self.all.exchanges.push(exchange.define(self.vhost_of(object)?, &text(object, "name")?));
        Ok(())
    }

    fn binding(&mut self, object: &mut Value) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Ends {
            source: Short,
            destination: Short,
            destination_type: Kind,
        }
        #[derive(PartialEq, Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Kind {
            Queue,
            Exchange,
        }
        let (ends, fields): (Ends, BindingFields) = (convert(object)?, convert(object)?);
        let to_queue = ends.destination_type == Kind::Queue;
        self.all.bindings.push(fields.define(self.vhost_of(object)?, &ends.source.0, &ends.destination.0, to_queue));
        Ok(())
    }
}
