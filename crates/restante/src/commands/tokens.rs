//! `restante tokens`.

use std::time::Duration;

use reqwest::Method;
use restante_desk::{Can, CreatedToken, NewToken, Page, Token};
use restante_input::spelling;

use super::Global;
use super::client::segment;
use crate::terminal::{self, Table, note, say, text};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token that has your rights within a scope, and print it once
    #[command(
        after_help = "Example:\n  restante tokens create nightly --can operate --queue 'payments.*' --expires 30d"
    )]
    Create {
        /// The audit trail names it by this
        name: String,
        /// What it may do: view, operate or admin
        #[arg(long, value_name = "ROLE")]
        can: Can,
        /// Only in this virtual host, or those of a pattern with * and ? in quotes
        #[arg(long, value_name = "GLOB", value_parser = values::name)]
        vhost: Option<String>,
        /// Only on this queue, or those of a pattern
        #[arg(long, value_name = "GLOB", value_parser = values::name)]
        queue: Option<String>,
        /// How long it lasts [default: 90d]
        #[arg(long, value_name = "DURATION", value_parser = values::period)]
        expires: Option<Duration>,
    },
    /// List your tokens, or as an administrator everyone's
    #[command(after_help = "Example:\n  restante tokens list")]
    List,
    /// End a token at once, and stop its replays
    #[command(after_help = "Example:\n  restante tokens revoke nightly")]
    Revoke {
        /// As `tokens list` gives it
        #[arg(value_parser = values::name)]
        name: String,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client()?;
        match self {
            Self::Create { name, can, vhost, queue, expires } => {
                let request = NewToken { name, can, vhost, queue, expires: expires.map(spelling::spelled) };
                let created: CreatedToken = client.post("tokens", &request).await?;
                if global.json {
                    return terminal::json_lines([created]);
                }
                say!("{}", text::line(&created.token));
                let end = text::time(created.details.expires_at);
                note!("It is not shown again, and lasts until {end}. Commands read it from RESTANTE_TOKEN.");
            }
            Self::List => {
                let tokens = client.get::<Page<Token>>("tokens", &()).await?.items;
                if global.json {
                    return terminal::json_lines(tokens);
                }
                if tokens.is_empty() {
                    say!("There are no tokens.");
                    return Ok(());
                }
                let mut table = Table::new(&["NAME", "CAN", "VHOST", "QUEUE", "MADE BY", "EXPIRES"]);
                for Token { name, can, vhost, queue, user, expires_at, .. } in tokens {
                    table.row([name, can.to_string(), vhost, queue, user, text::time(expires_at)]);
                }
                table.print();
            }
            Self::Revoke { name } => {
                let token: Token =
                    client.call(client.request(Method::DELETE, &format!("tokens/{}", segment(&name)))).await?;
                if global.json {
                    return terminal::json_lines([token]);
                }
                note!("Revoked '{}'.", text::line(&token.name));
            }
        }
        Ok(())
    }
}
