//! Messages and letters outside the desk: as JSON, in files, and laid out for people.

mod display;
mod export;
mod headers;
mod import;
mod line;
mod message;
mod spreadsheet;

pub use display::{BodyFormat, ShownBody, ShownHeader, escaped, show_body, show_body_as, show_headers};
pub use export::ExportFormat;
pub use headers::{HeaderContent, HeaderValue, HeadersView};
pub use line::ExportedLetter;
pub(crate) use message::given_body;
pub use message::{BadMessage, MessageView, PropertiesView};
pub use restante_ledger::Imported;
