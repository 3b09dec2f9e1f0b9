//! A SQLite ledger as a file: copying it while it is in use, and checking or copying it while it is not.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::commit_count::CommitCount;
use super::{ADVICE, APPLICATION_ID, Open, Sqlite, commit_count, connect, header, lock, lock_file, salvage};
use crate::error::{Error, Result};
use crate::{Checked, damage, schema};

pub const BLANK: &str = "it is blank: unless the very first start was cut short, it has lost all that it held";

/// The ledger as it was at one moment. While this lives, the log cannot be checkpointed, and grows.
pub struct Image {
    connection: Connection,
    path: PathBuf,
}

/// What a check has found.
#[derive(Debug, Default)]
pub struct Condition {
    /// Of the file as a whole, most of them in SQLite's words.
    pub faults: Vec<String>,
    /// It has no tables: it has been emptied, or a first start ended before it had made them.
    pub is_blank: bool,
    /// Left empty after a fault.
    pub checked: Checked,
}

/// A file beside the ledger's, named as SQLite names its own.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Like [`beside`], for the file that a symbolic link leads to.
pub(super) fn beside_target(path: &Path, suffix: &str) -> PathBuf {
    beside(&fs::canonicalize(path).unwrap_or_else(|_| path.into()), suffix)
}

pub(super) fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::Unavailable(format!("{}: {error}", path.display()))
}

impl Image {
    pub(crate) fn take(Sqlite { path, .. }: &Sqlite) -> Result<Self> {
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
    let (commits, path) = (CommitCount::read(path), salvage::current(path));
    // The copy would show no sign of the loss.
    let refuse = |loss: Option<String>| loss.map_or(Ok(()), |loss| Err(Error::Damaged(format!("{loss}; {ADVICE}"))));
    refuse(commits.find_emptied(&path))?;
    let connection = open_untouched(&path)?;
    refuse(commits.find_lost(&connection))?;
    copy_pages(&connection, to)
}

fn copy_pages(from: &Connection, to: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(to).map_err(at(to))?;
    let mut copy = Connection::open(to)?;
    copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    if Backup::new(from, &mut copy)?.step(-1)? != StepResult::Done {
        return Err(Error::Unavailable("another process holds a lock on it".into()));
    }
    // Restoring the copy must not bring back a session that has ended since.
    if copy.table_exists(None::<&str>, "sessions")? {
        copy.execute_batch("PRAGMA secure_delete = ON; DELETE FROM sessions")?;
    }
    if commit_count::stored(&copy).is_some() {
        copy.execute_batch("UPDATE counters SET commits = 0; PRAGMA wal_checkpoint(TRUNCATE)")?;
    }
    Ok(file)
}

/// Reads all of a ledger that no process uses, and changes nothing.
pub fn check_file(path: &Path) -> Result<Condition> {
    lock_file::refuse_if_in_use(path)?;
    let (commits, path) = (CommitCount::read(path), salvage::current(path));
    let faulty = |fault: &str| Condition { faults: vec![fault.into()], ..Condition::default() };
    if header::forbids_writing(&File::open(&path).map_err(at(&path))?) {
        return Ok(faulty("its header is wrong"));
    }
    if let Some(loss) = commits.find_emptied(&path) {
        return Ok(faulty(&loss));
    }
    let check = || -> rusqlite::Result<(Condition, i64)> {
        let connection = open_untouched(&path)?;
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
        if number("SELECT count(*) FROM sqlite_schema")? == 0 {
            let blank = Condition { is_blank: true, ..Condition::default() };
            return Ok((commits.find_lost(&connection).map_or(blank, |loss| faulty(&loss)), 0));
        }
        if number("PRAGMA application_id")? != APPLICATION_ID {
            return Ok((faulty("it is not marked as a ledger"), 0));
        }
        let (version, mut condition) = (number("SELECT max(version) FROM format")?, Condition::default());
        if version > schema::VERSION {
            return Ok((condition, version));
        }
        condition.faults.extend(commits.find_lost(&connection));
        let mut statement = connection.prepare("PRAGMA integrity_check(10)")?;
        for found in statement.query_map([], |row| row.get::<_, String>(0))? {
            let found = found.unwrap_or_else(|error| error.to_string());
            let faults = found.lines().filter(|line| *line != "ok" && !line.starts_with("***"));
            condition.faults.extend(faults.map(String::from));
        }
        if condition.faults.is_empty() {
            match damage::check(&Open { connection: &connection, now: 0 }) {
                Ok(checked) => condition.checked = checked,
                Err(error) => condition.faults.push(error.to_string()),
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

pub(super) fn has_bytes(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() > 0)
}

/// An ordinary connection, even one that only reads, writes the log's index beside the file.
pub(super) fn open_untouched(path: &Path) -> rusqlite::Result<Connection> {
    // SQLite would delete the log of an empty file.
    open_read_only(path, has_bytes(path) && has_bytes(&beside(path, "-wal")))
}

pub(super) fn open_read_only(path: &Path, with_log: bool) -> rusqlite::Result<Connection> {
    use std::os::unix::ffi::OsStrExt;
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let encoded = percent_encoding::percent_encode(absolute.as_os_str().as_bytes(), percent_encoding::NON_ALPHANUMERIC);
    let uri = format!("file:{encoded}?{}", if with_log { "vfs=unix-none" } else { "immutable=1" });
    let connection = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // In this mode the index is kept in memory.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(connection)
}
