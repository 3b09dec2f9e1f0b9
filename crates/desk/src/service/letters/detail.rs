//! All of one letter, as the API gives it.

use restante_analysis::cause::stack_trace;
use restante_analysis::message::MessageView;
use restante_ledger::{Entry, Event, Letter};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LetterDetail {
    #[serde(flatten)]
    pub letter: Letter,
    /// As the desk last took it, or as it was edited since.
    pub message: MessageView,
    /// As it was before its first edit.
    pub original: Option<MessageView>,
    pub stack_trace: Option<String>,
    /// Oldest first.
    pub history: Vec<Event>,
    /// Differs after any change.
    pub version: u32,
}

impl From<Entry> for LetterDetail {
    fn from(Entry { letter, message, original, history, version, .. }: Entry) -> Self {
        let (stack_trace, original) = (stack_trace(&message), original.as_ref().map(MessageView::from));
        Self { letter, message: MessageView::from(&message), original, stack_trace, history, version }
    }
}
