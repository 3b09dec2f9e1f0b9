//! Scheduled messages: when they fall due, and cancelling or moving one.

use askama::Template;
use axum::Extension;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use restante_analysis::message::{DecodedView, ShownBody, show_body};
use restante_desk::service::schedules::{
    HistogramQuery, ScheduledChange, ScheduledFilter, ScheduledHistogram, ScheduledHolder, ScheduledMessage,
};
use restante_desk::{Error, Result};
use restante_input::spelling;

use super::chart::Chart;
use super::filter_bar::Chips;
use super::link::{Link, Pager, Tab};
use super::message::{BODY_BYTES, HeaderTable, properties};
use super::range::{Range, Ranges};
use super::screen::status_of;
use super::text::{Moment, Number, Sentence};
use super::{Outcome, Screen, Section, Visit};

const FILTERS: [&str; 6] = ["vhost", "exchange", "queue", "search", "due_from", "due_before"];
const SHOWN_HOLDERS: usize = 6;
const RANGES: Ranges = Ranges { offered: &["1h", "24h", "7d", "30d", "1y"], default: "24h" };

#[derive(Template)]
#[template(path = "scheduled.html")]
struct Scheduled<'a> {
    visit: &'a Visit,
    chips: Chips,
    ranges: Vec<Tab>,
    chart: Chart,
    histogram: ScheduledHistogram,
    /// The largest first.
    holders: Vec<ScheduledHolder>,
    messages: Vec<ScheduledMessage>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "scheduled_message.html")]
struct MessagePage<'a> {
    visit: &'a Visit,
    scheduled: ScheduledMessage,
    body: ShownBody,
    decoded: Option<DecodedView>,
    headers: HeaderTable,
    properties: Vec<(String, String)>,
    /// The change that the page asks about.
    question: &'a str,
    problem: Option<String>,
}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    let Visit { desk, caller, fields, .. } = &visit;
    let range = RANGES.chosen(&visit)?;
    let [vhost, exchange, queue, search, due_from, due_before] = FILTERS.map(|name| fields.owned(name));
    let filter = ScheduledFilter { vhost, exchange, queue, message_id: None, search, due_from, due_before };
    let ScheduledFilter { vhost, exchange, queue, .. } = filter.clone();
    let (step_seconds, buckets) = (Some(60 * u64::from(range.step_minutes)), Some(range.steps.into()));
    let (query, paging) =
        (HistogramQuery { vhost, exchange, queue, from: None, step_seconds, buckets }, fields.paging());
    let (page, histogram, mut holders) = tokio::try_join!(
        desk.schedules.list(caller, &filter, &paging),
        desk.schedules.histogram(caller, &query),
        desk.schedules.holders(caller)
    )?;
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.count));
    holders.truncate(SHOWN_HOLDERS);

    let pairs: Vec<_> = FILTERS.into_iter().filter_map(|name| Some((name, fields.owned(name)?))).collect();
    let filtered = pairs.iter().fold(Link::to("/scheduled"), |link, (name, value)| link.with(name, value));
    let scheduled = Scheduled {
        visit: &visit,
        chips: Chips::new("/scheduled", &pairs),
        ranges: RANGES.tabs(range, &filtered),
        chart: chart(range, &histogram),
        histogram,
        holders,
        pager: Pager::by_key(filtered.with("range", range.name), paging.after.is_none(), page.next.as_ref()),
        messages: page.items,
    };
    Ok(Screen::new(Section::Scheduled, "Scheduled", &scheduled).live(filter.search.is_none()))
}

pub async fn show(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Outcome {
    message_page(&visit, &id, None).await
}

pub async fn change(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Outcome<Response> {
    let change = match read_change(&visit) {
        Ok(change) => change,
        Err(error) => return Ok(message_page(&visit, &id, Some(error)).await.into_response()),
    };
    let message = visit.desk.schedules.change(&visit.caller, &id, change).await?;
    let name = name_of(&message);
    visit.session.tell(match change {
        ScheduledChange::Cancel => format!("Cancelled {name}. It will not be sent."),
        ScheduledChange::Move(_) => format!("Moved {name} to {}.", message.due.exact()),
        ScheduledChange::SendNow => format!("Released {name} to {}.", message.holder()),
    });
    Ok(Redirect::to("/scheduled").into_response())
}

fn read_change(visit: &Visit) -> Result<ScheduledChange> {
    match visit.fields.text("change") {
        "cancel" => Ok(ScheduledChange::Cancel),
        "send" => Ok(ScheduledChange::SendNow),
        // A slip of the finger must not send it.
        "move" => match read_time(visit.fields.text("at"))? {
            time if time > Timestamp::now() => Ok(ScheduledChange::Move(time)),
            time => Err(Error::Invalid(format!("{} has passed; to send it at once, use Send now", time.exact()))),
        },
        _ => Err(Error::Invalid("change is cancel, move or send".into())),
    }
}

/// In this machine's zone, as the pages show times.
fn read_time(typed: &str) -> Result<Timestamp> {
    spelling::time(typed).map(|time| time.at).map_err(|advice| Error::invalid("time", advice))
}

async fn message_page(visit: &Visit, id: &str, error: Option<Error>) -> Outcome {
    let (scheduled, message) = visit.desk.schedules.content(&visit.caller, id).await?;
    let body = visit.desk.settings().decoding.body(&message, scheduled.queue.as_deref());
    let page = MessagePage {
        visit,
        question: if scheduled.may_change { visit.fields.text("change") } else { "" },
        scheduled,
        body: show_body(body.readable(), BODY_BYTES),
        decoded: DecodedView::of(&body, 0),
        headers: HeaderTable::of(&message),
        properties: properties(&message),
        problem: error.as_ref().map(Error::to_string),
    };
    let status = error.as_ref().map(status_of).unwrap_or_default();
    Ok(Screen::new(Section::Scheduled, name_of(&page.scheduled), &page).with_status(status))
}

fn name_of(message: &ScheduledMessage) -> &str {
    message.message_id.as_deref().filter(|id| !id.trim().is_empty()).unwrap_or(&message.id)
}

impl Scheduled<'_> {
    fn link_to(holder: &ScheduledHolder) -> Link {
        let link = Link::to("/scheduled").with("vhost", &holder.vhost);
        link.with_any("exchange", holder.exchange.as_ref()).with_any("queue", holder.queue.as_ref())
    }
}

fn chart(range: &Range, histogram: &ScheduledHistogram) -> Chart {
    let steps = &histogram.buckets;
    let bars = steps.iter().map(|step| (step.from.written("From %-d %b %H:%M %Z"), step.count)).collect();
    let marked = [steps.get(steps.len() / 2), steps.last()].into_iter().flatten();
    let axis = ["now".into()].into_iter().chain(marked.map(|step| step.from.written(range.format)));
    Chart::new("Due in this period", "accent", bars, axis.collect())
}
