//! Changing a letter's body and headers.

use restante_analysis::message::Edit;
use restante_ledger::{Edited, Entry};

use super::Letters;
use crate::{Caller, Error, Result, State};

impl Letters {
    pub async fn edit(&self, caller: &Caller, id: &str, edit: &Edit) -> Result<Entry> {
        let entry = self.find(caller, id).await?;
        let (id, state) = (entry.letter.id, entry.letter.state);
        caller.require_write_to_queue(&entry.cause.vhost, entry.cause.guard())?;
        if !State::OPEN.contains(&state) {
            return Err(Error::Conflict(format!("letter {id} was {state} already, and nothing was done")));
        }
        let message = edit.apply(&entry.message, &self.settings.get().decoding, entry.cause.queue.as_deref())?;
        if message == entry.message {
            return self.get_again(caller, &id.to_string()).await;
        }
        let mut parts = Vec::from_iter((message.body != entry.message.body).then(|| "the body".to_owned()));
        parts.extend(edit.headers.keys().chain(&edit.remove_headers).take(20).map(|name| format!("header {name}")));
        let act = caller.act("edit", format!("letter {id}: {}", parts.join(", "))).at_sources([&entry.cause]);
        match self.ledger.edit(id, edit.version.unwrap_or(entry.version), message, act).await? {
            Edited::Yes => self.find(caller, &id.to_string()).await,
            Edited::Changed => Err(Error::Conflict(format!(
                "letter {id} has changed meanwhile, and nothing was done; look at it again"
            ))),
        }
    }
}
