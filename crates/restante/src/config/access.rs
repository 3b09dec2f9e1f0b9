//! `[[role]]`.

use restante_analysis::role::{Role, Scope};
use restante_desk::Glob;

use super::Sources;
use crate::values;

pub fn roles(sources: &mut Sources) -> Vec<Role> {
    sources.each("role", |table| {
        let groups = table.list("groups", values::name).unwrap_or_default();
        let users = table.list("users", values::name).unwrap_or_default();
        if groups.is_empty() && users.is_empty() {
            table.object("groups", "say whose role it is, with `groups` or `users`");
        }
        let can = table.require("can", str::parse);
        let vhost = table.get("vhost", values::glob).unwrap_or_else(|| Glob::new("*"));
        let queues = table.list("queues", values::glob).unwrap_or_else(|| vec![Glob::new("*")]);
        if queues.is_empty() {
            table.object("queues", "name a queue or a pattern, or leave the key out for all queues");
        }
        Some(Role { groups, users, scope: Scope { can: can?, vhost, queues } })
    })
}
