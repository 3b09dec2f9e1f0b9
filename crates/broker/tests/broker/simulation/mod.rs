//! Clients under random load, slow sockets and workers, and crashes, checked against a model.

mod model;
mod operator;
mod paths;
mod session;

use fastrand::Rng;
use restante_broker::{Config, OpenError};
use restante_store::StoreError;

use crate::rig::{MILLISECOND, Machine, Pace, Reached, SECOND, for_each_seed};
use model::{LOST, Model};
use operator::Operator;
use paths::{LONGEST_WAIT, MAX_LENGTH, Path, Shape};
use session::{Scene, Session};

const DEFAULT_SEEDS: u64 = 150;
const CLIENTS: usize = 4;

#[test]
fn every_confirmed_message_is_in_exactly_one_place() {
    let events = [
        ["power loss", "process death", "failed write", "crash in recovery", "clean stop", "cut connection"].as_slice(),
        &["read", "stall", "waiting letter", "refused publish", "retry", "transient"],
        &["cancel", "move", "change on disk", "change too late", "change in doubt", "listed after a move"],
        &["transaction across a restart", "transaction undone"],
        &["QueueTtl expired", "MessageTtl expired", "Waiting expired", "Unrouted expired", "DropHead maxlen"],
        &["RejectPublishDlx maxlen", "DeliveryLimit delivery_limit"],
    ];
    let by_path =
        Shape::ALL.iter().flat_map(|shape| ["classic", "quorum", "rejected"].map(|how| format!("{shape:?} {how}")));
    let by_path = by_path.filter(|what| !["DeliveryLimit classic", "RejectPublishDlx quorum"].contains(&&**what));
    let expected: Vec<String> = events.concat().into_iter().map(String::from).chain(by_path).collect();
    for_each_seed(DEFAULT_SEEDS, &expected, |seed, reached| {
        let faults = Run::new(seed, reached).finish().unwrap();
        assert!(faults.is_empty(), "{}", faults[..faults.len().min(5)].join("\n"));
    });
}

#[test]
fn the_simulation_finds_a_lost_message_when_the_sync_is_taken_out() {
    let finds_a_loss = |seed| {
        let reached = &mut Reached::default();
        let run = Run::new(seed, reached);
        run.machine.disk.ignore_syncs();
        // Mostly the store notices first, and calls its files damaged.
        run.finish().is_ok_and(|faults| faults.iter().any(|fault| fault.contains(LOST)))
    };
    assert!((0..DEFAULT_SEEDS).any(finds_a_loss));
}

struct Run<'a> {
    machine: Machine,
    scene: Scene<'a>,
    sessions: Vec<Session>,
    connections: usize,
    operator: Operator,
}

impl<'a> Run<'a> {
    fn new(seed: u64, reached: &'a mut Reached) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut store = restante_store::Config::tiny();
        // With the tiny size there is a checkpoint every few syncs, and so never much to replay.
        store.checkpoint_bytes *= [1, 1, 4, 32][random.usize(..4)];
        let mut machine = Machine::new(Config { store, ..Config::default() });

        let mut shapes = Shape::ALL;
        random.shuffle(&mut shapes);
        let count = [1, 2, 4, shapes.len()][random.usize(..4)];
        let paths: Vec<_> = shapes[..count].iter().map(|&shape| Path::new(shape, &mut random)).collect();
        let client = machine.connect();
        paths.iter().for_each(|path| path.declare(&client));
        machine.rest().unwrap();
        assert_eq!(client.events().iter().find_map(|event| event.refusal()), None);
        machine.cut(&client);

        let queues = paths.iter().flat_map(|path| path.queues()).collect();
        let scene = Scene { random, model: Model::default(), paths, queues, reached };
        Self { machine, scene, sessions: Vec::new(), connections: 0, operator: Operator::Idle }
    }

    /// Returns what the model has found wrong.
    fn finish(mut self) -> Result<Vec<String>, OpenError> {
        for _ in 0..self.scene.random.usize(1..6) {
            match self.live_and_end() {
                Err(StoreError::Io { action, .. }) if action != "read" => self.scene.reached.note("failed write"),
                other => other?,
            }
            self.restart()?;
        }
        // Half of the runs sweep up just what recovery has left, and the others what a running broker has.
        self.machine.pace = Pace::ragged(self.scene.random.fork());
        if self.scene.random.bool() {
            let turns = self.scene.random.usize(..150);
            self.load(turns)?;
        }
        self.sweep()?;
        self.scene.model.finish(self.scene.reached);
        Ok(self.scene.model.faults)
    }

    fn live_and_end(&mut self) -> Result<(), StoreError> {
        let random = &mut self.scene.random;
        self.machine.pace = Pace::ragged(random.fork());
        let (turns, ending, changes) = (random.usize(..200), random.u8(..6), random.u64(..40));
        self.load(turns)?;
        if ending < 3 {
            self.machine.disk.fail_after(changes);
        }
        match ending {
            0 | 1 => self.load(100),
            2 | 3 => self.machine.stop().inspect(|()| self.scene.reached.note("clean stop")),
            _ => Ok(()),
        }
    }

    fn load(&mut self, turns: usize) -> Result<(), StoreError> {
        for _ in 0..turns {
            if self.sessions.len() < CLIENTS {
                self.connections += 1;
                self.sessions.push(Session::new(self.machine.connect(), self.connections, &mut self.scene.random));
            }
            for session in &mut self.sessions {
                (0..self.scene.random.u8(..4)).for_each(|_| session.step(&mut self.scene, self.machine.time.wall));
            }
            let random = &mut self.scene.random;
            match random.u16(..300) {
                0..4 => {
                    self.machine.cut(&self.sessions[random.usize(..self.sessions.len())].client);
                    self.scene.reached.note("cut connection");
                }
                4..7 => self.machine.pace = Pace::ragged(random.fork()),
                7 => self.come_to_rest()?,
                // Long enough for the store to compact.
                8 => self.machine.advance(6 * SECOND)?,
                _ => self.machine.pass(random.u64(..10 * MILLISECOND)),
            }
            self.operator.step(&mut self.machine, &mut self.scene)?;
            self.machine.turn()?;
            self.listen();
        }
        let is_waiting = |queue: &&paths::Queue| self.machine.depth(&queue.name).waiting > 0;
        self.scene.reached.add("waiting letter", self.scene.queues.iter().filter(is_waiting).count() as u64);
        Ok(())
    }

    fn listen(&mut self) {
        self.operator.listen(&self.machine, &mut self.scene);
        // A connection's end comes first, for it lets the others have what it held.
        for mut session in self.sessions.extract_if(.., |session| session.client.is_closed()) {
            session.listen(&mut self.scene, self.machine.time.wall);
            session.end(&mut self.scene);
        }
        self.sessions.iter_mut().for_each(|session| session.listen(&mut self.scene, self.machine.time.wall));
    }

    fn come_to_rest(&mut self) -> Result<(), StoreError> {
        self.machine.rest()?;
        self.listen();
        assert!(self.sessions.iter().all(Session::is_answered), "a request is never answered");
        Ok(())
    }

    fn restart(&mut self) -> Result<(), OpenError> {
        self.listen();
        self.sessions.drain(..).for_each(|session| session.end(&mut self.scene));
        self.operator.end(&mut self.scene);
        let Scene { random, reached, model, .. } = &mut self.scene;
        reached.add("read", self.machine.reads);
        reached.add("stall", self.machine.stalls);
        model.restart();
        loop {
            if random.u8(..4) == 0 {
                reached.note("process death");
                self.machine.disk.stop_failing();
            } else {
                reached.note("power loss");
                self.machine.disk.lose_power(random.u64(..));
            }
            self.machine.pass([0, 20 * MILLISECOND, SECOND][random.usize(..3)]);
            if random.u8(..3) > 0 {
                return self.machine.restart();
            }
            self.machine.disk.fail_after(random.u64(..12));
            match self.machine.restart() {
                Err(OpenError::Store(StoreError::Io { .. })) => reached.note("crash in recovery"),
                other => other?,
            }
        }
    }

    /// Stops the load, waits until all is due, and empties every queue.
    fn sweep(&mut self) -> Result<(), StoreError> {
        self.come_to_rest()?;
        self.sessions.iter_mut().for_each(|session| session.close(&mut self.scene));
        self.come_to_rest()?;
        self.machine.advance(LONGEST_WAIT)?;
        for queue in &self.scene.queues {
            let (depth, shape) = (self.machine.depth(&queue.name), queue.path.shape);
            assert_eq!((depth.unacknowledged, depth.delayed), (0, 0), "{} has not caught up", queue.name);
            let most = match shape {
                _ if queue.is_for_letters => u64::MAX,
                _ if shape.has_queue_ttl() => 0,
                Shape::DropHead => MAX_LENGTH,
                _ => u64::MAX,
            };
            assert!(depth.ready <= most, "{} keeps what it should have given up", queue.name);
            assert!(depth.waiting == 0 || depth.ready >= MAX_LENGTH, "letters wait though {} has room", queue.name);
        }
        self.sessions.push(Session::sweeping(self.machine.connect(), self.connections + 1, &mut self.scene));
        self.come_to_rest()?;
        while self.sessions[0].ack_all(&mut self.scene) {
            self.come_to_rest()?;
        }
        for queue in &self.scene.queues {
            assert_eq!(self.machine.depth(&queue.name), Default::default(), "{} cannot be emptied", queue.name);
        }
        Ok(())
    }
}
