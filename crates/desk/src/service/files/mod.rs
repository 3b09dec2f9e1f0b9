//! Letters in files: export and import.

mod dump;
mod export;
mod import;
mod line;
mod spreadsheet;

pub use export::ExportFormat;
pub use line::ExportedLetter;
pub use restante_ledger::Imported;
use restante_ledger::Ledger;

use crate::link::Broker;
use crate::service::Letters;
use crate::{Current, Settings};

pub struct Files {
    pub(crate) letters: Letters,
    pub(crate) broker: Broker,
    pub(crate) ledger: Ledger,
    pub(crate) settings: Current<Settings>,
}
