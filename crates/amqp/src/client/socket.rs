//! The task that reads and writes a connection's stream.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::state::Shared;
use super::{Error, Io};
use crate::frame::{self, Frame};

const READ_BYTES: usize = 256 << 10;
/// Far above `frame_max`, because a broker adds headers to a dead letter without looking at their size.
const FRAME_BYTES: u32 = 1 << 30;
/// How long the broker gets to answer `connection.close`. One that has blocked the connection never does.
const FAREWELL: Duration = Duration::from_secs(3);

/// Tells the handles that the task is gone, also when its runtime drops it.
struct Finish(Arc<Shared>);

impl Drop for Finish {
    fn drop(&mut self) {
        self.0.lock().end(Error::Lost("the process is stopping".into()));
        self.0.finished.send_replace(true);
    }
}

pub fn spawn(io: Box<dyn Io>, input: BytesMut, shared: Arc<Shared>) {
    let finish = Finish(shared);
    tokio::spawn(async move {
        let (shared, (reader, writer)) = (&*finish.0, tokio::io::split(io));
        let mut ended = shared.lock().ended.subscribe();
        let farewell = async {
            ended.wait_for(Option::is_some).await.ok();
            sleep(FAREWELL).await;
        };
        // Reading comes first: when both fail, it has the broker's reason.
        let outcome = tokio::select! {
            biased;
            outcome = read(reader, input, shared) => outcome,
            outcome = write(writer, shared) => outcome,
            () = farewell => Ok(()),
        };
        if let Err(error) = outcome {
            shared.lock().end(error);
        }
    });
}

async fn read(mut reader: impl AsyncRead + Unpin, mut input: BytesMut, shared: &Shared) -> Result<(), Error> {
    let silence = shared.terms.heartbeat * 2;
    loop {
        let mut whole = 0;
        while let Some(frame) = Frame::parse(&input[whole..], FRAME_BYTES)? {
            whole += frame.size();
        }
        let frames = input.split_to(whole).freeze();
        shared.lock().handle_frames(&frames)?;
        drop(frames);
        // Lets the writer send acks and heartbeats, however fast deliveries come.
        tokio::task::yield_now().await;

        room(shared).await;
        if input.capacity() - input.len() < READ_BYTES / 16 {
            input.reserve(READ_BYTES);
        }
        // Only time spent listening counts as the broker's silence.
        let silent = |_| Error::Lost(format!("the broker has sent no heartbeat for {} s", silence.as_secs()));
        if timeout(silence, reader.read_buf(&mut input)).await.map_err(silent)?? == 0 {
            return Err(Error::hung_up());
        }
    }
}

async fn room(shared: &Shared) {
    // A message that has been charged is read to its end, or its bytes could never be freed.
    let budget =
        Some(shared.lock()).filter(|state| !state.is_receiving_charged()).and_then(|state| state.budget.clone());
    if let Some(budget) = budget {
        budget.room().await;
        shared.lock().charge_incoming(&budget);
    }
    poll_fn(|context| {
        let mut state = shared.lock();
        if state.has_room() {
            return Poll::Ready(());
        }
        state.reader = Some(context.waker().clone());
        Poll::Pending
    })
    .await;
}

async fn write(mut writer: impl AsyncWrite + Unpin, shared: &Shared) -> Result<(), Error> {
    let mut bytes = Vec::new();
    loop {
        let waiting = poll_fn(|context| {
            let output = &mut shared.lock().output;
            if output.bytes.is_empty() && !output.is_last {
                output.writer = Some(context.waker().clone());
                return Poll::Pending;
            }
            std::mem::swap(&mut bytes, &mut output.bytes);
            Poll::Ready(output.is_last)
        });
        let is_last = timeout(shared.terms.heartbeat / 2, waiting).await.unwrap_or_else(|_| {
            frame::write_heartbeat(&mut bytes);
            false
        });
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        if is_last {
            return Ok(writer.shutdown().await?);
        }
        bytes.clear();
        bytes.shrink_to(4 * READ_BYTES);
    }
}
