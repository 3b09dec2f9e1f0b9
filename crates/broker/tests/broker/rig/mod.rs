//! What the tests drive the broker with.

mod client;
mod machine;
mod message;
mod seeds;
mod world;

pub use client::{CHANNEL, Client, Event, declare_exchange, declare_queue, passive};
pub use machine::{Machine, Pace};
pub use message::{Arguments, Message, arguments, message};
pub use seeds::{Reached, for_each_seed};
pub use world::World;

/// Every duration and moment in these tests is in microseconds.
pub const MICROSECOND: u64 = 1;
pub const MILLISECOND: u64 = 1000;
pub const SECOND: u64 = 1000 * MILLISECOND;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const YEAR: u64 = 365 * 24 * HOUR;

pub const GUEST: &[u8] = b"guest";
