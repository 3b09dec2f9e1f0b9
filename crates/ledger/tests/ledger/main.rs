//! Each case runs on SQLite and on a real PostgreSQL, which `scripts/postgres` installs and starts.

/// Makes two tests of each `async fn(Site)`.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn sqlite() {
                super::$case($crate::site::Site::sqlite()).await
            }

            #[tokio::test]
            async fn postgres() {
                super::$case($crate::site::Site::postgres()).await
            }
        }
    )*};
}

mod books;
mod counts;
mod damage;
mod erasing;
mod error_notes;
mod groups;
mod handling;
mod imports;
mod intake;
mod long_reads;
mod opening;
mod outages;
mod replays;
mod scheduled;
mod search;
mod selections;
mod sends;
mod sharing;
mod site;
mod statuses;
mod story;
