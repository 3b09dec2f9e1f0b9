//! Opening a ledger, and taking turns at it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Semaphore;

use crate::changes::Changes;
use crate::database::{Database, Mode, Transaction, time};
use crate::error::{Error, Result};
use crate::postgres::Postgres;
use crate::simulated::Faults;
use crate::sqlite::Sqlite;
use crate::sqlite::file::Image;
use crate::{Checked, damage, schema};

const READERS: usize = 8;

const SCHEDULERS: usize = 4;
/// Longer than a lease lasts.
const LEASE_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(String),
}

impl std::str::FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//").unwrap_or(rest)) {
            ("postgres" | "postgresql", _) if rest.starts_with("//") => {
                let url = format!("postgres:{rest}");
                Postgres::check(&url).map(|()| Self::Postgres(url))
            }
            ("sqlite", path) if !path.is_empty() && !path.starts_with(':') => Ok(Self::Sqlite(path.into())),
            _ => Err("write postgres://user:password@host/database, or sqlite:FILE".into()),
        }
    }
}

#[derive(Clone)]
pub struct Ledger {
    database: Arc<dyn Database>,
    readers: Arc<Semaphore>,
    /// Its queue is fair, so that a long job in many transactions cannot keep intake out.
    writer: Arc<Semaphore>,
    /// On SQLite, which has one writer, it is that.
    schedulers: Arc<Semaphore>,
    /// `None` on a server.
    file: Option<PathBuf>,
    /// Only in a simulation.
    faults: Option<Arc<dyn Faults>>,
}

impl Ledger {
    /// Creates it if need be.
    pub async fn open(location: Location) -> Result<Self> {
        let (file, database): (_, Arc<dyn Database>) = match location {
            Location::Sqlite(path) => (Some(path.clone()), Arc::new(blocking(move || Sqlite::open(&path)).await?)),
            Location::Postgres(url) => (None, Arc::new(blocking(move || Postgres::open(&url)).await?)),
        };
        let ledger = Self::of(database, file, None);
        if ledger.is_shared() {
            ledger.refuse_older_desks().await?;
        }
        ledger.write(schema::migrate).await?;
        Ok(ledger)
    }

    pub(crate) fn of(database: Arc<dyn Database>, file: Option<PathBuf>, faults: Option<Arc<dyn Faults>>) -> Self {
        let (readers, writer) = (Arc::new(Semaphore::new(READERS)), Arc::new(Semaphore::new(1)));
        let schedulers = if file.is_none() { Arc::new(Semaphore::new(SCHEDULERS)) } else { writer.clone() };
        Self { database, readers, writer, schedulers, file, faults }
    }

    /// A desk that is running would go on writing the earlier format after a migration. One of the running desks renews
    /// a lease, and the lease of one that was killed runs out.
    async fn refuse_older_desks(&self) -> Result<()> {
        let (began, mut seen) = (Instant::now(), None);
        while began.elapsed() < LEASE_WAIT
            && let Some(until) = self.read(schema::lease_in_earlier_format).await?
        {
            if *seen.get_or_insert(until) != until {
                let why = "a desk of an earlier release is using it; stop every such desk, and then start this one";
                return Err(Error::Unavailable(why.into()));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// The same ledger with readers of its own, so that storing and sending never wait for a person's query.
    pub fn for_engine(&self) -> Self {
        Self { readers: Arc::new(Semaphore::new(READERS)), ..self.clone() }
    }

    /// Whether other desks may be changing it too.
    pub fn is_shared(&self) -> bool {
        self.file.is_none()
    }

    /// Lets nothing change during `moment`, and gives an image of that state. On a server it only waits for `moment`.
    pub async fn standing_still<T>(&self, moment: impl Future<Output = T>) -> Result<(T, Option<Image>)> {
        let Some(file) = self.file.clone() else { return Ok((moment.await, None)) };
        let _turn = self.writer.acquire().await;
        let image = blocking(move || Image::take(&file)).await?;
        Ok((moment.await, Some(image)))
    }

    /// The ledger's clock, which decides when anything is due.
    pub async fn now(&self) -> Result<Timestamp> {
        self.read(|transaction| Ok(time(transaction.now()))).await
    }

    /// On a server, where it is costly, it is an estimate and may be a few seconds old.
    pub async fn used_bytes(&self) -> Result<u64> {
        self.read(|transaction| transaction.used_bytes()).await
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(Mode::Read, &self.readers, work).await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(Mode::Write, &self.writer, work).await
    }

    pub(crate) async fn schedule<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(Mode::Schedule, &self.schedulers, work).await
    }

    /// A write that touches letters.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Changes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write(|transaction| {
            let mut changes = Changes::begin(transaction)?;
            let outcome = work(&mut changes)?;
            changes.finish().map(|()| outcome)
        })
        .await
    }

    /// Once begun, it runs to its end even if the caller goes away.
    async fn transact<T: Send + 'static>(
        &self,
        mode: Mode,
        gate: &Arc<Semaphore>,
        work: impl FnOnce(&dyn Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, database) = (gate.clone().acquire_owned().await, self.database.clone());
        let run = move || {
            let (_turn, mut work, mut outcome) = (turn, Some(work), None);
            database.transact(mode, &mut |transaction| {
                outcome = work.take().map(|work| work(transaction)).transpose()?;
                Ok(())
            })?;
            outcome.ok_or_else(|| Error::Unavailable("a transaction did not run".into()))
        };
        let Some(faults) = &self.faults else { return blocking(run).await };
        faults.before(mode != Mode::Read).await?;
        let outcome = run();
        faults.after(mode != Mode::Read).await.and(outcome)
    }
}

/// Like [`Ledger::check`], for a ledger in PostgreSQL that is neither to be created nor migrated.
pub async fn check_server(url: String) -> Result<Checked> {
    blocking(move || {
        let mut checked = Checked::default();
        Postgres::new(&url)?.transact(Mode::Read, &mut |it| damage::check(it).map(|found| checked = found))?;
        Ok(checked)
    })
    .await
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Unavailable(error.to_string()))?
}
