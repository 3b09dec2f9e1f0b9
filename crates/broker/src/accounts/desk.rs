//! The account of the desk that runs beside the broker.

use super::{Password, Rights};
use crate::broker::Broker;
use crate::definitions::OWN_MARK;
use crate::error::{Error, refusal};
use crate::name::Name;

pub const DESK_USER: &str = "restante-desk";

/// Dead letters would pile up unseen if the desk were locked out, so only the broker changes its account.
pub fn check_not_desk(user: &[u8]) -> Result<(), Error> {
    if user == DESK_USER.as_bytes() {
        return Err(refusal!(PreconditionFailed, "user '{DESK_USER}' is Restante's own, and cannot be changed"));
    }
    Ok(())
}

impl Broker {
    /// Gives the desk all rights in every virtual host, later ones too, and returns its new password.
    pub fn open_desk_account(&mut self) -> String {
        let password = format!("{:032x}", u128::from_le_bytes(self.tokens.bytes()));
        let (name, hash) = (Name::from(DESK_USER), Password::new(password.as_bytes(), self.tokens.bytes()));
        self.store_user(&name, hash, ["administrator", "impersonator", OWN_MARK].map(String::from).into());
        let permitted = &self.accounts.users[&name].permissions;
        for vhost in self.topology.vhosts.keys().filter(|vhost| !permitted.contains_key(vhost)).collect::<Vec<_>>() {
            self.store_permission(&name, vhost, Rights::everything());
        }
        password
    }
}
