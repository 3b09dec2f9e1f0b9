//! Scheduled messages: when they fall due, and cancelling or moving them.

use askama::Template;
use axum::Extension;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use restante_analysis::message::{DecodedView, ShownBody, show_body};
use restante_desk::service::schedules::{
    HistogramQuery, ScheduledChange, ScheduledFilter, ScheduledHistogram, ScheduledHolder, ScheduledMessage,
    ScheduledPlan,
};
use restante_desk::{Error, Result};
use restante_input::spelling;

use super::chart::Chart;
use super::filter_bar::{Chips, Term};
use super::link::{Link, Pager, Tab};
use super::message::{BODY_BYTES, HeaderTable, properties};
use super::range::{Range, Ranges};
use super::screen::status_of;
use super::text::{Moment, Number, Sentence};
use super::{Outcome, Screen, Section, Visit};

const FILTERS: [&str; 8] = ["vhost", "exchange", "queue", "message_id", "key", "search", "due_from", "due_before"];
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
    filter: ScheduledFilter,
}

#[derive(Template)]
#[template(path = "scheduled_all.html")]
struct Question<'a> {
    visit: &'a Visit,
    is_move: bool,
    plan: ScheduledPlan,
    /// As it was counted.
    filter: ScheduledFilter,
    terms: Vec<Term>,
    back: Link,
    problem: Option<String>,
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
    /// That of the list from which the person came.
    filter: ScheduledFilter,
    problem: Option<String>,
}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    let Visit { desk, caller, fields, .. } = &visit;
    let range = RANGES.chosen(&visit)?;
    let filter = read_filter(&visit);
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

    let (pairs, filtered) = (filter.pairs(), link("", &filter));
    let scheduled = Scheduled {
        visit: &visit,
        chips: Chips::new("/scheduled", &pairs),
        ranges: RANGES.tabs(range, &filtered),
        chart: chart(range, &histogram),
        histogram,
        holders,
        pager: Pager::by_key(filtered.with("range", range.name), paging.after.is_none(), page.next.as_ref()),
        messages: page.items,
        filter: filter.clone(),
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
    Ok(link("", &read_filter(&visit)).redirect().into_response())
}

pub async fn plan(Extension(visit): Extension<Visit>) -> Outcome {
    question(&visit, None).await
}

pub async fn change_all(Extension(visit): Extension<Visit>) -> Outcome<Response> {
    let change = match read_change(&visit) {
        Ok(change) => change,
        Err(error) => return Ok(question(&visit, Some(error)).await.into_response()),
    };
    let (filter, revision) = (read_filter(&visit), visit.fields.text("revision"));
    let done = visit.desk.schedules.change_all(&visit.caller, &filter, revision, change).await?.done;
    let (messages, left) =
        (done.counted("message"), visit.fields.number("planned")?.unwrap_or(done).saturating_sub(done));
    let left = if left > 0 { format!(" It was too late for {}.", left.grouped()) } else { String::new() };
    visit.session.tell(match change {
        ScheduledChange::Cancel => format!("Cancelled {messages}.{left}"),
        ScheduledChange::Move(time) => format!("Moved {messages} to {}.{left}", time.exact()),
        ScheduledChange::SendNow => format!("Made {messages} due now.{left}"),
    });
    Ok(link("", &filter).redirect().into_response())
}

async fn question(visit: &Visit, error: Option<Error>) -> Outcome {
    let (typed, is_move) = (read_filter(visit), visit.fields.text("change") == "move");
    let filter = typed.clone().pinned()?;
    let page = Question {
        visit,
        is_move,
        plan: visit.desk.schedules.plan(&visit.caller, &filter).await?,
        terms: filter.pairs().into_iter().map(Term::of).collect(),
        filter,
        back: link("", &typed),
        problem: error.as_ref().map(Error::to_string),
    };
    let status = error.as_ref().map(status_of).unwrap_or_default();
    Ok(Screen::new(Section::Scheduled, if is_move { "Move" } else { "Cancel" }, &page).with_status(status))
}

fn read_filter(visit: &Visit) -> ScheduledFilter {
    let [vhost, exchange, queue, message_id, key, search, due_from, due_before] =
        FILTERS.map(|it| visit.fields.owned(it));
    ScheduledFilter { vhost, exchange, queue, message_id, key, search, due_from, due_before }
}

/// To the list, or to a page below it, with the filter kept.
fn link(below: &str, filter: &ScheduledFilter) -> Link {
    let path = if below.is_empty() { "/scheduled".into() } else { format!("/scheduled/{below}") };
    filter.pairs().into_iter().fold(Link::to(path), |link, (name, value)| link.with(name, value))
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
    let settings = visit.desk.settings();
    let body = settings.decoding.body(&message, scheduled.queue.as_deref());
    let page = MessagePage {
        visit,
        question: if scheduled.may_change { visit.fields.text("change") } else { "" },
        filter: read_filter(visit),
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
    message.message_id.as_deref().filter(|id| !id.trim().is_empty()).or(message.key.as_deref()).unwrap_or(&message.id)
}

impl Scheduled<'_> {
    fn may_change_any(&self) -> bool {
        self.messages.iter().any(|message| message.may_change)
    }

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
