//! `ledger.url`: which database keeps the letters.

use restante_ledger::Location;

use super::{Flags, Problems, Sources};

const URL: &str = "ledger.url";

/// `None` is SQLite in the data directory.
pub fn read(sources: &mut Sources, flags: &Flags) -> Result<Option<Location>, Problems> {
    let written = sources.secret(URL, location).map(|location| match location {
        Location::Sqlite(path) => Location::Sqlite(sources.anchor(URL, path)),
        other => other,
    });
    Ok(Problems::in_flag("--ledger", flags.ledger.as_deref(), location)?.or(written))
}

fn location(text: &str) -> Result<Location, String> {
    let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
    match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//").unwrap_or(rest)) {
        ("postgres" | "postgresql", _) if rest.starts_with("//") => Ok(Location::Postgres(format!("postgres:{rest}"))),
        ("sqlite", path) if !path.is_empty() && !path.starts_with(':') => Ok(Location::Sqlite(path.into())),
        _ => Err("write postgres://user:password@host/database, or sqlite:FILE".into()),
    }
}
