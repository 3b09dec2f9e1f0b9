//! The desk's link to the broker in the same process. It needs no listener, so it works whichever are configured.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::ConnectInfo;
use bytes::Bytes;
use restante_amqp::client::Io;
use restante_broker::DESK_USER;
use restante_desk::jobs::backup::BROKER_DIRECTORY;
use restante_desk::link::{Broker, Credentials, Cut, Files, Link, ListedFile, REPLY_BYTES};
use restante_input::visitor::Visitor;
use restante_server::{Handle, Stopped};
use restante_store::SnapshotDisk;
use restante_web::BrokerMetrics;
use tokio::net::UnixStream;
use tower::ServiceExt;

/// The ledger takes no change meanwhile.
const SYNC_WAIT: Duration = Duration::from_secs(1);

struct BuiltIn {
    broker: Handle,
    management: Router,
    files: SnapshotDisk,
}

/// Opens the desk's account with a new password, which never leaves the process.
pub async fn link(broker: Handle, management: Router, files: SnapshotDisk) -> Result<Broker, Stopped> {
    let password = broker.write(|broker| broker.open_desk_account()).await?;
    Ok(Broker::new(BuiltIn { broker, management, files }, Credentials { user: DESK_USER.into(), password }))
}

pub fn metrics(handle: Handle) -> BrokerMetrics {
    Box::new(move || {
        let handle = handle.clone();
        Box::pin(async move { handle.metrics().await.ok().map(|metrics| Box::new(metrics) as _) })
    })
}

#[async_trait]
impl Link for BuiltIn {
    async fn dial(&self) -> io::Result<Box<dyn Io>> {
        Ok(Box::new(UnixStream::from_std(self.broker.connect()?)?))
    }

    async fn http(&self, request: http::Request<Bytes>) -> io::Result<http::Response<Bytes>> {
        let mut request = request.map(Body::from);
        // The desk has checked where `guest` comes from.
        request.extensions_mut().insert(Visitor::Local);
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))));
        let Ok(response) = self.management.clone().oneshot(request).await;
        let (head, body) = response.into_parts();
        Ok(http::Response::from_parts(head, to_bytes(body, REPLY_BYTES).await.map_err(io::Error::other)?))
    }

    fn revision(&self) -> Option<u64> {
        Some(self.broker.revision())
    }

    fn describe(&self) -> String {
        "the built-in broker".into()
    }

    async fn cut(&self) -> io::Result<Option<Cut>> {
        // What was confirmed is in the files already. This adds the acknowledgements so far, which saves repeats.
        tokio::time::timeout(SYNC_WAIT, self.broker.write(|_| ())).await.ok();
        let files = self.files.clone();
        let cut = tokio::task::spawn_blocking(move || files.cut()).await?.map_err(io::Error::other)?;
        Ok(Some(Box::new(move || {
            let mut snapshot = cut.into_snapshot().map_err(io::Error::other)?;
            let listed = |(name, bytes)| ListedFile { path: format!("{BROKER_DIRECTORY}/{name}"), bytes };
            let files = snapshot.files().map(listed).collect();
            let readers = std::iter::from_fn(move || snapshot.next_file().transpose());
            Ok(Files(files, Box::new(readers.map(|file| Ok(Box::new(file.map_err(io::Error::other)?) as _)))))
        })))
    }
}
