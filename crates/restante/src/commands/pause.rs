//! `restante pause` and `restante resume`.

use restante_desk::{Pause, PauseRequest, Pauses};

use super::Global;
use crate::terminal::{self, note, text};

#[derive(clap::Args)]
pub struct Command {
    /// Only the letters of this queue, or of a pattern with * and ? in quotes
    #[arg(long, value_name = "GLOB")]
    queue: Option<String>,
}

impl Command {
    pub async fn pause(self, global: &Global) -> anyhow::Result<()> {
        let Pauses { changed, .. } = self.call(global, "pause").await?;
        let scope = scope(self.queue.as_deref().unwrap_or("*"));
        let flag = self.queue.map(|queue| format!(" --queue {}", text::shell_word(&queue))).unwrap_or_default();
        note!("{} {scope}. Letters are still taken.", if changed { "Paused" } else { "It is paused already" });
        note!("To go on: {}", global.command(&format!("resume{flag}")));
        Ok(())
    }

    pub async fn resume(self, global: &Global) -> anyhow::Result<()> {
        let Pauses { changed, pauses } = self.call(global, "resume").await?;
        note!("{}", if changed { "Resumed." } else { "Nothing to do: there was no such pause." });
        pauses.iter().for_each(|pause| note!("Still paused {}.", describe(pause)));
        Ok(())
    }

    async fn call(&self, global: &Global, path: &str) -> anyhow::Result<Pauses> {
        let answer: Pauses = global.client()?.post(path, &PauseRequest { queue: self.queue.clone() }).await?;
        if global.json {
            terminal::json_lines(&answer.pauses)?;
        }
        Ok(answer)
    }
}

fn scope(queue: &str) -> String {
    if queue == "*" { "for all queues".into() } else { format!("for '{}'", text::line(queue)) }
}

pub fn describe(Pause { queue, since, user }: &Pause) -> String {
    format!("{}, by {}, {}", scope(queue), text::line(user), text::relative(*since))
}
