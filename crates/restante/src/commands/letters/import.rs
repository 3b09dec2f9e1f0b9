//! `restante letters import`.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use reqwest::Method;
use restante_desk::service::files::Imported;
use tokio::io::AsyncReadExt;

use crate::commands::Global;
use crate::commands::client::Refused;
use crate::terminal::{self, Progress, say, text};
use crate::values;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Command {
    /// From `restante letters export`, in JSON Lines; - is standard input
    file: PathBuf,
    /// Put every letter in this virtual host, and not in the one that it names
    #[arg(long, value_parser = values::name)]
    vhost: Option<String>,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let is_stdin = self.file == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { self.file.display().to_string() };
        let file = match is_stdin {
            true => tokio::fs::File::from_std(io::stdin().as_fd().try_clone_to_owned()?.into()),
            false if self.file.is_dir() => bail!("{name} is a directory; give a file from `restante letters export`"),
            false => tokio::fs::File::open(&self.file).await.with_context(|| format!("cannot read {name}"))?,
        };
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
