//! Numbers, times and sentences as the templates write them.

use std::fmt;

use askama::filters::HtmlSafe;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use restante_analysis::wording;
use restante_input::spelling;

pub trait Number {
    /// `12,345`.
    fn grouped(&self) -> String;
    /// `1 letter` or `12,345 letters`.
    fn counted(&self, noun: &str) -> String;
    /// `1.5 KiB`.
    fn as_size(&self) -> String;
    /// `1h 30m`, of milliseconds.
    fn as_period(&self) -> String;
}

impl Number for u64 {
    fn grouped(&self) -> String {
        wording::number(*self)
    }

    fn counted(&self, noun: &str) -> String {
        wording::count(*self, noun)
    }

    fn as_size(&self) -> String {
        bytesize::ByteSize(*self).to_string()
    }

    fn as_period(&self) -> String {
        wording::milliseconds(*self)
    }
}

/// Times are in this machine's zone, as are those that people type.
pub trait Moment {
    /// An element that says `3m ago`, which the script keeps current.
    fn relative(&self) -> Relative;
    /// With the date and the zone.
    fn exact(&self) -> String;
    /// As `strftime` would.
    fn written(&self, format: &str) -> String;
}

pub struct Relative(Timestamp);

impl Moment for Timestamp {
    fn relative(&self) -> Relative {
        Relative(*self)
    }

    fn exact(&self) -> String {
        spelling::with_zone(&self.to_zoned_datetime(TimeZone::system()))
    }

    fn written(&self, format: &str) -> String {
        self.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
    }
}

impl fmt::Display for Relative {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (time, exact) = (self.0, self.0.exact());
        write!(
            out,
            r#"<time datetime="{time:.3}" title="{exact}" data-relative>{}</time>"#,
            wording::relative(time, Timestamp::now())
        )
    }
}

impl HtmlSafe for Relative {}

pub trait Sentence {
    fn capitalised(&self) -> String;
    /// The desk's errors begin in lower case and have no full stop.
    fn sentence(&self) -> String;
    /// With an ellipsis in place of what is past that many characters.
    fn cut(&self, characters: usize) -> String;
}

impl Sentence for str {
    fn capitalised(&self) -> String {
        let mut rest = self.chars();
        rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
    }

    fn sentence(&self) -> String {
        self.capitalised() + if self.ends_with(['.', '?', '!']) { "" } else { "." }
    }

    fn cut(&self, characters: usize) -> String {
        self.char_indices().nth(characters).map_or_else(|| self.into(), |(end, _)| format!("{}…", &self[..end]))
    }
}
