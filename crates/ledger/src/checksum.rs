//! The checksums of stored messages. Their definition is part of the ledger's format.

use restante_amqp::Message;

use crate::Origin;
use crate::database::{Fields, Transaction, values};
use crate::error::Result;

const BATCH_ROWS: i64 = 1000;

/// CRC-32 of the parts, each behind its length.
pub fn of(parts: &[&[u8]]) -> i64 {
    let mut crc = crc32fast::Hasher::new();
    for part in parts {
        crc.update(&(part.len() as u64).to_be_bytes());
        crc.update(part);
    }
    crc.finalize().into()
}

/// The origin is included, because the letter is sent with that exchange and key.
pub fn of_letter(origin: &Origin, Message { exchange, routing_key, properties, body }: &Message) -> i64 {
    of(&[origin.exchange.as_deref().unwrap_or_default(), &origin.routing_key, exchange, routing_key, properties, body])
}

pub fn of_original(Message { exchange, routing_key, properties, body }: &Message) -> i64 {
    of(&[exchange, routing_key, properties, body])
}

pub fn of_scheduled(Message { routing_key, properties, body, .. }: &Message) -> i64 {
    of(&[routing_key, properties, body])
}

/// For the rows of a format that had none. It holds one message in memory at a time.
pub fn compute_all(transaction: &dyn Transaction) -> Result<()> {
    const MESSAGE: &str = "it.exchange, it.routing_key, properties, body";
    let letters = format!(
        "SELECT letter, letters.exchange, letters.routing_key, {MESSAGE}
         FROM messages AS it CROSS JOIN letters WHERE id = letter AND letter > ?1 AND id > ?1 ORDER BY letter LIMIT ?2"
    );
    let originals = format!("SELECT letter, {MESSAGE} FROM originals AS it WHERE letter > ?1 ORDER BY letter LIMIT ?2");
    let scheduled = "SELECT id, routing_key, properties, body FROM scheduled WHERE id > ?1 ORDER BY id LIMIT ?2";
    for (select, parts, update) in [
        (letters.as_str(), 6, "UPDATE letters SET checksum = ?2 WHERE id = ?1"),
        (originals.as_str(), 4, "UPDATE letters SET original_checksum = ?2 WHERE id = ?1"),
        (scheduled, 3, "UPDATE scheduled SET checksum = ?2 WHERE id = ?1"),
    ] {
        let read = |mut row: Fields| Ok((row.number(), of(&Vec::from_iter((0..parts).map(|_| row.bytes())))));
        let mut after = Some(-1_i64);
        while let Some(id) = after {
            let sums = transaction.rows(select, values![id, BATCH_ROWS], read)?;
            sums.iter().try_for_each(|(id, sum)| transaction.execute(update, values![id, sum]))?;
            after = sums.last().map(|&(id, _)| id);
        }
    }
    Ok(())
}
