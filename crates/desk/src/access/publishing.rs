//! The rights to publish and to sample. The broker checks those of its own users, and the desk those of roles and tokens.

use restante_amqp::delay::{CANCEL_HEADER, SCHEDULE_KEY_HEADER, TARGET_HEADER};
use restante_analysis::role::Can;
use restante_analysis::topology::{ExchangeKind, Topology};
use serde::Deserialize;

use super::caller::Acting;
use super::person::{Pattern, Person};
use super::{Caller, Right};
use crate::link::{ApiError, Broker};
use crate::{Error, Result};

/// A message that a caller wants to publish.
pub(crate) struct Publish<'a> {
    pub vhost: &'a str,
    /// It may be a delaying twin.
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub header_names: Vec<&'a str>,
}

#[derive(Deserialize)]
struct TopicPermission {
    vhost: String,
    exchange: String,
    write: Pattern,
}

impl Caller {
    /// A permission is for an exchange, and a role is for the queues that the message reaches.
    pub(crate) async fn account_to_publish(&self, broker: &Broker, publish: &Publish<'_>) -> Result<Acting<'_>> {
        let &Publish { vhost, exchange, .. } = publish;
        if self.has_role(|scope| scope.covers(Can::Operate, vhost, "*")) {
            return Ok(Acting(None));
        }
        let is_permitted = self.is_permitted(Right::Write, vhost, exchange);
        let has_role = self.roles.iter().any(|role| role.can >= Can::Operate && role.vhost.matches(vhost));
        if !self.is_within(|scope| scope.can >= Can::Operate) || !(is_permitted || has_role) {
            return Err(self.lacks_on(Right::Write, vhost, "exchange", exchange));
        }
        if is_permitted && !has_role && self.credentials.is_some() {
            return Ok(self.own_account_if(true));
        }
        let topology = broker.topology(vhost, std::time::Duration::ZERO).await?;
        let by_role = self.require_reach(&topology, publish, |name| {
            self.has_role(|scope| {
                name.map_or(scope.covers(Can::Operate, vhost, "*"), |it| scope.allows(Can::Operate, vhost, it))
            })
        });
        if by_role.is_ok() || !is_permitted {
            return by_role.map(|()| Acting(None));
        }
        if self.credentials.is_none() {
            self.require_reach(&topology, publish, |name| {
                self.is_within(|scope| {
                    name.map_or(scope.covers(Can::Operate, vhost, "*"), |it| scope.allows(Can::Operate, vhost, it))
                })
            })?;
            self.require_topic_permission(broker, &topology, publish).await?;
        }
        Ok(self.own_account_if(true))
    }

    /// `may_write` is asked about a name, or with `None` about all names.
    fn require_reach(
        &self,
        topology: &Topology,
        publish: &Publish,
        may_write: impl Fn(Option<&str>) -> bool,
    ) -> Result<()> {
        let Publish { vhost, exchange, routing_key, header_names } = publish;
        if may_write(None) {
            return Ok(());
        }
        let has = |names: &[&str]| header_names.iter().copied().find(|header| names.contains(header));
        if let Some(header) = has(&["CC", "BCC", TARGET_HEADER]) {
            return Err(self.lacks(
                Right::Write,
                vhost,
                &format!("every queue, which the header {header} could name,"),
            ));
        }
        let routing = topology.exchange(exchange).and_then(|it| it.delays_for()).unwrap_or(exchange);
        // These replace or cancel what others have scheduled there.
        if has(&[SCHEDULE_KEY_HEADER, CANCEL_HEADER]).is_some() && !may_write(Some(routing)) {
            return Err(self.lacks_on(Right::Write, vhost, "exchange", routing));
        }
        let queues = topology.route(routing, routing_key.as_bytes());
        match queues.iter().find(|queue| !may_write(Some(queue))) {
            Some(queue) => Err(self.lacks_on(Right::Write, vhost, "queue", queue)),
            None if queues.is_empty() => Err(Error::Conflict(format!(
                "the message is unroutable: exchange '{routing}' leads to no queue for key '{routing_key}', so nothing was sent"
            ))),
            None => Ok(()),
        }
    }

    /// For a token, which has no password with which the broker could check its maker's.
    async fn require_topic_permission(
        &self,
        broker: &Broker,
        topology: &Topology,
        publish: &Publish<'_>,
    ) -> Result<()> {
        let &Publish { vhost, exchange, routing_key, .. } = publish;
        let is_topic = topology.exchange(exchange).is_some_and(|it| it.kind == ExchangeKind::Topic);
        let (Person::User(user), true) = (&*self.person, is_topic) else { return Ok(()) };
        let all: Vec<TopicPermission> = match broker.api().get(&["users", &user.name, "topic-permissions"], &[]).await {
            Err(ApiError::NotFound(_)) => Vec::new(),
            all => all?,
        };
        match all.iter().any(|it| it.vhost == vhost && it.exchange == exchange && !it.write.allows(routing_key)) {
            true => Err(self.lacks(Right::Write, vhost, &format!("topic '{routing_key}' of exchange '{exchange}'"))),
            false => Ok(()),
        }
    }

    /// For the queue `sample`, which is bound to `exchanges` as `queue` is. The caller may consume from `queue`.
    pub(crate) fn account_to_sample(
        &self,
        vhost: &str,
        (queue, sample): (&str, &str),
        exchanges: &[&str],
    ) -> Result<Acting<'_>> {
        if self.has_role(|scope| scope.allows(Can::Operate, vhost, queue)) {
            return Ok(Acting(None));
        }
        if self.credentials.is_none() {
            let needed = [Right::Configure, Right::Write, Right::Read].into_iter().map(|right| (right, sample));
            let mut needed = needed.chain(exchanges.iter().map(|&exchange| (Right::Read, exchange)));
            if let Some((right, name)) = needed.find(|&(right, name)| !self.is_permitted(right, vhost, name)) {
                return Err(self.lacks(right, vhost, &format!("'{name}'")));
            }
        }
        Ok(self.own_account_if(true))
    }
}
