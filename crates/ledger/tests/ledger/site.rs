//! Where a case keeps its ledger.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use restante_ledger::{Ledger, Location};
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

pub struct Server {
    pub port: u16,
    pub url: String,
    /// Removes the server once its input closes, which is when this process ends, however it does.
    _process: Child,
}

pub static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres");
    let run = r#"trap '' INT; "$0" start "$1" && exec >/dev/null 2>&1 && read -r _; "$0" wipe "$1""#;
    let mut command = Command::new("bash");
    command.args(["-c", run, script, &port.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let (mut process, mut url) = (command.spawn().unwrap(), String::new());
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut url).unwrap();
    assert!(url.starts_with("postgres://"), "scripts/postgres could not start a server");
    Server { port, url: url.trim().into(), _process: process }
});

pub enum Site {
    Sqlite(TempDir),
    Postgres { schema: String },
}

impl Site {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    pub fn postgres() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self::Postgres { schema: format!("case_{}", NEXT.fetch_add(1, Ordering::Relaxed)) }
    }

    /// Another of the same kind.
    pub fn another(&self) -> Self {
        if matches!(self, Self::Sqlite(_)) { Self::sqlite() } else { Self::postgres() }
    }

    pub fn file(&self) -> PathBuf {
        let Self::Sqlite(directory) = self else { panic!("not a file") };
        directory.path().join("ledger.db")
    }

    pub fn url(&self) -> String {
        let Self::Postgres { schema } = self else { panic!("not on a server") };
        format!("{}?schema={schema}", SERVER.url)
    }

    pub fn location(&self) -> Location {
        if matches!(self, Self::Sqlite(_)) { Location::Sqlite(self.file()) } else { Location::Postgres(self.url()) }
    }

    pub async fn open(&self) -> Ledger {
        Ledger::open(self.location()).await.unwrap()
    }

    /// Runs a statement behind the ledger's back, and returns its rows, which must hold only numbers.
    pub async fn sql(&self, sql: &str) -> Vec<Vec<i64>> {
        let Self::Postgres { schema } = self else {
            let connection = rusqlite::Connection::open(self.file()).unwrap();
            let mut statement = connection.prepare(sql).unwrap();
            let columns = statement.column_count();
            let rows = statement.query_map([], |row| (0..columns).map(|column| row.get(column)).collect());
            return rows.unwrap().map(Result::unwrap).collect();
        };
        let url = format!("{}?options=-csearch_path%3D{schema}", SERVER.url);
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let numbers = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap().parse().unwrap()).collect())
            }
            _ => None,
        };
        client.simple_query(sql).await.unwrap().into_iter().filter_map(numbers).collect()
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.sql(sql).await[0][0]
    }
}
