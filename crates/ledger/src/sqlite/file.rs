//! A SQLite ledger as a file: copying it while it is in use, and checking or copying it while it is not.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::{APPLICATION_ID, Open, connect, header, lock, lock_file, salvage};
use crate::error::{Error, Result};
use crate::{damage, schema};

/// The ledger as it was at one moment. While this lives, the log cannot be folded, and grows.
pub struct Image {
    connection: Connection,
    path: PathBuf,
}

/// What a check has found.
#[derive(Debug, Default)]
pub struct Condition {
    /// In SQLite's words; at most ten.
    pub faults: Vec<String>,
    /// It has no tables: it has been emptied, or a first start ended before it had made them.
    pub is_blank: bool,
    /// A sentence for each letter and scheduled message that is damaged. This and the counts are left out after a fault.
    pub damaged: Vec<String>,
    pub letters: u64,
    pub scheduled: u64,
}

/// A file beside the ledger's, named as SQLite names its own.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::Unavailable(format!("{}: {error}", path.display()))
}

impl Image {
    pub(crate) fn take(path: &Path) -> Result<Self> {
        let connection = connect(path)?;
        // A transaction's moment is that of its first read.
        connection.execute_batch("BEGIN")?;
        connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        Ok(Self { connection, path: path.into() })
    }

    /// Blocks. The file has no name, and takes its space beside the ledger until it is closed.
    pub fn into_file(self) -> Result<File> {
        // One name, so that crashes cannot pile up copies.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (_turn, draft) = (lock(&ONE_AT_A_TIME), beside(&self.path, "-backup"));
        fs::remove_file(&draft).ok();
        let file = copy_pages(&self.connection, &draft);
        fs::remove_file(&draft).ok();
        file
    }
}

/// Copies a ledger that no process uses, with what is in its log, to one new file. It is not synced.
pub fn copy_file(path: &Path, to: &Path) -> Result<File> {
    lock_file::refuse_if_in_use(path)?;
    copy_pages(&open_untouched(&salvage::current(path))?, to)
}

fn copy_pages(from: &Connection, to: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(to).map_err(at(to))?;
    let mut copy = Connection::open(to)?;
    copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    match Backup::new(from, &mut copy)?.step(-1)? {
        StepResult::Done => Ok(file),
        _ => Err(Error::Unavailable("another process holds a lock on it".into())),
    }
}

/// Reads all of a ledger that no process uses, and changes nothing. The messages in one of an earlier format are not checked.
pub fn check_file(path: &Path) -> Result<Condition> {
    lock_file::refuse_if_in_use(path)?;
    let path = salvage::current(path);
    let faulty = |fault: &str| Condition { faults: vec![fault.into()], ..Condition::default() };
    if header::forbids_writing(&File::open(&path).map_err(at(&path))?) {
        return Ok(faulty("its header is wrong"));
    }
    if !has_bytes(&path) && has_bytes(&beside(&path, "-wal")) {
        return Ok(faulty("it is empty, though its log is not"));
    }
    let check = || -> rusqlite::Result<(Condition, i64)> {
        let connection = open_untouched(&path)?;
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
        if number("SELECT count(*) FROM sqlite_schema")? == 0 {
            return Ok((Condition { is_blank: true, ..Condition::default() }, 0));
        }
        if number("PRAGMA application_id")? != APPLICATION_ID {
            return Ok((faulty("it is not marked as a ledger"), 0));
        }
        let (version, mut condition) = (number("SELECT max(version) FROM format")?, Condition::default());
        if version > schema::VERSION {
            return Ok((condition, version));
        }
        let mut statement = connection.prepare("PRAGMA integrity_check(10)")?;
        for found in statement.query_map([], |row| row.get::<_, String>(0))? {
            let found = found?;
            let faults = found.lines().filter(|line| *line != "ok" && !line.starts_with("***"));
            condition.faults.extend(faults.map(String::from));
        }
        if condition.faults.is_empty() {
            condition.letters = number("SELECT count(*) FROM letters")? as u64;
            condition.scheduled = number("SELECT count(*) FROM scheduled")? as u64;
            if version == schema::VERSION {
                let found = damage::find_all(&Open { connection: &connection, now: 0 });
                found.map_or_else(|error| condition.faults.push(error.to_string()), |found| condition.damaged = found);
            }
        }
        Ok((condition, version))
    };
    match check() {
        Ok((_, found)) if found > schema::VERSION => Err(Error::Newer { found, known: schema::VERSION }),
        Ok((condition, _)) => Ok(condition),
        Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::CannotOpen) => Err(error.into()),
        Err(error) => Ok(faulty(&error.to_string())),
    }
}

fn has_bytes(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() > 0)
}

/// An ordinary connection, even one that only reads, writes the log's index beside the file.
pub(super) fn open_untouched(path: &Path) -> rusqlite::Result<Connection> {
    use std::os::unix::ffi::OsStrExt;
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let encoded = percent_encoding::percent_encode(absolute.as_os_str().as_bytes(), percent_encoding::NON_ALPHANUMERIC);
    // SQLite would delete the log of an empty file.
    let has_log = has_bytes(path) && has_bytes(&beside(path, "-wal"));
    let uri = format!("file:{encoded}?{}", if has_log { "vfs=unix-none" } else { "immutable=1" });
    let connection = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // In this mode the index is kept in memory.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(connection)
}
