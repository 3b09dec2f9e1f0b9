//! `restante letters import`.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use reqwest::Method;
use restante_desk::service::files::Imported;
use tokio::io::AsyncReadExt;

use super::saved_files;
use crate::commands::Global;
use crate::commands::client::Refused;
use crate::terminal::{self, Progress, say, text};
use crate::values;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Command {
    /// A file or directory from `restante letters export`, the management API's get, rabbitmqadmin, rabtap or
    /// rabbitmq-dump-queue; - is standard input
    file: PathBuf,
    /// Put every letter in this virtual host, and not in the one that it names or, for a dump, the desk's own
    #[arg(long, value_parser = values::name)]
    vhost: Option<String>,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let is_stdin = self.file == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { self.file.display().to_string() };
        let file = tokio::fs::File::from_std(match is_stdin {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => match joined(&self.file).map_err(|error| anyhow!("{name}: {error:#}. Nothing was imported"))? {
                Some(joined) => joined,
                None => File::open(&self.file).with_context(|| format!("cannot read {name}"))?,
            },
        });
        let chunks = futures_util::stream::try_unfold(file, async |mut file| {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, file)))
        });

        let (client, progress) = (global.client()?, Progress::spinner("Importing"));
        // A refusal that comes while the file is being sent may never be heard.
        client.get::<serde::de::IgnoredAny>("letters", &[("limit", 1)]).await?;
        let request = client.request(Method::POST, "letters/import").query(&[("vhost", self.vhost)]);
        let outcome = client.call(request.body(reqwest::Body::wrap_stream(chunks))).await;
        drop(progress);
        // The fault is in the file, and not in how the command was typed.
        let counts: Imported = outcome.map_err(|error| match error.downcast::<Refused>() {
            Ok(refused) => anyhow!("{name}: {refused}"),
            Err(other) => other,
        })?;
        if global.json {
            return terminal::json_lines([counts]);
        }
        let skipped = format!(", and skipped {} that the ledger had", text::number(counts.already_there));
        say!(
            "Imported {}{}.",
            text::count(counts.imported, "letter"),
            if counts.already_there > 0 { &skipped } else { "" }
        );
        Ok(())
    }
}

/// The messages of a dump that is spread over several files, in a temporary one. `None` if `path` is all of it.
fn joined(path: &Path) -> anyhow::Result<Option<File>> {
    let messages = match path.is_dir() {
        true => saved_files::in_directory(path)?,
        false => Vec::from_iter(saved_files::beside(path)?),
    };
    if messages.is_empty() {
        return Ok(None);
    }
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    saved_files::write_all(&messages, &mut BufWriter::new(&file))?;
    file.rewind()?;
    Ok(Some(file))
}
