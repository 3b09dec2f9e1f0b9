//! What the actions on many letters share: which letters are meant, and that a plan is carried out only once.

use restante_desk::{Error, Filter, Result, State};

use super::Visit;
use super::filter_bar::Term;
use super::link::Link;
use super::sign_in::within_site;
use super::text::Number;

/// The letters that a page is about to act on.
pub struct Chosen {
    pub filter: Filter,
    /// The filter in words.
    pub terms: Vec<Term>,
    /// The page on which they were ticked, if they were.
    list: Option<String>,
}

impl Chosen {
    /// `others` are the action's own fields.
    pub async fn read(visit: &Visit, others: &[&str]) -> Result<Self> {
        let filter = visit.fields.filter(&[others, &["token", "ticked_on", "planned"]].concat())?;
        let list = visit.fields.get("ticked_on").map(|list| within_site(list).to_owned());
        // With no id the filter would mean every letter.
        if list.is_some() && filter.id.is_empty() {
            return Err(Error::Invalid("no letter is selected; go back, and tick those that you mean".into()));
        }
        let mut described = Filter { id: Vec::new(), revision: None, ..filter.clone() };
        if filter.cause.is_some() {
            let named = Filter { cause: filter.cause.clone(), state: State::ALL.into(), ..Filter::default() };
            let group = visit.desk.letters.groups(&visit.caller, &named).await?.pop();
            described.cause = group.map(|group| group.cause).or(described.cause);
        }
        let ids = match filter.id.as_slice() {
            [] => None,
            [id] => Some(("letter", id.clone())),
            ids => Some(("selected", (ids.len() as u64).counted("letter"))),
        };
        Ok(Self { terms: ids.into_iter().chain(described.pairs()).map(Term::of).collect(), filter, list })
    }

    /// The hidden fields of the form that confirms a plan.
    pub fn pinned(&self, revision: &str) -> Vec<(&'static str, String)> {
        let mut pairs = Filter { revision: Some(revision.into()), ..self.filter.clone() }.pairs();
        pairs.extend(self.list.clone().map(|list| ("ticked_on", list)));
        pairs
    }

    /// Where these letters are shown.
    pub fn page(&self) -> Link {
        match (&self.list, self.filter.id.as_slice()) {
            (Some(list), _) => Link::to(list),
            (None, [id]) if id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => Link::to(format!("/letters/{id}")),
            _ => Link::filtered("/letters", &Filter { revision: None, ..self.filter.clone() }),
        }
    }

    /// The revision alone would not do: a paced replay leaves most letters as they were for a while, and a second
    /// click would start a second replay of those.
    pub async fn once<T: Send + 'static>(
        &self,
        visit: &Visit,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let unplanned = || Error::Invalid("this form holds no plan; load its page again".into());
        let (revision, session) = (self.filter.revision.clone().ok_or_else(unplanned)?, visit.session.clone());
        let sessions = visit.desk.sessions.clone();
        // A second click makes the browser hang up on the first.
        let work = tokio::spawn(async move {
            if !sessions.claim_plan(&session, &revision).await? {
                return Err(Error::Conflict("you have confirmed this already, and it is not done twice".into()));
            }
            let outcome = work.await;
            if outcome.is_err() {
                sessions.release_plan(&session, &revision).await;
            }
            outcome
        });
        work.await.map_err(|_| Error::Unavailable("the desk is stopping".into()))?
    }
}

pub fn none_left() -> Error {
    Error::Conflict("someone else, or a retry, has dealt with these letters since you looked at them".into())
}

/// A sentence on the letters that were in the plan and were not touched, if there are any.
pub fn shortfall(visit: &Visit, touched: u64) -> String {
    let planned: u64 = visit.fields.number("planned").ok().flatten().unwrap_or(0);
    match planned.saturating_sub(touched) {
        0 => String::new(),
        others => format!(" Someone else, or a retry, had dealt with {} meanwhile.", others.counted("other")),
    }
}
