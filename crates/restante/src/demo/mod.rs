//! `restante demo`: a broker, a desk and a shop whose orders fail, in a temporary directory.

mod orders;
mod services;
mod shop;
mod story;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, bail};
use restante_server::Listener;

use crate::commands::exit::Usage;
use crate::config::{BrokerFlags, Flags, Places, Role, Settings};
use crate::log;
use crate::process::{self, Running};
use crate::serve::Serving;
use crate::signals::Signals;
use crate::values::{self, Listen};

#[derive(clap::Args)]
pub struct Demo {
    /// Where to listen for AMQP [default: 127.0.0.1:5672, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    amqp: Option<SocketAddr>,
    /// Where to listen for HTTP [default: 127.0.0.1:15672, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    http: Option<SocketAddr>,
}

pub fn run(Demo { amqp, http }: Demo, places: &Places) -> anyhow::Result<()> {
    if places.data.is_some() || places.config.is_some() {
        bail!(Usage("the demo has its own configuration and keeps no data; use `restante serve` for yours".into()));
    }
    let directory = tempfile::Builder::new().prefix("restante-demo-").tempdir();
    let directory = directory.context("cannot make a temporary directory; name a place for it in TMPDIR")?;
    let config = directory.path().join("restante.toml");
    std::fs::write(&config, include_str!("restante.toml"))
        .with_context(|| format!("cannot write {}", config.display()))?;

    let places = Places { data: Some(directory.path().join("data")), config: Some(config) };
    let broker = BrokerFlags { amqp: listen(amqp, 5672), ..BrokerFlags::default() };
    let flags = Flags { http: listen(http, 15672), log_level: Some(log::Level::Off), broker, ..Flags::default() };
    let settings = Settings::load(Role::Demo, &places, flags)?;
    process::run(settings, async |settings, mut signals: Signals| {
        let serving = Serving::start(settings).await?;
        // Closing the terminal is a usual way to leave, and must not leave the directory behind.
        let leaving = async |running: &Running| {
            let story = story::tell(running.desk.clone(), running.url.clone().unwrap_or_default());
            tokio::select! {
                () = signals.stop_or_hangup() => Ok(()),
                failure = story => failure.context("the demo's shop has stopped"),
            }
        };
        serving.until(leaving).await
    })
}

fn listen(chosen: Option<SocketAddr>, usual_port: u16) -> Option<Listen> {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, usual_port));
    let free = || if Listener::bind("", usual, None).is_ok() { usual } else { (Ipv4Addr::LOCALHOST, 0).into() };
    Some(Listen(Some(chosen.unwrap_or_else(free))))
}
