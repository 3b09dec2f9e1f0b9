//! The broker's queues, and a look at the messages in one.

use askama::Template;
use axum::Extension;
use axum::http::Method;
use restante_analysis::message::{DecodedView, ShownBody, show_body};
use restante_desk::service::queues::{Peek, PeekRequest, PeekedMessage, QueueOrder, QueueQuery, QueueRow};
use restante_desk::{Error, Message, Result};

use super::link::{Link, Pager, Tab};
use super::message::{HeaderTable, properties};
use super::text::{Moment, Number, Sentence};
use super::vhosts::VhostPicker;
use super::{Outcome, Screen, Section, Visit};

const LARGEST_PAGE: u32 = 500;
const PEEKED_MESSAGES: u16 = 10;
const MOST_PEEKED_MESSAGES: u16 = 100;
const PEEKED_BYTES: u32 = 8 << 10;

#[derive(Template)]
#[template(path = "queues.html")]
struct Queues<'a> {
    visit: &'a Visit,
    vhosts: VhostPicker,
    orders: [Tab; 2],
    queues: Vec<QueueRow>,
    total: u64,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage<'a> {
    visit: &'a Visit,
    queue: QueueRow,
    /// Whether a look leaves the queue as it is.
    is_harmless: bool,
    count: u16,
    /// Why the look that was asked for must be forced.
    costs: Vec<String>,
    peek: Option<&'a Peek>,
    messages: Vec<Shown<'a>>,
}

struct Shown<'a> {
    peeked: &'a PeekedMessage,
    body: ShownBody,
    headers: HeaderTable,
    properties: Vec<(String, String)>,
}

/// What the templates say of a queue.
trait Described {
    fn page(&self) -> Link;
    fn limits(&self) -> Vec<String>;
    fn dead_letter_route(&self) -> Option<String>;
}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    let (vhosts, search) = (VhostPicker::of(&visit), visit.fields.owned("search"));
    let is_by_name = visit.fields.get("order") == Some("name");
    let query = QueueQuery {
        vhost: Some(vhosts.chosen.clone()),
        search: search.clone(),
        order: Some(if is_by_name { QueueOrder::Name } else { QueueOrder::Depth }),
        page: visit.fields.number("page")?,
        page_size: None,
    };
    let mut page = visit.desk.queues.list(&visit.caller, query).await?;
    if !is_by_name {
        page.items.sort_by(|one, other| other.depth.cmp(&one.depth).then_with(|| one.name.cmp(&other.name)));
    }
    let link = |by_name: bool| {
        let found = Link::to("/queues").with("vhost", &vhosts.chosen).with_any("search", search.as_ref());
        found.with_any("order", by_name.then_some("name"))
    };
    let tab = |label, by_name| Tab { label, count: None, link: link(by_name), is_current: by_name == is_by_name };
    let (orders, pager) =
        ([tab("Deepest", false), tab("By name", true)], Pager::by_number(link(is_by_name), page.page, page.page_count));
    let queues = Queues { visit: &visit, vhosts, orders, queues: page.items, total: page.total, pager };
    Ok(Screen::new(Section::Queues, "Queues", &queues).live(true))
}

/// On RabbitMQ a look takes messages and puts them back, so there it is done only for a form.
pub async fn show(Extension(visit): Extension<Visit>, method: Method) -> Outcome {
    let queue = find(&visit, &VhostPicker::of(&visit).chosen, visit.fields.text("name")).await?;
    let count = visit.fields.number("count")?.unwrap_or(PEEKED_MESSAGES);
    if !(1..=MOST_PEEKED_MESSAGES).contains(&count) {
        let advice = "`restante queue peek` shows more";
        return Err(Error::Invalid(format!("a page shows 1 to {MOST_PEEKED_MESSAGES} messages; {advice}")).into());
    }
    let is_harmless = visit.desk.queues.peeks_without_trace().await?;
    let (mut peek, mut costs) = (None, Vec::new());
    if queue.may_peek && (is_harmless || method == Method::POST) {
        let (vhost, queue) = (Some(queue.vhost.clone()), queue.name.clone());
        let force = visit.fields.get("force").is_some();
        let request = PeekRequest { vhost, queue, limit: Some(count), max_body_bytes: Some(PEEKED_BYTES), force };
        if !is_harmless && !force {
            costs = visit.desk.queues.peek_costs(&visit.caller, &request).await?;
        }
        if costs.is_empty() {
            peek = Some(visit.desk.queues.peek(&visit.caller, request).await?);
        }
    }
    let messages = peek.iter().flat_map(|peek| &peek.messages).map(Shown::of).collect::<Result<_>>()?;
    let page = QueuePage { visit: &visit, queue, is_harmless, count, costs, peek: peek.as_ref(), messages };
    Ok(Screen::new(Section::Queues, &page.queue.name, &page))
}

async fn find(visit: &Visit, vhost: &str, name: &str) -> Result<QueueRow> {
    let query = QueueQuery { vhost: Some(vhost.into()), search: Some(name.into()), ..QueueQuery::default() };
    let mut number = 1;
    loop {
        let query = QueueQuery { page: Some(number), page_size: Some(LARGEST_PAGE), ..query.clone() };
        let page = visit.desk.queues.list(&visit.caller, query).await?;
        match page.items.into_iter().find(|queue| queue.name == name) {
            Some(queue) => return Ok(queue),
            None if number < page.page_count => number += 1,
            None => return Err(Error::NotFound(format!("there is no queue '{name}' in virtual host '{vhost}'"))),
        }
    }
}

impl<'a> Shown<'a> {
    fn of(peeked: &'a PeekedMessage) -> Result<Self> {
        let message = Message::try_from(peeked.message.clone());
        let message = message.map_err(|error| Error::Conflict(format!("a message cannot be shown: {error}")))?;
        let body = show_body(&DecodedView::readable(peeked.decoded.as_ref(), &message.body), PEEKED_BYTES as usize * 2);
        Ok(Self { peeked, body, headers: HeaderTable::of(&message), properties: properties(&message) })
    }
}

impl Described for QueueRow {
    fn page(&self) -> Link {
        Link::to("/queue").with("vhost", &self.vhost).with("name", &self.name)
    }

    fn limits(&self) -> Vec<String> {
        let limits = [
            self.message_ttl_ms.map(|ttl| format!("TTL {}", ttl.as_period())),
            self.max_length.map(|most| format!("at most {}", most.counted("message"))),
            self.max_length_bytes.map(|most| format!("at most {}", most.as_size())),
            self.overflow.as_ref().map(|overflow| format!("then {overflow}")),
            self.delivery_limit.map(|limit| format!("delivery limit {}", limit.grouped())),
            self.expires_ms.map(|idle| format!("deleted if unused for {}", idle.as_period())),
        ];
        limits.into_iter().flatten().collect()
    }

    fn dead_letter_route(&self) -> Option<String> {
        let exchange = self.dead_letter_exchange.as_deref()?;
        let key = self.dead_letter_routing_key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
        Some(format!("{}{key}", if exchange.is_empty() { "the default exchange" } else { exchange }))
    }
}
