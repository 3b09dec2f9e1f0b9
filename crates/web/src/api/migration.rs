//! Moving everything to RabbitMQ. Only for administrators.

use axum::Json;
use restante_desk::jobs::migration::{Migration, MigrationPlan, NewMigration};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::Body;
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(plan_migration)).routes(routes!(start_migration, show_migration, stop_migration))
}

/// What a migration would move, and what RabbitMQ will do differently.
#[utoipa::path(post, path = "/migration/plan", tag = "migration", request_body = NewMigration,
    responses((status = OK, description = "The plan", body = MigrationPlan)))]
async fn plan_migration(
    SignedIn { desk, caller }: SignedIn,
    Body(request): Body<NewMigration>,
) -> Reply<MigrationPlan> {
    Ok(Json(desk.migrations.plan(&caller, &request).await?))
}

/// Starts a migration, or joins the same one if it is running.
#[utoipa::path(post, path = "/migration", tag = "migration", request_body = NewMigration,
    responses((status = OK, description = "It is running", body = Migration)))]
async fn start_migration(SignedIn { desk, caller }: SignedIn, Body(request): Body<NewMigration>) -> Reply<Migration> {
    Ok(Json(desk.migrations.start(&caller, &request).await?))
}

/// The latest migration since this process started.
#[utoipa::path(get, path = "/migration", tag = "migration", responses((status = OK, description = "Its progress", body = Migration)))]
async fn show_migration(SignedIn { desk, caller }: SignedIn) -> Reply<Migration> {
    Ok(Json(desk.migrations.latest(&caller)?))
}

/// Stops it after the batch that it is moving.
#[utoipa::path(delete, path = "/migration", tag = "migration", responses((status = OK, description = "Its progress", body = Migration)))]
async fn stop_migration(SignedIn { desk, caller }: SignedIn) -> Reply<Migration> {
    Ok(Json(desk.migrations.stop(&caller)?))
}
