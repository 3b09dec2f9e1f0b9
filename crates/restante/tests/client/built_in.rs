use restante_amqp::client::{Channel, Connection, Error, Options, Outcome};
use restante_amqp::{ReplyCode, Table, TableBuf, Value};
use restante_broker::{Config, DESK_USER, VhostSpec};
use restante_server::Server;
use tempfile::TempDir;
use tokio::net::UnixStream;

use crate::{guest, message, plain};

struct Running {
    server: Server,
    _directory: TempDir,
}

impl Running {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        Self { server: Server::start(directory.path(), Config::default(), Vec::new()).unwrap(), _directory: directory }
    }

    async fn connect(&self, options: Options) -> Result<Connection, Error> {
        let stream = UnixStream::from_std(self.server.handle().connect().unwrap()).unwrap();
        Connection::open(Box::new(stream), options).await
    }

    async fn with_queue(name: &str, arguments: Table<'_>) -> (Self, Channel) {
        let broker = Self::start();
        let channel = broker.connect(guest()).await.unwrap().channel().await.unwrap();
        channel.declare_queue(name, arguments).await.unwrap();
        (broker, channel)
    }

    async fn stop(self) {
        self.server.handle().stop();
        self.server.ended().await.unwrap();
    }
}

#[tokio::test]
async fn messages_of_every_size_come_back_whole_and_in_order() {
    let (broker, channel) = Running::with_queue("q", Table::default()).await;
    let headers = TableBuf::new().with(b"\xff", Value::Text(b"\xfe"));
    let sizes = [0, 1, 131_064, 131_065, 1_000_000].into_iter().chain(0..2000);
    let sent: Vec<_> = sizes.map(|size| message("q", &headers, vec![size as u8; size])).collect();
    for confirmation in sent.iter().map(|message| channel.publish(message)).collect::<Vec<_>>() {
        assert_eq!(confirmation.await, Ok(Outcome::Confirmed));
    }

    channel.prefetch(300).await.unwrap();
    let (mut consumer, mut received) = (channel.consume("q").await.unwrap(), Vec::new());
    while received.len() < sent.len() {
        let batch = consumer.next_batch(100).await.unwrap();
        assert!(batch.len() <= 100);
        channel.ack(batch.last().unwrap().tag, true);
        received.extend(batch.into_iter().map(|delivery| delivery.message));
    }
    assert!(received == sent);
    channel.close().await.unwrap();
    assert_eq!(channel.connection().channel().await.unwrap().get("q").await, Ok(None));
    broker.stop().await;
}

#[tokio::test]
async fn each_publish_has_its_own_outcome() {
    let full = TableBuf::new().with("x-max-length", Value::I32(2)).with("x-overflow", Value::text("reject-publish"));
    let (broker, channel) = Running::with_queue("q", full.as_table()).await;
    let oversize = message("q", &TableBuf::new().with("trace", Value::Text(&[b'x'; 131_072])), "");
    let messages = [
        plain("q", "1"),
        plain("nowhere", "2"),
        oversize,
        plain(&"k".repeat(256), ""),
        plain("q", "3"),
        plain("q", "4"),
    ];

    let mut outcomes = Vec::new();
    for confirmation in messages.each_ref().map(|message| channel.publish(message)) {
        outcomes.push(confirmation.await.ok());
    }
    use Outcome::{Confirmed, Nacked, Returned};
    assert_eq!(outcomes, [Some(Confirmed), Some(Returned), None, None, Some(Confirmed), Some(Nacked)]);
    broker.stop().await;
}

#[tokio::test]
async fn a_refusal_ends_only_its_channel_and_numbers_are_used_again() {
    let (broker, channel) = Running::with_queue("q", Table::default()).await;
    for _ in 0..2100 {
        let other = channel.connection().channel().await.unwrap();
        assert!(other.inspect_queue("missing").await.unwrap_err().is(ReplyCode::NotFound));
        assert!(other.is_closed());
    }
    assert_eq!(channel.inspect_queue("q").await.unwrap().messages, 0);
    broker.stop().await;
}

#[tokio::test]
async fn what_a_dropped_channel_held_goes_back_to_its_queue() {
    let (broker, channel) = Running::with_queue("q", Table::default()).await;
    channel.publish(&plain("q", "1")).await.unwrap();
    let mut first = channel.connection().channel().await.unwrap().consume("q").await.unwrap();
    assert!(!first.next_batch(1).await.unwrap()[0].redelivered);

    drop(first);
    assert!(channel.consume("q").await.unwrap().next_batch(1).await.unwrap()[0].redelivered);
    broker.stop().await;
}

#[tokio::test]
async fn the_brokers_reason_for_closing_reaches_everyone() {
    let (broker, channel) = Running::with_queue("q", Table::default()).await;
    let refused = broker.connect(Options { vhost: "missing".into(), ..guest() }).await;
    assert!(refused.err().unwrap().is(ReplyCode::NotAllowed));

    let mut consumer = channel.consume("q").await.unwrap();
    broker.stop().await;
    assert!(channel.connection().closed().await.is(ReplyCode::ConnectionForced));
    assert!(consumer.next_batch(1).await.unwrap_err().is(ReplyCode::ConnectionForced));
    assert!(channel.publish(&plain("q", "")).await.unwrap_err().is(ReplyCode::ConnectionForced));
}

#[tokio::test]
async fn the_desks_account_enters_every_vhost_and_cannot_be_removed() {
    let broker = Running::start();
    let open = broker
        .server
        .handle()
        .write(|broker| {
            let (old, new) = (broker.open_desk_account(), broker.open_desk_account());
            let later = VhostSpec {
                name: "later".into(),
                description: String::new(),
                tags: Vec::new(),
                default_queue_kind: None,
            };
            broker.put_vhost(&later, None).unwrap();
            let user = DESK_USER.as_bytes();
            let is_guarded = broker.delete_user(user).is_err() && broker.delete_permission(user, b"later").is_err();
            (broker.sign_in(user, old.as_bytes(), true).is_ok(), is_guarded, broker.has_remote_user(), new)
        })
        .await;
    let (old_password_works, is_guarded, has_remote_user, password) = open.unwrap();
    assert!(!old_password_works && is_guarded && !has_remote_user);

    for vhost in ["/", "later"] {
        let options = Options { user: DESK_USER.into(), password: password.clone(), vhost: vhost.into(), ..guest() };
        let channel = broker.connect(options).await.unwrap().channel().await.unwrap();
        channel.declare_queue("q", Table::default()).await.unwrap();
    }
    broker.stop().await;
}
