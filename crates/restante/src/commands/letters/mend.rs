//! `restante letters mend`.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::builder::NonEmptyStringValueParser;
use reqwest::Method;
use restante_analysis::field::Mend;
use restante_analysis::message::DiffLine;
use restante_desk::{Batch, LetterBody, MendPlan, MendRequest, Mended, Page, Skipped, Skips, Through, Verb};
use ring::digest::{SHA256, digest};

use super::plan::Proposal;
use super::through;
use crate::commands::Global;
use crate::commands::client::Client;
use crate::commands::consent::Consent;
use crate::commands::exit::Usage;
use crate::commands::filter::BatchFlags;
use crate::terminal::{self, Progress, note, say, text};

const EXAMPLES: usize = 3;
const EXAMPLE_LINES: usize = 20;
/// New bodies are sent once they have this many bytes, or have waited this long.
const SENT_BYTES: usize = 16 << 20;
const SENT_AFTER: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Command {
    /// Set a field, a header or a property. VALUE is JSON if it parses as JSON, and else text. May be repeated
    #[arg(long, value_name = "PATH=VALUE", group = "change")]
    set: Vec<String>,
    /// Remove a field, a header or a property. May be repeated
    #[arg(long, value_name = "PATH", group = "change")]
    unset: Vec<String>,
    /// Pipe each decoded body through this shell command, on this machine. No letter goes through one command twice
    #[arg(long, value_name = "COMMAND", group = "change", value_parser = NonEmptyStringValueParser::new())]
    through: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    letters: BatchFlags,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let Self { set, unset, through: command, consent, letters } = self;
        Mend::new(&set, &unset).map_err(Usage)?;
        // The command may hold a secret, and the desk needs only to know it again.
        let name = |command: &String| BASE64_STANDARD.encode(digest(&SHA256, command.as_bytes()));
        let through = command.as_ref().map(|command| Through { name: name(command), bodies: Vec::new() });
        let (client, Batch { filter, limit }) = (global.client()?, letters.batch());
        let mut request = MendRequest { filter, limit, set, unset, through };
        let mut preview: MendPlan = client.post("letters/mend/plan", &request).await?;
        (request.filter.revision, request.limit) = (Some(preview.plan.revision.clone()), None);

        let mut piping = command.as_deref().map(|command| Piping::new(&client, &request, command));
        if let Some(piping) = &mut piping {
            piping.try_first(&mut preview).await?;
        }
        let (count, to_mend) = (preview.plan.count, preview.plan.count.saturating_sub(preview.skipped));
        let statement = match count {
            0 if let Some(mend) = &preview.earlier_mend => {
                format!("An earlier run of this command has mended the letters.\n{}", how_to_send(mend, global))
            }
            0 => "0 letters match; there is nothing to mend.".into(),
            _ => describe(&preview),
        };
        match (global.json, consent.dry_run) {
            (true, true) => return terminal::json_lines([preview]),
            (false, true) => {
                say!("{statement}");
                note!("This was a dry run, and nothing was done.");
                return Ok(());
            }
            (false, false) if count == 0 => {
                say!("{statement}");
                return Ok(());
            }
            _ => note!("{statement}"),
        }
        if to_mend > 0 {
            consent.ask(&format!("mend {}", text::count(to_mend, "letter")))?;
        }

        let mended = match piping {
            Some(piping) => piping.finish(count).await,
            None => {
                let _progress = Progress::spinner("Mending");
                client.post("letters/mend", &request).await
            }
        };
        report(mended.context("the mend was cut off; run the same command again to finish it")?, &preview, global)
    }
}

fn describe(preview: &MendPlan) -> String {
    let mut lines = vec![Proposal { verb: Verb::Mend, plan: &preview.plan, to: None, manner: None }.describe()];
    for example in &preview.examples {
        for difference in &example.differences {
            lines.push(format!("\nLetter {}, {}:", example.id, text::line(&difference.part.to_lowercase())));
            lines.extend(difference.lines.iter().take(EXAMPLE_LINES).map(|line| match line {
                DiffLine::Same(line) => format!("    {}", text::line(line)),
                DiffLine::Removed(line) => format!("  - {}", text::line(line)),
                DiffLine::Added(line) => format!("  + {}", text::line(line)),
                DiffLine::Gap => "    …".into(),
            }));
            lines.extend((difference.lines.len() > EXAMPLE_LINES).then(|| "    …".into()));
        }
    }
    lines.extend((preview.skipped > 0).then(|| format!("\nIt will skip {}", list(preview.skipped, &preview.reasons))));
    lines.join("\n")
}

fn list(skipped: u64, reasons: &[Skipped]) -> String {
    let width = reasons.first().map_or(0, |largest| text::number(largest.count).len());
    let line = |it: &Skipped| format!("\n  {:>width$} {}", text::number(it.count), text::line(&it.reason));
    format!("{}:{}", text::count(skipped, "letter"), String::from_iter(reasons.iter().map(line)))
}

fn how_to_send(mend: &str, global: &Global) -> String {
    format!("To send them: {}", global.command(&format!("letters replay --mend {}", text::line(mend))))
}

/// It counts as the preview did. Some letters may have changed while the question was on the screen.
fn report(mended: Mended, preview: &MendPlan, global: &Global) -> anyhow::Result<()> {
    let (mut skips, count) = (Skips::default(), preview.plan.count);
    mended.reasons.iter().for_each(|skipped| skips.add(&skipped.reason, skipped.count));
    skips.add(Skips::CHANGED, count.saturating_sub(mended.done + skips.total()));
    let mended = Mended { count, skipped: skips.total(), reasons: skips.list(), ..mended };
    let is_in_order = |skipped: &Skipped| [Skips::UNCHANGED, Skips::THROUGH_BEFORE].contains(&skipped.reason.as_str());
    let is_through_before = |skipped: &Skipped| skipped.reason == Skips::THROUGH_BEFORE;
    let has_any = mended.done > 0 || mended.reasons.iter().any(is_in_order);
    if global.json {
        terminal::json_lines([&mended])?;
    } else {
        let kept = if mended.done > 0 { "; the originals are kept" } else { "" };
        say!("Mended {}{kept}.", text::count(mended.done, "letter"));
        if mended.skipped > 0 {
            say!("Skipped {}", list(mended.skipped, &mended.reasons));
        }
        if mended.done > 0 || preview.earlier_mend.is_some() || mended.reasons.iter().any(is_through_before) {
            say!("{}", how_to_send(&mended.mend, global));
        }
    }
    ensure!(has_any || count == 0, "none of the letters could be mended");
    Ok(())
}

/// Fetches the bodies a page at a time, and sends back what the command makes of them.
struct Piping<'a> {
    client: &'a Client,
    request: &'a MendRequest,
    command: &'a str,
    page: std::vec::IntoIter<LetterBody>,
    /// `None` after the last page.
    next: Option<Option<String>>,
    made: Vec<LetterBody>,
    skips: Skips,
}

impl<'a> Piping<'a> {
    fn new(client: &'a Client, request: &'a MendRequest, command: &'a str) -> Self {
        let (page, made, skips) = Default::default();
        Self { client, request, command, page, next: Some(None), made, skips }
    }

    async fn fetch(&mut self) -> anyhow::Result<bool> {
        let Some(after) = self.next.take() else { return Ok(false) };
        let call = self.client.request(Method::POST, "letters/mend/bodies").query(&[("after", after)]);
        let Page { items, next } = self.client.call(call.json(self.request)).await?;
        (self.page, self.next) = (items.into_iter(), next.map(Some));
        Ok(true)
    }

    /// Returns false at the end of the page.
    fn pipe_one(&mut self) -> anyhow::Result<bool> {
        let Some(LetterBody { id, body_base64 }) = self.page.next() else { return Ok(false) };
        let body = body_base64.map(|body| BASE64_STANDARD.decode(body)).transpose()?;
        match body.map(|body| through::pipe(self.command, &body)).transpose()? {
            Some(Ok(new)) => self.made.push(LetterBody { id, body_base64: Some(BASE64_STANDARD.encode(new)) }),
            Some(Err(reason)) => self.skips.add(&reason, 1),
            None => self.skips.add(Skips::UNDECODED, 1),
        }
        Ok(true)
    }

    fn with_made(&self) -> MendRequest {
        let through = self.request.through.clone().map(|through| Through { bodies: self.made.clone(), ..through });
        MendRequest { through, ..self.request.clone() }
    }

    /// What it makes for the preview is kept, so the command runs once for each letter.
    async fn try_first(&mut self, preview: &mut MendPlan) -> anyhow::Result<()> {
        self.fetch().await?;
        while self.made.len() < EXAMPLES && self.skips.total() < 3 * EXAMPLES as u64 && self.pipe_one()? {}
        let tried: MendPlan = self.client.post("letters/mend/plan", &self.with_made()).await?;
        let mut skips = self.skips.clone();
        tried.reasons.iter().for_each(|skipped| skips.add(&skipped.reason, skipped.count));
        preview.reasons.iter().for_each(|skipped| self.skips.add(&skipped.reason, skipped.count));
        (preview.skipped, preview.reasons, preview.examples) = (skips.total(), skips.list(), tried.examples);
        Ok(())
    }

    async fn finish(mut self, count: u64) -> anyhow::Result<Mended> {
        let (progress, mut done) = (Progress::bar("Mending", count), 0);
        loop {
            let (began, bytes) =
                (std::time::Instant::now(), |it: &LetterBody| it.body_base64.as_ref().map_or(0, String::len));
            while began.elapsed() < SENT_AFTER
                && self.made.iter().map(bytes).sum::<usize>() < SENT_BYTES
                && self.pipe_one()?
            {}
            let mended: Mended = self.client.post("letters/mend", &self.with_made()).await?;
            self.made.clear();
            mended.reasons.iter().for_each(|skipped| self.skips.add(&skipped.reason, skipped.count));
            done += mended.done;
            progress.set(done + self.skips.total());
            if self.page.len() == 0 && !self.fetch().await? {
                return Ok(Mended { count, done, skipped: self.skips.total(), reasons: self.skips.list(), ..mended });
            }
        }
    }
}
