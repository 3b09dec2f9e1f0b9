//! The URLs of brokers, ledgers, desks and receivers.
//!
//! The `url` crate reads them. This adds the two things that people write and it does not take: several hosts, and a
//! password that is not percent-encoded.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};
use url::{ParseError, Position, Url, form_urlencoded};

/// What is encoded in a segment of a path, or in a value of a query.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Each of these ends a URL's host.
const AFTER_HOST: [char; 3] = ['/', '?', '#'];

/// It never quotes the URL, any part of which may be a misplaced password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadUrl(pub String);

impl BadUrl {
    /// For a fault that a character left unencoded may have caused.
    pub fn with_advice(fault: &str) -> Self {
        Self(format!("{fault}; within a part, write @ as %40, / as %2F, : as %3A, ? as %3F, # as %23 and % as %25"))
    }

    fn unclear() -> Self {
        Self::with_advice("it is not clear where the URL's password ends and its host begins")
    }

    fn bad_port() -> Self {
        Self::with_advice("the URL's port is not a number from 1 to 65535, or its @host is missing")
    }

    pub fn bad_host() -> Self {
        Self("the URL's host must be a name, an IPv4 address, or an IPv6 address in [brackets]".into())
    }
}

/// `scheme://[user[:password]@]host[:port][,host[:port]]...[/path][?query]`, or several of them with commas between.
pub struct Address {
    /// The user and the password, decoded.
    pub account: Option<(String, String)>,
    /// One for each host, without the account. There is at least one, and all have the same path and query.
    pub urls: Vec<Url>,
}

impl Address {
    pub fn parse(text: &str, schemes: [&str; 2]) -> Result<Self, BadUrl> {
        let differ = || BadUrl("the URLs name nodes of one cluster, so only their hosts and ports may differ".into());
        let (mut account, mut ending, mut hosts) = (None, "", Vec::new());
        for url in split_list(text, schemes) {
            let (scheme, rest) = split_scheme(url, schemes)?;
            let (its_account, rest) = split_account(rest)?;
            let (its_hosts, its_ending) = rest.split_at(rest.find(AFTER_HOST).unwrap_or(rest.len()));
            if its_account.is_some_and(|its| *account.get_or_insert(its) != its) {
                return Err(differ());
            }
            // One may leave out the end of what another says: its query, or its path too.
            let [short, long] =
                if its_ending.len() < ending.len() { [its_ending, ending] } else { [ending, its_ending] };
            if short.len() > 1 && !long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || rest.starts_with('?'))
            {
                return Err(differ());
            }
            ending = long;
            hosts.extend(its_hosts.split(',').map(|host| (scheme, host.trim())));
        }
        let read = |(scheme, host): (&str, &str)| {
            let url = read_url(&format!("{scheme}://{host}{ending}"))?;
            // In `http:///path` it would take the path for the host.
            if (host.is_empty() && url.has_host()) || host.contains('\\') { Err(BadUrl::bad_host()) } else { Ok(url) }
        };
        let account = account.map(|account| account.split_once(':').unwrap_or((account, "")));
        Ok(Self {
            account: account.map(|(user, password)| Ok((decode(user)?, decode(password)?))).transpose()?,
            urls: hosts.into_iter().map(read).collect::<Result<_, _>>()?,
        })
    }
}

/// A URL that another service has handed out, such as a webhook's. It may have an `@` in its path or its query, unless
/// what precedes that could be an account.
pub fn endpoint(text: &str, schemes: [&str; 2]) -> Result<Url, BadUrl> {
    split_scheme(text, schemes)?;
    let url = read_url(text.trim())?;
    let host = url.host_str().ok_or_else(BadUrl::bad_host)?;
    let has_account = !url.username().is_empty() || url.password().is_some();
    let may_be_account = url.port().is_some() && !host.contains(['.', ':']) && !is_loopback(host);
    if (has_account || may_be_account) && url[Position::BeforePath..].contains('@') {
        return Err(BadUrl::unclear());
    }
    Ok(url)
}

/// The names and values of the query, decoded. A `+` stays one, as it does for libpq: these are paths and passwords.
pub fn parameters(url: &Url) -> Vec<(String, String)> {
    form_urlencoded::parse(url.query().unwrap_or_default().replace('+', "%2B").as_bytes()).into_owned().collect()
}

/// `host` is as a URL has it, with no port.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

pub fn decode(part: &str) -> Result<String, BadUrl> {
    let decoded = percent_decode_str(part).decode_utf8();
    decoded.map(Into::into).map_err(|_| BadUrl::with_advice("a % in the URL does not begin the code of a character"))
}

fn read_url(text: &str) -> Result<Url, BadUrl> {
    match Url::parse(text) {
        Ok(url) if url.port() != Some(0) => Ok(url),
        Ok(_) | Err(ParseError::InvalidPort) => Err(BadUrl::bad_port()),
        Err(_) => Err(BadUrl::bad_host()),
    }
}

/// A comma that no scheme follows is in a password, or between hosts.
fn split_list<'a>(mut text: &'a str, schemes: [&str; 2]) -> Vec<&'a str> {
    let mut urls = Vec::new();
    while let Some((at, _)) = text.match_indices(',').find(|(at, _)| split_scheme(&text[at + 1..], schemes).is_ok()) {
        urls.push(&text[..at]);
        text = &text[at + 1..];
    }
    urls.push(text);
    urls
}

fn split_scheme<'a>(url: &'a str, [one, other]: [&str; 2]) -> Result<(&'a str, &'a str), BadUrl> {
    let is_known = |scheme: &str| scheme.eq_ignore_ascii_case(one) || scheme.eq_ignore_ascii_case(other);
    let found = url.trim().split_once("://").filter(|(scheme, _)| is_known(scheme));
    found.ok_or_else(|| BadUrl(format!("the URL must begin with {one}:// or {other}://")))
}

/// Splits at the last `@`, unless that could as well come after the host. A wrong guess would send the password to
/// another host, or name a part of it in an error.
fn split_account(text: &str) -> Result<(Option<&str>, &str), BadUrl> {
    let Some((account, rest)) = text.rsplit_once('@') else { return Ok((None, text)) };
    let may_be_host =
        |text: &str| text.starts_with('[') || text.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    // Browsers read a backslash as a slash.
    let follows_account = account.split_once('@').is_some_and(|(_, it)| it.contains(AFTER_HOST) || it.contains('\\'));
    let follows_hosts = account.split_once(AFTER_HOST).is_some_and(|(start, _)| start.split(',').all(may_be_host));
    if follows_account || follows_hosts { Err(BadUrl::unclear()) } else { Ok((Some(account), rest)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HTTP: [&str; 2] = ["http", "https"];

    #[test]
    fn a_password_may_hold_any_delimiter() {
        for password in ["a@b", "a?b=c", "a#b", "a/b", "a:b", "a,b/c", "a/b?c#d@e", "12@", "100%", "pä ss", r"a\b"] {
            let address = Address::parse(&format!("http://ada:{password}@db/shop?a=b"), HTTP).unwrap();
            assert_eq!(address.account, Some(("ada".into(), password.into())));
            assert_eq!(address.urls, ["http://db/shop?a=b".parse().unwrap()]);
        }
        let account = Address::parse("http://a%40b@eu:p%2F%25@db", HTTP).unwrap().account;
        assert_eq!(account, Some(("a@b@eu".into(), "p/%".into())));
    }

    #[test]
    fn an_at_sign_that_may_follow_the_host_is_not_guessed_at() {
        for start in ["ada:a@b", "ada@db", "db", "db:5432", "one:5432,two", "[::1]:5432", ""] {
            for end in ["?c=d@db/shop", "/c@db", "#c@db"] {
                let refusal = Address::parse(&format!("http://{start}{end}"), HTTP).err();
                assert_eq!(refusal, Some(BadUrl::unclear()), "{start}{end}");
            }
        }
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        let hosts = ["", "/desk", r"\desk", r"db\a@other", "db:0", "db:65536", "d b", "a,", "a/x,http://b/y"];
        let others = ["http://ann:secret", "http://ann:secret%ff@db", "http://ann:secret@a,http://ann:other@b"];
        let urls = hosts.map(|host| format!("http://ann:secret@{host}"));
        for url in urls.iter().map(String::as_str).chain(others).chain(["ftp://ann:secret@db", "ann:secret@db"]) {
            assert!(Address::parse(url, HTTP).is_err_and(|bad| !bad.0.contains("secret")), "{url}");
        }
    }

    #[test]
    fn a_parameter_keeps_its_plus_signs() {
        let url = "amqp://mq/?cacertfile=/etc/c++/a%20b%26.pem&&heartbeat".parse().unwrap();
        let expected = [("cacertfile", "/etc/c++/a b&.pem"), ("heartbeat", "")];
        assert_eq!(parameters(&url), expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    #[test]
    fn an_endpoint_may_have_an_at_sign_only_where_it_cannot_end_a_password() {
        for url in ["https://hooks.example/a@b", "http://127.0.0.1:81/?to=a@b", "http://ada:p@ss@hooks:81/a%40b"] {
            assert!(endpoint(url, HTTP).is_ok(), "{url}");
        }
        for url in ["https://ada:p@ss/word@hooks.example", "https://ada:12/word@hooks.example", "http://a:b@c#d@e"] {
            assert_eq!(endpoint(url, HTTP), Err(BadUrl::unclear()), "{url}");
        }
    }
}
