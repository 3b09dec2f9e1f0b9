//! Tokens for scripts. Only their hashes are stored, and one that is revoked has no row.

use std::time::Duration;

use jiff::Timestamp;

use crate::database::{Fields, millis, storable, time, values};
use crate::error::{Error, Result};
use crate::{Act, Ledger};

const TOKENS_OF_A_HOLDER: i64 = 100;
const SELECT: &str = "SELECT name, hash, holder, person, scope, made, ends FROM tokens WHERE ends > ?1";

/// The table's file explains the fields.
#[derive(Clone, Default)]
pub struct StoredToken {
    pub name: String,
    pub hash: String,
    pub holder: String,
    pub person: String,
    pub scope: String,
    pub made: Timestamp,
    pub ends: Timestamp,
}

impl Ledger {
    /// Returns the token with its times, which are by the ledger's clock.
    pub async fn add_token(&self, token: StoredToken, lifetime: Duration, act: Act) -> Result<StoredToken> {
        self.write(move |transaction| {
            let (StoredToken { name, hash, person, scope, .. }, holder) = (&token, storable(&token.holder));
            let (now, ends) = (transaction.now(), transaction.now() + millis(lifetime));
            transaction.execute("DELETE FROM tokens WHERE ends <= ?1", values![now])?;
            if transaction.number("SELECT count(*) FROM tokens WHERE name = ?1", values![name])? > Some(0) {
                return Err(Error::Refused(format!(
                    "there is a token '{name}' already; revoke it, or choose another name"
                )));
            }
            let sql = "SELECT count(*) FROM tokens WHERE holder = ?1";
            if transaction.number(sql, values![holder])? >= Some(TOKENS_OF_A_HOLDER) {
                return Err(Error::Refused(format!("you have {TOKENS_OF_A_HOLDER} tokens; revoke one first")));
            }
            let sql = "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
            transaction.execute(sql, values![name, hash, holder, person, scope, now, ends])?;
            act.record(transaction, 1)?;
            Ok(StoredToken { made: time(now), ends: time(ends), ..token })
        })
        .await
    }

    /// Those that have not expired, by name.
    pub async fn tokens(&self) -> Result<Vec<StoredToken>> {
        self.read(|it| it.rows(&format!("{SELECT} ORDER BY name"), values![it.now()], read)).await
    }

    /// `None` if it has expired or was revoked.
    pub async fn token(&self, hash: String) -> Result<Option<StoredToken>> {
        self.read(move |it| it.row(&format!("{SELECT} AND hash = ?2"), values![it.now(), hash], read)).await
    }

    pub async fn revoke_token(&self, hash: String, act: Act) -> Result<()> {
        self.write_even_if_full(1, move |transaction, _| {
            transaction.execute("DELETE FROM tokens WHERE hash = ?1", values![hash])?;
            act.record(transaction, 1).map(drop)
        })
        .await
    }
}

fn read(mut row: Fields) -> Result<StoredToken> {
    let [name, hash, holder, person, scope] = [(); 5].map(|()| row.text().to_owned());
    Ok(StoredToken { name, hash, holder, person, scope, made: row.time(), ends: row.time() })
}
