//! Letters in files: export and import.

mod export;
mod import;
mod line;
mod spreadsheet;

pub use export::ExportFormat;
pub use line::ExportedLetter;
pub use restante_ledger::Imported;
