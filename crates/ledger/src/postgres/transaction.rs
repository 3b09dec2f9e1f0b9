//! A transaction that waits for the server only when it needs an answer.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt, TryStreamExt};
use tokio_postgres::{RowStream, Statement};

use super::Postgres;
use super::rows::{Gathered, Parameter, check_columns, type_of};
use super::session::{Answer, Failure, Session, send, statement_wait};
use crate::database::{Dialect, Fields, Mode, Transaction, Value};
use crate::error::{Error, Result};

/// What may be put off before it is sent and answered.
const DEFERRED_BYTES: usize = 4 << 20;
/// What a statement counts for, beside its values.
const STATEMENT_BYTES: usize = 2048;
/// A migration may build an index over all letters.
const SCRIPT_WAIT: Duration = Duration::from_secs(3600);
/// About what a scan asks for at one time. The rows of that which it does not want are read all the same.
const FETCH_BYTES: usize = 2 << 20;
/// A statement is prepared once a transaction has run it this often. That costs two round trips.
const UNPREPARED_RUNS: usize = 8;

pub struct Open<'a> {
    session: &'a Session,
    server: &'a Postgres,
    now: i64,
    /// What the size estimate had counted before it began.
    written_before: u64,
    written: Cell<usize>,
    limit: Duration,
    /// Inserts that have not been sent. No table refers to another, so they may pass each other.
    gathered: RefCell<Vec<Gathered>>,
    /// How often each statement has run, and what it was then prepared as.
    statements: RefCell<HashMap<String, (usize, Option<Statement>)>>,
    unanswered: RefCell<Vec<LocalBoxFuture<'a, Answer<()>>>>,
    deferred_bytes: Cell<usize>,
    received_bytes: Cell<usize>,
    /// The first one. After it the server would answer `COMMIT` by rolling back, with no error.
    failure: RefCell<Option<Error>>,
}

impl<'a> Open<'a> {
    pub fn new(session: &'a Session, server: &'a Postgres, mode: Mode, now: i64, written_before: u64) -> Self {
        let (limit, (written, gathered, unanswered, deferred_bytes, received_bytes, failure)) =
            (statement_wait(mode), Default::default());
        Self {
            session,
            server,
            now,
            written_before,
            written,
            limit,
            gathered,
            statements: RefCell::default(),
            unanswered,
            deferred_bytes,
            received_bytes,
            failure,
        }
    }

    pub fn commit(&self) -> Result<()> {
        self.attempt(|| {
            self.send_gathered()?;
            self.end("COMMIT")
        })?;
        self.server.size.count_written(self.written.get());
        Ok(())
    }

    pub fn roll_back(&self) -> Result<()> {
        self.attempt(|| self.end("ROLLBACK"))
    }

    fn end(&self, sql: &str) -> Outcome<()> {
        // A prepared statement is closed when the last request that uses it is done, which must be before the end.
        if self.statements.take().values().any(|(_, prepared)| prepared.is_some()) {
            self.settle()?;
        }
        self.ask(self.limit, self.session.client.batch_execute(sql))
    }

    fn attempt<T>(&self, work: impl FnOnce() -> Outcome<T>) -> Result<T> {
        if let Some(error) = &*self.failure.borrow() {
            return Err(error.clone());
        }
        work().map_err(|failure| self.failure.borrow_mut().insert(failure.at(&self.server.address)).clone())
    }

    /// Sends a request behind those that were put off, and waits for them all.
    fn ask<T>(&self, limit: Duration, request: impl Future<Output = Answer<T>>) -> Outcome<T> {
        let request = send(request);
        self.settle()?;
        self.session.wait(limit, request)
    }

    fn settle(&self) -> Outcome<()> {
        self.unanswered.take().into_iter().try_for_each(|answer| self.session.wait(self.limit, answer))
    }

    fn prepare(&self, sql: &str) -> Outcome<Statement> {
        self.ask(self.limit, self.session.client.prepare(&sql.replace('?', "$")))
    }

    fn prepared_if_frequent(&self, sql: &str) -> Outcome<Option<Statement>> {
        let mut statements = self.statements.borrow_mut();
        let (runs, prepared) = statements.entry(sql.into()).or_default();
        if *runs == UNPREPARED_RUNS {
            *prepared = Some(self.prepare(sql)?);
        }
        *runs += 1;
        Ok(prepared.clone())
    }

    /// The request, which has not been sent, and the size of its values.
    fn request(&self, sql: &str, values: &[Value]) -> Outcome<(LocalBoxFuture<'a, Answer<RowStream>>, usize)> {
        let client = &self.session.client;
        let statement = if values.is_empty() { None } else { self.prepared_if_frequent(sql)? };
        let kinds = statement.as_ref().map_or_else(|| values.iter().map(type_of).collect(), |it| it.params().to_vec());
        let parameters = values.iter().zip(&kinds).map(|(value, kind)| Parameter::new(*value, kind));
        let parameters = parameters.collect::<std::result::Result<Vec<_>, _>>().map_err(Failure::Local)?;
        let size = parameters.iter().map(Parameter::size).sum();
        Ok(match statement {
            Some(statement) => (Box::pin(async move { client.query_raw(&statement, parameters).await }), size),
            None => {
                let sql = sql.replace('?', "$");
                (Box::pin(async move { client.query_typed_raw(&sql, parameters.into_iter().zip(kinds)).await }), size)
            }
        })
    }

    fn defer(&self, request: impl Future<Output = Answer<RowStream>> + 'a) -> Outcome<()> {
        let mut answer = Box::pin(request.and_then(|rows| rows.try_for_each(|_| std::future::ready(Ok(())))));
        // A request that cannot even be sent must not be followed by the commit.
        match answer.as_mut().now_or_never() {
            Some(answer) => answer?,
            None => self.unanswered.borrow_mut().push(answer),
        }
        Ok(())
    }

    /// Returns the bytes that are put off with it.
    fn gather(&self, sql: &str, values: &[Value]) -> Outcome<usize> {
        let known = self.gathered.borrow().iter().position(|rows| rows.sql == sql);
        let mut columns = self.session.columns.borrow_mut();
        if !columns.contains_key(sql) {
            columns.insert(sql.into(), self.prepare(sql)?.params().to_vec());
        }
        let mut gathered = self.gathered.borrow_mut();
        let place = known.unwrap_or(gathered.len());
        gathered.extend(known.is_none().then(|| Gathered::new(sql, &columns[sql])));
        gathered[place].add(values).map_err(Failure::Local)
    }

    fn send_gathered(&self) -> Outcome<()> {
        let client = &self.session.client;
        for rows in self.gathered.take() {
            let (sql, arrays) = rows.finish();
            self.defer(async move { client.query_typed_raw(&sql, arrays).await })?;
        }
        Ok(())
    }
}

type Outcome<T> = std::result::Result<T, Failure>;

impl Transaction for Open<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn now(&self) -> i64 {
        self.now
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.attempt(|| {
            self.send_gathered()?;
            self.ask(self.limit, self.session.client.batch_execute("SET LOCAL statement_timeout = 0"))?;
            self.ask(SCRIPT_WAIT, self.session.client.batch_execute(sql))
        })
    }

    fn execute(&self, sql: &str, values: &[Value]) -> Result<()> {
        self.attempt(|| {
            let size = if Gathered::head(sql).is_some() {
                self.gather(sql, values).inspect(|size| self.written.update(|bytes| bytes + size))?
            } else {
                self.send_gathered()?;
                let (request, size) = self.request(sql, values)?;
                self.defer(request).map(|()| size + STATEMENT_BYTES)?
            };
            self.deferred_bytes.update(|bytes| bytes + size);
            if self.deferred_bytes.get() < DEFERRED_BYTES {
                return Ok(());
            }
            self.deferred_bytes.set(0);
            self.send_gathered().and_then(|()| self.settle())
        })
    }

    fn visit(&self, sql: &str, values: &[Value], each: &mut dyn FnMut(Fields) -> Result<bool>) -> Result<()> {
        let mut rows = pin!(self.attempt(|| {
            self.send_gathered()?;
            self.ask(self.limit, self.request(sql, values)?.0)
        })?);
        let (mut outcome, mut is_first) = (Ok(true), true);
        // Rows that are no longer wanted are read all the same, lest a failure after them go unseen.
        while let Some(row) = self.attempt(|| self.session.wait(self.limit, rows.try_next()))? {
            if std::mem::take(&mut is_first) {
                self.attempt(|| check_columns(&row).map_err(Failure::Local))?;
            }
            self.received_bytes.update(|bytes| bytes + row.raw_size_bytes());
            if let Ok(true) = outcome {
                outcome = each(Fields::new(&row));
            }
        }
        outcome.map(drop)
    }

    fn scan(&self, sql: &str, values: &[Value], each: &mut dyn FnMut(Fields) -> Result<bool>) -> Result<()> {
        self.execute(&format!("DECLARE scan NO SCROLL CURSOR FOR {sql}"), values)?;
        let (mut step, mut is_wanted) = (1, true);
        while is_wanted {
            let mut seen = 0;
            self.received_bytes.set(0);
            self.visit(&format!("FETCH {step} FROM scan"), &[], &mut |row| {
                seen += 1;
                each(row).inspect(|&goes_on| is_wanted = goes_on)
            })?;
            is_wanted &= seen == step;
            step = (step * FETCH_BYTES / self.received_bytes.get().max(1)).clamp(1, step * 8);
        }
        self.execute("CLOSE scan", &[])
    }

    fn used_bytes(&self) -> Result<u64> {
        self.server.size.read(self, self.written_before)
    }
}
