//! E-mail, by SMTP.

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use url::Url;

use super::http::is_loopback;
use super::notice::cut;
use super::{Failure, Notice};

const MAX_SUBJECT: usize = 200;

/// One mail for all of `notices`.
pub async fn send(url: &Url, from: &Mailbox, to: &[Mailbox], notices: &[Notice]) -> Result<(), Failure> {
    let Some(worst) = notices.iter().rev().max_by_key(|notice| notice.alert.severity) else { return Ok(()) };
    let mut subject = cut(&worst.headline(), MAX_SUBJECT, |_| 1);
    if notices.len() > 1 {
        subject = format!("{subject} (and {} more)", notices.len() - 1);
    }
    let id = format!("<{}.{}@{}>", worst.id, notices.len(), from.email.domain());
    let mail =
        Message::builder().from(from.clone()).subject(subject).message_id(Some(id)).header(ContentType::TEXT_PLAIN);
    let body = Vec::from_iter(notices.iter().map(Notice::text)).join("\n\n") + &format!("\n\n{}\n", worst.signature());
    let mail = to.iter().cloned().fold(mail, |mail, to| mail.to(to)).body(body);
    let mail = mail.map_err(|error| Failure { is_final: true, ..Failure::passing(error.to_string()) })?;

    let mut url = with_tls_choice(url);
    // The library greets the server with the path.
    if url.path().trim_matches('/').is_empty() {
        url.set_path(own_name(&rustix::system::uname().nodename().to_string_lossy(), from));
    }
    let sent = match AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str()) {
        Ok(transport) => transport.build::<Tokio1Executor>().send(mail).await.map(drop),
        Err(error) => Err(error),
    };
    sent.map_err(|error| Failure { is_final: error.is_permanent(), ..Failure::passing(error.to_string()) })
}

/// Strict relays refuse a greeting with a loopback name, or with one that is no host's name.
fn own_name<'a>(machine: &'a str, from: &'a Mailbox) -> &'a str {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    let is_local = machine.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case("localhost"));
    if machine.split('.').all(is_label) && !is_local { machine } else { from.email.domain() }
}

/// Mail leaves this machine only after STARTTLS, unless the address says `tls=off`.
fn with_tls_choice(url: &Url) -> Url {
    let choice = url.query_pairs().find(|(key, _)| key == "tls").map(|(_, choice)| choice);
    let is_plain = choice.map_or_else(|| is_loopback(url), |choice| choice == "off");
    let mut url = url.clone();
    url.set_query((!is_plain).then_some("tls=required"));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_without_a_usable_name_greets_with_the_senders_domain() {
        let from = "Restante <desk@shop.example>".parse().unwrap();
        assert_eq!(own_name("mq-1.shop.example", &from), "mq-1.shop.example");
        for machine in ["localhost", "Localhost.localdomain", "", "(none)", "my_box"] {
            assert_eq!(own_name(machine, &from), "shop.example", "{machine}");
        }
    }

    #[test]
    fn only_loopback_is_plain_by_default() {
        for (address, query) in [
            ("smtp://user:password@mail.example", Some("tls=required")),
            ("smtp://mail.example?tls=off", None),
            ("smtp://127.0.0.1:2525", None),
            ("smtp://localhost?tls=required", Some("tls=required")),
        ] {
            assert_eq!(with_tls_choice(&address.parse().unwrap()).query(), query, "{address}");
        }
    }
}
