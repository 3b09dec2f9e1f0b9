//! `restante attach`: the desk alone, on a broker that runs elsewhere.

use anyhow::Context;

use crate::config::{Flags, Places, Problems, RemoteFlags, Role};
use crate::process::{self, Prepared};
use crate::reload::Reloader;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Attach {
    #[command(flatten)]
    remote: RemoteFlags,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(Attach { remote, flags }: Attach, places: &Places) -> anyhow::Result<()> {
    let (reloader, mut settings) = Reloader::load(Role::Attach, places, Flags { remote, ..flags })?;
    let broker = settings.remote.take().ok_or_else(|| {
        Problems::one(
            "name the broker: restante attach amqp://user:password@host:5672/vhost\n\
             To keep the password off the command line, set RESTANTE_DESK_AMQP_URL, or amqp_url in [desk]",
        )
    })?;
    process::run(settings, async |settings, mut signals: Signals| {
        let prepare = async {
            let checked = broker.check_product(&settings.desk.home_vhost).await;
            checked.with_context(|| format!("cannot attach to {}", broker.describe()))?;
            Prepared::open(settings).await
        };
        let prepared = tokio::select! {
            prepared = prepare => prepared?,
            () = signals.stop() => return Ok(()),
        };
        let ready = process::ready_line(prepared.http.iter());
        let running = prepared.start(broker, None).await?;
        process::say_ready(&ready);

        signals.reload_until_stop(reloader, &running).await;
        tracing::info!("stopping");
        running.desk.stop().await;
        Ok(())
    })
}
