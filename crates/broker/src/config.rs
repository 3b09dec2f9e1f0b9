//! What the operator may set, and the limits that are fixed.

use std::fmt;

#[derive(Clone, Debug)]
pub struct Config {
    /// The largest message body.
    pub max_message_bytes: usize,
    /// How long a delivery may stay unacknowledged before its channel is closed, unless its queue says otherwise.
    pub consumer_timeout_ms: u64,
    /// Whether a dead letter with no route is kept, or only counted.
    pub keep_unrouted: bool,
    /// The most entries in one `x-death`; a letter with more is kept as unrouted. Only tests change it.
    pub max_deaths: usize,
    /// An administrator to create at start, unless a user has that name. Without one, a new data directory gets `guest`.
    pub first_user: Option<Credentials>,
    /// Whether a client may sign in as its certificate's common name, by SASL EXTERNAL.
    pub certificate_sign_in: bool,
    /// Publishers are blocked while the readings show more memory in use, or less of the disk free.
    pub memory_limit: Option<u64>,
    pub disk_free_limit: Option<u64>,
    pub store: restante_store::Config,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 << 20,
            consumer_timeout_ms: 30 * 60_000,
            keep_unrouted: true,
            max_deaths: 10_000,
            first_user: None,
            certificate_sign_in: false,
            memory_limit: None,
            disk_free_limit: None,
            store: restante_store::Config::default(),
        }
    }
}

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// `docs/limits.md` lists these for users.
pub mod limits {
    pub use restante_amqp::queue_settings::TTL_MS;

    /// The most that `max_message_bytes` may be set to, as on RabbitMQ.
    pub const MESSAGE_BYTES: usize = 512 << 20;
    pub const MEMORY_BUDGET: std::ops::RangeInclusive<usize> = restante_store::Config::MIN_MEMORY_BUDGET..=1 << 40;
    pub const CHANNEL_MAX: u16 = 2047;
    pub const FRAME_MAX: u32 = 131_072;
    /// The specification's least `frame_max`. RabbitMQ asks for twice this, which older clients do not send.
    pub const FRAME_MIN: u32 = 4096;
    /// The largest frame before the client has agreed on `frame_max`.
    pub const HANDSHAKE_FRAME_MAX: u32 = 8192;
    pub const HEARTBEAT_SECONDS: u16 = 60;
    pub const HANDSHAKE_MS: u64 = 10_000;
    /// How long a wrong password waits for its answer.
    pub const FAILED_SIGN_IN_MS: u64 = 1000;
    /// How long a peer gets to answer `connection.close`, and to take its last bytes.
    pub const CLOSE_MS: u64 = 3000;
    /// At this many unacknowledged deliveries a channel gets no more, whatever its prefetch.
    pub const UNACKED_PER_CHANNEL: usize = 1_000_000;
    /// At this many on all channels together, only a channel that holds less than the allowance gets more.
    pub const UNACKED_IN_ALL: usize = 2_000_000;
    pub const UNACKED_ALLOWANCE: usize = 256;
    /// The deliveries that one frame settles, or that closing channels requeue, before other clients have a turn.
    pub const SETTLED_AT_ONCE: usize = 16_384;
    /// At this many in all, only a connection with less than the allowance may open another.
    pub const CHANNELS_IN_ALL: usize = 100_000;
    pub const CHANNEL_ALLOWANCE: usize = 32;
    pub const CONSUMERS_PER_CHANNEL: usize = 10_000;
    /// At this many in all, only a channel with less than the allowance may start another.
    pub const CONSUMERS_IN_ALL: usize = 100_000;
    pub const CONSUMER_ALLOWANCE: usize = 4;
    /// Settlements, and publishes once for each queue. A commit is one step, during which other clients wait.
    pub const TRANSACTION_OPERATIONS: usize = 100_000;
    /// What routing one message may take, in steps of about ten nanoseconds.
    pub const ROUTING_STEPS: usize = 2_000_000;
    /// The memory of a binding that counts as large, and of all such together.
    pub const LARGE_BINDING_BYTES: usize = 4 << 10;
    pub const LARGE_BINDINGS_BYTES: usize = 64 << 20;
    /// What a connection may always hold of unfinished input and unread output.
    pub const ALLOWANCE_BYTES: usize = OUTPUT_FOR_DELIVERIES + 2 * SMALL_MESSAGE_BYTES;
    pub const SMALL_MESSAGE_BYTES: usize = 64 << 10;
    /// What all connections may hold beyond that and one message of the largest size. It is more than one of them may.
    pub const ROOM_BYTES: usize = 160 << 20;
    /// While that room is full, a connection keeps its share only if it moves so much in so long, and not for ever.
    pub const PROGRESS_BYTES: u64 = 256 << 10;
    pub const PROGRESS_MS: u64 = 5000;
    pub const STAY_MS: u64 = 60_000;
    /// So many refusals of clients are logged in so long.
    pub const WARNINGS: u64 = 200;
    pub const WARNINGS_MS: u64 = 10_000;
    /// Half-received messages and open transactions of one connection together, beyond one message of the largest size.
    pub const UNFINISHED_BYTES: usize = 128 << 20;
    /// Deliveries pause while this much waits to be sent to their connection.
    pub const OUTPUT_FOR_DELIVERIES: usize = 256 << 10;
    /// A connection's input is not read while this much, beyond one message of the largest size, waits to be sent.
    pub const OUTPUT_FOR_REPLIES: usize = 8 << 20;
    /// The keys in a `CC` header, and in a `BCC` header.
    pub const COPY_KEYS: usize = 10_000;
    /// Policies and operator policies together. Each change matches all of them against every queue.
    pub const POLICIES_PER_VHOST: usize = 10_000;
    /// The pattern of a policy or a permission.
    pub const PATTERN_BYTES: usize = 64 << 10;
    /// Of a user or a virtual host.
    pub const TAGS: usize = 32;
    pub const DESCRIPTION_BYTES: usize = 4096;
    /// A get over HTTP takes no more messages once it holds this much.
    pub const GET_BYTES: usize = 64 << 20;
}
