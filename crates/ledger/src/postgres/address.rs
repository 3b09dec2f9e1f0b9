//! Reading a `postgres://` URL as libpq does. No error repeats a part of it that could be the password.

use std::error::Error as _;
use std::time::Duration;

use restante_input::address::{self, decode};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::Tls;

const SCHEMA: &str = "restante";
const PORT: u16 = 5432;
const SOCKET_DIRECTORY: &str = "/var/run/postgresql";
/// For each host.
const CONNECT_WAIT: Duration = Duration::from_secs(5);
/// `RSTL`, the upper half of the key of every ledger's lock.
const LOCK_CLASS: i64 = 0x5253_544c << 32;

pub struct Address {
    /// One for each host, so that each has a time-out of its own.
    pub hosts: Vec<Config>,
    pub tls: MakeRustlsConnect,
    /// Needs no escaping between double quotes.
    pub schema: String,
    /// The key of the advisory lock on its letters.
    pub lock: i64,
    /// For people.
    pub server: String,
}

impl Address {
    pub fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        // To libpq a # is a character like any other.
        let parsed = address::Address::parse(&url.replace('#', "%23"), ["postgres", "postgresql"]);
        let address::Address { account, urls } = parsed.map_err(|bad| bad.0)?;
        let (user, password) = account.unwrap_or_default();

        let (mut tls, mut schema, mut others) = (Tls::default(), None, Vec::new());
        let names = urls.iter().map(|url| decode(url.host_str().unwrap_or_default().trim_matches(['[', ']'])));
        let names = names.collect::<Result<Vec<_>, _>>().map_err(|bad| bad.0)?;
        let ports: Vec<_> =
            urls.iter().map(|url| url.port().map(|port| port.to_string()).unwrap_or_default()).collect();
        // A parameter takes the place of a whole list, and a variable only that of an empty one.
        let [mut names, mut ports] = [names, ports].map(|list| Some(list.join(",")).filter(|list| !list.is_empty()));
        let mut numbers = None;
        for pair in urls[0].query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or("a parameter has no value; write name=value")?;
            let own = match name {
                "sslmode" => &mut tls.mode,
                "sslrootcert" => &mut tls.authorities,
                "sslcert" => &mut tls.certificate,
                "sslkey" => &mut tls.key,
                "schema" => &mut schema,
                "host" => &mut names,
                "hostaddr" => &mut numbers,
                "port" => &mut ports,
                _ => {
                    others.push(pair);
                    continue;
                }
            };
            *own = Some(decode(value).map_err(|bad| bad.0)?).filter(|value| !value.is_empty());
        }
        for (setting, name) in [
            (&mut names, "PGHOST"),
            (&mut ports, "PGPORT"),
            (&mut tls.mode, "PGSSLMODE"),
            (&mut tls.authorities, "PGSSLROOTCERT"),
            (&mut tls.certificate, "PGSSLCERT"),
            (&mut tls.key, "PGSSLKEY"),
        ] {
            *setting = setting.take().or_else(|| variable(name));
        }

        let (mode, tls) = tls.load()?;
        let written = |name: &str| match name {
            "PGUSER" if !user.is_empty() => Some(user.clone()),
            "PGPASSWORD" if !password.is_empty() => Some(password.clone()),
            _ => variable(name),
        };
        let parsed = format!("postgres://{}?{}", urls[0].path(), others.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| error.source().unwrap_or(&error).to_string())?;
        complete(config.ssl_mode(mode), written)?;
        let hosts = for_each_host(&config, [names, numbers, ports])?;

        let schema = schema.as_deref().or_else(|| search_path(hosts[0].get_options()?)).unwrap_or(SCHEMA).to_owned();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=63).contains(&schema.len()) || !schema.bytes().all(is_plain) {
            return Err("the name of its schema must be 1 to 63 ASCII letters, digits, _ or -".into());
        }
        let lock = LOCK_CLASS | i64::from(crc32fast::hash(schema.as_bytes()));
        let server = format!("PostgreSQL at {}", hosts.iter().map(describe).collect::<Vec<_>>().join(", "));
        Ok(Self { hosts, tls, schema, lock, server })
    }
}

/// Each list has commas between its items. One port goes for all hosts, and an empty item means the default.
fn for_each_host(config: &Config, lists: [Option<String>; 3]) -> Result<Vec<Config>, String> {
    let [names, numbers, ports] =
        lists.each_ref().map(|list| list.iter().flat_map(|list| list.split(',')).map(str::trim).collect::<Vec<_>>());
    let count = names.len().max(numbers.len()).max(1);
    if !names.is_empty() && !numbers.is_empty() && names.len() != numbers.len() {
        return Err("host and hostaddr must list equally many".into());
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("give one port, or one for each host".into());
    }
    let host = |at: usize| {
        let [name, number, port] = [names.get(at), numbers.get(at), ports.get(at).or(ports.first())]
            .map(|item| item.copied().filter(|item| !item.is_empty()));
        let mut config = config.clone();
        if let Some(number) = number {
            config.hostaddr(number.parse().map_err(|_| "hostaddr is not an IP address")?);
        }
        let port = port.map_or(Some(PORT), |port| port.parse().ok().filter(|&port| port > 0));
        config.port(port.ok_or("the port, in the URL or in PGPORT, is not a number from 1 to 65535")?);
        config.host(name.or(number).unwrap_or(SOCKET_DIRECTORY));
        Ok(config)
    };
    (0..count).map(host).collect()
}

/// Fills in what the URL leaves out.
fn complete(config: &mut Config, variable: impl Fn(&str) -> Option<String>) -> Result<(), String> {
    if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
        config.user(user);
    }
    if let (None, Some(password)) = (config.get_password(), variable("PGPASSWORD")) {
        config.password(password);
    }
    if let (None, Some(database)) = (config.get_dbname(), variable("PGDATABASE")) {
        config.dbname(database);
    }
    if config.get_application_name().is_none() {
        config.application_name("restante");
    }
    let wait = config.get_connect_timeout().map_or(CONNECT_WAIT, |&wait| wait.min(Duration::from_secs(600)));
    config.connect_timeout(wait);
    // A firewall then keeps an idle session open.
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(60)));
    if config.get_target_session_attrs() == TargetSessionAttrs::ReadOnly {
        return Err("a ledger is written to; leave out target_session_attrs".into());
    }
    // Of several hosts, this finds the primary.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(())
}

/// The first schema in `-c search_path=…`.
fn search_path(options: &str) -> Option<&str> {
    options.split_once("search_path=")?.1.split([',', ' ']).next().map(|name| name.trim_matches('"'))
}

fn describe(config: &Config) -> String {
    match (&config.get_hosts()[0], config.get_ports()[0]) {
        (Host::Tcp(name), port) => format!("{name}:{port}"),
        (Host::Unix(directory), port) => format!("{}:{port}", directory.display()),
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    fn parse(url: &str) -> Result<Address, String> {
        Address::parse(url, |_| None)
    }

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        let address = parse("postgresql://desk:p%40ss@one,two:6432/shop?sslmode=require&connect_timeout=2").unwrap();
        assert_eq!(address.server, "PostgreSQL at one:5432, two:6432");
        assert_eq!(address.hosts[1].get_password(), Some(&b"p@ss"[..]));
        assert_eq!(address.hosts[1].get_dbname(), Some("shop"));
        assert_eq!(address.hosts[1].get_ssl_mode(), SslMode::Require);
        assert_eq!(address.hosts[1].get_connect_timeout(), Some(&Duration::from_secs(2)));
        assert_eq!(parse("postgres:///shop").unwrap().server, "PostgreSQL at /var/run/postgresql:5432");
        assert_eq!(parse("postgres:///shop?host=/tmp&port=7").unwrap().server, "PostgreSQL at /tmp:7");
    }

    #[test]
    fn hosts_and_ports_are_found_as_libpq_finds_them() {
        let variable = |name: &str| match name {
            "PGHOST" => Some("x,y".into()),
            name => (name == "PGPORT").then(|| "9".to_owned()),
        };
        for (rest, servers) in [
            ("db/shop", "db:9"),
            ("db:1/shop", "db:1"),
            ("db/shop?port=2", "db:2"),
            ("db:1/shop?port=2&port=3", "db:3"),
            ("db:1/shop?host=other", "other:1"),
            ("a,b/shop?port=2", "a:2, b:2"),
            ("a,b/shop?port=2,3", "a:2, b:3"),
            ("a:1,b/shop", "a:1, b:5432"),
            ("/shop?host=a,b", "a:9, b:9"),
            ("/shop", "x:9, y:9"),
            ("%2Ftmp/shop", "/tmp:9"),
            ("[::1]", "::1:9"),
        ] {
            let address = Address::parse(&format!("postgres://{rest}"), variable).unwrap();
            assert_eq!(address.server, format!("PostgreSQL at {servers}"), "{rest}");
        }
    }

    #[test]
    fn a_password_need_not_be_encoded() {
        for password in ["a@b", "a?b=c", "a#b", "a/b", "a:b", "100%", "a/b?c#d@e"] {
            let address = parse(&format!("postgres://desk:{password}@db/shop?schema=eu")).unwrap();
            assert_eq!(address.hosts[0].get_password(), Some(password.as_bytes()));
            assert_eq!((&*address.server, &*address.schema), ("PostgreSQL at db:5432", "eu"));
        }
    }

    #[test]
    fn variables_fill_in_only_what_the_url_leaves_out() {
        let variable = |name: &str| ["PGPASSWORD", "PGUSER"].contains(&name).then(|| "other".to_owned());
        let config = Address::parse("postgres://desk@db/shop", variable).unwrap().hosts.remove(0);
        assert_eq!((config.get_user(), config.get_password()), (Some("desk"), Some(&b"other"[..])));
    }

    #[test]
    fn each_schema_has_a_lock_of_its_own() {
        let queries = ["", "schema=eu", "options=-c%20search_path%3Dus,public"];
        let [plain, named, by_path] = queries.map(|query| parse(&format!("postgres://db/shop?{query}")).unwrap());
        assert_eq!([&plain.schema, &named.schema, &by_path.schema], ["restante", "eu", "us"]);
        assert!(plain.lock != named.lock && named.lock != by_path.lock);
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, explanation) in [
            ("postgres://desk:top@one?secret=1@db/shop", "? as %3F"),
            ("postgres://desk:top@secret/1@db/shop", "/ as %2F"),
            ("postgres://one:5432,two/shop?password=top@secret", "write @ as %40"),
            ("postgres://db/shop?password=top@secret", "write @ as %40"),
            ("postgres://desk:secret/shop", "port is not a number"),
            ("postgres://desk:secret@db/shop?sslmode=on", "verify-full"),
            ("postgres://desk:secret@db/shop?sslmod=require", "unknown option `sslmod`"),
            ("postgres://desk:secret@db/shop?sslmode=verify-ca", "sslrootcert"),
            ("postgres://desk:secret@db/shop?sslrootcert=/no/such.pem", "/no/such.pem"),
            ("postgres://desk:secret@db/shop?schema=a%22b", "schema"),
            ("postgres://desk:secret@db/shop?port=1,2", "one for each host"),
            ("postgres://desk:secret@db/shop?port=secret", "not a number"),
            ("postgres://desk:secret@db/shop?ssl", "name=value"),
            ("mysql://desk:secret@db/shop", "postgres://"),
        ] {
            let error = parse(url).err().unwrap();
            assert!(error.contains(explanation) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
