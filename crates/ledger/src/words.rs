//! The few words that are the same in the database, the API and on the screen.

/// An enum that is stored, sent and typed as its word.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$note])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("write one of {}", [$($word),*].join(", ")))
            }
        }
    };
}

words! {
    /// Where a letter stands.
    State {
        /// A retry, a replay or a forward is due.
        Waiting = "waiting",
        /// It was sent, and has not come back since.
        Sent = "sent",
        /// It waits for a person.
        Review = "review",
        Discarded = "discarded",
    }
}

words! {
    /// Why a message died.
    Reason {
        Rejected = "rejected",
        Expired = "expired",
        Maxlen = "maxlen",
        DeliveryLimit = "delivery_limit",
        /// A framework or an application moved it to the dead-letter queue itself.
        Failed = "failed",
        /// A scheduled message had no route when it was due.
        Unroutable = "unroutable",
    }
}

words! {
    /// Why the desk sends a letter.
    SendKind {
        /// A rule tries it again.
        Retry = "retry",
        /// A person sends it.
        Replay = "replay",
        /// A rule passes it on.
        Forward = "forward",
        /// `restante leave` returns it to the queue that it was taken from.
        PutBack = "put_back",
    }
}

words! {
    ReplayState {
        Running = "running",
        /// Its canaries are out, and it waits to see whether they die.
        Watching = "watching",
        Paused = "paused",
        Done = "done",
        Cancelled = "cancelled",
        /// A canary died again, or could not be sent.
        Stopped = "stopped",
    }
}

impl State {
    /// Those of a letter that still needs something done.
    pub const OPEN: &[Self] = &[Self::Waiting, Self::Review];
    pub const CLOSED: &[Self] = &[Self::Sent, Self::Discarded];
}

impl ReplayState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Watching | Self::Paused)
    }
}
