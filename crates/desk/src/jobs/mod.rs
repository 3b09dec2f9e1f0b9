//! Occasional jobs on top of the other parts. Nothing depends on them.

pub mod backup;
pub mod migration;
