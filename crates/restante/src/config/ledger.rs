//! `ledger.url`: which database keeps the letters.

use restante_ledger::Location;

use super::{Flags, Problems, Sources};

const URL: &str = "ledger.url";

/// `None` is SQLite in the data directory.
pub fn read(sources: &mut Sources, flags: &Flags) -> Result<Option<Location>, Problems> {
    let written = sources.secret(URL, str::parse).map(|location| match location {
        Location::Sqlite(path) => Location::Sqlite(sources.anchor(URL, path)),
        other => other,
    });
    Ok(Problems::in_flag("--ledger", flags.ledger.as_deref(), str::parse)?.or(written))
}
