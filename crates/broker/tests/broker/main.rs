//! The broker through its public API and real AMQP bytes, on a virtual clock and a disk that can lose power.

mod alarms;
mod chaos;
mod clock;
mod consistency;
mod delays;
mod durability;
mod expensive_requests;
mod expiry;
mod fairness;
mod full_disk;
mod limits;
mod redelivery;
mod rig;
mod room;
mod runs;
mod scheduled;
mod simulation;
mod totals;
mod unrouted;
