//! The desk, and the tasks that it runs.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use restante_ledger::Ledger;
use tokio::sync::{Notify, watch};

use crate::access::SignIn;
use crate::alerts::Monitor;
use crate::connections::Connections;
use crate::dispatch::{Publishers, WaysBack};
use crate::health::Health;
use crate::intake::{DeathLog, Taking};
use crate::link::{Broker, Credentials};
use crate::migration::Migrations;
use crate::scheduled::Scheduler;
use crate::survey::Survey;
use crate::topology_cache::Topologies;
use crate::{Caller, Result, Settings};

/// For what is under way to be acknowledged and confirmed. What is not is repeated after the next start.
const STOP_TIME: Duration = Duration::from_secs(3);
/// With one batch coming in and one going out, those who take over from a dead desk repeat 300 messages at most.
const SHARED_BATCH: usize = 150;

#[derive(Clone)]
pub struct Desk(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    broker: Broker,
    ledger: Ledger,
    settings: Settings,
    sign_in: SignIn,
    pub health: Health,
    pub survey: Survey,
    pub topologies: Topologies,
    /// Apart from the publishers' connections, which a broker that is short of room stops reading.
    pub consuming: Connections,
    pub publishers: Publishers,
    pub ways_back: WaysBack,
    pub taking: Taking,
    pub death_log: DeathLog,
    pub monitor: Monitor,
    pub scheduler: Scheduler,
    pub migrations: Migrations,
    /// A send may have become due sooner.
    pub sends_changed: Notify,
    /// A replay may be able to go on.
    pub replays_changed: Notify,
    pub stop: watch::Sender<bool>,
}

impl Desk {
    /// Returns at once. The desk keeps trying to reach its broker, and [`Self::status`] tells how that goes.
    pub fn start(broker: Broker, ledger: Ledger, settings: Settings) -> Self {
        let desk = Self(Arc::new(Parts {
            sign_in: SignIn::new(broker.clone()),
            health: Health::default(),
            survey: Survey::default(),
            topologies: Topologies::default(),
            consuming: Connections::new(broker.clone(), "restante desk: taking"),
            publishers: Publishers::new(broker.clone()),
            ways_back: WaysBack::default(),
            taking: Taking::default(),
            death_log: DeathLog::new(settings.log_preview),
            monitor: Monitor::new(&settings.alerts),
            scheduler: Scheduler::default(),
            migrations: Migrations::default(),
            sends_changed: Notify::new(),
            replays_changed: Notify::new(),
            stop: watch::Sender::new(false),
            broker,
            ledger,
            settings,
        }));
        desk.spawn(desk.clone().survey());
        tokio::spawn(desk.clone().monitor(desk.running()));
        desk.spawn(desk.clone().dispatch());
        desk.spawn(desk.clone().feed_replays());
        desk.spawn(desk.clone().watch_schedule());
        desk.spawn(desk.clone().apply_retention());
        desk.spawn(desk.clone().summarise_floods());
        desk.spawn(desk.0.sign_in.clone().keep_current());
        desk
    }

    pub async fn stop(&self) {
        self.0.stop.send_replace(true);
        let orderly = async {
            self.0.stop.closed().await;
            self.0.consuming.close().await;
            self.0.publishers.close().await;
        };
        tokio::time::timeout(STOP_TIME, orderly).await.ok();
        self.0.death_log.summarise();
    }

    pub fn broker(&self) -> &Broker {
        &self.0.broker
    }

    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Desks that share a ledger go by its clock, so that one whose own is wrong sends and deletes nothing early.
    pub(crate) async fn now(&self) -> Result<Timestamp> {
        Ok(if self.ledger().is_shared() { self.ledger().now().await? } else { Timestamp::now() })
    }

    /// How many messages it may have stored or sent without having said so, for one queue or virtual host.
    pub(crate) fn in_doubt(&self, alone: usize) -> usize {
        if self.ledger().is_shared() { alone.min(SHARED_BATCH) } else { alone }
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Meant for every request.
    pub async fn sign_in(&self, credentials: Credentials, from_loopback: bool) -> Result<Caller> {
        Ok(self.0.sign_in.check(credentials, from_loopback).await?)
    }
}
