use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use restante_ledger::*;

use crate::site::{SERVER, Site};
use crate::story::*;

on_both!(a_newer_format_is_refused_by_name);

async fn refusal(location: Location) -> String {
    Ledger::open(location).await.err().unwrap().to_string()
}

async fn a_newer_format_is_refused_by_name(site: Site) {
    site.open().await;
    site.sql("INSERT INTO format VALUES (9000)").await;
    let said = refusal(site.location()).await;
    assert!(said.contains("format version 9000") && said.contains("use a newer Restante"), "{said}");
}

#[tokio::test]
async fn another_program_s_file_is_left_as_it_is() {
    let (database, text) = (Site::sqlite(), Site::sqlite());
    database.sql("CREATE TABLE customers (name TEXT)").await;
    std::fs::write(text.file(), "These are my notes.\n".repeat(100)).unwrap();

    for (site, cause) in [(database, "another program's database"), (text, "not a database")] {
        let (before, said) = (std::fs::read(site.file()).unwrap(), refusal(site.location()).await);
        assert!(said.contains(cause) && said.contains("ledger.db"), "{said}");
        assert!(std::fs::read(site.file()).unwrap() == before);
    }
}

#[tokio::test]
async fn only_its_owner_can_read_the_file() {
    let site = Site::sqlite();
    let ledger = site.open().await;
    ledger.store(deaths(1)).await;
    for file in [site.file(), site.file().with_extension("db-wal")] {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn desks_that_start_together_take_each_step_once() {
    let site = Site::postgres();
    join_all((0..6).map(|_| site.open())).await;
    assert_eq!(site.sql("SELECT count(*) - max(version), (SELECT count(*) FROM counters) FROM format").await, [[0, 1]]);
}

#[tokio::test]
async fn an_application_s_tables_of_the_same_names_are_left_alone() {
    let site = Site::postgres();
    site.sql("CREATE TABLE public.letters AS SELECT 7 AS number").await;
    Ledger::open(Location::Postgres(SERVER.url.clone())).await.unwrap().store(deaths(2)).await;
    assert_eq!(site.sql("SELECT number, (SELECT count(*) FROM restante.letters) FROM public.letters").await, [[7, 2]]);
}

#[tokio::test]
async fn a_server_s_refusal_is_passed_on_without_the_password() {
    let site = Site::postgres();
    site.sql("CREATE ROLE visitor LOGIN PASSWORD 'hunter2'").await;
    site.sql("CREATE DATABASE western ENCODING 'LATIN1' TEMPLATE template0").await;
    let at = |account: &str, rest: &str| {
        Location::Postgres(format!("postgres://{account}@127.0.0.1:{}/{rest}", SERVER.port))
    };

    for (location, cause) in [
        (at("restante:hunter2", "postgres"), "password authentication failed"),
        (at("visitor:hunter2", "shop"), "database \"shop\" does not exist"),
        (at("visitor:hunter2", "postgres?schema=theirs"), "must own the schema theirs"),
        (at("visitor:hunter2", "western"), "has the encoding LATIN1"),
        (at("visitor:hunter2", "postgres?sslmode=require"), "does not support TLS"),
    ] {
        let said = refusal(location).await;
        assert!(said.contains(cause) && said.contains("127.0.0.1") && !said.contains("hunter2"), "{said}");
    }

    site.sql("CREATE SCHEMA theirs AUTHORIZATION visitor").await;
    let ledger = Ledger::open(at("visitor:hunter2", "postgres?schema=theirs")).await.unwrap();
    ledger.store(deaths(1)).await;
    assert!(ledger.used_bytes().await.unwrap() > 0);
}

#[tokio::test]
async fn commits_are_synchronous_whatever_the_server_s_default() {
    for (given, used) in [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")] {
        let site = Site::postgres();
        let url = format!("{}&options=-csynchronous_commit%3D{given}", site.url());
        let ledger = Ledger::open(Location::Postgres(url)).await.unwrap();
        site.sql("ALTER TABLE audit ADD setting text DEFAULT current_setting('synchronous_commit')").await;
        ledger.audit(act("send"), 1).await.unwrap();
        assert_eq!(site.number(&format!("SELECT count(*) FROM audit WHERE setting = '{used}'")).await, 1, "{given}");
    }
}
