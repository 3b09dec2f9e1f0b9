//! The `user:password@` of a URL. Passwords are seldom percent-encoded, and may hold any of its delimiters.

/// The user and the password, not yet decoded.
pub type Account<'a> = (&'a str, &'a str);

/// The `@` that would end the account could as well be in the path or the query. A wrong guess would send the password
/// to another host, or name a part of it in an error.
#[derive(Debug, PartialEq, Eq)]
pub struct Unclear;

/// Splits what follows a URL's `://` at its last `@`, into the account and the rest.
pub fn split(text: &str) -> Result<(Option<Account<'_>>, &str), Unclear> {
    let Some((account, rest)) = text.rsplit_once('@') else { return Ok((None, text)) };
    let starts_path = ['/', '?'];
    let follows_account = account.split_once('@').is_some_and(|(_, rest)| rest.contains(starts_path));
    let follows_hosts = account.split_once(starts_path).is_some_and(|(start, _)| start.split(',').all(may_be_host));
    if follows_account || follows_hosts {
        return Err(Unclear);
    }
    Ok((Some(account.split_once(':').unwrap_or((account, ""))), rest))
}

fn may_be_host(text: &str) -> bool {
    text.starts_with('[') || text.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_any_delimiter() {
        for password in ["a@b", "a?b=c", "a#b", "a/b", "a:b", "a,b/c", "a/b?c#d@e", "12@"] {
            assert_eq!(split(&format!("ada:{password}@db/shop?a=b")), Ok((Some(("ada", password)), "db/shop?a=b")));
        }
        assert_eq!(split("ada@eu:secret@db"), Ok((Some(("ada@eu", "secret")), "db")));
        assert_eq!(split("db:5432/shop"), Ok((None, "db:5432/shop")));
    }

    #[test]
    fn an_at_sign_that_may_follow_the_host_is_not_guessed_at() {
        for start in ["ada:a@b", "ada@db", "db", "db:5432", "one:5432,two", "[::1]:5432", ""] {
            for end in ["?c=d@db/shop", "/c@db"] {
                assert_eq!(split(&format!("{start}{end}")), Err(Unclear), "{start}{end}");
            }
        }
    }
}
