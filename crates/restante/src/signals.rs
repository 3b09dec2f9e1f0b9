//! The signals that ask the process to end, or to reload its configuration.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::process::Running;
use crate::reload::Reloader;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// Caught from the first, so that one during the start is acted on afterwards.
    hangup: Signal,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        // A write past the limit on a file's size then fails with an error that names the file.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { terminate, interrupt, hangup: signal(SignalKind::hangup())? })
    }

    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    /// Returns when the process is to stop. Hangups that come during a reload lead to one more.
    pub async fn reload_until_stop(&mut self, mut reloader: Reloader, running: &Running) {
        let reload = async {
            while self.hangup.recv().await.is_some() {
                reloader.reload(running).await;
            }
        };
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            () = reload => {}
        }
    }

    pub async fn stop_or_hangup(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }
}
