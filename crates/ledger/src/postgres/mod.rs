//! The ledger in a schema of a PostgreSQL database, for any number of desks.

mod address;
mod rows;
mod session;
mod size;
mod tls;
mod transaction;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::database::{Database, Mode, Transaction, Work};
use crate::error::{Error, Result};
use address::Address;
use session::{Failure, Session};
use size::SizeEstimate;
use transaction::Open;

const IDLE_SESSIONS: usize = 8;
/// For this long after the server could not be reached, those who waited their turn fail without trying.
const OUTAGE: Duration = Duration::from_millis(250);

pub struct Postgres {
    address: Address,
    /// The one that answered last.
    host: AtomicUsize,
    pool: Mutex<Pool>,
    size: SizeEstimate,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Session>,
    outage: Option<(Instant, Error)>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Postgres {
    /// Reads the URL and the files that it names, and connects to nothing.
    pub fn check(url: &str) -> std::result::Result<(), String> {
        Address::parse(url, variable).map(drop)
    }

    /// Connects to nothing yet.
    pub fn new(url: &str) -> Result<Self> {
        let unusable = |why| Error::Refused(format!("the ledger's URL cannot be used: {why}"));
        let address = Address::parse(url, variable).map_err(unusable)?;
        Ok(Self { address, host: AtomicUsize::new(0), pool: Mutex::default(), size: SizeEstimate::default() })
    }

    /// Creates the schema if need be.
    pub fn open(url: &str) -> Result<Self> {
        let postgres = Self::new(url)?;
        postgres
            .transact(Mode::Write, &CancellationToken::new(), &mut |transaction| postgres.make_schema(transaction))?;
        Ok(postgres)
    }

    fn make_schema(&self, transaction: &dyn Transaction) -> Result<()> {
        let Address { schema, server, .. } = &self.address;
        let sql = "SELECT current_setting('server_encoding'), CAST(current_schema() AS TEXT)";
        let found = transaction.row(sql, &[], |mut row| Ok((row.text().to_owned(), row.text() == schema)))?;
        let (encoding, has_schema) = found.unwrap_or_default();
        // In any other, one letter with a foreign character could never be stored.
        if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            return Err(Error::Refused(format!(
                "{server} has the encoding {encoding}; give the ledger a database made with ENCODING 'UTF8'"
            )));
        }
        if has_schema {
            return Ok(());
        }
        transaction.script(&format!("CREATE SCHEMA \"{schema}\"")).map_err(|error| match error {
            Error::Unavailable(why) => Error::Unavailable(format!(
                "{why}; the ledger's user must own the schema {schema}, or have the right to create it"
            )),
            error => error,
        })
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If no host will do, the failure is that of the one that did last.
    fn connect(&self) -> std::result::Result<Session, Failure> {
        let (hosts, last) = (&self.address.hosts, self.host.load(Ordering::Relaxed));
        let attempt = |host: usize| {
            Session::connect(&self.address, &hosts[host]).inspect(|_| self.host.store(host, Ordering::Relaxed))
        };
        let mut others = (0..hosts.len()).filter(|&host| host != last);
        attempt(last).or_else(|failure| others.find_map(|host| attempt(host).ok()).ok_or(failure))
    }

    /// A session in which a transaction has begun, and the time.
    fn begin(&self, mode: Mode) -> Result<(Session, i64)> {
        let idle = {
            let mut pool = self.pool();
            match &pool.outage {
                Some((since, error)) if since.elapsed() < OUTAGE => return Err(error.clone()),
                _ => pool.idle.pop(),
            }
        };
        let begin = |session: Session| session.begin(mode, &self.address).map(|now| (session, now));
        let anew = || self.connect().and_then(begin);
        let begun = match idle.map(begin) {
            None => anew(),
            Some(Err(Failure::Server(_))) => {
                // The server may have restarted since these were last used.
                self.pool().idle.clear();
                anew()
            }
            Some(begun) => begun,
        };
        begun.map_err(|failure| {
            let error = failure.at(&self.address);
            if !matches!(failure, Failure::Locked) {
                *self.pool() = Pool { idle: Vec::new(), outage: Some((Instant::now(), error.clone())) };
            }
            error
        })
    }
}

impl Database for Postgres {
    fn transact(&self, mode: Mode, abandoned: &CancellationToken, work: Work) -> Result<()> {
        let written = self.size.written();
        let (mut session, now) = self.begin(mode)?;
        session.abandoned = abandoned.clone();
        let transaction = Open::new(&session, self, mode, now, written);
        let outcome = work(&transaction).and_then(|()| transaction.commit());
        // Closing a session rolls back too, and is the only way when the server has failed.
        let is_sound = outcome.is_ok() || transaction.roll_back().is_ok();
        drop(transaction);
        session.abandoned = CancellationToken::new();
        let mut pool = self.pool();
        if is_sound && pool.idle.len() < IDLE_SESSIONS {
            pool.idle.push(session);
        }
        outcome
    }
}
