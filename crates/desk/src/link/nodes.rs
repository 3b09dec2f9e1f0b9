//! Choosing among the nodes of a cluster.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use restante_amqp::client::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::address::Node;

/// One node is used until it fails, and then the next.
pub struct Nodes {
    nodes: Vec<Node>,
    current: AtomicUsize,
}

impl Nodes {
    pub fn new(nodes: Vec<Node>) -> Arc<Self> {
        Arc::new(Self { nodes, current: AtomicUsize::new(0) })
    }

    /// Each node once, with its index, beginning with the current one.
    pub fn in_turn(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().cycle().skip(self.current.load(Ordering::Relaxed)).take(self.nodes.len())
    }

    /// Many may see one node fail, and only the first moves on.
    pub fn pass_over(&self, index: usize) {
        let next = (index + 1) % self.nodes.len();
        self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed).ok();
    }
}

/// Passes over its node if it is dropped before any answer has come. A frozen node, or a proxy before a dead one,
/// still accepts connections.
pub struct OnTrial<T> {
    inner: T,
    unproven: Option<(Arc<Nodes>, usize)>,
}

impl<T> OnTrial<T> {
    pub fn new(inner: T, nodes: &Arc<Nodes>, index: usize) -> Self {
        Self { inner, unproven: Some((nodes.clone(), index)) }
    }

    pub fn answered(&mut self) {
        self.unproven = None;
    }
}

impl<T> Drop for OnTrial<T> {
    fn drop(&mut self) {
        if let Some((nodes, index)) = &self.unproven {
            nodes.pass_over(*index);
        }
    }
}

impl<T: Io> AsyncRead for OnTrial<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.inner).poll_read(context, buffer);
        if !buffer.filled().is_empty() {
            self.answered();
        }
        outcome
    }
}

impl<T: Io> AsyncWrite for OnTrial<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
