//! What damage to the store means for queues and exchanges, and what makes the catalog whole again.
//!
//! A lost record may have defined something that others name, or removed something whose name was used again.

mod definitions;
mod lanes;

use std::collections::BTreeMap;

use restante_store::salvage::{Amendment, Report};

use crate::catalog::{Definition, Role};

/// What the repair makes is named after this.
const RECOVERED: &str = "recovered";
/// The key that a new store gives its first virtual host.
const DEFAULT_VHOST_KEY: u64 = 1;

#[derive(Default)]
pub struct Assessment {
    /// Each queue and delayed exchange that has had messages.
    pub holdings: Vec<Holding>,
    /// Without these the broker could not start, or would start with something twice.
    pub amendments: Vec<Amendment>,
    /// The same for people, and what else they must know of the definitions. It holds users' text.
    pub remarks: Vec<String>,
}

#[derive(Default)]
pub struct Holding {
    /// Its virtual host and its name, unless neither it nor a message of it is left.
    pub place: Option<(String, String)>,
    pub is_exchange: bool,
    pub kept: u64,
    pub lost: u64,
    pub repeated: u64,
    /// Whether the damage touches it, be it at no loss.
    pub is_affected: bool,
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

fn describe(definition: Definition) -> String {
    match definition {
        Definition::Clock { .. } => "the clock's offset".into(),
        Definition::Vhost { name, .. } => format!("virtual host '{}'", text(name)),
        Definition::Exchange { name, .. } => format!("exchange '{}'", text(name)),
        Definition::Queue { name, .. } => format!("queue '{}'", text(name)),
        Definition::Binding { key, .. } => format!("a binding with key '{}'", text(key)),
        Definition::Orphans { .. } => "the letters that waited for a deleted queue".into(),
        Definition::User { name, .. } => format!("user '{}'", text(name)),
        Definition::Permission { .. } => "a user's permissions in a virtual host".into(),
        Definition::Policy { name, .. } => format!("policy '{}'", text(name)),
        Definition::ClusterName { .. } => "the cluster's name".into(),
    }
}

struct Assessor<'a> {
    report: &'a Report,
    assessment: Assessment,
    /// The definitions that stay.
    standing: BTreeMap<u64, Definition<'a>>,
    vhosts: BTreeMap<u64, String>,
    /// Those of them that the repair makes or furnishes.
    new_vhosts: Vec<u64>,
    next_key: u64,
}

impl Assessment {
    pub fn of(report: &Report) -> Self {
        let owners =
            report.lanes.iter().filter(|(_, toll)| toll.exists).filter_map(|(&key, _)| Role::of_lane(key).ok());
        let next_key = owners.map(|(owner, _)| owner + 1).fold(report.next_key.max(DEFAULT_VHOST_KEY + 1), u64::max);
        let (standing, vhosts) = (BTreeMap::new(), BTreeMap::new());
        let mut assessor =
            Assessor { report, assessment: Self::default(), standing, vhosts, new_vhosts: Vec::new(), next_key };
        assessor.check_definitions();
        assessor.check_lanes();
        if !report.is_sound() || !assessor.assessment.amendments.is_empty() {
            assessor.check_access();
        }
        assessor.assessment
    }
}

impl Assessor<'_> {
    fn new_key(&mut self) -> u64 {
        self.next_key += 1;
        self.next_key - 1
    }

    fn define(&mut self, key: u64, definition: Definition) {
        let mut value = Vec::new();
        definition.write(&mut value);
        self.assessment.amendments.push(Amendment::Define { key, value });
    }

    fn undefine(&mut self, key: u64, why: String) {
        self.assessment.amendments.push(Amendment::Undefine { key });
        self.remark(why);
    }

    fn remark(&mut self, remark: String) {
        self.assessment.remarks.push(remark);
    }
}
