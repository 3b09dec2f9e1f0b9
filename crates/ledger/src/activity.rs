//! Deaths, retries and replays over time.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::database::{list, time, values};
use crate::error::Result;
use crate::{CauseId, Ledger};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Activity {
    /// The start of the step.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub deaths: u64,
    pub retries: u64,
    pub replays: u64,
}

impl Ledger {
    /// The sum over some causes or all, for every step of whole minutes from the one that holds `since` to this one.
    pub async fn activity(
        &self,
        causes: Option<Vec<CauseId>>,
        since: Timestamp,
        step_minutes: u32,
    ) -> Result<Vec<Activity>> {
        const MOST_STEPS: i64 = 10_080;
        let step = i64::from(step_minutes.max(1));
        let causes = causes.map(|causes| format!("AND cause IN ({})", list(causes))).unwrap_or_default();
        let sql = format!(
            "SELECT minute, CAST(sum(deaths) AS BIGINT), CAST(sum(retries) AS BIGINT), CAST(sum(replays) AS BIGINT)
             FROM activity WHERE minute >= ?1 {causes} GROUP BY minute"
        );
        self.read(move |transaction| {
            let last = transaction.now() / 60_000 / step;
            let first = (since.as_second() / 60 / step).max(last - MOST_STEPS + 1);
            let quiet = |index| Activity { time: time(index * step * 60_000), deaths: 0, retries: 0, replays: 0 };
            let mut steps: Vec<_> = (first..=last).map(quiet).collect();
            transaction.visit(&sql, values![first * step], &mut |mut row| {
                if let Some(sum) = steps.get_mut((row.number() / step - first) as usize) {
                    sum.deaths += row.count();
                    sum.retries += row.count();
                    sum.replays += row.count();
                }
                Ok(true)
            })?;
            Ok(steps)
        })
        .await
    }

    /// Of each of some causes that had any, in the last `steps` of whole minutes, oldest first.
    pub async fn deaths_by_cause(
        &self,
        causes: Vec<CauseId>,
        step_minutes: u32,
        steps: u32,
    ) -> Result<HashMap<CauseId, Vec<u64>>> {
        if causes.is_empty() {
            return Ok(HashMap::new());
        }
        let sql =
            format!("SELECT cause, minute, deaths FROM activity WHERE minute >= ?1 AND cause IN ({})", list(causes));
        self.read(move |transaction| {
            let (step, mut found) = (i64::from(step_minutes.max(1)), HashMap::new());
            let first = transaction.now() / 60_000 / step - i64::from(steps) + 1;
            transaction.visit(&sql, values![first * step], &mut |mut row| {
                let deaths = found.entry(row.number()).or_insert_with(|| vec![0; steps as usize]);
                if let Some(sum) = deaths.get_mut((row.number() / step - first) as usize) {
                    *sum += row.count();
                }
                Ok(true)
            })?;
            Ok(found)
        })
        .await
    }

    pub async fn forget_activity(&self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM activity WHERE minute < ?1";
        self.write(move |transaction| transaction.execute(sql, values![before.as_second() / 60])).await
    }
}
