//! For a command that must clean up after Ctrl-C or SIGTERM, which it does by dropping what its work holds.

use anyhow::{Context, bail};

use crate::signals::Signals;

/// From its making, those signals no longer end the process, so all long work must go through [`Self::ends`].
pub struct Interruption(Signals);

impl Interruption {
    pub fn catch() -> anyhow::Result<Self> {
        Ok(Self(Signals::catch()?))
    }

    /// `work` must not block for long; see [`in_background`].
    pub async fn ends<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
        consequence: &str,
    ) -> anyhow::Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.0.stop() => bail!("interrupted, so {consequence}"),
        }
    }
}

/// Unlike `spawn_blocking`, it does not hold up the end of the process.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (done, outcome) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || _ = done.send(work()))?;
    outcome.await.context("a thread ended before its work was done")?
}
