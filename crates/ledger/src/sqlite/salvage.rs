//! Making a new ledger of the rows that can still be read in a damaged one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Statement};

use super::file::{at, beside, open_read_only, open_untouched};
use super::{Sqlite, commit_count, header, lock_file};
use crate::changes::Changes;
use crate::database::{Row, Transaction, Value};
use crate::error::{Error, Result};
use crate::{damage, schema};

/// A new ledger that is whole, and has yet to take the old one's place.
const REPAIRED: &str = "-repaired";

/// Gives a letter whose cause is lost a new one, likewise a scheduled message whose exchange is, and drops what has
/// lost a part that it cannot do without. With several virtual hosts, nothing must turn up in another tenant's.
const RECONCILE: &str = "
    DELETE FROM letters WHERE revision IN (SELECT mark FROM imports WHERE finished IS NULL);
    DELETE FROM letters WHERE id NOT IN (SELECT letter FROM messages);
    DELETE FROM messages WHERE letter NOT IN (SELECT id FROM letters);
    DELETE FROM originals WHERE letter NOT IN (SELECT id FROM letters);
    DELETE FROM events WHERE letter NOT IN (SELECT id FROM letters);
    INSERT INTO causes (id, vhost, queue, reason, text, taken_from, unrouted, first_seen, last_seen)
        SELECT cause, vhost, '', 'failed', 'cause ' || cause || ', lost in a repair', '', '', min(died_at), max(died_at)
        FROM letters WHERE cause NOT IN (SELECT id FROM causes) GROUP BY cause;
    DELETE FROM activity WHERE cause NOT IN (SELECT id FROM causes);
    INSERT INTO scheduled_exchanges (id, vhost, name)
        SELECT DISTINCT exchange, home, 'recovered-' || exchange FROM scheduled, (
            SELECT iif(count(*) > 1, 'recovered', coalesce(min(vhost), '/')) AS home
            FROM (SELECT vhost FROM causes UNION SELECT vhost FROM scheduled_exchanges))
        WHERE exchange NOT IN (SELECT id FROM scheduled_exchanges)";

const RECOUNT: &str = "
    UPDATE scheduled_exchanges SET count = (SELECT count(*) FROM scheduled WHERE exchange = scheduled_exchanges.id);
    UPDATE counters SET revision = max(revision, (SELECT coalesce(max(revision), 0) FROM letters)),
                        last_letter = max(last_letter, (SELECT coalesce(max(id), 0) FROM letters))";

const SHORTFALLS: &str = "
    SELECT 0, vhost, queue, sum(kept), sum(max(counted - kept, 0)) FROM (
        SELECT vhost, queue, waiting + sent + review + discarded AS counted,
               (SELECT count(*) FROM letters WHERE cause = causes.id) AS kept FROM causes) GROUP BY vhost, queue
    UNION ALL SELECT 1, vhost, name, kept, max(counted - kept, 0) FROM (
        SELECT vhost, name, count AS counted,
               (SELECT count(*) FROM scheduled WHERE exchange = scheduled_exchanges.id) AS kept FROM scheduled_exchanges)";

/// What a repair has come to.
#[derive(Default)]
pub struct Salvage {
    pub tolls: Vec<Salvaged>,
    /// The tables that could not even be opened.
    pub lost_tables: Vec<String>,
    /// Whether that is all of them.
    pub is_all_lost: bool,
}

/// What is left of one queue's letters, or of one exchange's scheduled messages.
pub struct Salvaged {
    pub is_scheduled: bool,
    pub vhost: String,
    /// Empty for letters whose queue is unknown.
    pub name: String,
    pub kept: u64,
    /// By the ledger's own count, if that could be read.
    pub lost: u64,
}

/// Replaces a ledger that no process uses. If it is cut short, it can be run again.
///
/// `set_aside` must durably keep the file that it is given. A hard link will do.
pub fn repair_file(path: &Path, mut set_aside: impl FnMut(&Path) -> io::Result<()>) -> Result<Salvage> {
    let _lock = lock_file::for_repair(path)?;
    finish_repair(path).map_err(at(path))?;
    for original in [path.into(), beside(path, "-wal")].iter().filter(|original| original.exists()) {
        set_aside(original).map_err(at(original))?;
    }
    let (copy, draft) = (beside(path, "-source"), beside(path, "-draft"));
    remove_with_log(&copy)?;
    remove_with_log(&draft)?;
    let source = header::copy_if_damaged(path, &copy).map(|is_copied| if is_copied { copy.as_path() } else { path });
    let salvage = source.map_err(at(&copy)).and_then(|source| fill_draft(source, &draft));
    remove_with_log(&copy)?;
    let salvage = salvage?;
    if beside(&draft, "-wal").exists() {
        return Err(at(&draft)(io::Error::other("its log could not be checkpointed; is the disk full?")));
    }
    let publish = || {
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, beside(path, REPAIRED))?;
        sync_directory_of(path)?;
        finish_repair(path)
    };
    publish().map(|()| salvage).map_err(at(path))
}

fn fill_draft(source: &Path, draft: &Path) -> Result<Salvage> {
    // This lets SQLite go on where the file is shorter than its header says, or a table's description is damaged.
    let lenient = |old: Connection| old.execute_batch("PRAGMA writable_schema = ON").map(|()| old);
    // What is left of a damaged log may be older than the file, and would then hide the file's newer pages.
    let readings = [open_read_only(source, false), open_untouched(source)];
    let old = readings.into_iter().flat_map(|old| old.and_then(lenient)).max_by_key(commit_count::stored);
    let found = old.as_ref().map_or(schema::VERSION, version_of);
    if found > schema::VERSION {
        return Err(Error::Newer { found, known: schema::VERSION });
    }
    let mut salvage = Salvage { is_all_lost: true, ..Salvage::default() };
    // Closing it checkpoints its log.
    Sqlite::open_under(None, draft)?.write(false, &mut |new| {
        schema::migrate_to(new, found)?;
        old.iter().try_for_each(|old| copy_tables(old, new, &mut salvage))?;
        schema::migrate(new)?;
        new.script(RECONCILE)?;
        damage::drop_all(new)?;
        salvage.tolls = new.rows(SHORTFALLS, &[], |mut fields| {
            let (is_scheduled, vhost, name) = (fields.number() == 1, fields.text().into(), fields.text().into());
            Ok(Salvaged { is_scheduled, vhost, name, kept: fields.number() as u64, lost: fields.number() as u64 })
        })?;
        new.script(RECOUNT)?;
        Changes::make(new, Changes::recount)
    })?;
    Ok(salvage)
}

/// The rows are copied into tables of their own version, and then migrated. If `format` is lost, the columns tell.
fn version_of(old: &Connection) -> i64 {
    let stated = old.query_row("SELECT max(version) FROM format", [], |row| row.get(0)).ok();
    let has_checksums = old.prepare("SELECT checksum FROM letters").is_ok();
    let (least, likely) = if has_checksums { (schema::CHECKSUMS, schema::VERSION) } else { (2, 2) };
    stated.unwrap_or(likely).max(least)
}

/// The file that is the ledger, or will be at its next opening.
pub(super) fn current(path: &Path) -> PathBuf {
    Some(beside(path, REPAIRED)).filter(|repaired| repaired.exists()).unwrap_or_else(|| path.into())
}

/// The old log must be gone before the new file has the name, and the two cannot change in one step.
pub(super) fn finish_repair(path: &Path) -> io::Result<()> {
    let repaired = current(path);
    if repaired == path {
        return Ok(());
    }
    ["-wal", "-shm"].iter().try_for_each(|suffix| remove(&beside(path, suffix)))?;
    sync_directory_of(path)?;
    fs::rename(repaired, path)?;
    sync_directory_of(path)
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn remove_with_log(path: &Path) -> Result<()> {
    ["", "-wal", "-shm"].iter().try_for_each(|suffix| remove(&beside(path, suffix))).map_err(at(path))
}

pub(super) fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()
}

fn copy_tables(old: &Connection, new: &dyn Transaction, salvage: &mut Salvage) -> Result<()> {
    let sql = "SELECT name, iif(wr, (SELECT name FROM pragma_table_info(list.name) WHERE pk = 1), 'rowid'), ncol
               FROM pragma_table_list AS list
               WHERE schema = 'main' AND name NOT LIKE 'sqlite%' AND name NOT IN ('format', 'counters')";
    let tables: Vec<(String, String, i64)> =
        new.rows(sql, &[], |mut fields| Ok((fields.text().into(), fields.text().into(), fields.number())))?;
    for (table, key, columns) in tables {
        match old.prepare(&format!("SELECT {key}, * FROM {table} WHERE {key} >= ?1 ORDER BY {key}")) {
            Ok(select) => {
                salvage.is_all_lost = false;
                copy_table(select, new, &table, columns as usize)?;
            }
            Err(_) => salvage.lost_tables.push(table),
        }
    }
    copy_exchanges_from_index(old, new)?;
    let counters =
        old.query_row("SELECT revision, last_letter FROM counters", [], |row| Ok([row.get(0)?, row.get(1)?]));
    counters.map_or(Ok(()), |counters| {
        new.execute("UPDATE counters SET revision = ?1, last_letter = ?2", &counters.map(Value::Number))
    })
}

/// One page says where all scheduled messages go, and the index of its names is a second copy of it.
fn copy_exchanges_from_index(old: &Connection, new: &dyn Transaction) -> Result<()> {
    let select = "SELECT id, vhost, name FROM scheduled_exchanges INDEXED BY sqlite_autoindex_scheduled_exchanges_1
                  ORDER BY vhost, name";
    let Ok(mut select) = old.prepare(select) else { return Ok(()) };
    let mut rows = select.query([])?;
    while let Ok(Some(row)) = rows.next() {
        if let values @ [Value::Number(_), Value::Text(_), Value::Text(_)] = [0, 1, 2].map(|at| Row::get(row, at)) {
            new.execute("INSERT OR IGNORE INTO scheduled_exchanges (id, vhost, name) VALUES (?1, ?2, ?3)", &values)?;
        }
    }
    Ok(())
}

/// Goes round the pages that cannot be read. `select` gives each row after its key, in order, from a given key.
fn copy_table(mut select: Statement, new: &dyn Transaction, table: &str, columns: usize) -> Result<()> {
    let insert = format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns].join(", "));
    let mut from = Some(0i64);
    while let Some(mut reached) = from {
        let mut rows = select.query([reached])?;
        loop {
            let row = match rows.next() {
                Ok(Some(row)) => row,
                Ok(None) => return Ok(()),
                Err(_) => break,
            };
            let values: Vec<Value> = (1..=columns).map(|column| Row::get(row, column)).collect();
            match new.execute(&insert, &values) {
                // A value of the wrong type.
                Err(error) if error.to_string().contains("cannot store") || error.to_string().contains("mismatch") => {}
                outcome => outcome?,
            }
            if let Value::Number(key) = Row::get(row, 0) {
                reached = reached.max(key);
            }
        }
        drop(rows);
        from = first_readable(reached, |key| select.query([key]).and_then(|mut rows| rows.next().map(drop)).is_ok());
    }
    Ok(())
}

/// The lowest key above `after` from which a query gets anywhere. Keys may be far apart, so the steps grow, but slowly,
/// or they would pass over sound pages between damaged ones.
fn first_readable(after: i64, mut is_readable: impl FnMut(i64) -> bool) -> Option<i64> {
    let (mut bad, mut good) = (after, after.checked_add(1)?);
    while !is_readable(good) {
        (bad, good) = (good, good.checked_add((good - after) / 16 + 1)?);
    }
    while good - bad > 1 {
        let middle = bad + (good - bad) / 2;
        *(if is_readable(middle) { &mut good } else { &mut bad }) = middle;
    }
    Some(good)
}
