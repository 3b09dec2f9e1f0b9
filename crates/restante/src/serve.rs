//! `restante serve`: the broker, and a desk on it.

use std::fs::File;
use std::mem;
use std::path::Path;
use std::pin::pin;

use anyhow::Context;
use restante_desk::jobs::backup::BROKER_DIRECTORY;
use restante_input::text_file;
use restante_server::management::{self, Listening};
use restante_server::{Handle, Server};

use crate::built_in;
use crate::config::{BrokerFlags, Flags, Places, Role, Settings};
use crate::process::{self, Prepared, Running};
use crate::reload::Reloader;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub fn run(Serve { flags, broker }: Serve, places: &Places) -> anyhow::Result<()> {
    let (reloader, settings) = Reloader::load(Role::Serve, places, Flags { broker, ..flags })?;
    process::run(settings, async |settings, mut signals: Signals| {
        let stop = async |running: &Running| {
            signals.reload_until_stop(reloader, running).await;
            Ok(())
        };
        Serving::start(settings).await?.until(stop).await
    })
}

pub struct Serving {
    server: Server,
    running: Running,
}

impl Serving {
    /// Returns once it has said that it is ready.
    pub async fn start(mut settings: Settings) -> anyhow::Result<Self> {
        let amqp = process::bind("AMQP", mem::take(&mut settings.listeners.amqp))?;
        let (config, definitions) = (mem::take(&mut settings.broker), settings.definitions.take());
        let prepared = Prepared::open(settings).await?;

        let listeners = || amqp.iter().chain(&prepared.http);
        let ready = process::ready_line(listeners());
        let is_public = listeners().any(|listener| !listener.address().ip().to_canonical().is_loopback());
        let listening = amqp.iter().map(Listening::amqp).chain(prepared.http.iter().map(Listening::http)).collect();

        let server = Server::start(&prepared.data.path().join(BROKER_DIRECTORY), config, amqp)?;
        let broker = server.handle();
        let start_desk = async {
            if let Some(file) = &definitions {
                import_definitions(&broker, file).await.with_context(|| format!("cannot import {}", file.display()))?;
            }
            let management = management::router(broker.clone(), listening);
            let link = built_in::link(broker.clone(), management.clone(), server.files()).await?;
            prepared.start(link, Some((management, built_in::metrics(broker.clone())))).await
        };
        let running = match start_desk.await {
            Ok(running) => running,
            Err(error) => {
                // After a clean stop the next start marks no message as redelivered.
                broker.stop();
                server.ended().await?;
                return Err(error);
            }
        };
        if is_public {
            warn_if_nobody_can_sign_in(&broker).await;
        }
        process::say_ready(&ready);
        Ok(Self { server, running })
    }

    /// Serves until `stop` ends, or the broker does because its disk has failed.
    pub async fn until(self, stop: impl AsyncFnOnce(&Running) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let broker = self.server.handle();
        let mut ended = pin!(self.server.ended());
        let outcome = tokio::select! {
            outcome = stop(&self.running) => outcome,
            failure = &mut ended => return Ok(failure?),
        };
        tracing::info!("stopping");
        // First, so that it can still acknowledge what it has stored.
        self.running.desk.stop().await;
        broker.stop();
        ended.await?;
        outcome
    }
}

async fn import_definitions(broker: &Handle, file: &Path) -> anyhow::Result<()> {
    let bytes = text_file::read_at_most(File::open(file)?, management::LARGE_BODY_BYTES as u64)?;
    for skipped in management::import_definitions(broker, &bytes).await?.skipped {
        tracing::warn!("skipped {skipped}");
    }
    tracing::info!("imported the definitions in {}", file.display());
    Ok(())
}

async fn warn_if_nobody_can_sign_in(broker: &Handle) {
    if let Ok(false) = broker.read(|broker| broker.has_remote_user()).await {
        tracing::warn!(
            "nobody can sign in from another machine: there is no account but 'guest', which works only from loopback. \
             Set RESTANTE_ADMIN_USER and RESTANTE_ADMIN_PASSWORD, or [admin] in restante.toml, and start again"
        );
    }
}
