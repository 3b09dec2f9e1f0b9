//! A driver like the server's, with the sockets, the disk's workers and the clocks in the test's hands.
//!
//! Like the server, it looks at a connection only when the broker names it, and at rest it takes a turn only when the
//! broker asks for one. So a forgotten wake-up shows as something that never arrives.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use restante_broker::{Broker, Config, ConnectionId, Depth, LaneScan, OpenError, Peer, Progress, Time, Visitor};
use restante_store::{
    ColdRequest, Completion, JournalRequest, ReadRequest, Request, SimulatedDisk, StoreError, Workers,
};

use super::{Client, SECOND};

/// 2026-01-31T09:30:00Z.
const FIRST_START: u64 = 1_769_851_800 * SECOND;
/// The broker spins if it asks for this many turns in a row in which nothing goes in or out.
const QUIET_TURNS: usize = 2000;
const READ_BYTES: usize = 256 << 10;

/// How the world outside the broker takes its time.
pub struct Pace {
    /// Without it, everything is done at once and whole.
    random: Option<Rng>,
    /// For the journal, the cold writer and the reader: the chance in 100 of another step.
    speeds: [u8; 3],
}

impl Pace {
    pub fn prompt() -> Self {
        Self { random: None, speeds: [100; 3] }
    }

    pub fn ragged(mut random: Rng) -> Self {
        Self { speeds: [(); 3].map(|()| [15, 60, 90, 90][random.usize(..4)]), random: Some(random) }
    }

    fn chance(&mut self, in_100: u8) -> bool {
        self.random.as_mut().is_none_or(|random| random.u8(..100) < in_100)
    }

    /// How much of what is there passes now.
    fn part(&mut self, all: usize) -> usize {
        let Some(random) = &mut self.random else { return all };
        match random.u8(..8) {
            0 => 0,
            1 => random.usize(..=all.min(12)),
            2..5 => random.usize(..=all),
            _ => all,
        }
    }
}

struct Socket {
    id: ConnectionId,
    client: Client,
    /// What the broker said when it was last asked.
    wants_input: bool,
    /// Whether the last write left some output behind.
    is_full: bool,
}

pub struct Machine {
    pub disk: SimulatedDisk,
    pub config: Config,
    pub time: Time,
    pub broker: Broker,
    pub pace: Pace,
    /// While these are set, all the workers do nothing, or only the reader.
    pub disk_is_stuck: bool,
    pub reads_are_stuck: bool,
    /// Since the broker started.
    pub reads: u64,
    pub stalls: u64,
    workers: Workers,
    journal: VecDeque<JournalRequest>,
    cold: VecDeque<ColdRequest>,
    reader: VecDeque<ReadRequest>,
    done: [VecDeque<Completion>; 3],
    sockets: Vec<Socket>,
}

impl Machine {
    pub fn new(config: Config) -> Self {
        Self::start(SimulatedDisk::default(), config, FIRST_START).unwrap()
    }

    fn start(disk: SimulatedDisk, config: Config, wall: u64) -> Result<Self, OpenError> {
        // The steady clock starts afresh with the machine.
        let time = Time { steady: SECOND + wall % 7919, wall };
        let (broker, workers) = Broker::open(Arc::new(disk.clone()), config.clone(), &[7; 32], time)?;
        let (journal, cold, reader, done, sockets) = Default::default();
        let (pace, (disk_is_stuck, reads_are_stuck, reads, stalls)) = (Pace::prompt(), Default::default());
        Ok(Self {
            disk,
            config,
            time,
            broker,
            pace,
            disk_is_stuck,
            reads_are_stuck,
            reads,
            stalls,
            workers,
            journal,
            cold,
            reader,
            done,
            sockets,
        })
    }

    /// Ends the process where it stands, and starts another on what the disk has now.
    pub fn restart(&mut self) -> Result<(), OpenError> {
        self.sockets.drain(..).for_each(|socket| socket.client.0.borrow_mut().is_closed = true);
        *self = Self::start(self.disk.clone(), self.config.clone(), self.time.wall)?;
        Ok(())
    }

    pub fn stop(&mut self) -> Result<(), StoreError> {
        self.broker.stop(self.time);
        self.turn()?;
        self.rest()?;
        assert!(self.broker.is_stopped(), "the broker never finishes stopping");
        Ok(())
    }

    /// A socket on which nothing has been said yet.
    pub fn accept(&mut self, remote: &str) -> Client {
        let peer = Peer { remote: remote.parse().unwrap(), local: "127.0.0.1:5672".parse().unwrap(), tls: None };
        let (id, client) = (self.broker.connect(peer, self.time), Client::default());
        self.sockets.push(Socket { id, client: client.clone(), wants_input: true, is_full: false });
        client
    }

    /// A client that has sent all that opens a connection and a channel.
    pub fn connect(&mut self) -> Client {
        let client = self.accept("127.0.0.1:40000");
        client.sign_in("guest", "guest");
        client.open();
        client
    }

    /// Cuts a connection, with whatever is on its way.
    pub fn cut(&mut self, client: &Client) {
        if let Some(index) = self.sockets.iter().position(|socket| std::rc::Rc::ptr_eq(&socket.client.0, &client.0)) {
            self.close(index);
        }
    }

    /// Hands the broker all that a client has sent, at this very moment. A turn must follow.
    pub fn rush(&mut self, client: &Client) {
        let socket = self.sockets.iter().find(|socket| std::rc::Rc::ptr_eq(&socket.client.0, &client.0));
        let (id, input) = (socket.expect("it is connected").id, std::mem::take(&mut client.0.borrow_mut().to_broker));
        self.broker.handle_input(id, &input, self.time);
        assert!(self.broker.wants_input(id), "the broker has put it off");
    }

    fn close(&mut self, index: usize) {
        let socket = self.sockets.remove(index);
        socket.client.0.borrow_mut().is_closed = true;
        self.broker.disconnect(socket.id, self.time);
        self.submit();
    }

    pub fn depth(&self, queue: &str) -> Depth {
        self.queue(queue).unwrap_or_else(|| panic!("there is no queue {queue}")).depth
    }

    pub fn queue(&self, name: &str) -> Option<restante_broker::QueueSummary> {
        Some(self.broker.queue(&self.broker.scope(Some(b"/"), None).ok()?, name.as_bytes())?.0)
    }

    /// Takes no turn, and so gives `None` if the scan would have to wait for a write.
    pub fn scan_now<V: Visitor>(&self, mut scan: LaneScan<V>) -> Result<Option<V::Outcome>, StoreError> {
        loop {
            self.broker.supply(&mut scan);
            match scan.read()? {
                Progress::Done => return Ok(Some(scan.finish())),
                Progress::Waiting => return Ok(None),
                Progress::More => {}
            }
        }
    }

    /// Moves both clocks, and takes no turn.
    pub fn pass(&mut self, duration: u64) {
        self.time = Time { steady: self.time.steady + duration, wall: self.time.wall + duration };
    }

    /// Lets time pass, with a turn at each deadline that the broker names.
    pub fn advance(&mut self, duration: u64) -> Result<(), StoreError> {
        let end = self.time.steady + duration;
        self.rest()?;
        while let Some(deadline) = self.broker.next_deadline().filter(|&deadline| deadline <= end) {
            self.pass(deadline - self.time.steady);
            self.rest()?;
        }
        self.pass(end - self.time.steady);
        Ok(())
    }

    /// Takes turns until only time or a client can change anything. The disk moves only while the broker waits, so
    /// that a broker which spins until a completion comes is caught as well.
    pub fn rest(&mut self) -> Result<(), StoreError> {
        let mut quiet_turns = 0;
        for _ in 0..500_000 {
            if self.is_waiting() {
                if self.disk_is_stuck {
                    return Ok(());
                }
                while !self.work()? {
                    if self.workers_are_idle() {
                        let is_stalled = self.sockets.iter().any(|socket| !socket.wants_input);
                        assert!(
                            !is_stalled || !self.reader.is_empty() || self.broker.alarms().any(),
                            "a connection stays stalled"
                        );
                        return Ok(());
                    }
                }
                quiet_turns = 0;
            }
            quiet_turns = if self.serve() { 0 } else { quiet_turns + 1 };
            assert!(quiet_turns < QUIET_TURNS, "the broker spins");
        }
        panic!("the broker never comes to rest");
    }

    pub fn turn(&mut self) -> Result<(), StoreError> {
        if !self.disk_is_stuck {
            self.work()?;
        }
        self.serve();
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        let is_busy = |socket: &Socket| socket.is_full || (socket.wants_input && socket.client.unread_bytes() > 0);
        !self.sockets.iter().any(is_busy) && self.broker.next_deadline().is_none_or(|time| time > self.time.steady)
    }

    fn workers_are_idle(&self) -> bool {
        self.journal.is_empty()
            && self.cold.is_empty()
            && (self.reader.is_empty() || self.reads_are_stuck)
            && self.done.iter().all(VecDeque::is_empty)
    }

    /// Carries out some requests and delivers some completions. Returns whether any was delivered.
    fn work(&mut self) -> Result<bool, StoreError> {
        let (pace, workers, done, mut order) = (&mut self.pace, &mut self.workers, &mut self.done, [0, 1, 2]);
        if let Some(random) = &mut pace.random {
            random.shuffle(&mut order);
        }
        for worker in order.into_iter().filter(|&worker| worker != 2 || !self.reads_are_stuck) {
            while [self.journal.len(), self.cold.len(), self.reader.len()][worker] > 0
                && pace.chance(pace.speeds[worker])
            {
                match worker {
                    0 => done[0].extend(workers.journal.execute(self.journal.drain(..pace.part(self.journal.len())))),
                    1 => done[1].extend(self.cold.pop_front().map(|request| workers.cold.execute(request))),
                    _ => done[2].extend(self.reader.pop_front().map(|request| workers.reader.execute(request))),
                }
            }
        }
        let mut delivered = false;
        for worker in order {
            while let Some(completion) = done[worker].pop_front_if(|_| pace.chance(85)) {
                self.broker.handle_completion(completion)?;
                delivered = true;
            }
        }
        Ok(delivered)
    }

    /// The broker's part of a turn. Returns whether anything went in or out.
    fn serve(&mut self) -> bool {
        let mut moved = false;
        for socket in &mut self.sockets {
            if socket.is_full {
                self.broker.recheck(socket.id);
            }
            let input = &mut socket.client.0.borrow_mut().to_broker;
            let count = self.pace.part(input.len().min(READ_BYTES));
            if socket.wants_input && count > 0 {
                self.broker.handle_input(socket.id, input.drain(..count).as_slice(), self.time);
                socket.wants_input = self.broker.wants_input(socket.id);
                self.stalls += u64::from(!socket.wants_input);
                moved = true;
            }
        }
        self.broker.end_turn(self.time);
        moved |= self.submit();
        while let Some(id) = self.broker.poll_connection() {
            let index = self.sockets.iter().position(|socket| socket.id == id).expect("the connection is open");
            let (socket, output) = (&mut self.sockets[index], self.broker.output(id));
            let count = self.pace.part(output.len());
            socket.client.0.borrow_mut().to_client.extend_from_slice(&output[..count]);
            socket.is_full = count < output.len();
            if count > 0 {
                self.broker.handle_sent(id, count);
                moved = true;
            }
            socket.wants_input = self.broker.wants_input(id);
            if self.broker.is_finished(id) {
                self.close(index);
            }
        }
        moved
    }

    /// Returns whether there was any request.
    fn submit(&mut self) -> bool {
        let mut any = false;
        while let Some(request) = self.broker.poll_request() {
            any = true;
            match request {
                Request::Journal(request) => self.journal.push_back(request),
                Request::Cold(request) => self.cold.push_back(request),
                Request::Read(request) => {
                    self.reader.push_back(request);
                    self.reads += 1;
                }
            }
        }
        any
    }
}
