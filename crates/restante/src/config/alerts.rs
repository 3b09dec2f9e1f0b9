//! `[alerts]`, and the thresholds that a `[[watch]]` may change.

use std::time::Duration;

use restante_analysis::settings::Thresholds;
use restante_desk::alerts::AlertSettings;
use url::Url;

use super::{Sources, notify};
use crate::values;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_hours(24);

pub fn read(sources: &mut Sources) -> AlertSettings {
    let default = AlertSettings::default();
    AlertSettings {
        enabled: sources.get("alerts.enabled", values::boolean).unwrap_or(default.enabled),
        interval: sources.get("alerts.interval", interval).unwrap_or(default.interval),
        thresholds: thresholds(sources, "alerts.", default.thresholds),
        remind_every: sources.get("alerts.remind_every", period_or_off).unwrap_or(default.remind_every),
        new_cause: sources.get("alerts.new_cause", values::boolean).unwrap_or(default.new_cause),
        unrouted: sources.get("alerts.unrouted", values::boolean).unwrap_or(default.unrouted),
        max_lateness: sources.get("alerts.max_lateness", period_or_off).unwrap_or(default.max_lateness),
        max_pause: sources.get("alerts.max_pause", period_or_off).unwrap_or(default.max_pause),
        public_url: sources.get("http.public_url", public_url),
        public_metrics: sources.get("http.public_metrics", values::boolean),
        receivers: notify::read(sources),
    }
}

/// Each key that is not set stays as in `inherited`.
pub fn thresholds(sources: &mut Sources, prefix: &str, inherited: Thresholds) -> Thresholds {
    let mut get = |name: &str, inherited| sources.get(&format!("{prefix}{name}"), threshold).unwrap_or(inherited);
    Thresholds {
        warn_size: get("warn_size", inherited.warn_size),
        critical_size: get("critical_size", inherited.critical_size),
        critical_per_minute: get("critical_per_minute", inherited.critical_per_minute),
    }
}

fn is_off(text: &str) -> bool {
    ["off", "never", "false"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

fn threshold(text: &str) -> Result<Option<u64>, String> {
    if is_off(text) {
        return Ok(None);
    }
    // Letters are whole, so to be above 5.5 is to be above 5.
    let number = text.trim().replace('_', "").parse().ok().filter(|&number: &f64| number >= 0.0);
    number.map(|number| Some(number as u64)).ok_or_else(|| "write a number of letters, or \"off\"".into())
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = Some(values::period(text)?).filter(|interval| (MIN_INTERVAL..=MAX_INTERVAL).contains(interval));
    interval.ok_or_else(|| "it must be from 10ms to 24h".into())
}

fn period_or_off(text: &str) -> Result<Option<Duration>, String> {
    if is_off(text) {
        return Ok(None);
    }
    values::period(text).map(Some).map_err(|advice| format!("{advice}, or \"off\""))
}

fn public_url(text: &str) -> Result<Url, String> {
    let url = notify::http_url(text)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("it goes into every notice, so write it with no user, password, query or fragment".into());
    }
    restante_web::check_public_path(&url)?;
    Ok(url)
}
