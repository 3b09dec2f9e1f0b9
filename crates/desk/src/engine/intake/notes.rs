//! The queue of error notes. Without it the desk still takes every letter, so its problems raise no alert.

use restante_amqp::ReplyCode;
use restante_amqp::client::Error;
use restante_analysis::own::{CELERY_EVENTS, ERROR_NOTES};

use crate::engine::{Concern, Context};
use crate::link::declare;

pub async fn declare(context: &Context, vhost: &str) -> Result<(), Error> {
    let connection = context.broker.connection(vhost).await?;
    declare::error_notes(&connection).await?;
    if context.settings.get().celery_events {
        let subject = Concern::Notes.of(vhost, Some(CELERY_EVENTS));
        match declare::celery_events(&connection).await {
            Ok(()) => context.health.clear(subject),
            Err(error) if error.is(ReplyCode::AccessRefused) => {
                let advice = format!("give user '{}' that permission, and restart the desk", context.broker.user());
                context
                    .health
                    .report(subject, format!("Celery's letters get no errors from its events: {error}; {advice}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn problem(error: &Error) -> String {
    format!("letters are taken as usual, but error notes are off, because the desk cannot use '{ERROR_NOTES}': {error}")
}
