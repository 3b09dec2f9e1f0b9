//! What a ledger's data takes.
//!
//! PostgreSQL keeps the room of deleted rows for new ones, so the size of its files would call a ledger full for ever
//! once it had been. The live rows are measured instead: all of a small table, and a sample of a large one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::database::Transaction;
use crate::error::Result;

const OLDEST_READING: Duration = Duration::from_secs(3);
const SAMPLED_PAGES: f64 = 128.0;
/// A row's header and its place in the page.
const ROW_BYTES: i64 = 32;
const INDEX_ENTRY_BYTES: i64 = 32;

const TABLES: &str = "
    SELECT CAST(CAST(class.oid AS regclass) AS TEXT),
           pg_relation_size(class.oid) / CAST(current_setting('block_size') AS BIGINT),
           (SELECT count(*) FROM pg_index WHERE indrelid = class.oid),
           (SELECT string_agg(CASE WHEN attlen > 0 THEN CAST(attlen AS TEXT)
                                   ELSE format('coalesce(pg_column_size(%I), 0)', attname) END, ' + ')
            FROM pg_attribute WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped)
    FROM pg_depend JOIN pg_class AS class ON class.oid = objid
    WHERE refclassid = CAST('pg_namespace' AS regclass) AND classid = CAST('pg_class' AS regclass) AND relkind = 'r'
      AND refobjid = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
      AND pg_has_role(relowner, 'USAGE')";

/// Intake asks before each batch, and measuring is slow, so a reading is kept while little can have changed.
#[derive(Default)]
pub struct SizeEstimate {
    /// By this desk, ever.
    written: AtomicU64,
    last: Mutex<Option<Reading>>,
}

#[derive(Clone, Copy)]
struct Reading {
    bytes: u64,
    until: Instant,
    until_written: u64,
}

impl SizeEstimate {
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    pub fn count_written(&self, bytes: usize) {
        self.written.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// `written` is from before the transaction began.
    pub fn read(&self, transaction: &dyn Transaction, written: u64) -> Result<u64> {
        let (last, began) = (|| self.last.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        if let Some(reading) = last().filter(|reading| began < reading.until && written <= reading.until_written) {
            return Ok(reading.bytes);
        }
        let bytes = measure(transaction)?;
        let until = Instant::now() + (began.elapsed() * 100).min(OLDEST_READING);
        *last() = Some(Reading { bytes, until, until_written: written + bytes / 8 });
        Ok(bytes)
    }
}

fn measure(transaction: &dyn Transaction) -> Result<u64> {
    let parts = transaction.rows(TABLES, &[], |mut row| {
        let (table, pages, indexes, columns) = (row.text(), row.number(), row.number(), row.text());
        let (share, overhead) =
            ((SAMPLED_PAGES / pages.max(1) as f64).min(1.0), ROW_BYTES + indexes * INDEX_ENTRY_BYTES);
        Ok(format!(
            "(SELECT coalesce(sum({overhead} + {columns}), 0) / {share} FROM {table}
              TABLESAMPLE SYSTEM ({}) REPEATABLE (0))",
            share * 100.0
        ))
    })?;
    let sql = format!("SELECT CAST({} AS BIGINT)", parts.join(" + "));
    Ok(transaction.number(&sql, &[])?.unwrap_or_default() as u64)
}
