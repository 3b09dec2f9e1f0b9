//! Letters, grouped by why they died.

use std::cmp::Reverse;

use askama::Template;
use askama::filters::HtmlSafe;
use axum::Extension;
use restante_desk::{Counts, Filter, Group, Result, State};

use super::chart::Sparkline;
use super::fields::ROWS;
use super::filter_bar::{FilterBar, is_search, state_tabs};
use super::link::{Link, Pager, Tab};
use super::text::{Moment, Number};
use super::{Outcome, Screen, Section, Visit};

/// A trend is of the last hour.
const TREND_STEP_MINUTES: u32 = 3;
const TREND_STEPS: u32 = 20;

#[derive(Template)]
#[template(path = "causes.html")]
struct Causes<'a> {
    bar: FilterBar<'a>,
    tabs: Vec<Tab>,
    table: CauseTable<'a>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "parts/cause_table.html")]
pub struct CauseTable<'a> {
    visit: &'a Visit,
    pub rows: Vec<Row>,
}

pub struct Row {
    group: Group,
    trend: Sparkline,
    /// Selects its letters.
    filter: Filter,
    may_change: bool,
}

impl HtmlSafe for CauseTable<'_> {}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    let filter = visit.fields.filter(&["page"])?;
    let page = visit.fields.number("page")?.unwrap_or(1_u32).max(1);
    let bar = FilterBar::new("/causes", &filter);
    // One search counts for every tab.
    let groups = visit.desk.letters.groups(&visit.caller, &Filter { state: State::ALL.into(), ..filter.clone() }).await;
    let mut groups = groups.map_err(|error| bar.refusal(Section::Causes, "Causes", error))?;

    let causes_in = |states: &[State]| groups.iter().filter(|group| group.states.only(states).total() > 0).count();
    let tabs = state_tabs("/causes", &filter, ("Open", State::OPEN), |states| causes_in(states) as u64);
    let states = if filter.state.is_empty() { State::OPEN } else { &filter.state };
    for group in &mut groups {
        group.states = group.states.only(states);
        group.count = group.states.total();
    }
    groups.retain(|group| group.states != Counts::default());
    groups.sort_by_key(|group| Reverse(group.count));

    let rows = ROWS as usize;
    let pager = Pager::by_number(Link::filtered("/causes", &filter), page, groups.len().div_ceil(rows) as u32);
    let groups = groups.into_iter().skip((page as usize - 1).saturating_mul(rows)).take(rows).collect();
    let causes = Causes { bar, tabs, table: CauseTable::new(&visit, groups, &filter).await?, pager };
    Ok(Screen::new(Section::Causes, "Causes", &causes).live(!is_search(&filter)))
}

impl<'a> CauseTable<'a> {
    /// `filter` is what found the groups.
    pub async fn new(visit: &'a Visit, groups: Vec<Group>, filter: &Filter) -> Result<Self> {
        let trends = visit.desk.letters.trends(&visit.caller, &groups, TREND_STEP_MINUTES, TREND_STEPS).await?;
        let row = |(group, trend): (Group, Vec<u64>)| {
            let guard = group.queue.as_ref().or(group.taken_from.first());
            Row {
                trend: Sparkline::new(&trend),
                filter: Filter { cause: Some(group.cause_id.clone()), ..filter.clone() },
                may_change: guard.is_some_and(|queue| visit.may_change(&group.vhost, queue)),
                group,
            }
        };
        Ok(Self { visit, rows: groups.into_iter().zip(trends).map(row).collect() })
    }
}

impl Row {
    /// To as many letters as the row counts.
    fn letters(&self) -> Link {
        let open = if self.group.states.waiting > 0 { "waiting,review" } else { "review" };
        Link::filtered("/letters", &self.filter).with_any("state", self.filter.state.is_empty().then_some(open))
    }

    fn replay(&self) -> Link {
        Link::filtered("/replay", &self.filter)
    }
}
