//! `restante serve`.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Context;
use restante_server::management::Listening;
use restante_server::{Handle, Listener, Server, ServerError, management, serve_http};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{BrokerFlags, Endpoint, Flags, Listeners, Places, Role, Settings};
use crate::log;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub fn run(Serve { flags, broker }: Serve, places: &Places) -> anyhow::Result<()> {
    let settings = Settings::load(Role::Serve, places, Flags { broker, ..flags })?;
    log::start(settings.log_level, settings.log_format);
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(settings))
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let data = settings.data.context("there is no home directory to keep data in; name a place with --data")?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Caught even without TLS, so that a supervisor's "reload" never ends the broker.
    let hangup = signal(SignalKind::hangup())?;

    let Listeners { amqp, http, certificates } = settings.listeners;
    let (amqp, http) = (bind("AMQP", amqp)?, bind("HTTP", http)?);
    let mut listeners: Vec<&Listener> = amqp.iter().chain(&http).collect();
    listeners.sort_by_key(|listener| listener.is_tls());
    let urls: Vec<String> = listeners.iter().map(|listener| listener.url()).collect();
    let is_public = listeners.iter().any(|listener| !listener.address().ip().to_canonical().is_loopback());

    let listening = amqp.iter().map(Listening::amqp).chain(http.iter().map(Listening::http)).collect();

    let server = Server::start(&data.join("broker"), settings.broker, amqp)?;
    let broker = server.handle();
    if let Some(file) = &settings.definitions
        && let Err(error) = import_definitions(&broker, file).await
    {
        // After a clean stop the next start marks no message as redelivered.
        broker.stop();
        server.ended().await?;
        return Err(error.context(format!("cannot import {}", file.display())));
    }
    let api = management::router(broker.clone(), listening);
    for listener in http {
        serve_http(listener, api.clone())?;
    }
    if let Some(certificates) = certificates {
        tokio::spawn(certificates.keep_current(hangup));
    }

    tracing::info!("Restante {} keeps its data in {}", env!("CARGO_PKG_VERSION"), data.display());
    if let Some(file) = settings.file {
        tracing::info!("its configuration is from {}", file.display());
    }
    if is_public {
        warn_if_nobody_can_sign_in(&broker).await;
    }
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        broker.stop();
    });
    // Whoever started us may not be listening, which is no reason to stop.
    writeln!(std::io::stdout(), "ready {}", urls.join(" ")).ok();
    Ok(server.ended().await?)
}

fn bind(protocol: &'static str, endpoints: Vec<Endpoint>) -> Result<Vec<Listener>, ServerError> {
    endpoints.into_iter().map(|Endpoint { address, tls }| Listener::bind(protocol, address, tls)).collect()
}

async fn import_definitions(broker: &Handle, file: &Path) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    // One byte over the limit is enough for the import to refuse it.
    File::open(file)?.take(management::LARGE_BODY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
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
