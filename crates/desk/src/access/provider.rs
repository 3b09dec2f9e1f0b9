//! Calling the OpenID Connect provider, and caching its description and its keys.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openidconnect::core::CoreProviderMetadata;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse, IssuerUrl};
use restante_analysis::oidc::Oidc;
use restante_input::address::is_loopback;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::link::{TlsFiles, off_thread};
use crate::{Error, Result};

/// After this long, a key that the provider has withdrawn is no longer accepted.
const KEYS_AGE: Duration = Duration::from_mins(5);
/// Between two fetches for signatures that no known key fits, which anyone can send.
const REFETCH_PAUSE: Duration = Duration::from_secs(5);
/// After a failure, with no keys to go on with, and with some.
const FAILURE_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
const REPLY_TIME: Duration = Duration::from_secs(10);
const REPLY_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Provider(Mutex<Option<Cache>>);

struct Cache {
    settings: Oidc,
    found: Option<Arc<Found>>,
    fresh_until: Instant,
    next_refetch: Instant,
}

pub struct Found {
    pub http: Http,
    pub metadata: CoreProviderMetadata,
}

/// Why keys are wanted.
#[derive(Clone, Copy)]
pub enum Need {
    Any,
    /// None fits a token that a caller has sent.
    Newer,
    /// None fits a token that the provider itself has just sent.
    Newest,
}

pub struct Http(reqwest::Client);

impl Provider {
    /// While the provider is away, what it said last holds.
    pub async fn get(&self, settings: &Oidc, need: Need) -> Result<Arc<Found>> {
        let (mut cache, now) = (self.0.lock().await, Instant::now());
        cache.take_if(|cache| cache.settings != *settings);
        let cache = cache.get_or_insert_with(|| Cache {
            settings: settings.clone(),
            found: None,
            fresh_until: now,
            next_refetch: now,
        });
        let is_due = match need {
            Need::Any => now >= cache.fresh_until,
            Need::Newer => now >= cache.next_refetch,
            Need::Newest => true,
        };
        if is_due {
            // Set before the wait too, in case the request is abandoned.
            let pause = |cache: &mut Cache| {
                if matches!(need, Need::Newer) {
                    cache.next_refetch = Instant::now() + REFETCH_PAUSE;
                }
            };
            pause(cache);
            let holds = match discover(settings).await {
                Ok(found) => {
                    cache.found = Some(Arc::new(found));
                    KEYS_AGE
                }
                Err(why) => {
                    tracing::warn!("cannot use the OpenID Connect provider {}: {why:?}", settings.issuer);
                    FAILURE_PAUSES[usize::from(cache.found.is_some())]
                }
            };
            pause(cache);
            cache.fresh_until = Instant::now() + holds;
        }
        cache.found.clone().ok_or_else(away)
    }
}

pub fn away() -> Error {
    Error::Unavailable("the sign-in provider cannot be used just now; Restante's log says why".into())
}

/// With its causes.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)).join(": ")
}

async fn discover(settings: &Oidc) -> std::result::Result<Found, String> {
    let issuer = IssuerUrl::new(settings.issuer.clone()).map_err(|error| error.to_string())?;
    let (files, has_tls) =
        (TlsFiles { ca: settings.ca.clone(), ..TlsFiles::default() }, issuer.url().scheme() == "https");
    let tls = off_thread(move || files.load(has_tls)).await.map_err(|error| error.to_string())?;
    // A redirect would hand the client's secret to another server.
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(REPLY_TIME);
    client = client.tls_backend_preconfigured(tls).https_only(has_tls).pool_max_idle_per_host(0);
    if issuer.url().host_str().is_some_and(is_loopback) {
        client = client.no_proxy();
    }
    let client = client.user_agent(concat!("restante/", env!("CARGO_PKG_VERSION"))).build();
    let http = Http(client.map_err(|error| explain(&error))?);
    let metadata = CoreProviderMetadata::discover_async(issuer, &http).await.map_err(|error| explain(&error))?;
    Ok(Found { http, metadata })
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let failed = |error: reqwest::Error| io::Error::other(explain(&error));
        async move {
            let mut reply = self.0.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
            if reply.status().is_server_error() {
                return Err(io::Error::other(format!("it answered {}", reply.status())));
            }
            let mut response = HttpResponse::new(Vec::new());
            (*response.status_mut(), *response.headers_mut()) = (reply.status(), reply.headers().clone());
            while let Some(chunk) = reply.chunk().await.map_err(failed)? {
                response.body_mut().extend_from_slice(&chunk);
                if response.body().len() > REPLY_BYTES {
                    return Err(io::Error::other("its answer is larger than 1 MiB"));
                }
            }
            Ok(response)
        }
        .boxed()
    }
}
