//! `/api/v1`. Each route is described where it is handled, and `openapi.json` is made from that.

mod alerts;
mod backup;
mod causes;
mod control;
mod doctor;
mod failure;
mod files;
mod input;
mod letters;
mod migration;
mod queues;
mod replays;
mod scheduled;
mod signed_in;
mod status;
mod tokens;

use std::sync::OnceLock;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder, Server};
use utoipa_axum::router::OpenApiRouter;

pub use self::failure::Failure;
use self::failure::FailureBody;
pub use self::files::letters_file;
pub use self::signed_in::SignedIn;
use crate::{Site, public_path};

pub const PREFIX: &str = "/api/v1";

type Routes = OpenApiRouter<Site>;

fn routes() -> Routes {
    let parts = [
        status::routes(),
        control::routes(),
        doctor::routes(),
        letters::routes(),
        causes::routes(),
        files::routes(),
        queues::routes(),
        migration::routes(),
        backup::routes(),
        replays::routes(),
        alerts::routes(),
        scheduled::routes(),
        tokens::routes(),
    ];
    parts.into_iter().fold(OpenApiRouter::with_openapi(Description::openapi()), Routes::merge)
}

pub fn router() -> Router<Site> {
    Router::from(routes())
        .route("/openapi.json", get(describe))
        .fallback(async |State(site): State<Site>| {
            let path = public_path::of(&site.desk);
            Failure::new(StatusCode::NOT_FOUND, format!("there is no such route; see {path}{PREFIX}/openapi.json"))
        })
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method")
        })
        .layer(map_response(never_rendered_or_stored))
}

/// Replies hold users' messages.
async fn never_rendered_or_stored(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Restante", description = "Dead letters and scheduled messages. Each call acts with its caller's rights."),
    security(("account" = []), ("token" = [])),
    components(schemas(FailureBody))
)]
struct Description;

async fn describe(State(site): State<Site>) -> Json<utoipa::openapi::OpenApi> {
    let mut description = description().clone();
    description.servers = Some(vec![Server::new(public_path::of(&site.desk) + PREFIX)]);
    Json(description)
}

fn description() -> &'static utoipa::openapi::OpenApi {
    static DESCRIPTION: OnceLock<utoipa::openapi::OpenApi> = OnceLock::new();
    DESCRIPTION.get_or_init(|| {
        let mut description = routes().into_openapi();
        let components = description.components.get_or_insert_default();
        components.add_security_scheme("account", SecurityScheme::Http(Http::new(HttpAuthScheme::Basic)));
        components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        let body = ContentBuilder::new().schema(Some(Ref::from_schema_name("FailureBody"))).build();
        let failure = ResponseBuilder::new().description("A failure").content("application/json", body).build();
        for path in description.paths.paths.values_mut() {
            for operation in
                [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete].into_iter().flatten()
            {
                operation.responses.responses.insert("default".into(), failure.clone().into());
            }
        }
        description
    })
}
