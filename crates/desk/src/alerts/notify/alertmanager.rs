//! Prometheus's Alertmanager, which forgets an alert unless it is told again and again.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use url::Url;

use super::http::{Http, endpoint};
use super::{Failure, Notice, Status};

pub const REPEAT_EVERY: Duration = Duration::from_mins(1);
/// For how long a firing alert holds without a repeat, and for how long its end is repeated.
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);

/// The alerts that ended lately.
#[derive(Default)]
pub struct Ended(Vec<Notice>);

impl Ended {
    pub fn note(&mut self, delivered: &[Notice]) {
        for notice in delivered.iter().flat_map(|notice| notice.replaced().into_iter().chain([notice.clone()])) {
            self.0.retain(|ended| !is_same(ended, &notice));
            if notice.status == Status::Resolved {
                self.0.push(notice);
            }
        }
    }

    /// All that is to be said again.
    pub fn with_firing(&mut self, mut firing: Vec<Notice>, now: Timestamp) -> Vec<Notice> {
        self.0.retain(|ended| {
            now.duration_since(ended.time) < LIFETIME && !firing.iter().any(|again| is_same(ended, again))
        });
        firing.extend(self.0.iter().cloned());
        firing
    }
}

fn is_same(one: &Notice, other: &Notice) -> bool {
    let (one, other) = (&one.alert, &other.alert);
    (&one.subject, one.severity, &one.installation) == (&other.subject, other.severity, &other.installation)
}

pub async fn send(http: &Http, url: &Url, token: Option<&str>, notices: &[Notice]) -> Result<(), Failure> {
    let (now, mut latest) = (Timestamp::now(), Vec::<Notice>::new());
    // It merges what one post says of an alert by rules of its own, so only the last word is sent.
    for notice in notices.iter().flat_map(|notice| notice.replaced().into_iter().chain([notice.clone()])) {
        latest.retain(|earlier| !is_same(earlier, &notice));
        latest.push(notice);
    }
    let alerts: Vec<Value> = latest.iter().map(|notice| alert(notice, now)).collect();
    let reply = http.post(&endpoint(url, "/api/v2/alerts"), token, &alerts).await?;
    let answer = reply.json();
    reply.judge(answer.as_str().or(answer["message"].as_str()))
}

fn alert(notice: &Notice, now: Timestamp) -> Value {
    let (alert, subject) = (&notice.alert, &notice.alert.subject);
    let capitalised =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
    let name: String = subject.kind.as_str().split('_').map::<String, _>(capitalised).collect();
    // Labels are the alert's identity, so whatever changes goes in annotations.
    let labels = [
        ("alertname", Some(format!("Restante{name}"))),
        ("alert", Some(subject.kind.to_string())),
        ("severity", Some(alert.severity.to_string())),
        ("vhost", subject.vhost.clone()),
        ("queue", subject.queue.clone()),
        ("cause_id", subject.cause_id.clone()),
        ("share_of", subject.share_of.as_ref().map(|patterns| patterns.join(","))),
        ("installation", alert.installation.clone()),
    ];
    let labels: Map<_, _> = labels.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
    let ends = match notice.status {
        Status::Firing => now.checked_add(LIFETIME).unwrap_or(now),
        Status::Resolved => notice.time,
    };
    let mut posted = json!({
        "labels": labels,
        "annotations": {
            "summary": alert.summary,
            "description": notice.details().join("\n"),
            "value": alert.value.to_string(),
            "sources": alert.sources.join(", "),
            "desk": notice.origin.desk,
            "broker": notice.origin.broker,
        },
        "startsAt": alert.since.min(ends),
        "endsAt": ends,
    });
    if let Some(link) = &alert.link {
        posted["generatorURL"] = link.as_str().into();
    }
    posted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::AlertSeverity;
    use crate::alerts::notify::notice::tests::notice;

    #[test]
    fn an_end_is_repeated_for_five_minutes_unless_the_alert_is_back() {
        let (mut ended, firing) = (Ended::default(), notice("dead"));
        let over = Notice::resolved(firing.alert.clone(), firing.time);
        ended.note(&[firing.clone(), over.clone()]);
        assert_eq!(
            ended.with_firing(Vec::new(), over.time + SignedDuration::from_mins(4)),
            std::slice::from_ref(&over)
        );
        assert_eq!(ended.with_firing(Vec::new(), over.time + LIFETIME), []);

        ended.note(std::slice::from_ref(&over));
        assert_eq!(ended.with_firing(vec![firing.clone()], over.time), [firing]);
    }

    #[test]
    fn the_severity_that_was_replaced_has_ended() {
        let (mut ended, mut worse) = (Ended::default(), notice("dead"));
        (worse.alert.severity, worse.replaces) = (AlertSeverity::Critical, Some(AlertSeverity::Warning));
        ended.note(std::slice::from_ref(&worse));
        let said = ended.with_firing(vec![worse.clone()], worse.time);
        let said = Vec::from_iter(said.iter().map(|notice| (notice.status, notice.alert.severity)));
        assert_eq!(said, [(Status::Firing, AlertSeverity::Critical), (Status::Resolved, AlertSeverity::Warning)]);
    }
}
