//! One connection. The thread that uses it drives it, so that no row crosses between threads.
//!
//! Nothing in the server outlasts a transaction, since a pooler may give each to another of its own connections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;

use super::address::Address;
use crate::database::Mode;
use crate::error::Error;

/// For an answer that costs the server nothing.
const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// A desk that stops in the middle of a transaction loses its session and its locks after this long.
const FROZEN_DESK: Duration = Duration::from_secs(10);
/// For a lock, a change or a commit. It outlasts a frozen desk.
const WRITE_WAIT: Duration = Duration::from_secs(15);
/// Stops a statement soon after its session is closed, on servers that can. A cancel request would do it on all, but the
/// library's hangs up before the answer, which makes PgBouncer 1.18 exit.
const WATCH_CLIENT: &str = "SELECT set_config('client_connection_check_interval', '200', true)
    WHERE current_setting('client_connection_check_interval', true) IS NOT NULL AND version() LIKE '%linux%'";
const CLOCK: &str = "SELECT CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS BIGINT)";

pub struct Session {
    pub client: Client,
    /// Ends any wait for the server.
    pub abandoned: CancellationToken,
    /// The types of the columns of each `INSERT` that has been gathered.
    pub columns: RefCell<HashMap<String, Vec<Type>>>,
    driver: Driver,
}

struct Driver(Option<Runtime>);

impl Drop for Driver {
    /// A plain drop would block, which the last owner of a ledger may not.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Driver {
    fn wait<T>(&self, limit: Duration, work: impl Future<Output = Answer<T>>) -> Result<T, Failure> {
        let timed = async { tokio::time::timeout(limit, work).await.ok() };
        Ok(self.0.as_ref().and_then(|runtime| runtime.block_on(timed)).ok_or(Failure::Silent(limit))??)
    }
}

pub type Answer<T> = Result<T, tokio_postgres::Error>;

pub enum Failure {
    Server(tokio_postgres::Error),
    Silent(Duration),
    Locked,
    Local(String),
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Server(error)
    }
}

impl Failure {
    pub fn at(&self, address: &Address) -> Error {
        let server = &address.server;
        Error::Unavailable(match self {
            Self::Silent(limit) => format!("{server} has not answered for {} s", limit.as_secs()),
            Self::Locked => format!("{server}: another desk has been writing for {} s", WRITE_WAIT.as_secs()),
            Self::Local(why) => format!("{server}: {why}"),
            // The server's details are left out, for they may quote a message.
            Self::Server(error) => match (error.as_db_error(), error.source()) {
                (Some(said), _) if [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED].contains(said.code()) => {
                    return Error::Damaged(format!("{server}: {}", said.message()));
                }
                (Some(said), _) => format!("{server}: {}", said.message()),
                (None, Some(cause)) => format!("{server}: {error}: {cause}{}", advice(&cause.to_string())),
                (None, None) => format!("{server}: {error}"),
            },
        })
    }
}

fn advice(cause: &str) -> &'static str {
    if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        "; name the authority that signed its certificate in sslrootcert=FILE"
    } else if cause.contains("UnsupportedCertVersion") {
        "; give the server a certificate of X.509 version 3"
    } else if cause.contains("password missing") {
        "; put it in the URL or in PGPASSWORD"
    } else {
        ""
    }
}

impl Session {
    pub fn connect(address: &Address, host: &Config) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let driver = Driver(Some(runtime.map_err(|error| Failure::Local(error.to_string()))?));
        // The library's own time-out covers only the socket, and fires first so that a name's next address is tried.
        let limit = *host.get_connect_timeout().unwrap_or(&ANSWER_WAIT) + Duration::from_millis(500);
        let client = driver.wait(limit, async {
            let (client, connection) = host.connect(address.tls.clone()).await?;
            tokio::spawn(connection);
            Ok(client)
        })?;
        Ok(Self { client, abandoned: CancellationToken::new(), columns: RefCell::default(), driver })
    }

    /// Returns the server's time, taken once the lock is held.
    pub fn begin(&self, mode: Mode, Address { schema, lock, .. }: &Address) -> Result<i64, Failure> {
        let kind = if mode == Mode::Read { "REPEATABLE READ READ ONLY" } else { "READ COMMITTED" };
        let limit = statement_wait(mode);
        // Tables that work as queues are empty one moment and huge the next, so their statistics mislead: the planner
        // is held to the indexes. A bitmap scan would also pass over each dead row again and again.
        // `synchronous_commit` is set even where it is strong enough, so that a reload of the server cannot weaken it.
        // The server gives up on a statement too, and a little earlier, so that it does no work that nobody waits for.
        let begin = format!(
            "BEGIN ISOLATION LEVEL {kind}; SET LOCAL search_path = \"{schema}\"; SET LOCAL statement_timeout = {patience};
             SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
             SET LOCAL idle_in_transaction_session_timeout = {frozen}; SET LOCAL tcp_user_timeout = {frozen};
             SET LOCAL client_min_messages = error;
             SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
                 WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true); {WATCH_CLIENT}",
            patience = limit.as_millis() - 500,
            frozen = FROZEN_DESK.as_millis(),
        );
        let answer = if matches!(mode, Mode::Write | Mode::Reserve) {
            // Both go out at once. The first answer tells a server that is frozen from a lock that is held.
            let sql = format!("{CLOCK} FROM pg_advisory_xact_lock({lock})");
            let (begun, locked) = (send(self.client.batch_execute(&begin)), send(self.client.simple_query(&sql)));
            self.wait(ANSWER_WAIT, begun)?;
            self.wait(limit, locked).map_err(|failure| match failure {
                Failure::Server(error) if error.code() == Some(&SqlState::QUERY_CANCELED) => Failure::Locked,
                failure => failure,
            })?
        } else {
            self.wait(ANSWER_WAIT, self.client.simple_query(&format!("{begin}; {CLOCK}")))?
        };
        let time = answer.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()??.parse().ok(),
            _ => None,
        });
        time.ok_or_else(|| Failure::Local("it did not tell the time".into()))
    }

    /// Sends what is still to be sent, and blocks until `work` is done.
    pub fn wait<T>(&self, limit: Duration, work: impl Future<Output = Answer<T>>) -> Result<T, Failure> {
        let mut work = pin!(work);
        if let Some(answer) = work.as_mut().now_or_never() {
            return Ok(answer?);
        }
        let answer = self.driver.wait(limit, self.abandoned.run_until_cancelled(work).map(Option::transpose))?;
        answer.ok_or_else(|| Failure::Local("the query was abandoned".into()))
    }
}

/// How long one statement may take.
pub fn statement_wait(mode: Mode) -> Duration {
    if mode == Mode::Read { Duration::from_secs(60) } else { WRITE_WAIT }
}

/// Puts a request in line without waiting. The server answers in that order, and each answer must be awaited in it.
pub fn send<'a, T: 'a>(request: impl Future<Output = Answer<T>> + 'a) -> LocalBoxFuture<'a, Answer<T>> {
    let mut request = request.boxed_local();
    match request.as_mut().now_or_never() {
        Some(answer) => std::future::ready(answer).boxed_local(),
        None => request,
    }
}
