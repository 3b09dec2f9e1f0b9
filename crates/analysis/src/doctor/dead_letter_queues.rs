//! What becomes of letters once they have arrived.

use super::fix::{Change, Fix};
use super::{Check, Examination, Finding, shell};
use crate::topology::{Queue, Role};

impl Examination<'_> {
    pub(super) fn unread_dead_letters(&self, queue: &Queue) -> Option<Finding> {
        let (vhost, name) = (self.topology.vhost(), &queue.name);
        let watch = self.settings.watch(vhost, name);
        // A glob takes a queue as soon as a route leads there.
        let will_be_taken = watch.is_some_and(|watch| watch.take) && queue.inlets.is_empty();
        let is_taken = will_be_taken || self.settings.takes(self.topology, queue);
        if self.role(queue) != Role::DeadLetters || queue.consumers != Some(0) || is_taken {
            return None;
        }
        let end = match queue.message_ttl_ms.or(queue.max_length).or(queue.max_length_bytes) {
            Some(_) if queue.dead_letter_exchange.is_none() => "until its own limits delete them",
            _ => "unseen",
        };
        let problem =
            format!("Dead letters end here, and neither a consumer nor the desk reads them. They pile up {end}.");
        let lines = [format!("vhost = {}", shell::json(&vhost)), format!("queue = {}", shell::json(name))];
        let [vhost_line, queue_line] = lines.map(|line| shell::word(&line));
        let command = format!(
            "printf '%s\\n' '' '[[watch]]' {vhost_line} {queue_line} >> \"${{RESTANTE_CONFIG:-restante.toml}}\""
        );
        let advice = match watch {
            Some(_) => {
                "Start its consumer. Or remove the watch with `take = false`, run the fix, and restart the desk."
            }
            None => {
                "The fix tells the desk to take them. Run it beside the desk's configuration, and restart the desk."
            }
        };
        self.finding(Check::UnreadDeadLetters, queue, problem, Fix::new(advice, command))
    }

    fn is_last_stop(&self, queue: &Queue) -> bool {
        queue.dead_letter_exchange.is_none() && self.role(queue) == Role::DeadLetters
    }

    pub(super) fn delivery_limit_deletes(&self, queue: &Queue) -> Option<Finding> {
        let limit = self.delivery_limit(queue).filter(|_| self.is_last_stop(queue))?;
        let whose = if queue.delivery_limit.is_some() { "a" } else { "the default" };
        let problem = format!(
            "It is a quorum queue for dead letters, with {whose} delivery limit of {limit} and no dead-letter \
             exchange. A letter that is put back more often, by peeking or by a reader that crashes, is deleted."
        );
        let fix = match self.product.default_delivery_limit() {
            Some(_) => Fix::saying("The fix turns the limit off.")
                .then(self.change(queue, &[Change::new("delivery-limit", queue.delivery_limit.as_ref(), -1)])),
            // Before RabbitMQ 4 a limit cannot be negative.
            None => self.reroute(queue),
        };
        self.finding(Check::DeliveryLimitDeletes, queue, problem, fix)
    }

    pub(super) fn deleted_dead_letters(&self, queue: &Queue) -> Option<Finding> {
        let deaths = queue.deaths.as_ref().filter(|_| self.is_last_stop(queue))?;
        let deleted = Some(deaths.rejected.min(deaths.dropped)).filter(|&deleted| deleted > 0)?;
        let problem = format!(
            "Letters were rejected from it without requeue, which deleted them: {deleted} since the broker started. \
             A cleanup that means to leave the young ones does that."
        );
        let advice = "Remove old letters with `restante queue prune`, which leaves the rest as they are.";
        self.finding(Check::DeletedDeadLetters, queue, problem, Fix::saying(advice).then(self.reroute(queue)))
    }
}
