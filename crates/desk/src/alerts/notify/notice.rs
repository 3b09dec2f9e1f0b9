//! One thing to tell about an alert. As JSON it is the webhook's body.

use jiff::Timestamp;
use restante_analysis::cause::is_unprintable;
use restante_analysis::words;
use serde::{Deserialize, Serialize};

use crate::alerts::{Alert, AlertSeverity};
use crate::link::Broker;

/// Of a queue's name or an error, in one line of text.
const MAX_LINE: usize = 700;
const MAX_SIGNATURE: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// The same in each repeat of a post, so that a receiver can discard repeats.
    pub id: String,
    pub status: Status,
    #[serde(flatten)]
    pub alert: Alert,
    pub time: Timestamp,
    pub reminder: bool,
    /// The milder severity with which the alert fired until now.
    pub replaces: Option<AlertSeverity>,
    /// Set by the desk that delivers it.
    #[serde(flatten)]
    pub origin: Origin,
}

/// Who sends a notice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The name of the desk's machine.
    pub desk: String,
    pub broker: String,
}

impl Origin {
    pub fn of(broker: &Broker) -> Self {
        Self { desk: rustix::system::uname().nodename().to_string_lossy().into(), broker: broker.describe() }
    }
}

words! {
    Status {
        Firing = "firing",
        Resolved = "resolved",
    }
}

impl Notice {
    pub fn firing(alert: Alert, time: Timestamp) -> Self {
        let id = format!("{:032x}", fastrand::u128(..));
        Self { id, status: Status::Firing, alert, time, reminder: false, replaces: None, origin: Origin::default() }
    }

    pub fn resolved(alert: Alert, time: Timestamp) -> Self {
        Self { status: Status::Resolved, ..Self::firing(alert, time) }
    }

    /// The end of the alert that this one replaces, for receivers to which each severity is an alert of its own.
    pub(super) fn replaced(&self) -> Option<Self> {
        self.replaces.map(|severity| Self {
            origin: self.origin.clone(),
            ..Self::resolved(Alert { severity, ..self.alert.clone() }, self.time)
        })
    }

    pub(super) fn headline(&self) -> String {
        let severity = self.alert.severity.as_str();
        let label = match (self.status, self.reminder) {
            (Status::Resolved, _) => format!("RESOLVED, was {severity}"),
            (Status::Firing, true) => format!("STILL {}", severity.to_uppercase()),
            (Status::Firing, false) => severity.to_uppercase(),
        };
        format!("[{label}] {}", one_line(&self.alert.summary))
    }

    /// The error and the causes, a line each.
    pub(super) fn details(&self) -> Vec<String> {
        let causes = self.alert.causes.iter().map(|cause| {
            let link = cause.link.as_ref().map(|link| format!(" {link}")).unwrap_or_default();
            format!("{} × {}{link}", cause.count, one_line(&cause.cause))
        });
        self.alert.detail.as_deref().map(one_line).into_iter().chain(causes).collect()
    }

    /// The last line of a message for people.
    pub(super) fn signature(&self) -> String {
        let Origin { desk, broker } = &self.origin;
        let installation =
            self.alert.installation.as_ref().map(|id| format!(" (installation {id})")).unwrap_or_default();
        cut(&one_line(&format!("From Restante on {desk}{installation}, for {broker}")), MAX_SIGNATURE, char::len_utf8)
    }

    pub(super) fn text(&self) -> String {
        let is_linked = self.alert.causes.iter().any(|cause| cause.link == self.alert.link);
        let link = self.alert.link.clone().filter(|_| !is_linked);
        Vec::from_iter([self.headline()].into_iter().chain(self.details()).chain(link)).join("\n")
    }

    pub fn log(&self) {
        let Alert { subject, severity, value, summary, detail, .. } = &self.alert;
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    alert = subject.kind.as_str(),
                    status = self.status.as_str(),
                    severity = severity.as_str(),
                    vhost = subject.vhost.as_deref(),
                    queue = subject.queue.as_deref(),
                    value,
                    detail = detail.as_deref(),
                    top_cause = self.alert.causes.first().map(|cause| cause.cause.as_str()),
                    "{}",
                    one_line(summary),
                )
            };
        }
        match (self.status, severity) {
            (Status::Firing, AlertSeverity::Critical) => log!(error),
            (Status::Firing, AlertSeverity::Warning) => log!(warn),
            _ => log!(info),
        }
    }
}

/// Text from outside can neither start a line of its own nor turn the rest around.
pub(super) fn one_line(text: &str) -> String {
    let mut line = String::new();
    for letter in text.chars().take(MAX_LINE + 1) {
        if is_unprintable(letter) {
            line.extend(letter.escape_default());
        } else {
            line.push(letter);
        }
    }
    cut(&line, MAX_LINE, char::len_utf8)
}

/// At most `limit` long, where each character is as long as `width` says.
pub(super) fn cut(text: &str, limit: usize, width: fn(char) -> usize) -> String {
    if text.chars().map(width).sum::<usize>() <= limit {
        return text.into();
    }
    let mut length = width('…');
    let fits = |&letter: &char| {
        length += width(letter);
        length <= limit
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// One chat message for as many of `notices` as fit, and their number. In a flood, each gets only its headline.
pub(super) fn digest(notices: &[Notice], limit: usize, width: fn(char) -> usize) -> (String, usize) {
    let (render, separator): (fn(&Notice) -> String, _) =
        if notices.len() > 5 { (Notice::headline, "\n") } else { (Notice::text, "\n\n") };
    let signature = notices.first().map(|first| format!("\n{}", first.signature())).unwrap_or_default();
    let limit = limit - signature.chars().map(width).sum::<usize>();
    let (mut parts, mut length) = (Vec::new(), 0);
    for notice in notices {
        let part = cut(&render(notice), limit, width);
        length += part.chars().map(width).sum::<usize>();
        if length > limit {
            break;
        }
        length += separator.len();
        parts.push(part);
    }
    (parts.join(separator) + &signature, parts.len())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::alerts::{AlertKind, AlertSubject};

    pub fn notice(queue: &str) -> Notice {
        let subject = AlertSubject::queue(AlertKind::Size, "/", queue);
        Notice::firing(Alert::new(subject, AlertSeverity::Warning, 11, 10, Timestamp::now()), Timestamp::now())
    }

    #[test]
    fn a_name_cannot_forge_a_line() {
        let text = notice("a\r\n[RESOLVED]\u{1b}[0m\u{202e}").text();
        assert_eq!(text, r"[WARNING] a\r\n[RESOLVED]\u{1b}[0m\u{202e} has 11 dead letters, more than 10");
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(cut("жжжж", 8, char::len_utf8), "жжжж");
        assert_eq!(cut("жжжж", 7, char::len_utf8), "жж…");
        assert_eq!(cut("😀😀😀", 5, char::len_utf16), "😀😀…");
    }

    #[test]
    fn a_digest_holds_what_fits_and_at_least_one() {
        let notices = vec![notice("dead"); 100];
        let signature = format!("\n{}", notices[0].signature());
        let (text, count) = digest(&notices, 1000 + signature.len(), char::len_utf8);
        assert_eq!((count, text.lines().count()), (20, 21));
        assert!(text.len() <= 1000 + signature.len());
        assert_eq!(digest(&notices, 12 + signature.len(), char::len_utf8), (format!("[WARNING]…{signature}"), 1));
    }
}
