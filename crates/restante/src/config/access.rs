//! `[oidc]` and `[[role]]`.

use restante_analysis::oidc::Oidc;
use restante_analysis::role::{Role, Scope};
use restante_desk::Glob;
use restante_desk::link::TlsFiles;
use restante_input::address;
use url::Url;

use super::Sources;
use crate::values;

const ISSUER: &str = "oidc.issuer";
const CLIENT_ID: &str = "oidc.client_id";
const SECRET: &str = "oidc.client_secret";
const CA: &str = "oidc.ca";

pub fn oidc(sources: &mut Sources) -> Option<Oidc> {
    let (issuer, client_id) = (sources.get(ISSUER, issuer), sources.get(CLIENT_ID, values::name));
    let client_secret = sources.secret_or_file(SECRET, secret);
    let groups_claim = sources.get("oidc.groups_claim", values::name).unwrap_or_else(|| "groups".into());
    let (user_claim, scopes) =
        (sources.get("oidc.user_claim", values::name), sources.list("oidc.scopes", values::name));
    let ca = sources.path(CA);
    let has_tls = issuer.as_ref().is_none_or(|issuer| issuer.starts_with("https:"));
    if ca.is_some() && !has_tls {
        sources.reject(CA, "it is only for an issuer that begins with https://");
    } else if ca.is_some()
        && let Err(error) = (TlsFiles { ca: ca.clone(), ..TlsFiles::default() }).load(true)
    {
        sources.reject(CA, &error.to_string());
    }
    let given = sources.keys_that_are_set().find(|key| key.starts_with("oidc.")).map(String::from);
    if let Some((given, missing)) = given.zip([ISSUER, CLIENT_ID].into_iter().find(|key| sources.origin(key).is_none()))
    {
        sources.reject(&given, &format!("also set {missing}"));
    }
    Some(Oidc { issuer: issuer?, client_id: client_id?, client_secret, groups_claim, user_claim, scopes, ca })
}

fn issuer(text: &str) -> Result<String, String> {
    let is_fit = |url: Url| {
        let is_local = url.scheme() == "http" && url.host_str().is_some_and(address::is_loopback);
        (url.scheme() == "https" || is_local) && url.query().or(url.fragment()).or(url.password()).is_none()
    };
    let advice = "write the provider's issuer, such as \"https://login.example\"; http:// is only for loopback";
    text.trim().parse().is_ok_and(is_fit).then(|| text.trim().into()).ok_or_else(|| advice.into())
}

fn secret(text: &str) -> Result<String, String> {
    let is_fit = (1..=4096).contains(&text.len()) && !text.contains(char::is_control);
    is_fit.then(|| text.into()).ok_or_else(|| "a client's secret is one line of 1 to 4096 bytes".into())
}

pub fn roles(sources: &mut Sources) -> Vec<Role> {
    sources.each("role", |table| {
        let groups = table.list("groups", values::name).unwrap_or_default();
        let users = table.list("users", values::name).unwrap_or_default();
        if groups.is_empty() && users.is_empty() {
            table.object("groups", "say whose role it is, with `groups` or `users`");
        }
        let can = table.require("can", str::parse);
        let vhost = table.get("vhost", values::glob).unwrap_or_else(|| Glob::new("*"));
        let queues = table.list("queues", values::glob).unwrap_or_else(|| vec![Glob::new("*")]);
        if queues.is_empty() {
            table.object("queues", "name a queue or a pattern, or leave the key out for all queues");
        }
        Some(Role { groups, users, scope: Scope { can: can?, vhost, queues } })
    })
}
