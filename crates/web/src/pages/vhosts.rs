//! Choosing the virtual host, on the pages that show one.

use askama::Template;
use askama::filters::HtmlSafe;

use super::Visit;

#[derive(Template)]
#[template(path = "parts/vhost_picker.html")]
pub struct VhostPicker {
    pub chosen: String,
    choices: Vec<String>,
}

impl HtmlSafe for VhostPicker {}

impl VhostPicker {
    /// The one in the address, else the desk's home, else the first that the visitor may enter.
    pub fn of(visit: &Visit) -> Self {
        let (mut choices, home) = (visit.desk.vhosts(), &visit.desk.settings().home_vhost);
        choices.retain(|vhost| visit.caller.may_enter(vhost));
        let usual = choices.first().filter(|_| !visit.caller.may_enter(home)).unwrap_or(home);
        let chosen = visit.fields.owned("vhost").unwrap_or_else(|| usual.clone());
        if !choices.contains(&chosen) {
            choices.push(chosen.clone());
        }
        Self { chosen, choices }
    }

    fn is_chosen(&self, vhost: &str) -> bool {
        self.chosen == vhost
    }
}
