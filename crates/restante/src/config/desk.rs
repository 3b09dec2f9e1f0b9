//! `[desk]`, `[ledger]`, `[scheduled]` and `[[watch]]`.

use std::time::Duration;

use restante_analysis::masks::Masks;
use restante_analysis::settings::{Thresholds, Watch};
use restante_desk::alerts::AlertSettings;
use restante_desk::{Glob, Settings};
use restante_input::spelling;

use super::{Flags, Role, Sources, alerts, decode, rules};
use crate::values;

pub fn read(
    sources: &mut Sources,
    flags: &Flags,
    role: Role,
    remote_vhost: Option<String>,
) -> (Settings, AlertSettings) {
    let mut desk = Settings::default();
    desk.home_vhost = remote_vhost.filter(|_| role == Role::Attach).unwrap_or(desk.home_vhost);
    desk.keep_closed = sources.get("ledger.keep_closed", retention).unwrap_or(desk.keep_closed);
    desk.keep_review = sources.get("ledger.keep_review", retention).unwrap_or(desk.keep_review);
    let size = sources.get("ledger.max_size", values::size_within(1..=usize::MAX >> 1));
    desk.max_ledger_bytes = size.map_or(desk.max_ledger_bytes, |size| size as u64);

    // Each virtual host of the built-in broker has unrouted letters, which would pile up unseen.
    let by_default = if role == Role::Attach { Vec::new() } else { vec![Glob::new("*")] };
    desk.vhosts = sources.list("desk.vhosts", values::glob).unwrap_or(by_default);
    let look_only = sources.get(super::remote::LOOK_ONLY, values::boolean).unwrap_or(false);
    desk.look_only = role != Role::Serve && (flags.remote.look_only || look_only);
    desk.error_headers = sources.list("desk.error_headers", values::name).unwrap_or_default();
    desk.source_headers = sources.list("desk.source_headers", values::name).unwrap_or_default();
    desk.celery_events = sources.get("desk.celery_events", values::boolean).unwrap_or(desk.celery_events);
    desk.log_preview = sources.get("log.preview", values::boolean).unwrap_or(desk.log_preview);

    desk.scheduled.targets = sources.list("scheduled.targets", values::glob).unwrap_or_default();
    let rate = sources.get("scheduled.max_rate", values::number_within(1..=1_000_000));
    desk.scheduled.max_rate = rate.unwrap_or(desk.scheduled.max_rate);

    let alerts = alerts::read(sources);
    desk.watches = sources.each("watch", |table| read_watch(table, alerts.thresholds));
    desk.silenced_checks = super::doctor::read(sources);

    for queue in flags.watch.iter().rev() {
        // The flag comes first, as it overrides the file, and keeps the rest of what the file says about its queue.
        let written = desk.watch(&desk.home_vhost, queue.as_str()).cloned();
        let watch = written.map(|watch| Watch { queue: queue.clone(), vhost: None, take: true, ..watch });
        desk.watches.insert(0, watch.unwrap_or_else(|| Watch::taking(queue.clone())));
    }
    (desk.decoding, desk.links) = (decode::read(sources).into(), decode::links(sources));
    desk.masks = Masks::new(super::masks::read(sources), desk.decoding.clone()).into();
    desk.roles = super::access::roles(sources);
    desk.oidc = super::access::oidc(sources);
    desk.rules = rules::read(sources);
    desk.scheduled.recurring = super::recurring::read(sources, &desk);
    (desk, alerts)
}

fn read_watch(table: &mut Sources, thresholds: Thresholds) -> Option<Watch> {
    let queue = table.require("queue", values::glob);
    let vhost = table.get("vhost", values::glob);
    let take = table.get("take", values::boolean).unwrap_or(true);
    let sources = table.list("sources", values::glob).unwrap_or_default();
    let thresholds = Some(alerts::thresholds(table, "", thresholds));
    Some(Watch { queue: queue?, vhost, take, sources, thresholds })
}

fn retention(text: &str) -> Result<Option<Duration>, String> {
    if text.trim().replace(' ', "").eq_ignore_ascii_case("forever") {
        return Ok(None);
    }
    spelling::duration(text).map(Some).map_err(|advice| format!("{advice}, or \"forever\""))
}
