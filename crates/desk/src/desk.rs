//! Putting the desk's parts together.

use std::sync::Arc;

use jiff::Timestamp;
use restante_ledger::Ledger;

use crate::access::SignIn;
use crate::alerts::{AlertSettings, Monitor};
use crate::engine::Engine;
use crate::link::{Broker, Credentials};
use crate::migration::Migrations;
use crate::{Caller, Problem, Result, Settings};

#[derive(Clone)]
pub struct Desk(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    ledger: Ledger,
    sign_in: SignIn,
    pub engine: Engine,
    pub monitor: Arc<Monitor>,
    pub migrations: Migrations,
}

impl Desk {
    /// Returns at once. The desk keeps trying to reach its broker, and [`Self::status`] tells how that goes.
    pub fn start(broker: Broker, ledger: Ledger, settings: Settings, alerts: AlertSettings) -> Self {
        let broker = if settings.look_only { broker.read_only() } else { broker };
        let (sign_in, engine) = (SignIn::new(broker.clone()), Engine::new(broker, &ledger, settings.into()));
        let (monitor, tasks) = (Arc::new(Monitor::new(&engine, alerts)), &engine.context.tasks);
        tasks.run("sign-in", &sign_in, SignIn::keep_current);
        tasks.run_orderly("alerts", &monitor, Monitor::run);
        tasks.run("start", &(engine.clone(), monitor.clone()), |(engine, monitor)| async move {
            monitor.first_tally().await;
            engine.start();
        });
        Self(Arc::new(Parts { ledger, sign_in, engine, monitor, migrations: Migrations::default() }))
    }

    /// Waits briefly until the desk knows what its queues hold. What reaches them after that is new.
    pub async fn ready(&self) {
        let (watches, alerts) = (&self.settings().watches, self.alert_settings());
        // With nothing to watch and nobody to tell, a quick start of the built-in broker matters more.
        if !watches.is_empty() || !alerts.receivers.is_empty() || self.broker().revision().is_none() {
            tokio::join!(self.0.engine.started(), self.0.monitor.first_measured());
        }
    }

    pub async fn stop(&self) {
        self.0.engine.stop().await;
    }

    pub fn broker(&self) -> &Broker {
        &self.0.engine.context.broker
    }

    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    pub fn settings(&self) -> &Settings {
        &self.0.engine.context.settings
    }

    pub fn alert_settings(&self) -> &AlertSettings {
        &self.0.monitor.settings
    }

    /// Of every virtual host, whoever asks.
    pub fn problems(&self) -> Vec<Problem> {
        self.0.engine.context.health.problems()
    }

    /// Those that it serves, as last seen.
    pub fn vhosts(&self) -> Vec<String> {
        self.0.engine.inventory.vhosts()
    }

    /// Desks that share a ledger go by its clock, so that one whose own is wrong sends and deletes nothing early.
    pub(crate) async fn now(&self) -> Result<Timestamp> {
        Ok(if self.ledger().is_shared() { self.ledger().now().await? } else { Timestamp::now() })
    }

    pub(crate) async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.0.engine.context.tasks.to_the_end(work).await
    }

    /// Meant for every request.
    pub async fn sign_in(&self, credentials: Credentials, from_loopback: bool) -> Result<Caller> {
        Ok(self.0.sign_in.check(credentials, from_loopback).await?)
    }
}
