//! A message outside the broker: as JSON, laid out for people, and edited.

mod display;
mod edit;
mod headers;
mod view;

pub use display::{BodyFormat, ShownBody, ShownHeader, as_text, escaped, show_body, show_body_as, show_headers};
pub use edit::Edit;
pub use headers::{HeaderContent, HeaderValue, HeadersView};
pub use view::{BadMessage, MessageView, PropertiesView, base64_unless_text, given_body, name};
