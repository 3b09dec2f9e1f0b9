//! Whatever is done in whatever order, the counts are those of the rows.

use std::time::Duration;

use fastrand::Rng;
use restante_ledger::*;

use crate::site::Site;
use crate::story::*;

on_both!(the_counts_equal_the_rows_after_any_run);

async fn the_counts_equal_the_rows_after_any_run(site: Site) {
    for seed in 0..2 {
        let site = site.another();
        let mut run = Run::new(site.open().await, seed);
        for _ in 0..6 {
            run.steps(50).await;
            assert_books_balance(&site, &run.ledger).await;
        }
        run.settle().await;
        assert_books_balance(&site, &run.ledger).await;
        assert_all_ended(&run.ledger).await;
    }
}

pub struct Run {
    pub ledger: Ledger,
    /// No other run changes the ledger between two calls of this one.
    pub is_alone: bool,
    random: Rng,
    unanswered: Vec<LetterClaim>,
    ever_sent: Vec<LetterClaim>,
}

impl Run {
    pub fn new(ledger: Ledger, seed: u64) -> Self {
        Self { ledger, is_alone: true, random: Rng::with_seed(seed), unanswered: Vec::new(), ever_sent: Vec::new() }
    }

    fn dress(&mut self, death: Death) -> Death {
        let forward = Fate::Forward(Target::Queue("orders".into()));
        let fates = [Fate::Retry { after: Duration::ZERO }, forward, Fate::Review(None), Fate::Discard];
        death.fate(self.random.choice(fates).unwrap()).because(self.random.choice(["a", "b", "c"]).unwrap())
    }

    async fn some_letters(&mut self) -> Vec<LetterId> {
        let mut ids = self.ledger.found(all()).await;
        self.random.shuffle(&mut ids);
        ids.truncate(6);
        ids
    }

    pub async fn steps(&mut self, count: usize) {
        for _ in 0..count {
            self.step().await;
        }
    }

    async fn step(&mut self) {
        let ledger = self.ledger.clone();
        match self.random.u8(..12) {
            0 | 1 => drop(ledger.store(deaths(self.random.usize(..8)).map(|death| self.dress(death))).await),
            2 | 3 => {
                let recent = &self.ever_sent[self.ever_sent.len().saturating_sub(8)..];
                let back: Vec<_> = (0..4).filter_map(|_| self.random.choice(recent).map(death_of)).collect();
                ledger.store(back.into_iter().map(|death| self.dress(death))).await;
            }
            4 | 5 => {
                ledger.feed().await;
                let lease = self.random.choice([Duration::ZERO, HOUR]).unwrap();
                let claims = ledger.claim("/", self.random.u32(..12), lease).await;
                self.ever_sent.extend(claims.clone());
                self.unanswered.extend(claims);
            }
            6 | 7 => {
                use Outcome::*;
                let outcomes = [Done, Done, Failed("no".into()), refused(Duration::ZERO), Unknown];
                let answer =
                    |it: LetterClaim| (Row::Letter(it.letter, it.send), self.random.choice(&outcomes).unwrap().clone());
                ledger.release(self.unanswered.drain(..).map(answer).collect(), 0, HOUR).await;
            }
            8 => {
                let removal = self.random.choice([Removal::Discard, Removal::Delete]).unwrap();
                ledger.remove_all(removal, only(&self.some_letters().await)).await;
            }
            9 => {
                let order = ReplayOrder { canary: self.random.bool().then_some(2), ..ReplayOrder::default() };
                ledger.begin_replay(only(&self.some_letters().await), order).await;
            }
            10 => {
                if let Some(replay) = self.random.choice(ledger.replays(None, true, None, 9).await.unwrap()) {
                    let control = self.random.choice([Control::Pause, Control::Resume, Control::Cancel]).unwrap();
                    let outcome = ledger.control_replay(replay.id.parse().unwrap(), control, act("control")).await;
                    let is_paused = replay.state == ReplayState::Paused;
                    let is_allowed = control == Control::Cancel || is_paused == (control == Control::Resume);
                    assert!(matches!(outcome, Ok(_) | Err(Error::Refused(_))), "{outcome:?}");
                    if self.is_alone {
                        assert_eq!(outcome.is_ok(), is_allowed, "{control:?} of {replay:?}");
                    }
                }
            }
            _ => {
                let Some(&id) = self.some_letters().await.first() else { return };
                let Some(entry) = ledger.entry(id).await.unwrap() else { return };
                ledger.edit(id, entry.version, message("edited"), act("edit")).await.unwrap();
                ledger.remove_all(Removal::Delete, only(&[id])).await;
                ledger.import([Ok(entry)].into_iter(), act("import")).await.unwrap();
            }
        }
    }

    /// Answers what it has claimed.
    pub async fn settle(&mut self) {
        self.ledger.confirm(&std::mem::take(&mut self.unanswered)).await;
    }
}

pub async fn assert_books_balance(site: &Site, ledger: &Ledger) {
    let mut kept = Vec::new();
    for cause in ledger.causes().await.unwrap() {
        kept.extend(State::ALL.iter().map(|&state| vec![cause.id, state as i64, cause.letters.of(state) as i64]));
    }
    kept.retain(|row| row[2] > 0);
    assert_eq!(kept, site.sql("SELECT cause, state, count(*) FROM letters GROUP BY 1, 2 ORDER BY 1, 2").await);
    let faults = "SELECT
        (SELECT count(*) FROM letters WHERE (state = 0) <> (due IS NOT NULL) OR (state = 0 AND send IS NULL)),
        (SELECT count(*) FROM letters) - (SELECT count(*) FROM messages),
        (SELECT count(*) FROM letters WHERE flags & 2 <> 0) - (SELECT count(*) FROM originals),
        (SELECT coalesce(sum(events), 0) FROM letters) - (SELECT count(*) FROM events)";
    assert_eq!(site.sql(faults).await, [[0; 4]]);
}

/// With a broker that takes everything, no send and no replay is left hanging.
pub async fn assert_all_ended(ledger: &Ledger) {
    eventually(async || {
        ledger.dispatch().await;
        let open = ledger.replays(None, true, None, u64::MAX).await.unwrap();
        for paused in open.iter().filter(|replay| replay.state == ReplayState::Paused) {
            ledger.control_replay(paused.id.parse().unwrap(), Control::Resume, act("resume")).await.unwrap();
        }
        (open.is_empty() && ledger.counted(in_state(State::Waiting)).await == 0).then_some(())
    })
    .await;
    let replays = ledger.replays(None, false, None, u64::MAX).await.unwrap();
    assert!(replays.iter().any(|replay| replay.sent > 0));
    for replay in replays {
        let handled = replay.sent + replay.failed + replay.skipped;
        assert!(handled == replay.total || (handled < replay.total && replay.state != ReplayState::Done), "{replay:?}");
    }
}
