//! `restante letters list` and `restante letters groups`.

use restante_desk::{Counts, Filter, Group, Letter, Page};

use crate::commands::Global;
use crate::commands::filter::FilterFlags;
use crate::commands::listing::Listing;
use crate::terminal::{self, Table, note, say, text};

pub async fn letters(flags: FilterFlags, global: &Global) -> anyhow::Result<()> {
    let (client, limit, filter) = (global.client()?, flags.limit, flags.filter());
    let listing = Listing { client: &client, path: "letters", query: &filter.pairs(), limit };
    if global.json {
        return listing.print_json::<Letter>().await;
    }
    let (letters, has_more) = listing.start::<Letter>().await?;
    if letters.is_empty() {
        say!("{}", if filter.is_empty() { "There are no letters." } else { "No letters match." });
        return Ok(());
    }
    let headings = ["ID", "STATE", "DIED", "VHOST", "QUEUE", "REASON", "RETRIES", "MESSAGE ID", "ERROR"];
    let mut table = Table::new(&headings).one_line_a_row().dispensable(&["MESSAGE ID", "RETRIES", "DIED"]);
    let shows_vhost = letters.iter().any(|letter| letter.vhost != letters[0].vhost);
    for letter in &letters {
        let unrouted = letter.unrouted.as_ref().map(|why| format!("unrouted: {why}"));
        let problem = letter.problem.as_ref().map(|problem| format!("not sent: {problem}"));
        table.row([
            letter.id.to_string(),
            letter.state.to_string(),
            text::relative(letter.died_at),
            if shows_vhost { letter.vhost.clone() } else { String::new() },
            letter.queue.clone().unwrap_or("(unknown)".into()),
            letter.reason.to_string(),
            letter.attempts.to_string(),
            letter.message_id.clone().unwrap_or_default(),
            problem.or(letter.error.clone()).or(unrouted).unwrap_or_default(),
        ]);
    }
    table.print();
    if has_more {
        let all: Counts = client.get("letters/count", &filter.pairs()).await?;
        let more = text::number(all.total().saturating_sub(letters.len() as u64));
        note!("… and {more} more. Narrow the filter, raise --limit, or use --json for all.");
    }
    Ok(())
}

pub async fn groups(flags: FilterFlags, global: &Global) -> anyhow::Result<()> {
    let (limit, filter) = (flags.limit.map_or(usize::MAX, |limit| limit as usize), flags.filter());
    let Page::<Group> { items: all, .. } = global.client()?.get("groups", &filter.pairs()).await?;
    let groups = &all[..all.len().min(limit)];
    if global.json {
        return terminal::json_lines(groups);
    }
    let Some(largest) = groups.first() else {
        let is_unfiltered = filter == Filter::default();
        say!("{}", if is_unfiltered { "No letters are waiting or in review." } else { "No letters match." });
        return Ok(());
    };
    let mut table = Table::new(&["ID", "LETTERS", "WAITING", "LAST DIED", "VHOST", "CAUSE"]);
    let shows_vhost = groups.iter().any(|group| group.vhost != largest.vhost);
    for group in groups {
        table.row([
            group.cause_id.clone(),
            text::number(group.count),
            if group.states.waiting > 0 { text::number(group.states.waiting) } else { String::new() },
            text::relative(group.last_seen),
            if shows_vhost { group.vhost.clone() } else { String::new() },
            group.cause.clone(),
        ]);
    }
    table.print();
    if groups.len() < all.len() {
        note!("… and {} more.", text::number((all.len() - groups.len()) as u64));
    }
    terminal::hint(&format!(
        "To look into one: {}",
        global.command(&format!("letters list --cause {}", largest.cause_id))
    ));
    Ok(())
}
