//! Messages and letters outside the desk: as JSON, in files, and laid out for people.

mod display;
mod headers;
mod message;

pub use display::{BodyFormat, ShownBody, ShownHeader, escaped, show_body, show_body_as, show_headers, show_value};
pub use headers::{HeaderContent, HeaderValue, HeadersView};
pub use message::{BadMessage, MessageView, PropertiesView};
