//! PagerDuty's Events API, version 2.

use std::time::Duration;

use reqwest::StatusCode;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::Url;

use super::http::{Http, endpoint};
use super::notice::one_line;
use super::{Failure, Notice, Status};

/// It takes about 120 events a minute.
pub const PAUSE: Duration = Duration::from_millis(500);

pub async fn send(http: &Http, url: &Url, routing_key: &str, notice: &Notice) -> Result<(), Failure> {
    post(http, url, &event(routing_key, notice)).await?;
    // A trigger does not change the urgency of an open incident, so each severity is an incident of its own.
    let Some(replaced) = notice.replaced() else { return Ok(()) };
    tokio::time::sleep(PAUSE).await;
    post(http, url, &event(routing_key, &replaced)).await
}

async fn post(http: &Http, url: &Url, event: &Value) -> Result<(), Failure> {
    let mut reply = http.post(&endpoint(url, "/v2/enqueue"), None, event).await?;
    if reply.status == StatusCode::TOO_MANY_REQUESTS {
        reply.retry_after.get_or_insert(Duration::from_mins(2));
    }
    let answer = reply.json();
    reply.judge(answer["errors"][0].as_str().or(answer["message"].as_str()))
}

fn event(routing_key: &str, notice: &Notice) -> Value {
    let (alert, subject) = (&notice.alert, &notice.alert.subject);
    // Names can be longer than the 255 characters of a key.
    let mut names = vec![json!(subject.vhost), json!(subject.queue), json!(subject.cause_id)];
    // An incident that is older than the installation's id keeps its key.
    names.extend(alert.installation.as_ref().map(|id| json!([id, subject.share_of])));
    let names = digest(&SHA256, json!(names).to_string().as_bytes());
    let names: String = names.as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect();
    let dedup_key = format!("restante-{}-{}-{names}", subject.kind, alert.severity);
    if notice.status == Status::Resolved {
        return json!({ "routing_key": routing_key, "event_action": "resolve", "dedup_key": dedup_key });
    }
    let links = Vec::from_iter(alert.link.iter().map(|link| json!({ "href": link, "text": "Open in Restante" })));
    json!({
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "client": format!("Restante on {}", notice.origin.desk),
        "links": links,
        "payload": {
            // A line is within the 1,024 characters that it allows.
            "summary": one_line(&alert.summary),
            "source": subject.queue.as_deref().filter(|queue| !queue.trim().is_empty()).unwrap_or("restante"),
            "severity": alert.severity,
            "timestamp": alert.since,
            "class": subject.kind,
            "group": notice.origin.broker,
            "custom_details": notice,
        },
    })
}
