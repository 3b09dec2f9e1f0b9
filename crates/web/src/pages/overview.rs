//! What needs attention now.

use askama::Template;
use axum::Extension;
use restante_desk::alerts::Alert;
use restante_desk::{Activity, Counts, Error, Filter, Status};

use super::causes::CauseTable;
use super::chart::Chart;
use super::link::{Link, Tab};
use super::replays::ReplayTable;
use super::text::{Moment, Number};
use super::{Outcome, Screen, Section, Visit};

/// The others are folded.
const TOP_ALERTS: usize = 3;
const MOST_ALERTS: usize = 100;
const TOP_CAUSES: usize = 8;

struct Range {
    name: &'static str,
    label: &'static str,
    step_minutes: u32,
    steps: u32,
    /// Of the times below a chart.
    format: &'static str,
}

static RANGES: [Range; 4] = [
    Range { name: "15m", label: "15 min", step_minutes: 1, steps: 15, format: "%H:%M" },
    Range { name: "1h", label: "Hour", step_minutes: 1, steps: 60, format: "%H:%M" },
    Range { name: "24h", label: "Day", step_minutes: 30, steps: 48, format: "%a %H:%M" },
    Range { name: "7d", label: "Week", step_minutes: 180, steps: 56, format: "%a %-d %b" },
];

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    status: &'a Status,
    alerts: Vec<Alert>,
    letters: Counts,
    ranges: Vec<Tab>,
    charts: [Chart; 2],
    replays: ReplayTable<'a>,
    causes: CauseTable<'a>,
    cause_count: u64,
}

pub async fn show(Extension(visit): Extension<Visit>) -> Outcome {
    let (Visit { desk, caller, fields, .. }, all) = (&visit, Filter::default());
    let range = RANGES.iter().find(|range| range.name == fields.get("range").unwrap_or("1h"));
    let range = range.ok_or_else(|| Error::Invalid("range is 15m, 1h, 24h or 7d".into()))?;
    let (status, groups, activity) = tokio::join!(
        desk.status(caller),
        desk.groups(caller, &all),
        desk.activity(caller, &all, range.step_minutes, range.steps)
    );
    let (mut groups, activity) = (groups?, activity?);
    let cause_count = groups.len() as u64;
    groups.truncate(TOP_CAUSES);
    let tab = |other: &Range| Tab {
        label: other.label,
        count: None,
        link: Link::to("/").with("range", other.name),
        is_current: other.name == range.name,
    };
    let overview = Overview {
        status: &status,
        alerts: desk.alerts(caller),
        letters: status.letters.unwrap_or_default(),
        ranges: RANGES.iter().map(tab).collect(),
        charts: [
            range.chart("Deaths", "plain", &activity, |step| step.deaths),
            range.chart("Retries and replays", "accent", &activity, |step| step.retries + step.replays),
        ],
        replays: ReplayTable { replays: &status.replays },
        causes: CauseTable::new(&visit, groups, &all).await?,
        cause_count,
    };
    Ok(Screen::new(Section::Overview, "Overview", &overview).live(true))
}

impl Range {
    fn chart(&self, title: &'static str, tone: &'static str, steps: &[Activity], value: fn(&Activity) -> u64) -> Chart {
        let bars = steps.iter().map(|step| (step.time.written("%a %H:%M %Z"), value(step))).collect();
        let marked = [steps.first(), steps.get(steps.len() / 2)].into_iter().flatten();
        Chart::new(title, tone, bars, marked.map(|step| step.time.written(self.format)).chain(["now".into()]).collect())
    }
}
