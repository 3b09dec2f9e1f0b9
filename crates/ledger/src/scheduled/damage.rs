//! Scheduled messages that fail their checksum. Each becomes a damaged letter.

use std::collections::BTreeMap;

use restante_amqp::Message;

use super::{delete, recount};
use crate::changes::Changes;
use crate::database::{Transaction, values};
use crate::error::Result;
use crate::record::Record;
use crate::{Ledger, Origin, Reason, SCHEDULED_PREFIX, checksum, damage};

const ERROR: &str = "a scheduled message was damaged in the ledger";

pub fn find_damaged(transaction: &dyn Transaction) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    transaction.scan("SELECT id, routing_key, properties, body, checksum FROM scheduled", &[], &mut |mut row| {
        let id = row.number();
        ids.extend((checksum::of(&[row.bytes(), row.bytes(), row.bytes()]) != row.number()).then_some(id));
        Ok(true)
    })?;
    Ok(ids)
}

impl Ledger {
    pub(crate) async fn set_scheduled_aside(&self, ids: Vec<i64>) -> Result<()> {
        self.change(move |changes| {
            let mut gone = BTreeMap::new();
            ids.into_iter().try_for_each(|id| make_letter(changes, id, &mut gone))?;
            recount(changes.transaction, gone)
        })
        .await
    }
}

fn make_letter(changes: &mut Changes, id: i64, gone: &mut BTreeMap<i64, i64>) -> Result<()> {
    let sql = "SELECT vhost, name, routing_key, properties, body FROM scheduled AS it
               JOIN scheduled_exchanges AS exchanges ON exchanges.id = it.exchange WHERE it.id = ?1";
    let found = changes.transaction.row(sql, values![id], |mut row| {
        let (vhost, exchange, routing_key) = (row.text().to_owned(), row.text().to_owned().into(), row.owned_bytes());
        Ok((vhost, Message { exchange, routing_key, properties: row.owned_bytes(), body: row.owned_bytes() }))
    })?;
    // Another desk may have been first.
    let is_ours = !delete(changes.transaction, &format!("id IN ({id})"), gone)?.is_empty();
    let Some((vhost, message)) = found.filter(|_| is_ours) else { return Ok(()) };

    let cause = changes.cause(&damage::cause(&vhost, Reason::Unroutable, ERROR))?;
    let origin = Origin { exchange: Some(message.exchange.clone()), routing_key: message.routing_key.clone() };
    let mut record = Record {
        died_at: changes.now,
        deaths: 1,
        implies_death: true,
        error: Some(ERROR.into()),
        damage: Some(damage::BAD_MESSAGE.into()),
        ..Record::new(changes.new_id(), cause, vhost, origin)
    };
    tracing::error!(letter = %record.id, "scheduled message {SCHEDULED_PREFIX}{id} is damaged, and has become a letter");
    record.put_message(changes.transaction, &message)?;
    changes.tally(cause).deaths += 1;
    changes.save(&mut record)
}
