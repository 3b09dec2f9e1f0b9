//! A day on call, with a whole desk: its alerts, a receiver, and what people do about them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use restante_desk::alerts::notify::{Destination, Receiver};
use restante_desk::alerts::{AlertSettings, AlertSeverity};
use restante_desk::{Caller, CauseStatus, CauseSummary, Desk, MuteRequest, ReplayState};
use serde_json::{Value, from_value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep, sleep_until};

use crate::guards::consume;
use crate::rig::{Rig, simulate_on};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const OUTAGE_LETTERS: u32 = 40_000;

/// By their ids, since a post may be repeated.
type Notices = Arc<Mutex<BTreeMap<String, Value>>>;

async fn take_notice(stream: TcpStream, notices: Notices) -> Option<()> {
    let (mut stream, mut length) = (BufReader::new(stream), 0);
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await.ok()?;
        match line.trim().split_once(": ") {
            Some(("content-length", bytes)) => length = bytes.parse().unwrap(),
            None if line.trim().is_empty() => break,
            _ => {}
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await.ok()?;
    let notice: Value = serde_json::from_slice(&body).ok()?;
    notices.lock().unwrap().insert(notice["id"].to_string(), notice);
    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.ok()
}

async fn webhook() -> (Receiver, Notices) {
    let (listener, notices) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Notices::default());
    let (url, taken) = (format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap(), notices.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(take_notice(stream, taken.clone()));
        }
    });
    let destination = Destination::Webhook { url, token: None };
    (Receiver { name: "hook".into(), min_severity: AlertSeverity::Info, queues: Vec::new(), destination }, notices)
}

async fn cause_in(desk: &Desk, queue: &str) -> CauseSummary {
    let causes = desk.causes.all(&Caller::owner(), None).await.unwrap();
    causes.into_iter().find(|cause| cause.group.queue.as_deref() == Some(queue)).unwrap()
}

#[test]
fn a_day_pages_for_the_outage_and_the_regression_and_nothing_else() {
    #[allow(deprecated, reason = "the binary uses it too")]
    rustls::crypto::ring::default_provider().install_default().ok();
    simulate_on(Builder::new_current_thread().enable_io(), 0, async {
        let (rig, (receiver, notices), midnight) = (Rig::new(false), webhook().await, Instant::now());
        let desk = rig.start_whole(AlertSettings { receivers: vec![receiver], ..AlertSettings::default() }).await;
        let (at, ada) = (|time: Duration| sleep_until(midnight + time), &Caller::owner());
        let handled = consume(&rig, "orders", |_, time| (6 * HOUR..8 * HOUR).contains(&time));
        consume(&rig, "mails", |_, _| true);
        consume(&rig, "bills", |_, _| true);

        // All day, into the dead-letter queue that `orders` has too.
        let trickle = rig.clone();
        tokio::spawn(async move {
            for number in 0..24 * 60 {
                trickle.fail("mails", &number.to_string());
                sleep(MINUTE).await;
            }
        });
        at(MINUTE * 17 / 2).await;
        desk.causes.mute(ada, &cause_in(&desk, "mails").await.id, &MuteRequest::default()).await.unwrap();

        at(2 * HOUR).await;
        ["1", "2"].iter().for_each(|poison| rig.fail("bills", poison));
        at(3 * HOUR).await;
        desk.causes.mark_fixed(ada, &cause_in(&desk, "bills").await.id).await.unwrap();

        // The service behind `orders` is down from six to eight. Its letters are replayed before it is back.
        for burst in 0..OUTAGE_LETTERS / 100 {
            at(6 * HOUR + MINUTE + burst * MINUTE / 4).await;
            (0..100).for_each(|number| rig.fail("orders", &(burst * 100 + number).to_string()));
        }
        at(6 * HOUR + 102 * MINUTE).await;
        let order = json!({"letters": {"filter": {"queue": "orders"}}, "options": {"when_healed": true}});
        let replay = desk.replays.start(ada, &from_value(order).unwrap()).await.unwrap();

        at(15 * HOUR).await;
        rig.fail("bills", "3");
        at(24 * HOUR - MINUTE / 2).await;

        let replay = desk.replays.get(ada, &replay.id).await.unwrap();
        assert_eq!((replay.state, replay.sent), (ReplayState::Done, OUTAGE_LETTERS.into()));
        assert!((1..=100).contains(&replay.died_again), "{replay:?}");
        assert!(
            handled
                .lock()
                .unwrap()
                .iter()
                .map(|(&number, &times)| (number, times))
                .eq((0..OUTAGE_LETTERS).map(|it| (it, 1)))
        );
        let mails = cause_in(&desk, "mails").await.group;
        assert_eq!((mails.status, mails.count), (CauseStatus::Muted, 24 * 60));

        let mut notices = Vec::from_iter(notices.lock().unwrap().values().cloned());
        notices.retain(|notice| notice["alert"] != "new_cause");
        let time = |notice: &Value| notice["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        notices.sort_by_key(|notice| (time(notice), notice["alert"].to_string()));
        let line = |notice: &Value| {
            let hour = (time(notice).as_millisecond() - crate::broker::START) / 3_600_000;
            let status = if notice["reminder"] == true { "reminder" } else { notice["status"].as_str().unwrap() };
            format!("{hour} {status} {} {} {}", notice["severity"], notice["alert"], notice["sources"]).replace('"', "")
        };
        assert_eq!(
            Vec::from_iter(notices.iter().map(line)),
            [
                "6 firing critical rate [orders]",
                "6 firing warning size [orders]",
                "6 firing critical size [orders]",
                "7 reminder critical rate [orders]",
                "7 reminder critical size [orders]",
                "7 resolved critical rate [orders]",
                "8 reminder critical size [orders]",
                "8 resolved critical size [orders]",
                "15 firing warning regressed [bills]",
            ]
        );
    })
}
