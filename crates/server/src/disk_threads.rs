//! A thread for each of the store's workers.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use restante_store::{ColdRequest, JournalRequest, ReadRequest, Request, Workers};

use crate::handle::{Event, Handle};
use crate::usage_sampler::{RunningSampler, UsageSampler};

/// A mass release asks for thousands of small reads, and waking the core for each would cost more than the read.
const READS_PER_WAKE: usize = 16;

pub struct DiskThreads {
    journal: Sender<JournalRequest>,
    cold: Sender<ColdRequest>,
    reader: Sender<ReadRequest>,
    threads: Vec<JoinHandle<()>>,
    sampler: RunningSampler,
}

impl DiskThreads {
    pub fn start(
        Workers { mut journal, mut cold, mut reader }: Workers,
        sampler: UsageSampler,
        handle: &Handle,
    ) -> io::Result<Self> {
        let mut threads = Vec::new();
        Ok(Self {
            // Whatever has arrived during one sync is the next batch.
            journal: spawn("journal", handle, &mut threads, move |first, waiting, handle| {
                let batch: Vec<_> = std::iter::once(first).chain(waiting.try_iter()).collect();
                handle.send(journal.execute(batch).into_iter().map(Event::Completion));
            })?,
            cold: spawn("cold-writer", handle, &mut threads, move |request, _, handle| {
                handle.send([Event::Completion(cold.execute(request))]);
            })?,
            reader: spawn("cold-reader", handle, &mut threads, move |first, waiting, handle| {
                let requests = std::iter::once(first).chain(waiting.try_iter().take(READS_PER_WAKE));
                handle.send(requests.map(|request| Event::Completion(reader.execute(request))));
            })?,
            threads,
            sampler: sampler.start(handle.clone())?,
        })
    }

    pub fn submit(&self, request: Request) {
        self.sampler.stir();
        let is_sent = match request {
            Request::Journal(request) => self.journal.send(request).is_ok(),
            Request::Cold(request) => self.cold.send(request).is_ok(),
            Request::Read(request) => self.reader.send(request).is_ok(),
        };
        assert!(is_sent, "a disk thread has ended");
    }

    /// Waits for the requests that were submitted, so that the directory is free afterwards.
    pub fn finish(self) {
        drop((self.journal, self.cold, self.reader));
        for thread in self.threads {
            thread.join().ok();
        }
    }
}

fn spawn<R: Send + 'static>(
    name: &str,
    handle: &Handle,
    threads: &mut Vec<JoinHandle<()>>,
    mut work: impl FnMut(R, &Receiver<R>, &Handle) + Send + 'static,
) -> io::Result<Sender<R>> {
    let ((sender, requests), handle) = (mpsc::channel(), handle.clone());
    let serve = move || requests.iter().for_each(|request| work(request, &requests, &handle));
    threads.push(thread::Builder::new().name(name.into()).spawn(serve)?);
    Ok(sender)
}
