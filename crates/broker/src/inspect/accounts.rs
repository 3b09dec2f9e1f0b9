//! Views of users, permissions and policies.

use super::Scope;
use crate::accounts::{Access, PermissionSpec, UserSpec};
use crate::broker::Broker;
use crate::policy::PolicySpec;

impl Broker {
    pub fn users(&self) -> Vec<UserSpec> {
        let users = self.accounts.users.iter();
        users
            .map(|(name, user)| UserSpec {
                name: name.clone(),
                password: user.password.clone(),
                tags: user.tags.clone(),
            })
            .collect()
    }

    pub fn has_user(&self, name: &[u8]) -> bool {
        self.accounts.users.contains_key(name)
    }

    pub fn permissions(&self, scope: &Scope) -> Vec<PermissionSpec> {
        let mut found = Vec::new();
        for (name, user) in &self.accounts.users {
            for (&vhost, permission) in user.permissions.iter().filter(|(vhost, _)| scope.covers(**vhost)) {
                let [configure, write, read] = Access::ALL.map(|access| permission.rights.source(access).into());
                let vhost = self.topology.vhosts[vhost].name.clone();
                found.push(PermissionSpec { user: name.clone(), vhost, configure, write, read });
            }
        }
        found
    }

    pub fn policies(&self, scope: &Scope) -> Vec<PolicySpec> {
        let policies = scope.0.keys().flat_map(|id| self.topology.vhosts[id].policies.0.values());
        policies.map(|policy| policy.spec.clone()).collect()
    }
}
