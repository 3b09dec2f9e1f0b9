//! Every method, in both directions, from one table of their fields.

use crate::frame::{self, Kind};
use crate::table::Table;
use crate::wire::{DecodeError, Put, Reader};

/// Reads a method's fields. Consecutive bits share a byte.
struct FieldReader<'a> {
    fields: Reader<'a>,
    bits: u8,
    /// The mask of the next bit in `bits`; zero when the next bit starts a byte.
    mask: u8,
}

impl<'a> FieldReader<'a> {
    #[inline]
    fn whole(&mut self) -> &mut Reader<'a> {
        self.mask = 0;
        &mut self.fields
    }

    #[inline]
    fn bit(&mut self) -> Result<bool, DecodeError> {
        if self.mask == 0 {
            (self.bits, self.mask) = (self.fields.u8()?, 1);
        }
        let bit = self.bits & self.mask != 0;
        self.mask <<= 1;
        Ok(bit)
    }
}

struct FieldWriter<'a> {
    out: &'a mut Vec<u8>,
    mask: u8,
}

impl FieldWriter<'_> {
    #[inline]
    fn whole(&mut self) -> &mut Vec<u8> {
        self.mask = 0;
        self.out
    }

    #[inline]
    fn bit(&mut self, bit: bool) {
        if self.mask == 0 {
            self.out.push(0);
            self.mask = 1;
        }
        if let (true, Some(bits)) = (bit, self.out.last_mut()) {
            *bits |= self.mask;
        }
        self.mask <<= 1;
    }
}

/// The Rust type, the reading and the writing of each kind of field.
macro_rules! field {
    (type bit) => { bool };
    (type short) => { &'a [u8] };
    (type long) => { &'a [u8] };
    (type table) => { Table<'a> };
    (type $integer:ident) => { $integer };
    (read $from:ident bit) => { $from.bit()? };
    (read $from:ident table) => { Table::parse($from.whole().long()?)? };
    (read $from:ident $kind:ident) => { $from.whole().$kind()? };
    (write $to:ident bit $value:expr) => { $to.bit($value) };
    (write $to:ident u8 $value:expr) => { $to.whole().push($value) };
    (write $to:ident u16 $value:expr) => { $to.whole().put_u16($value) };
    (write $to:ident u32 $value:expr) => { $to.whole().put_u32($value) };
    (write $to:ident u64 $value:expr) => { $to.whole().put_u64($value) };
    (write $to:ident short $value:expr) => { $to.whole().put_short($value) };
    (write $to:ident long $value:expr) => { $to.whole().put_long($value) };
    (write $to:ident table $value:expr) => { $to.whole().put_long($value.as_bytes()) };
}

/// Fields in square brackets come first and are reserved: they are written as zero and skipped when read.
macro_rules! methods {
    ($($class:literal $id:literal $text:literal $name:ident $([$($reserved:ident),*])?
        $({ $($field:ident: $kind:ident),* })?)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method<'a> {
            $($name $({ $($field: field!(type $kind)),* })?),*
        }

        impl<'a> Method<'a> {
            /// Reads the payload of a method frame.
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let mut from = FieldReader { fields: Reader(payload), bits: 0, mask: 0 };
                let method = match (from.fields.u16()?, from.fields.u16()?) {
                    $(($class, $id) => {
                        $($(field!(read from $reserved);)*)?
                        Self::$name $({ $($field: field!(read from $kind)),* })?
                    })*
                    (class, id) => return Err(DecodeError::Method(class, id)),
                };
                from.fields.finish()?;
                Ok(method)
            }

            /// Appends the method as a whole frame.
            #[inline(always)]
            pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
                frame::write(out, Kind::Method, channel, #[inline(always)] |out| {
                    let mut to = FieldWriter { out, mask: 0 };
                    match *self {
                        $(Self::$name $({ $($field),* })? => {
                            to.whole().put_u32($class << 16 | $id);
                            $($(field!(write to $reserved Default::default());)*)?
                            $($(field!(write to $kind $field);)*)?
                        })*
                    }
                });
            }

            /// The class id and the method id.
            #[inline]
            pub fn id(&self) -> (u16, u16) {
                match self {
                    $(Self::$name { .. } => ($class, $id)),*
                }
            }

            /// The specification's name, such as `queue.declare`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => $text),*
                }
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart { major: u8, minor: u8, properties: table, mechanisms: long, locales: long }
    10 11 "connection.start-ok" ConnectionStartOk { properties: table, mechanism: short, response: long, locale: short }
    10 20 "connection.secure" ConnectionSecure { challenge: long }
    10 21 "connection.secure-ok" ConnectionSecureOk { response: long }
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 31 "connection.tune-ok" ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 40 "connection.open" ConnectionOpen { vhost: short, capabilities: short, insist: bit }
    10 41 "connection.open-ok" ConnectionOpenOk [short]
    10 50 "connection.close" ConnectionClose { code: u16, text: short, class: u16, method: u16 }
    10 51 "connection.close-ok" ConnectionCloseOk
    10 60 "connection.blocked" ConnectionBlocked { reason: short }
    10 61 "connection.unblocked" ConnectionUnblocked
    10 70 "connection.update-secret" ConnectionUpdateSecret { secret: long, reason: short }
    10 71 "connection.update-secret-ok" ConnectionUpdateSecretOk

    20 10 "channel.open" ChannelOpen [short]
    20 11 "channel.open-ok" ChannelOpenOk [long]
    20 20 "channel.flow" ChannelFlow { active: bit }
    20 21 "channel.flow-ok" ChannelFlowOk { active: bit }
    20 40 "channel.close" ChannelClose { code: u16, text: short, class: u16, method: u16 }
    20 41 "channel.close-ok" ChannelCloseOk

    30 10 "access.request" AccessRequest { realm: short, rights: u8 }
    30 11 "access.request-ok" AccessRequestOk { ticket: u16 }

    40 10 "exchange.declare" ExchangeDeclare [u16] {
        exchange: short, kind: short, passive: bit, durable: bit, auto_delete: bit, internal: bit, no_wait: bit,
        arguments: table
    }
    40 11 "exchange.declare-ok" ExchangeDeclareOk
    40 20 "exchange.delete" ExchangeDelete [u16] { exchange: short, if_unused: bit, no_wait: bit }
    40 21 "exchange.delete-ok" ExchangeDeleteOk
    40 30 "exchange.bind" ExchangeBind [u16] {
        destination: short, source: short, key: short, no_wait: bit, arguments: table
    }
    40 31 "exchange.bind-ok" ExchangeBindOk
    40 40 "exchange.unbind" ExchangeUnbind [u16] {
        destination: short, source: short, key: short, no_wait: bit, arguments: table
    }
    40 51 "exchange.unbind-ok" ExchangeUnbindOk

    50 10 "queue.declare" QueueDeclare [u16] {
        queue: short, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, no_wait: bit, arguments: table
    }
    50 11 "queue.declare-ok" QueueDeclareOk { queue: short, messages: u32, consumers: u32 }
    50 20 "queue.bind" QueueBind [u16] { queue: short, exchange: short, key: short, no_wait: bit, arguments: table }
    50 21 "queue.bind-ok" QueueBindOk
    50 30 "queue.purge" QueuePurge [u16] { queue: short, no_wait: bit }
    50 31 "queue.purge-ok" QueuePurgeOk { messages: u32 }
    50 40 "queue.delete" QueueDelete [u16] { queue: short, if_unused: bit, if_empty: bit, no_wait: bit }
    50 41 "queue.delete-ok" QueueDeleteOk { messages: u32 }
    50 50 "queue.unbind" QueueUnbind [u16] { queue: short, exchange: short, key: short, arguments: table }
    50 51 "queue.unbind-ok" QueueUnbindOk

    60 10 "basic.qos" BasicQos { prefetch_size: u32, prefetch_count: u16, global: bit }
    60 11 "basic.qos-ok" BasicQosOk
    60 20 "basic.consume" BasicConsume [u16] {
        queue: short, consumer: short, no_local: bit, no_ack: bit, exclusive: bit, no_wait: bit, arguments: table
    }
    60 21 "basic.consume-ok" BasicConsumeOk { consumer: short }
    60 30 "basic.cancel" BasicCancel { consumer: short, no_wait: bit }
    60 31 "basic.cancel-ok" BasicCancelOk { consumer: short }
    60 40 "basic.publish" BasicPublish [u16] { exchange: short, key: short, mandatory: bit, immediate: bit }
    60 50 "basic.return" BasicReturn { code: u16, text: short, exchange: short, key: short }
    60 60 "basic.deliver" BasicDeliver { consumer: short, tag: u64, redelivered: bit, exchange: short, key: short }
    60 70 "basic.get" BasicGet [u16] { queue: short, no_ack: bit }
    60 71 "basic.get-ok" BasicGetOk { tag: u64, redelivered: bit, exchange: short, key: short, messages: u32 }
    60 72 "basic.get-empty" BasicGetEmpty [short]
    60 80 "basic.ack" BasicAck { tag: u64, multiple: bit }
    60 90 "basic.reject" BasicReject { tag: u64, requeue: bit }
    60 100 "basic.recover-async" BasicRecoverAsync { requeue: bit }
    60 110 "basic.recover" BasicRecover { requeue: bit }
    60 111 "basic.recover-ok" BasicRecoverOk
    60 120 "basic.nack" BasicNack { tag: u64, multiple: bit, requeue: bit }

    85 10 "confirm.select" ConfirmSelect { no_wait: bit }
    85 11 "confirm.select-ok" ConfirmSelectOk

    90 10 "tx.select" TxSelect
    90 11 "tx.select-ok" TxSelectOk
    90 20 "tx.commit" TxCommit
    90 21 "tx.commit-ok" TxCommitOk
    90 30 "tx.rollback" TxRollback
    90 31 "tx.rollback-ok" TxRollbackOk
}
