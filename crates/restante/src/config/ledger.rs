//! `ledger.url`: which database keeps the letters.

use std::path::PathBuf;

use restante_ledger::Location;

use super::{Flags, Problems, Sources};
use crate::values;

const URL: &str = "ledger.url";

/// `None` is SQLite in the data directory.
pub fn read(sources: &mut Sources, flags: &Flags) -> Result<Option<Location>, Problems> {
    let written =
        sources.secret_or_file(URL, str::parse).map(|location| with_file(location, |path| sources.anchor(URL, path)));
    let in_flag = Problems::in_flag("--ledger", flags.ledger.as_deref(), str::parse)?;
    Ok(in_flag.map(|location| with_file(location, values::with_home)).or(written))
}

fn with_file(location: Location, resolve: impl FnOnce(PathBuf) -> PathBuf) -> Location {
    match location {
        Location::Sqlite(path) => Location::Sqlite(resolve(path)),
        other => other,
    }
}
