//! A ledger in memory whose clock and failures are decided by a simulation.

use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use rusqlite::Connection;
use tokio_util::sync::CancellationToken;

use crate::database::{Database, Mode, Work};
use crate::error::Result;
use crate::{Ledger, sqlite};

/// What one desk's transactions pass through. Either step may take time, fail, or never end.
pub trait Faults: Send + Sync {
    fn before(&self, is_write: bool) -> BoxFuture<'_, Result<()>>;

    /// A failure here is a commit whose answer is lost.
    fn after(&self, is_write: bool) -> BoxFuture<'_, Result<()>>;
}

pub struct Memory {
    connection: Mutex<Connection>,
    /// In Unix milliseconds.
    clock: Box<dyn Fn() -> i64 + Send + Sync>,
}

impl Memory {
    pub fn new(clock: impl Fn() -> i64 + Send + Sync + 'static) -> Result<Arc<Self>> {
        let memory = Self { connection: Connection::open_in_memory()?.into(), clock: Box::new(clock) };
        memory.connection.lock().unwrap_or_else(PoisonError::into_inner).set_prepared_statement_cache_capacity(200);
        memory.transact(Mode::Write, &CancellationToken::new(), &mut |it| crate::schema::migrate(it).map(drop))?;
        Ok(Arc::new(memory))
    }

    /// For one desk. Its transactions run on the caller's thread.
    pub fn open(self: &Arc<Self>, is_shared: bool, faults: Arc<dyn Faults>) -> Ledger {
        Ledger::of(self.clone(), is_shared, Some(faults))
    }
}

impl Database for Memory {
    fn transact(&self, _: Mode, _: &CancellationToken, work: Work) -> Result<()> {
        sqlite::run_at(&self.connection.lock().unwrap_or_else(PoisonError::into_inner), "BEGIN", (self.clock)(), work)
    }

    fn local_time(&self) -> jiff::Timestamp {
        crate::database::time((self.clock)())
    }
}
