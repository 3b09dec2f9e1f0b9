//! The brokers that differ in what the desk relies on.

/// What the built-in broker calls itself in its management API and its definitions.
pub const BUILT_IN_NAME: &str = "Restante";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    BuiltIn,
    /// It has no default delivery limit, and to it a negative one is a limit that the first requeue passes.
    RabbitMq3,
    RabbitMq4,
}

impl Product {
    pub fn new(name: &str, version: &str) -> Self {
        match name {
            BUILT_IN_NAME => Self::BuiltIn,
            _ if version.starts_with("3.") => Self::RabbitMq3,
            _ => Self::RabbitMq4,
        }
    }

    pub fn is_built_in(self) -> bool {
        self == Self::BuiltIn
    }

    /// That of a quorum queue for which none is set.
    pub fn default_delivery_limit(self) -> Option<u32> {
        (self != Self::RabbitMq3).then_some(20)
    }
}
