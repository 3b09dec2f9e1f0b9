//! A body as people read it: unpacked, and as JSON if it is in a binary format. An edit of that is encoded again.

mod binary;
mod cbor;
mod compression;
mod message_pack;
mod numbered;
mod protobuf;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::OnceLock;

use prost_reflect::{DescriptorPool, MessageDescriptor};
use restante_amqp::{Message, Properties};

use self::cbor::Cbor;
use self::compression::Compression;
use self::message_pack::MessagePack;
use crate::Glob;
use crate::json::Json;
use crate::message::as_text;

/// The most that a body may have, once unpacked and once decoded.
pub const MAX_BYTES: usize = 16 << 20;
/// The same for a look at a body on its way in or out, which holds up other letters.
const IN_PASSING_BYTES: usize = 1 << 20;
/// Pairs of items that are compared, to tell which of a list were changed and which were added or removed.
const COMPARISONS: usize = 10_000;

/// `[decode]` of the configuration.
#[derive(Clone, Debug, Default)]
pub struct Decoding {
    pub schemas: DescriptorPool,
    /// The type of a queue's Protobuf messages that name none. The first match counts.
    pub types: Vec<(Glob, MessageDescriptor)>,
}

#[derive(Clone, Debug)]
enum Format {
    /// JSON, text or bytes, as they are.
    Plain {
        is_said_to_be_json: bool,
    },
    MessagePack,
    Cbor,
    Protobuf(MessageDescriptor),
    /// Protobuf of a type that is not known.
    Numbered,
}

/// Reading a plain body copies nothing, and JSON is checked only when it is asked for.
pub struct Body<'a> {
    stored: &'a [u8],
    cost: usize,
    compression: Option<Compression>,
    format: Format,
    unpacked: Result<Cow<'a, [u8]>, String>,
    /// A binary format as JSON.
    converted: Option<Result<String, String>>,
    /// A plain body as JSON: its place in the unpacked bytes.
    checked: OnceLock<Result<Range<usize>, String>>,
}

/// A new body, for which only the slowest step is left.
pub struct Encoded(Option<Compression>, Vec<u8>);

impl Decoding {
    /// `queue` is the one that the message was published to.
    pub fn body<'a>(&self, message: &'a Message, queue: Option<&str>) -> Body<'a> {
        self.read(&message.properties(), &message.body, queue)
    }

    pub fn read<'a>(&self, properties: &Properties, stored: &'a [u8], queue: Option<&str>) -> Body<'a> {
        let compression = Compression::of(properties, stored);
        let mut plain = Vec::new();
        let outcome = compression.filter(|_| !stored.is_empty()).map(|it| it.unpack(stored, MAX_BYTES, &mut plain));
        let mut cost = stored.len() + plain.len();
        let unpacked = outcome.map_or(Ok(stored.into()), |outcome| outcome.map(|()| Cow::Owned(plain)));
        let format = self.format(properties, unpacked.as_deref().unwrap_or_default(), queue);
        let converted = unpacked.as_ref().ok().and_then(|bytes| format.decode(bytes));
        cost += match &converted {
            Some(Ok(json)) => json.len(),
            Some(Err(why)) if *why == too_large() => MAX_BYTES,
            _ => 0,
        };
        Body { stored, cost, compression, format, unpacked, converted, checked: OnceLock::new() }
    }

    fn format(&self, properties: &Properties, body: &[u8], queue: Option<&str>) -> Format {
        let content_type = properties.content_type.unwrap_or_default();
        let media = content_type.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        let ends_with = |end: &str| {
            media.len().checked_sub(end.len()).is_some_and(|at| media[at..].eq_ignore_ascii_case(end.as_bytes()))
        };
        let is_any = |ends: &[&str]| ends.iter().any(|end| ends_with(end));
        let message_type = || {
            let of_queue = || self.types.iter().find(|(glob, _)| queue.is_some_and(|queue| glob.matches(queue)));
            protobuf::named_type(&self.schemas, properties).or_else(|| Some(of_queue()?.1.clone()))
        };
        if ends_with("json") {
            Format::Plain { is_said_to_be_json: true }
        } else if is_any(&["msgpack", "messagepack"]) {
            Format::MessagePack
        } else if ends_with("cbor") {
            Format::Cbor
        } else if is_any(&["protobuf", "proto"]) {
            message_type().map_or(Format::Numbered, Format::Protobuf)
        } else {
            // No Protobuf message starts with a bracket, and a queue may have messages of both kinds.
            let may_be_protobuf =
                (media.is_empty() || is_any(&["octet-stream", "/data"])) && !matches!(body, [b'{' | b'[', ..]);
            let found = (may_be_protobuf && self.schemas.files().len() > 0).then(message_type).flatten();
            found.map_or(Format::Plain { is_said_to_be_json: false }, Format::Protobuf)
        }
    }

    /// By its full name, a type URL, or a short name that only one type has.
    pub fn message_type(&self, name: &str) -> Option<MessageDescriptor> {
        protobuf::find(&self.schemas, name)
    }
}

impl Format {
    /// `None` if it is plain.
    fn decode(&self, bytes: &[u8]) -> Option<Result<String, String>> {
        Some(match self {
            Self::Plain { .. } => return None,
            _ if bytes.len() > MAX_BYTES => Err(too_large()),
            Self::MessagePack => binary::decode::<MessagePack>(bytes),
            Self::Cbor => binary::decode::<Cbor>(bytes),
            Self::Protobuf(message_type) => protobuf::decode(message_type, bytes),
            Self::Numbered => numbered::decode(bytes),
        })
    }

    /// What `new` does not change is taken from `old`, which decodes. The error quotes no value.
    fn encode(&self, old: Option<&[u8]>, new: Json) -> Result<Vec<u8>, String> {
        match self {
            Self::Plain { .. } => Ok(new.raw().into()),
            Self::MessagePack => binary::encode::<MessagePack>(old, new),
            Self::Cbor => binary::encode::<Cbor>(old, new),
            Self::Protobuf(message_type) => protobuf::encode(message_type, old, new),
            Self::Numbered => numbered::encode(old.unwrap_or_default(), new),
        }
    }
}

impl Body<'_> {
    /// What people read and edit. If it does not decode, that is the bytes, unpacked if they can be.
    pub fn readable(&self) -> &[u8] {
        match &self.converted {
            Some(Ok(json)) => json.as_bytes(),
            _ => self.unpacked(),
        }
    }

    /// The stored bytes, if they cannot be unpacked.
    pub fn unpacked(&self) -> &[u8] {
        self.unpacked.as_deref().unwrap_or(self.stored)
    }

    /// A plain body counts as JSON if it is an object or an array, or if its content type says so.
    pub fn json(&self) -> Option<Json<'_>> {
        match &self.converted {
            Some(converted) => converted.as_deref().ok().map(Json::trusted),
            None => str::from_utf8(&self.unpacked()[self.check()?.clone().ok()?]).ok().map(Json::trusted),
        }
    }

    /// `None` unless it is meant to be plain JSON.
    fn check(&self) -> Option<&Result<Range<usize>, String>> {
        let (Format::Plain { is_said_to_be_json }, Ok(bytes)) = (&self.format, &self.unpacked) else { return None };
        let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        let is_meant = matches!(start, [b'{' | b'[', ..]) || (*is_said_to_be_json && !start.is_empty());
        let place = |json: Json| {
            let from = bytes.len() - start.len();
            from..from + json.raw().len()
        };
        let check = || if bytes.len() > MAX_BYTES { Err(too_large()) } else { Json::parse(bytes).map(place) };
        is_meant.then(|| self.checked.get_or_init(check))
    }

    /// If it is plain text, and not JSON.
    pub fn text(&self) -> Option<&str> {
        let is_plain = self.converted.is_none() && self.unpacked.is_ok() && self.json().is_none();
        as_text(self.unpacked()).filter(|text| is_plain && text.len() <= MAX_BYTES)
    }

    /// Why it could not be decoded. It quotes nothing of the body.
    pub fn problem(&self) -> Option<&str> {
        let of_json = || {
            let problem = self.check()?.as_ref().err()?;
            // Text may start with a bracket.
            let is_json = matches!(self.format, Format::Plain { is_said_to_be_json: true });
            (is_json || *problem == crate::json::too_deep()).then_some(problem)
        };
        let of_format = self.converted.as_ref().and_then(|converted| converted.as_ref().err());
        self.unpacked.as_ref().err().or(of_format).or_else(of_json).map(String::as_str)
    }

    /// Whether what is readable is other than the stored bytes.
    pub fn is_decoded(&self) -> bool {
        self.is_converted() || matches!(self.unpacked, Ok(Cow::Owned(_)))
    }

    /// Whether what is readable was converted from a binary format.
    pub fn is_converted(&self) -> bool {
        matches!(self.converted, Some(Ok(_)))
    }

    /// Whether its fields have their names. Those of an unknown Protobuf type have only numbers.
    pub fn has_names(&self) -> bool {
        !matches!(self.format, Format::Numbered)
    }

    /// How it is stored, such as `gzip, Protobuf shop.Order`. `None` if that is as people read it.
    pub fn encoding(&self) -> Option<String> {
        let format = match &self.format {
            Format::Plain { .. } => None,
            Format::MessagePack => Some("MessagePack".into()),
            Format::Cbor => Some("CBOR".into()),
            Format::Protobuf(message_type) => Some(format!("Protobuf {}", message_type.full_name())),
            Format::Numbered => Some("Protobuf of an unknown type".into()),
        };
        let parts = Vec::from_iter(self.compression.iter().map(Compression::to_string).chain(format));
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    /// In bytes, what reading it took. It lets a caller bound the work on many bodies.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// A converted body as it would be after a change.
    pub(crate) fn changed_to(&self, new: Json) -> Result<Body<'static>, String> {
        let (format, compression) = (self.format.clone(), self.compression);
        let bytes = format.encode(Some(self.unpacked()), new)?;
        let converted = format.decode(&bytes).transpose()?.map(Ok);
        let (unpacked, checked) = (Ok(bytes.into()), OnceLock::new());
        Ok(Body { stored: &[], cost: 0, compression, format, unpacked, converted, checked })
    }

    /// Makes what is to be stored in place of this body. `new` is readable, or is already encoded, or packed too.
    pub fn encode(&self, new: &[u8]) -> Result<Encoded, String> {
        if let Some(compression) = &self.compression
            && compression.has_packed(new)?
        {
            return Ok(Encoded(None, new.into()));
        }
        let bytes = match (&self.format, Json::parse(new)) {
            (Format::Plain { .. }, _) => new.into(),
            (format, Ok(json)) => format.encode(self.is_converted().then(|| self.unpacked()), json)?,
            (format, Err(not_json)) => match format.decode(new) {
                Some(Err(why)) => return Err(if as_text(new).is_some() { not_json } else { why }),
                _ => new.into(),
            },
        };
        Ok(Encoded(self.compression, bytes))
    }
}

impl Encoded {
    pub fn size(&self) -> usize {
        self.1.len()
    }

    pub fn pack(self) -> Vec<u8> {
        match self.0 {
            Some(compression) => compression.pack(&self.1),
            None => self.1,
        }
    }
}

/// For the readers of frameworks' bodies. It is the message as it is, unless that is compressed and can be unpacked.
pub fn unpacked(message: &Message) -> Cow<'_, Message> {
    let (compression, mut plain) = (Compression::of(&message.properties(), &message.body), Vec::new());
    match compression.map(|it| it.unpack(&message.body, IN_PASSING_BYTES, &mut plain)) {
        Some(Ok(())) => Cow::Owned(Message { body: plain.into(), ..message.clone() }),
        _ => Cow::Borrowed(message),
    }
}

/// Has `change` work on the [`unpacked`] message, and compresses what it makes of the body.
pub fn change_unpacked(message: &Message, change: impl FnOnce(&Message) -> Option<Message>) -> Option<Message> {
    let Cow::Owned(plain) = unpacked(message) else { return change(message) };
    let new = change(&plain)?;
    let compression =
        Compression::of(&new.properties(), &message.body).filter(|it| it.has_packed(&new.body) == Ok(false));
    let body = match compression {
        Some(_) if new.body == plain.body => message.body.clone(),
        Some(compression) => compression.pack(&new.body).into(),
        None => new.body.clone(),
    };
    Some(Message { body, ..new })
}

pub(crate) fn too_large() -> String {
    format!("it would take more than {} MiB", MAX_BYTES >> 20)
}

/// For each item of an edited list, the one that it was before: an equal one, or else the likeliest of the rest.
pub(crate) fn counterparts(old: &[Cow<str>], new: &[Cow<str>]) -> Vec<Option<usize>> {
    let is_in_place = |index: usize| old.get(index).is_some() && old.get(index) == new.get(index);
    let (mut moved, mut is_taken) = (HashMap::<_, VecDeque<_>>::new(), Vec::from_iter((0..old.len()).map(is_in_place)));
    for index in (0..old.len()).filter(|&index| !is_taken[index]) {
        moved.entry(&old[index]).or_default().push_back(index);
    }
    let equal = |index| if is_in_place(index) { Some(index) } else { moved.get_mut(&new[index])?.pop_front() };
    let mut found = Vec::from_iter((0..new.len()).map(equal));
    found.iter().flatten().for_each(|&index| is_taken[index] = true);

    let olds = Vec::from_iter((0..old.len()).filter(|&index| !is_taken[index]));
    let news = Vec::from_iter((0..new.len()).filter(|&index| found[index].is_none()));
    let mut pairs = Vec::from_iter(olds.iter().zip(&news));
    if olds.len() != news.len() && olds.len().saturating_mul(news.len()) <= COMPARISONS {
        pairs = olds.iter().flat_map(|before| news.iter().map(move |after| (before, after))).collect();
        pairs.sort_by_cached_key(|&(&before, &after)| Reverse(shared_ends(&old[before], &new[after])));
    }
    for (&before, &after) in pairs {
        if !is_taken[before] && found[after].is_none() {
            (is_taken[before], found[after]) = (true, Some(before));
        }
    }
    found
}

/// How many bytes two texts have in common at their starts and their ends.
fn shared_ends(one: &str, other: &str) -> usize {
    let is_same = |(a, b): &(u8, u8)| a == b;
    one.bytes().zip(other.bytes()).take_while(is_same).count()
        + one.bytes().rev().zip(other.bytes().rev()).take_while(is_same).count()
}
