//! Starting and stopping.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use restante_broker::{Broker, Config, OpenError};
use restante_store::{Directory, SnapshotDisk, StoreError};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::oneshot;

use crate::clock::Clock;
use crate::descriptors;
use crate::event_loop::EventLoop;
use crate::handle::Handle;
use crate::listener::Listener;
use crate::space::fit_to_disk;
use crate::usage_sampler::UsageSampler;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen for {protocol} on {address}: {cause}{}", bind_advice(cause))]
    Listen { protocol: &'static str, address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the operating system refused the broker: {0}")]
    System(#[from] io::Error),
    #[error("the broker's thread ended unexpectedly")]
    Crashed,
}

fn bind_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop what is using it, or choose another port",
        _ => "",
    }
}

pub struct Server {
    handle: Handle,
    files: SnapshotDisk,
    ended: oneshot::Receiver<Result<(), ServerError>>,
}

impl Server {
    /// Locks `directory`, recovers what is there, and returns once the broker serves `listeners`.
    pub fn start(directory: &Path, mut config: Config, listeners: Vec<Listener>) -> Result<Self, ServerError> {
        descriptors::raise_limit();
        let disk = SnapshotDisk::new(Arc::new(Directory::lock(directory)?));
        let (files, disk) = (disk.clone(), Arc::new(disk));
        fit_to_disk(&mut config, directory);
        let sampler = UsageSampler::new(directory, &config);
        let mut seed = [0; 32];
        SystemRandom::new().fill(&mut seed).map_err(|_| io::Error::other("it gave no random bytes"))?;

        let ((started_sender, started), (ended_sender, ended)) = (mpsc::channel(), oneshot::channel());
        // The broker shares nothing between threads, so it is made on its own.
        thread::Builder::new().name("broker".into()).spawn(move || {
            let clock = Clock::new();
            let opened = Broker::open(disk, config, &seed, clock.now()).map_err(ServerError::from);
            match opened.and_then(|(mut broker, workers)| {
                broker.handle_readings(sampler.read());
                Ok(EventLoop::new(broker, workers, sampler, clock, listeners)?)
            }) {
                Ok((event_loop, handle)) => {
                    started_sender.send(Ok(handle)).ok();
                    ended_sender.send(event_loop.run()).ok();
                }
                Err(error) => _ = started_sender.send(Err(error)),
            }
        })?;
        Ok(Self { handle: started.recv().map_err(|_| ServerError::Crashed)??, files, ended })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// For backups. The directory stays locked while a clone of it lives.
    pub fn files(&self) -> SnapshotDisk {
        self.files.clone()
    }

    /// Waits until the broker has stopped: cleanly after [`Handle::stop`], or because the disk failed.
    pub async fn ended(self) -> Result<(), ServerError> {
        self.ended.await.map_err(|_| ServerError::Crashed)?
    }
}
