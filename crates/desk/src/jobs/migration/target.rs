//! The cluster that everything goes to.

use restante_analysis::BUILT_IN_NAME;
use restante_ledger::Location;
use serde::Deserialize;

use super::NewMigration;
use crate::link::{AmqpUrl, Broker, ManagementUrl, TlsFiles};
use crate::{Error, Result};

pub struct Target {
    pub broker: Broker,
    pub ledger: Option<Location>,
    pub makes_quorum_queues: bool,
    pub version: String,
}

/// What a management API says of itself.
#[derive(Deserialize)]
pub struct Overview {
    #[serde(default)]
    product_name: String,
    #[serde(default)]
    rabbitmq_version: String,
}

impl Overview {
    pub async fn of(broker: &Broker) -> Result<Self> {
        Ok(broker.api().get(&["overview"], &[]).await?)
    }

    pub fn is_built_in(&self) -> bool {
        self.product_name == BUILT_IN_NAME
    }
}

impl Target {
    pub async fn reach(request: &NewMigration) -> Result<Self> {
        fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str, text: &str) -> Result<T> {
            text.parse().map_err(|why| Error::invalid(name, why))
        }
        let amqp: AmqpUrl = parsed("AMQP URL", &request.amqp_url)?;
        let management: Option<ManagementUrl> =
            request.management_url.as_deref().map(|url| parsed("management URL", url)).transpose()?;
        let ledger = request.ledger_url.as_deref().map(|url| parsed("ledger URL", url)).transpose()?;
        let broker = Broker::remote(&amqp, management.as_ref(), &TlsFiles::default())
            .map_err(|why| Error::Invalid(why.to_string()))?;
        // Moving a broker into itself would never end.
        let overview = Overview::of(&broker).await?;
        if overview.is_built_in() {
            return Err(Error::Conflict(
                "the target is a Restante, and migrate moves to RabbitMQ; check --management".into(),
            ));
        }
        match broker.connect(&amqp.vhost, "restante migrate").await {
            Ok(connection) if connection.is_built_in() => {
                return Err(Error::Conflict("the AMQP URL leads to a Restante, and migrate moves to RabbitMQ".into()));
            }
            Ok(connection) => connection.close().await,
            // Its virtual host may be one of those that are still to be made.
            Err(error) if error.is(restante_amqp::ReplyCode::NotAllowed) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self { broker, ledger, makes_quorum_queues: request.quorum, version: overview.rabbitmq_version })
    }

    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        let mut numbers = self.version.split('.').map(|part| part.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= (major, minor)
    }
}
