//! All of one letter, as the API gives it.

use restante_analysis::body::Decoding;
use restante_analysis::cause::stack_trace;
use restante_analysis::field::{Document, Link, Source};
use restante_analysis::message::{DecodedView, MessageView};
use restante_ledger::{Entry, Event, Letter};
use serde::{Deserialize, Serialize};

use super::Letters;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LetterDetail {
    #[serde(flatten)]
    pub letter: Letter,
    /// As the desk last took it, or as it was edited since.
    pub message: MessageView,
    /// Null if the body is stored as people read it.
    pub decoded: Option<DecodedView>,
    /// As it was before its first edit.
    pub original: Option<MessageView>,
    pub original_decoded: Option<DecodedView>,
    pub stack_trace: Option<String>,
    /// Those of `[[link]]` for which it has the values.
    #[serde(default)]
    pub links: Vec<Link>,
    /// Oldest first.
    pub history: Vec<Event>,
    /// Differs after any change.
    pub version: u32,
}

impl Letters {
    pub fn document<'a>(&self, entry: &'a Entry, decoding: &'a Decoding) -> Document<'a> {
        Document::of(&entry.message, Source::of(entry.cause.queue.as_deref(), &entry.origin), decoding)
    }

    pub fn links(&self, document: &Document) -> Vec<Link> {
        self.settings.get().links.iter().filter_map(|link| link.fill(document)).collect()
    }

    pub fn detail(&self, entry: &Entry) -> LetterDetail {
        let decoding = &self.settings.get().decoding;
        let (document, original) = (self.document(entry, decoding), entry.original.as_ref());
        let decoded = |message| DecodedView::of(&decoding.body(message, document.source.queue), usize::MAX);
        LetterDetail {
            letter: entry.letter.clone(),
            message: MessageView::from(&entry.message),
            decoded: DecodedView::of(document.body(), usize::MAX),
            original: original.map(MessageView::from),
            original_decoded: original.and_then(decoded),
            stack_trace: stack_trace(&entry.message),
            links: self.links(&document),
            history: entry.history.clone(),
            version: entry.version,
        }
    }
}
