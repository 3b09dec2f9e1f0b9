//! Content headers and bodies.

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::BasicProperties;
use proptest::prelude::*;
use restante_amqp::frame::{self, ContentHeader};
use restante_amqp::{Frame, Properties, Table};

use crate::tables::{any_table, any_text, oracle_entries};
use crate::{fixed_seed, oracle_reads, oracle_writes};

proptest! {
    #![proptest_config(fixed_seed(500))]

    #[test]
    fn properties_have_the_same_values_and_bytes_as_in_the_oracle(
        texts in proptest::array::uniform10(proptest::option::of(any_text())),
        headers in proptest::option::of(any_table()),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) {
        let entries = headers.as_ref().map(oracle_entries);
        let (mut ours, mut theirs) = (Properties::default(), BasicProperties::default());
        let mut texts = texts.iter();
        macro_rules! texts {
            ($($field:ident $with:ident),*) => {$(
                if let Some(text) = texts.next().unwrap() {
                    ours.$field = Some(text.as_bytes());
                    theirs = theirs.$with(text.as_str().into());
                }
            )*};
        }
        macro_rules! others {
            ($($value:ident $with:ident),*) => {$(
                if let Some(value) = $value {
                    theirs = theirs.$with(value);
                }
            )*};
        }
        texts!(
            content_type with_content_type, content_encoding with_content_encoding, correlation_id with_correlation_id,
            reply_to with_reply_to, expiration with_expiration, message_id with_message_id, kind with_type,
            user_id with_user_id, app_id with_app_id, cluster_id with_cluster_id
        );
        others!(headers with_headers, delivery_mode with_delivery_mode, priority with_priority, timestamp with_timestamp);
        let ours = Properties { headers: entries.as_deref().map(Table::trusted), delivery_mode, priority, timestamp, ..ours };

        let mut bytes = Vec::new();
        frame::write_content(&mut bytes, 1, 4096, |out| ours.write(out), b"");

        let read = oracle_reads(&bytes);
        prop_assert!(matches!(&read, AMQPFrame::Header(1, header) if header.properties == theirs));
        let written = oracle_writes(&read);
        prop_assert_eq!(&written, &bytes);
        let header = ContentHeader::parse(Frame::parse(&written, u32::MAX).unwrap().unwrap().payload).unwrap();
        prop_assert_eq!(Properties::parse(header.properties), Ok(ours));
    }
}

#[test]
fn a_body_is_split_into_frames_that_fit_frame_max() {
    for (size, expected) in [(0, &[][..]), (4088, &[4096]), (4089, &[4096, 9])] {
        let mut bytes = Vec::new();
        frame::write_content(&mut bytes, 1, 4096, |out| Properties::default().write(out), &vec![7; size]);

        let header = Frame::parse(&bytes, 4096).unwrap().unwrap();
        assert_eq!(ContentHeader::parse(header.payload).unwrap().body_size, size as u64);
        let (mut rest, mut sizes) = (&bytes[header.size()..], Vec::new());
        while let Some(body) = Frame::parse(rest, 4096).unwrap() {
            sizes.push(body.size());
            rest = &rest[body.size()..];
        }
        assert_eq!(sizes, expected);
    }
}
