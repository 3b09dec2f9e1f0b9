//! CBOR, token by token.

use ciborium_ll::{Decoder, Encoder, Header, simple, tag};

use super::binary::{Codec, Token};

pub struct Cbor;

impl Codec for Cbor {
    const NAME: &str = "CBOR";

    fn read(rest: &mut &[u8]) -> Option<Token> {
        Some(match header(rest)? {
            Header::Positive(number) => Token::Integer(number.into()),
            Header::Negative(number) => Token::Integer(!i128::from(number)),
            Header::Float(number) => Token::Double(number),
            Header::Simple(simple::FALSE) => Token::Flag(false),
            Header::Simple(simple::TRUE) => Token::Flag(true),
            Header::Simple(_) => Token::Null,
            Header::Tag(sign @ (tag::BIGPOS | tag::BIGNEG)) => match big_number(rest) {
                Some(number) => Token::Integer(if sign == tag::BIGNEG { !number } else { number }),
                None => Token::Tag(sign),
            },
            Header::Tag(tag) => Token::Tag(tag),
            Header::Break => Token::End,
            Header::Bytes(length) => Token::Bytes(string(rest, length)?),
            Header::Text(length) => Token::Text(String::from_utf8(string(rest, length)?).ok()?),
            Header::Array(length) => Token::Array(length),
            Header::Map(length) => Token::Map(length),
        })
    }

    fn write(token: Token, out: &mut Vec<u8>) -> Option<()> {
        let header = match token {
            Token::Null => Header::Simple(simple::NULL),
            Token::Flag(flag) => Header::Simple(if flag { simple::TRUE } else { simple::FALSE }),
            Token::Integer(number) => {
                let (is_negative, size) = (number < 0, number.max(!number));
                let Ok(small) = u64::try_from(size) else {
                    Self::write(Token::Tag(if is_negative { tag::BIGNEG } else { tag::BIGPOS }), out)?;
                    return Self::write(
                        Token::Bytes(size.to_be_bytes()[size.leading_zeros() as usize / 8..].into()),
                        out,
                    );
                };
                if is_negative { Header::Negative(small) } else { Header::Positive(small) }
            }
            Token::Single(number) => Header::Float(number.into()),
            Token::Double(number) => Header::Float(number),
            Token::Text(text) => return put(Header::Text(Some(text.len())), text.as_bytes(), out),
            Token::Bytes(bytes) => return put(Header::Bytes(Some(bytes.len())), &bytes, out),
            Token::Tag(tag) => Header::Tag(tag),
            Token::Array(length) => Header::Array(length),
            Token::Map(length) => Header::Map(length),
            Token::Extension(..) | Token::End => return None,
        };
        put(header, &[], out)
    }
}

fn put(header: Header, content: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut buffer = [0; 9];
    let mut room = &mut buffer[..];
    Encoder::from(&mut room).push(header).ok()?;
    let unused = room.len();
    out.extend(buffer[..buffer.len() - unused].iter().chain(content));
    Some(())
}

fn header(rest: &mut &[u8]) -> Option<Header> {
    Decoder::from(rest).pull().ok()
}

/// With no length, it comes in pieces.
fn string(rest: &mut &[u8], length: Option<usize>) -> Option<Vec<u8>> {
    if let Some(length) = length {
        return rest.split_off(..length).map(Into::into);
    }
    let mut whole = Vec::new();
    loop {
        match header(rest)? {
            Header::Bytes(Some(length)) | Header::Text(Some(length)) => whole.extend(rest.split_off(..length)?),
            Header::Break => return Some(whole),
            _ => return None,
        }
    }
}

/// It reads nothing unless the number fits.
fn big_number(rest: &mut &[u8]) -> Option<i128> {
    let mut after = *rest;
    let Header::Bytes(Some(length @ ..=16)) = header(&mut after)? else { return None };
    let number = after.split_off(..length)?.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
    i128::try_from(number).ok().inspect(|_| *rest = after)
}
