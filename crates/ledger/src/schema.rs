//! Brings a ledger's tables up to this version. A step that has been released never changes.

use crate::database::{Dialect, Transaction, values};
use crate::error::{Error, Result};
use crate::{audit, checksum, groups};

const SQLITE: &[&str] = &[
    include_str!("../sql/sqlite/0001_letters.sql"),
    include_str!("../sql/sqlite/0002_scheduled.sql"),
    include_str!("../sql/sqlite/0003_checksums.sql"),
    include_str!("../sql/sqlite/0004_outbox.sql"),
    include_str!("../sql/sqlite/0005_groups.sql"),
    include_str!("../sql/sqlite/0006_statuses.sql"),
    include_str!("../sql/sqlite/0007_keys.sql"),
    include_str!("../sql/sqlite/0008_audit.sql"),
    include_str!("../sql/sqlite/0009_access.sql"),
];
const POSTGRES: &[&str] = &[
    include_str!("../sql/postgres/0001_letters.sql"),
    include_str!("../sql/postgres/0002_scheduled.sql"),
    include_str!("../sql/postgres/0003_checksums.sql"),
    include_str!("../sql/postgres/0004_outbox.sql"),
    include_str!("../sql/postgres/0005_groups.sql"),
    include_str!("../sql/postgres/0006_statuses.sql"),
    include_str!("../sql/postgres/0007_keys.sql"),
    include_str!("../sql/postgres/0008_audit.sql"),
    include_str!("../sql/postgres/0009_access.sql"),
];
const _: () = assert!(SQLITE.len() == POSTGRES.len(), "each step needs a file for both databases");

/// The format version is the number of steps taken.
pub const VERSION: i64 = SQLITE.len() as i64;

/// The first version with checksums.
pub const CHECKSUMS: i64 = 3;
/// The first version with signatures.
const GROUPS: i64 = 5;
/// The first version whose audit trail has no values.
const AUDIT: i64 = 8;

/// Returns the version that it found, which is 0 for a new ledger.
pub fn migrate(transaction: &dyn Transaction) -> Result<i64> {
    migrate_to(transaction, VERSION)
}

pub fn migrate_to(transaction: &dyn Transaction, last: i64) -> Result<i64> {
    let steps = match transaction.dialect() {
        Dialect::Sqlite => SQLITE,
        Dialect::Postgres => POSTGRES,
    };
    transaction.script("CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL)")?;
    let found = version(transaction)?;
    for (version, step) in (1..=last).zip(steps).filter(|&(version, _)| version > found) {
        transaction.script(step)?;
        if version == CHECKSUMS {
            checksum::compute_all(transaction)?;
        }
        if version == AUDIT {
            audit::clean_subjects(transaction)?;
        }
        transaction.execute("INSERT INTO format VALUES (?1)", values![version])?;
    }
    // It uses the tables as they are now.
    if found < GROUPS && last == VERSION {
        groups::sign_stored_letters(transaction)?;
    }
    Ok(found)
}

/// Refuses a newer one.
pub fn version(transaction: &dyn Transaction) -> Result<i64> {
    let found = transaction.number("SELECT max(version) FROM format", &[])?.unwrap_or_default();
    if found > VERSION { Err(Error::Newer { found, known: VERSION }) } else { Ok(found) }
}

/// For PostgreSQL: when the last lease ends, if one is held and the tables are yet to be migrated.
pub fn lease_in_earlier_format(transaction: &dyn Transaction) -> Result<Option<i64>> {
    let has_tables = transaction.number("SELECT count(to_regclass('format'))", &[])? == Some(1);
    if !has_tables || !(1..VERSION).contains(&version(transaction)?) {
        return Ok(None);
    }
    transaction.number("SELECT max(until) FROM leases WHERE until > ?1", values![transaction.now()])
}
