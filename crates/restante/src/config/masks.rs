//! `[[mask]]`: the fields that viewers do not see.

use restante_analysis::masks::Mask;
use restante_desk::Glob;

use super::Sources;
use crate::values;

pub fn read(sources: &mut Sources) -> Vec<Mask> {
    sources.each("mask", |table| {
        let fields = table.list("fields", Mask::field);
        if table.origin("fields").is_none() || fields.as_ref().is_some_and(Vec::is_empty) {
            table.object("fields", "name the fields to mask, as in fields = [\"body.customer.email\"]");
        }
        let queues = table.list("queues", values::glob).unwrap_or_else(|| vec![Glob::new("*")]);
        if queues.is_empty() {
            table.object("queues", "the list is empty; name the queues, or leave the key out for all");
        }
        Some(Mask { fields: fields?, queues })
    })
}
