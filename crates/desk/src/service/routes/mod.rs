//! Where dead letters go in a running broker: examining, drawing and protecting their routes.

mod doctor;
mod protect;

use std::sync::Arc;

use crate::engine::{Context, Inventory, Upkeep};
use crate::service::{Audit, ModeCheck};

#[derive(Clone)]
pub struct Routes {
    pub(crate) context: Context,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) upkeep: Arc<Upkeep>,
    pub(crate) audit: Audit,
    pub(crate) mode: ModeCheck,
}
