//! A broker with one client, for tests that read as stories. Each step returns once the broker has come to rest.

use restante_amqp::Method;
use restante_broker::{Config, Depth};

use super::{Arguments, Client, Event, Machine, Message, arguments, declare_exchange, declare_queue};

pub struct World {
    pub machine: Machine,
    /// In confirm mode. A restart replaces it.
    pub client: Client,
}

impl World {
    pub fn new() -> Self {
        Self::with_config(Config::default())
    }

    /// One in which a few dozen messages page out.
    pub fn tiny() -> Self {
        Self::with_config(Config { store: restante_store::Config::tiny(), ..Config::default() })
    }

    pub fn with_config(config: Config) -> Self {
        let mut world = Self { machine: Machine::new(config), client: Client::default() };
        world.reconnect();
        world
    }

    /// One with a queue "jobs", whose dead letters go to a queue "dead".
    pub fn with_jobs(jobs: Arguments) -> Self {
        let mut world = Self::new();
        world.declare_jobs(jobs);
        world
    }

    pub fn declare_jobs(&mut self, jobs: Arguments) {
        self.declare("dead", arguments());
        self.declare("jobs", jobs.dead_letters_to("dead"));
    }

    /// Another client, with an open channel.
    pub fn connect(&mut self) -> Client {
        let client = self.machine.connect();
        assert_eq!(self.answers(&client).last(), Some(&"channel.open-ok"));
        client
    }

    fn reconnect(&mut self) {
        self.client = self.connect();
        self.call(Method::ConfirmSelect { no_wait: false });
    }

    /// What a client has been sent by the time that the broker rests.
    pub fn events(&mut self, client: &Client) -> Vec<Event> {
        self.machine.rest().unwrap();
        client.events()
    }

    /// The same, by the names of the methods.
    pub fn answers(&mut self, client: &Client) -> Vec<&'static str> {
        self.events(client).iter().map(|event| event.method().name()).collect()
    }

    /// The reply code and text with which a client has been refused.
    pub fn refusal(&mut self, client: &Client) -> (u16, String) {
        let events = self.events(client);
        events.iter().find_map(Event::refusal).unwrap_or_else(|| panic!("no refusal among {events:?}"))
    }

    pub fn call(&mut self, method: Method) -> Event {
        self.client.send(method);
        self.answer()
    }

    fn answer(&mut self) -> Event {
        let mut events = self.events(&self.client.clone());
        assert!(events.len() == 1 && events[0].refusal().is_none(), "expected one answer, got {events:?}");
        events.remove(0)
    }

    pub fn declare(&mut self, queue: &str, arguments: Arguments) {
        self.call(declare_queue(queue, &arguments));
    }

    /// Declares a delayed exchange "later", and a queue "due" that gets all that it releases.
    pub fn declare_later(&mut self) {
        self.call(declare_exchange("later", "x-delayed-message", &arguments().text("x-delayed-type", "fanout")));
        self.declare("due", arguments());
        self.client.bind("due", "later", "");
        self.answer();
    }

    pub fn delete(&mut self, queue: &str) {
        self.call(Method::QueueDelete { queue: queue.as_bytes(), if_unused: false, if_empty: false, no_wait: false });
    }

    pub fn publish(&mut self, queue: &str, message: Message) {
        self.publish_by("", queue, message);
    }

    pub fn schedule(&mut self, message: Message) {
        self.publish_by("later", "", message);
    }

    fn publish_by(&mut self, exchange: &str, key: &str, message: Message) {
        self.client.publish(exchange, key, &message);
        assert_eq!(self.answer().method().name(), "basic.ack");
    }

    pub fn publish_many(&mut self, exchange: &str, key: &str, count: usize, message: Message) {
        (0..count).for_each(|_| self.client.publish(exchange, key, &message));
        assert!(self.answers(&self.client.clone()).iter().all(|name| *name == "basic.ack"));
    }

    /// The queue's first message, which stays unacknowledged.
    pub fn get(&mut self, queue: &str) -> Event {
        let event = self.call(Method::BasicGet { queue: queue.as_bytes(), no_ack: false });
        assert!(event.delivery().is_some(), "{queue} is empty");
        event
    }

    pub fn reject(&mut self, delivery: &Event) {
        self.settle(delivery, false);
    }

    pub fn requeue(&mut self, delivery: &Event) {
        self.settle(delivery, true);
    }

    fn settle(&mut self, delivery: &Event, requeue: bool) {
        self.client.send(Method::BasicReject { tag: delivery.delivery().unwrap().0, requeue });
        self.machine.rest().unwrap();
    }

    /// Takes all that is ready out of a queue.
    pub fn drain(&mut self, queue: &str) -> Vec<Event> {
        let get = Method::BasicGet { queue: queue.as_bytes(), no_ack: true };
        std::iter::from_fn(|| Some(self.call(get)).filter(|event| event.delivery().is_some())).collect()
    }

    /// The same, as text.
    pub fn bodies(&mut self, queue: &str) -> Vec<String> {
        self.drain(queue).iter().map(Event::text).collect()
    }

    /// Looks without a turn, so it cannot make the broker notice what it should have noticed by itself.
    pub fn depth(&self, queue: &str) -> Depth {
        self.machine.depth(queue)
    }

    pub fn wall(&self) -> u64 {
        self.machine.time.wall
    }

    pub fn advance(&mut self, duration: u64) {
        self.machine.advance(duration).unwrap();
    }

    /// Lets `duration` pass, and checks that one message reaches `queue` in its very last microsecond.
    #[track_caller]
    pub fn expect_arrival(&mut self, queue: &str, duration: u64) {
        let before = self.depth(queue).ready;
        self.advance(duration - super::MICROSECOND);
        self.machine.turn().unwrap();
        assert_eq!(self.depth(queue).ready, before, "a message is early");
        self.advance(super::MICROSECOND);
        assert_eq!(self.depth(queue).ready, before + 1, "a message is late");
    }

    /// Sets the wall clock alone, and gives the broker a turn in which to notice.
    pub fn set_wall_clock(&mut self, wall: u64) {
        self.machine.time.wall = wall;
        self.machine.turn().unwrap();
        self.machine.rest().unwrap();
    }

    pub fn lose_power(&mut self) {
        self.machine.disk.lose_power(self.wall());
    }

    pub fn stop(&mut self) {
        self.machine.stop().unwrap();
    }

    pub fn start_after(&mut self, downtime: u64) {
        self.machine.pass(downtime);
        self.machine.restart().unwrap();
        self.reconnect();
    }

    pub fn lose_power_and_restart(&mut self) {
        self.lose_power();
        self.start_after(0);
    }

    pub fn stop_and_restart(&mut self) {
        self.stop();
        self.start_after(0);
    }
}
