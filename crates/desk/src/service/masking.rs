//! Where the masks meet a caller. Letters and causes are masked in the ledger, by the [`Viewer`] of their selection.

use restante_amqp::Message;
use restante_analysis::masks::{Masked, Subject};
use restante_ledger::{Cause, CauseKey, Origin, Viewer};

use crate::{Caller, Settings};

pub fn is_masked(caller: &Caller, cause: &CauseKey) -> bool {
    caller.is_viewer_of(&cause.vhost, cause.guard())
}

/// `None` if no mask applies to the caller. `causes` are those that the caller may see, as they may see them.
pub fn viewer(caller: &Caller, settings: &Settings, causes: &[Cause]) -> Option<Viewer> {
    let caller = caller.is_viewer_anywhere().then(|| caller.clone())?;
    Some(Viewer::new(settings.masks.clone(), causes, move |cause| is_masked(&caller, cause)))
}

/// A message that is no letter, as a viewer sees it. With no `queue`, every mask applies.
pub fn mask_message(settings: &Settings, message: &Message, queue: Option<&str>, found_in: &str) -> Masked {
    let origin = &Origin { exchange: None, routing_key: message.routing_key.clone() };
    settings.masks.apply(Subject { queue, taken_from: found_in, origin, message, original: None, error: "" })
}
