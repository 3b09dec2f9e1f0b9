//! Measuring memory and free space for the broker's alarms, on a thread of its own, for a file system may be slow to say.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use restante_broker::{Broker, Config, Readings};

use crate::handle::{Event, Handle};
use crate::memory::anonymous_bytes;
use crate::space::free_bytes;

/// Between readings while the disk is not used, and under an alarm.
const IDLE_PAUSE: Duration = Duration::from_secs(5);
const ALARM_PAUSE: Duration = Duration::from_millis(250);
/// Else the pause is the time in which the nearer limit could be reached, at so many bytes a microsecond.
const FASTEST_GROWTH: u64 = 1000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct UsageSampler {
    directory: PathBuf,
    memory_limit: Option<u64>,
    disk_free_limit: Option<u64>,
}

/// The thread ends after this is dropped.
pub(crate) struct RunningSampler {
    thread: Thread,
    _is_wanted: Arc<()>,
}

impl UsageSampler {
    pub fn new(directory: &Path, config: &Config) -> Self {
        Self { directory: directory.into(), memory_limit: config.memory_limit, disk_free_limit: config.disk_free_limit }
    }

    pub fn read(&self) -> Readings {
        Readings { memory: anonymous_bytes(), disk_free: free_bytes(&self.directory) }
    }

    pub fn start(self, handle: Handle) -> io::Result<RunningSampler> {
        let is_wanted = Arc::new(());
        let _is_wanted = is_wanted.clone();
        let spawned =
            thread::Builder::new().name("usage-sampler".into()).spawn(move || self.serve(&handle, &is_wanted))?;
        Ok(RunningSampler { thread: spawned.thread().clone(), _is_wanted })
    }

    fn serve(&self, handle: &Handle, is_wanted: &Arc<()>) {
        while Arc::strong_count(is_wanted) > 1 {
            let (readings, sampler) = (self.read(), thread::current());
            handle.send([Event::Call(Box::new(move |broker: &mut Broker| {
                broker.handle_readings(readings);
                if broker.alarms().any() {
                    sampler.unpark();
                }
                None
            }))]);
            thread::sleep(self.pause(readings));
            thread::park_timeout(IDLE_PAUSE);
        }
    }

    fn pause(&self, Readings { memory, disk_free }: Readings) -> Duration {
        let pairs = [self.memory_limit.zip(memory), disk_free.zip(self.disk_free_limit)];
        let headroom = pairs.into_iter().flatten().map(|(more, less)| more.checked_sub(less)).min().flatten();
        headroom.map_or(ALARM_PAUSE, |bytes| {
            Duration::from_micros(bytes / FASTEST_GROWTH).clamp(SHORTEST_PAUSE, ALARM_PAUSE)
        })
    }
}

impl RunningSampler {
    /// The figures may be changing. This costs a system call only if the thread is idle.
    pub fn stir(&self) {
        self.thread.unpark();
    }
}
