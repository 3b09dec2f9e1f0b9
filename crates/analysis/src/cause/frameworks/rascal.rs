//! Rascal, which keeps its state in the table `rascal`. To retry a message, or to add an error before it rejects one,
//! it publishes a copy to the same queue through the default exchange.

use restante_amqp::{Message, Table, TableBuf, Value};

use super::{Framework, Letter};
use crate::cause::{Report, bytes_of, rewrite, short_string, text};

pub(super) static FRAMEWORK: Framework = Framework { rerun, ..Framework::new("rascal", report) };

const HEADER: &str = "rascal";

fn table<'a>(outer: Table<'a>, name: &str) -> Option<Table<'a>> {
    if let Value::Table(inner) = outer.get(name)? { Some(inner) } else { None }
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let state = letter.headers.table(HEADER)?;
    let short = |name| state.get(name).and_then(bytes_of).and_then(short_string);
    let (queue, recovery) = (state.get("originalQueue").and_then(text::name), table(state, "recovery"));
    let in_queue = recovery.zip(queue.as_deref()).and_then(|(recovery, queue)| table(recovery, queue));
    Some(Report {
        moves: in_queue.is_some_and(|recovery| recovery.get("forwarded").is_some()),
        republishes: true,
        exchange: short("originalExchange"),
        routing_key: short("originalRoutingKey"),
        error: state.get("error").and_then(text::summary_of),
        // The mark `immediateNack` replaces the count, and follows the last retry.
        retried: recovery.is_some_and(|recovery| !recovery.is_empty()),
        queue,
        ..FRAMEWORK.recognised()
    })
}

/// `recovery` holds the counts, and the mark that makes Rascal reject a message without calling the handler. The rest
/// stays: Rascal needs it to decrypt the body, and to show the handler the first exchange and key.
fn rerun(letter: &Letter) -> Option<Message> {
    let state = letter.headers.table(HEADER)?;
    let kept: TableBuf = state.iter().filter(|(name, _)| !matches!(*name, b"recovery" | b"error")).collect();
    (kept.as_table() != state).then(|| rewrite::with_header(letter.message, HEADER, Value::Table(kept.as_table())))
}
