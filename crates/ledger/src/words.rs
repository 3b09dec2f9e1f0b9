//! The few words that are the same in the database, the API and on the screen.

use restante_analysis::words;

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
        /// It waits to see whether what it has sent dies again.
        Watching = "watching",
        Paused = "paused",
        Done = "done",
        Cancelled = "cancelled",
        /// A canary or too many others died again, or a canary could not be sent. It can be resumed.
        Stopped = "stopped",
    }
}

words! {
    CauseStatus {
        Open = "open",
        /// Its letters count toward no alert.
        Muted = "muted",
        Fixed = "fixed",
        /// A letter has died of it since it was marked fixed.
        Regressed = "regressed",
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
