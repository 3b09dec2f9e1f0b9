//! Tokens for scripts.

use axum::Json;
use restante_desk::{CreatedToken, NewToken, Page, Token};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::{Body, Path};
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(revoke_token))
}

/// Those that have not expired: everyone's for an administrator, else the caller's own.
#[utoipa::path(get, path = "/tokens", tag = "tokens", responses((status = OK, description = "All of them", body = Page<Token>)))]
async fn list_tokens(SignedIn { desk, caller }: SignedIn) -> Reply<Page<Token>> {
    Ok(Json(Page::whole(desk.tokens.list(&caller).await?)))
}

/// Makes a token that has the caller's rights within its scope. A token cannot make another.
#[utoipa::path(post, path = "/tokens", tag = "tokens", request_body = NewToken,
    responses((status = OK, description = "The token, with its secret", body = CreatedToken)))]
async fn create_token(SignedIn { desk, caller }: SignedIn, Body(request): Body<NewToken>) -> Reply<CreatedToken> {
    Ok(Json(desk.tokens.create(&caller, request).await?))
}

/// Ends a token at once, and stops its replays.
#[utoipa::path(delete, path = "/tokens/{name}", tag = "tokens", params(("name" = String, Path)),
    responses((status = OK, description = "The token as it was", body = Token)))]
async fn revoke_token(SignedIn { desk, caller }: SignedIn, Path(name): Path<String>) -> Reply<Token> {
    Ok(Json(desk.tokens.revoke(&caller, &name).await?))
}
