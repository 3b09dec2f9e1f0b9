//! Sign-in by OpenID Connect: the authorisation code flow with PKCE, and the provider's tokens as bearer tokens.
//!
//! A flow's state, nonce and verifier are derived from one secret, which only the browser keeps. So any desk can finish it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreIdToken, CoreIdTokenVerifier,
    CoreJwsSigningAlgorithm as Algorithm,
};
use openidconnect::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, JsonWebTokenType, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, TokenResponse,
};
use restante_analysis::oidc::Oidc;
use serde_json::{Map, Value};
use url::Url;

use super::person::{Member, Person};
use super::provider::{Found, Need, Provider, away, explain};
use super::{Caller, secret};
use crate::{Current, Error, Result, Settings};

/// None that a shared secret could sign.
const ALGORITHMS: [Algorithm; 9] = [
    Algorithm::RsaSsaPkcs1V15Sha256,
    Algorithm::RsaSsaPkcs1V15Sha384,
    Algorithm::RsaSsaPkcs1V15Sha512,
    Algorithm::RsaSsaPssSha256,
    Algorithm::RsaSsaPssSha384,
    Algorithm::RsaSsaPssSha512,
    Algorithm::EcdsaP256Sha256,
    Algorithm::EcdsaP384Sha384,
    Algorithm::EdDsa,
];
/// How far the provider's clock may be ahead.
const LEEWAY_SECONDS: f64 = 60.0;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;
type Claims = Map<String, Value>;

pub struct SingleSignOn {
    settings: Current<Settings>,
    provider: Provider,
}

/// One attempt to sign in.
pub struct Flow {
    pub secret: String,
}

impl Flow {
    pub fn new() -> Result<Self> {
        Ok(Self { secret: secret::random()? })
    }

    /// The provider sends it back with the browser.
    pub fn state(&self) -> String {
        secret::derive(&self.secret, "state")
    }

    fn nonce(&self) -> String {
        secret::derive(&self.secret, "nonce")
    }

    fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(secret::derive(&self.secret, "verifier"))
    }
}

impl SingleSignOn {
    pub(crate) fn new(settings: Current<Settings>) -> Self {
        Self { settings, provider: Provider::default() }
    }

    /// Where to send the browser. The provider sends it on to `callback`.
    pub async fn begin(&self, flow: &Flow, callback: Url) -> Result<Url> {
        let oidc = self.configured()?;
        let found = self.provider.get(&oidc, Need::Any).await?;
        // A provider may refuse a scope that it does not know.
        let is_offered = |scope: &String| match found.metadata.scopes_supported() {
            Some(offered) => offered.iter().any(|it| it.as_str() == scope),
            None => *scope != oidc.groups_claim,
        };
        let usual = ["profile".into(), "email".into(), oidc.groups_claim.clone()].into_iter().filter(is_offered);
        let scopes = oidc.scopes.clone().unwrap_or_else(|| usual.collect());
        let (state, nonce, client) =
            (CsrfToken::new(flow.state()), Nonce::new(flow.nonce()), client(&oidc, &found, callback));
        let request = client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
        let request = request.add_scopes(scopes.into_iter().filter(|scope| scope != "openid").map(Scope::new));
        Ok(request.set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&flow.verifier())).url().0)
    }

    /// The caller may have no role.
    pub async fn finish(&self, flow: &Flow, callback: Url, code: &str) -> Result<Caller> {
        let oidc = self.configured()?;
        let found = self.provider.get(&oidc, Need::Any).await?;
        let client = client(&oidc, &found, callback);
        let request = client.exchange_code(AuthorizationCode::new(code.into())).map_err(|error| failed(&error))?;
        let answer = request.set_pkce_verifier(flow.verifier()).request_async(&found.http).await;
        let answer = answer.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                Error::Unauthorized(format!("the provider refused to finish the sign-in: {}", refusal.error()))
            }
            RequestTokenError::Parse(..) => refused("it cannot be read"),
            error => failed(&error),
        })?;
        let token = answer.id_token().ok_or_else(|| refused("it is missing"))?;
        let mut claims = self.verify(&oidc, token, Need::Newest).await?;
        if text(&claims, "nonce") != Some(flow.nonce().as_str()) {
            return Err(refused("it is from another sign-in"));
        }
        if text(&claims, "azp").is_some_and(|party| party != oidc.client_id) {
            return Err(refused("it was issued to another client"));
        }
        // Many providers keep the ID token small, and tell the rest only when asked.
        if oidc.user_claim.iter().chain([&oidc.groups_claim]).any(|name| claim(&claims, name).is_none()) {
            let more = user_info(&found, answer.access_token().secret()).await?;
            claims =
                more.filter(|more| more.get("sub") == claims.get("sub")).into_iter().flatten().chain(claims).collect();
        }
        Ok(self.caller(&oidc, &claims))
    }

    /// Whoever presents this JWT to the API.
    pub async fn check(&self, token: &str) -> Result<Caller> {
        let unknown = || Error::Unauthorized("the token is not this process's, and none that the desk knows".into());
        let (oidc, token) = self.configured().ok().zip(token.parse::<CoreIdToken>().ok()).ok_or_else(unknown)?;
        let caller = self.caller(&oidc, &self.verify(&oidc, &token, Need::Newer).await?);
        caller.require_rights().map(|()| caller)
    }

    fn configured(&self) -> Result<Oidc> {
        self.settings
            .get()
            .oidc
            .clone()
            .ok_or_else(|| Error::NotFound("this desk has no [oidc] to sign in with".into()))
    }

    async fn verify(&self, oidc: &Oidc, token: &CoreIdToken, other_keys: Need) -> Result<Claims> {
        let mut outcome = verify_with(oidc, &*self.provider.get(oidc, Need::Any).await?, token);
        if matches!(outcome, Err(ClaimsVerificationError::SignatureVerification(_))) {
            outcome = verify_with(oidc, &*self.provider.get(oidc, other_keys).await?, token);
        }
        outcome.map_err(|error| refused(&explain(&error)))?;
        let payload = token.to_string().split('.').nth(1).and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
        let claims = payload.and_then(|json| serde_json::from_slice::<Claims>(&json).ok());
        let claims = claims.ok_or_else(|| refused("it cannot be read"))?;
        if claims.get("nbf").and_then(Value::as_f64) > Some(Timestamp::now().as_second() as f64 + LEEWAY_SECONDS) {
            return Err(refused("it is not valid yet"));
        }
        Ok(claims)
    }

    fn caller(&self, oidc: &Oidc, claims: &Claims) -> Caller {
        let subject = text(claims, "sub").unwrap_or_default();
        let is_verified = claims.get("email_verified").is_some_and(|it| *it == true || *it == "true");
        let (chosen, email) = (oidc.user_claim.as_ref().and_then(|name| text(claims, name)), text(claims, "email"));
        // At many providers people choose their own user name, so it is only shown, and no role goes by it.
        let name = chosen.or(text(claims, "preferred_username")).or(email).unwrap_or(subject).into();
        let known_as =
            [Some(subject), chosen, email.filter(|_| is_verified)].into_iter().flatten().map(Into::into).collect();
        let groups = match claim(claims, &oidc.groups_claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).map(Into::into).collect(),
            group => group.and_then(Value::as_str).map(Into::into).into_iter().collect(),
        };
        let member = Member { issuer: oidc.issuer.clone(), subject: subject.into(), name, known_as, groups };
        Caller::new(Arc::new(Person::Member(member)), &self.settings.get())
    }
}

fn client(oidc: &Oidc, Found { metadata, .. }: &Found, callback: Url) -> Client {
    let methods = metadata.token_endpoint_auth_methods_supported();
    let takes_basic = methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
    let (id, secret) = (ClientId::new(oidc.client_id.clone()), oidc.client_secret.clone().map(ClientSecret::new));
    CoreClient::from_provider_metadata(metadata.clone(), id, secret)
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(RedirectUrl::from_url(callback))
}

/// Checks the signature, the issuer, the audience and the expiry.
fn verify_with(oidc: &Oidc, found: &Found, token: &CoreIdToken) -> std::result::Result<(), ClaimsVerificationError> {
    let (id, metadata) = (ClientId::new(oidc.client_id.clone()), &found.metadata);
    let types = ["JWT", "JOSE", "at+jwt"].into_iter().flat_map(|name| JsonWebTokenType::new(name.into()).normalize());
    let verifier = CoreIdTokenVerifier::new_public_client(id, metadata.issuer().clone(), metadata.jwks().clone())
        .set_allowed_algs(ALGORITHMS)
        .set_allowed_jose_types(types)
        .set_other_audience_verifier_fn(|_| true);
    token.claims(&verifier, |_: Option<&Nonce>| Ok(())).map(drop)
}

/// `None` if the provider has no more to tell.
async fn user_info(Found { http, metadata }: &Found, access_token: &str) -> Result<Option<Claims>> {
    let Some(url) = metadata.userinfo_endpoint() else { return Ok(None) };
    let request =
        http::Request::get(url.as_str()).header(http::header::AUTHORIZATION, format!("Bearer {access_token}"));
    let request = request.body(Vec::new()).map_err(|error| failed(&error))?;
    let reply = http.call(request).await.map_err(|error| failed(&error))?;
    Ok(serde_json::from_slice(reply.body()).ok().filter(|_| reply.status().is_success()))
}

/// By its name, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let inner = || name.split_once('.').and_then(|(outer, rest)| claim(claims.get(outer)?.as_object()?, rest));
    claims.get(name).or_else(inner)
}

fn text<'a>(claims: &'a Claims, name: &str) -> Option<&'a str> {
    claim(claims, name)?.as_str().filter(|text| !text.is_empty())
}

fn refused(why: &str) -> Error {
    Error::Unauthorized(format!("the provider's token is not accepted: {why}"))
}

fn failed(error: &(dyn std::error::Error + 'static)) -> Error {
    tracing::warn!("a sign-in at the OpenID Connect provider failed: {:?}", explain(error));
    away()
}
