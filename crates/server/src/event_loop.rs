//! The broker's thread: wait, read, let the broker work, write.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use restante_broker::{Broker, ConnectionId, Peer};
use restante_store::{Position, Workers};
use slotmap::{Key, KeyData, SecondaryMap};

use crate::clock::Clock;
use crate::disk_threads::DiskThreads;
use crate::handle::{Answer, Event, Handle};
use crate::server::ServerError;
use crate::socket::Socket;

/// A connection's token is its id, which is never this small.
const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);

/// The most that one socket is read at a time, and that all are read in one turn.
const READ_BYTES: usize = 256 << 10;
const TURN_BYTES: usize = 1 << 20;
const ACCEPTS_PER_TURN: usize = 64;
/// How long accepting rests after it has failed, as it does when descriptors run out.
const ACCEPT_PAUSE_MICROS: u64 = 100_000;
/// How long clients get to answer `connection.close` when the broker stops.
const FAREWELL_MICROS: u64 = 500_000;

pub struct EventLoop {
    broker: Broker,
    clock: Clock,
    poll: Poll,
    events: mpsc::Receiver<Event>,
    disk: DiskThreads,
    /// Gone once the broker is stopping.
    listener: Option<TcpListener>,
    /// When to accept, if a connection may be waiting.
    accept_at: Option<u64>,
    accept_is_failing: bool,
    sockets: SecondaryMap<ConnectionId, Socket>,
    /// Those with bytes that the broker wants, in turn.
    to_read: VecDeque<ConnectionId>,
    buffer: Vec<u8>,
    /// Answers to calls, which wait for a sync.
    answers: VecDeque<(Position, Answer)>,
    leave_at: Option<u64>,
}

impl EventLoop {
    pub fn new(
        broker: Broker,
        workers: Workers,
        clock: Clock,
        listener: std::net::TcpListener,
    ) -> io::Result<(Self, Handle)> {
        let (poll, mut listener) = (Poll::new()?, TcpListener::from_std(listener));
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (sender, events) = mpsc::channel();
        let handle = Handle { events: sender, waker: Arc::new(Waker::new(poll.registry(), WAKER)?) };
        let event_loop = Self {
            broker,
            clock,
            poll,
            events,
            disk: DiskThreads::start(workers, &handle)?,
            listener: Some(listener),
            accept_at: None,
            accept_is_failing: false,
            sockets: SecondaryMap::new(),
            to_read: VecDeque::new(),
            buffer: vec![0; READ_BYTES],
            answers: VecDeque::new(),
            leave_at: None,
        };
        Ok((event_loop, handle))
    }

    pub fn run(mut self) -> Result<(), ServerError> {
        let mut readiness = Events::with_capacity(1024);
        loop {
            self.clock.compare();
            self.handle_events()?;
            self.accept();
            self.read();
            self.broker.end_turn(self.clock.now());
            self.submit();
            self.write();
            // A connection that ended while it was written to has left records.
            self.submit();
            while let Some((_, answer)) = self.answers.pop_front_if(|(position, _)| *position <= self.broker.synced()) {
                answer();
            }
            let is_time = self.leave_at.is_some_and(|time| self.sockets.is_empty() || self.clock.now().steady >= time);
            if is_time && self.broker.is_stopped() {
                self.disk.finish();
                return Ok(());
            }
            self.wait(&mut readiness)?;
        }
    }

    fn wait(&mut self, readiness: &mut Events) -> io::Result<()> {
        let farewell = self.leave_at.filter(|_| self.broker.is_stopped());
        let deadline = [self.broker.next_deadline(), self.accept_at, farewell].into_iter().flatten().min();
        let timeout = match deadline {
            _ if !self.to_read.is_empty() => Some(Duration::ZERO),
            deadline => deadline.map(|time| Duration::from_micros(time.saturating_sub(self.clock.now().steady))),
        };
        match self.poll.poll(readiness, timeout.map(|timeout| timeout.min(Clock::LONGEST_WAIT))) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in readiness.iter() {
            match event.token() {
                WAKER => {}
                LISTENER => self.accept_at = self.accept_at.or(Some(0)),
                Token(id) => {
                    let id = KeyData::from_ffi(id as u64).into();
                    if let Some(socket) = self.sockets.get_mut(id) {
                        socket.note(event);
                        self.broker.recheck(id);
                        self.list_for_reading(id);
                    }
                }
            }
        }
        Ok(())
    }

    fn handle_events(&mut self) -> Result<(), ServerError> {
        while let Ok(event) = self.events.try_recv() {
            match event {
                Event::Completion(completion) => self.broker.handle_completion(completion)?,
                // Dropping a call tells its caller that the broker has stopped.
                Event::Call(_) | Event::Stop if self.leave_at.is_some() => {}
                Event::Call(call) => {
                    self.broker.set_time(self.clock.now());
                    self.answers.extend(call(&mut self.broker).map(|answer| (self.broker.position(), answer)));
                }
                Event::Stop => {
                    let now = self.clock.now();
                    (self.listener, self.accept_at, self.leave_at) = (None, None, Some(now.steady + FAREWELL_MICROS));
                    self.broker.stop(now);
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            let is_due = self.accept_at.is_some_and(|time| time <= self.clock.now().steady);
            let Some(listener) = self.listener.as_ref().filter(|_| is_due) else { return };
            match listener.accept() {
                Ok((stream, _)) => {
                    self.accept_is_failing = false;
                    // It can fail only for a peer that has gone already.
                    self.admit(stream).ok();
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.accept_at = None,
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::ConnectionAborted) => {
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.accept_is_failing, true) {
                        tracing::error!("cannot accept connections, with {} open: {error}", self.sockets.len());
                    }
                    self.accept_at = Some(self.clock.now().steady + ACCEPT_PAUSE_MICROS);
                }
            }
        }
    }

    fn admit(&mut self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let peer = Peer { remote: stream.peer_addr()?, local: stream.local_addr()? };
        let id = self.broker.connect(peer, self.clock.now());
        let token = Token(id.data().as_ffi() as usize);
        let registered = self.poll.registry().register(&mut stream, token, Interest::READABLE | Interest::WRITABLE);
        self.sockets.insert(id, Socket::new(stream));
        registered.inspect_err(|_| self.close(id))
    }

    fn list_for_reading(&mut self, id: ConnectionId) {
        let socket = &mut self.sockets[id];
        if socket.readable && !socket.listed && self.broker.wants_input(id) {
            socket.listed = true;
            self.to_read.push_back(id);
        }
    }

    fn read(&mut self) {
        let mut total = 0;
        for _ in 0..self.to_read.len() {
            let Some(id) = self.to_read.pop_front_if(|_| total < TURN_BYTES) else { return };
            let Some(socket) = self.sockets.get_mut(id) else { continue };
            socket.listed = false;
            match socket.read(&mut self.buffer) {
                Ok(count) => {
                    total += count;
                    self.broker.handle_input(id, &self.buffer[..count], self.clock.now());
                    self.list_for_reading(id);
                }
                Err(_) => self.close(id),
            }
        }
    }

    fn submit(&mut self) {
        while let Some(request) = self.broker.poll_request() {
            self.disk.submit(request);
        }
    }

    fn write(&mut self) {
        while let Some(id) = self.broker.poll_connection() {
            match self.sockets[id].write(self.broker.output(id)) {
                Ok(0) => {}
                Ok(count) => self.broker.handle_sent(id, count),
                Err(_) => {
                    self.close(id);
                    continue;
                }
            }
            if self.broker.is_finished(id) {
                self.close(id);
            } else {
                self.list_for_reading(id);
            }
        }
    }

    fn close(&mut self, id: ConnectionId) {
        self.sockets.remove(id);
        self.broker.disconnect(id, self.clock.now());
    }
}
