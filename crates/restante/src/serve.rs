//! `restante serve`.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::{ArgAction, Args};
use restante_broker::{Config, limits};
use restante_server::{Server, bind, management};
use tokio::signal::unix::{SignalKind, signal};

use crate::units;

#[derive(Args)]
pub struct Options {
    /// Where messages and topology are kept [default: `restante` in your data directory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where to listen for AMQP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5672", value_parser = units::address)]
    amqp: SocketAddr,
    /// Where to listen for HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:15672", value_parser = units::address)]
    http: SocketAddr,
    /// The largest message body
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = units::size_within(1..=limits::MESSAGE_BYTES))]
    max_message_size: usize,
    /// Memory for messages; the rest wait on disk
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = units::size_within(limits::MEMORY_BUDGET))]
    memory_budget: usize,
    /// How long a delivery may stay unacknowledged
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = units::millis)]
    consumer_timeout: u64,
    /// Keep dead letters that have no route; false drops and counts them
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    keep_unrouted: bool,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(options))
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let data = options.data.or_else(|| Some(dirs::data_dir()?.join("restante")));
    let data = data.context("there is no home directory to keep data in; name a place with --data")?;
    let mut config = Config {
        max_message_bytes: options.max_message_size,
        consumer_timeout_ms: options.consumer_timeout,
        keep_unrouted: options.keep_unrouted,
        ..Config::default()
    };
    config.store.memory_budget = options.memory_budget;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (amqp, http) = (bind("AMQP", options.amqp)?, bind("HTTP", options.http)?);
    let (amqp_address, http_address) = (amqp.local_addr()?, http.local_addr()?);
    let server = Server::start(&data.join("broker"), config, amqp)?;
    let broker = server.handle();
    let api = management::router(broker.clone()).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(http)?, api).into_future());
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        broker.stop();
    });

    tracing::info!("Restante {} keeps its data in {}", env!("CARGO_PKG_VERSION"), data.display());
    // Whoever started us may not be listening, which is no reason to stop.
    writeln!(std::io::stdout(), "ready amqp://{amqp_address} http://{http_address}").ok();
    Ok(server.ended().await?)
}
