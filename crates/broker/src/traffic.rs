//! Counters since the broker started.

/// What has passed through one queue or one channel. The names are those of RabbitMQ's `message_stats`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub publish: u64,
    pub deliver: u64,
    pub deliver_no_ack: u64,
    pub get: u64,
    pub get_no_ack: u64,
    pub get_empty: u64,
    pub redeliver: u64,
    pub ack: u64,
}

impl Traffic {
    #[inline]
    pub(crate) fn count_delivery(&mut self, by_get: bool, no_ack: bool, redelivered: bool) {
        *match (by_get, no_ack) {
            (false, false) => &mut self.deliver,
            (false, true) => &mut self.deliver_no_ack,
            (true, false) => &mut self.get,
            (true, true) => &mut self.get_no_ack,
        } += 1;
        self.redeliver += u64::from(redelivered);
    }
}
