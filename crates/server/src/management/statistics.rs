//! Counters with their rates, as in `"publish": 6, "publish_details": {"rate": 1.2}`.

use restante_broker::{Activity, Measured, Traffic};

use super::object::Object;

/// Writes the named fields of what was measured, or one figure under a name of its own.
macro_rules! figures {
    ($object:expr, $measured:expr, $($field:ident),+) => {
        $(figures!($object, $measured, stringify!($field) => |figures| figures.$field);)+
    };
    ($object:expr, $measured:expr, $name:expr => $figure:expr) => {
        $object.figure([$name, concat!($name, "_details")], &$measured, $figure)
    };
}
pub(super) use figures;

impl Object<'_> {
    pub fn figure<T>(&mut self, [name, details]: [&str; 2], measured: &Measured<T>, figure: fn(&T) -> u64) {
        self.put(name, figure(&measured.now));
        self.object(details, |details| _ = details.put("rate", measured.rate(figure)));
    }

    pub fn message_counts(&mut self, activity: &Measured<Activity>) {
        figures!(self, *activity, messages);
        figures!(self, *activity, "messages_ready" => |activity| activity.ready);
        figures!(self, *activity, "messages_unacknowledged" => |activity| activity.unacknowledged);
    }

    /// A queue has no figures for messages that reached none.
    pub fn message_stats(&mut self, traffic: &Measured<Traffic>, of_queue: bool) {
        self.object("message_stats", |stats| {
            figures!(stats, *traffic, publish, deliver, deliver_no_ack, get, get_no_ack, get_empty, redeliver, ack);
            figures!(stats, *traffic, "deliver_get" => Traffic::deliver_get);
            if !of_queue {
                figures!(stats, *traffic, drop_unroutable, return_unroutable);
            }
        });
    }
}
