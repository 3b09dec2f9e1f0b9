//! A message's headers, for readers that ask for many names and find few.

use restante_amqp::{Table, Value};

use super::{bytes_of, integer_of};

pub struct Headers<'a> {
    table: Table<'a>,
    /// One flag for each name in the table, so that asking for an absent name seldom reads the table.
    present: [bool; SLOTS],
}

const SLOTS: usize = 1021;

/// For a name that is written out, the compiler computes it.
#[inline(always)]
fn slot(name: &[u8]) -> usize {
    let [.., before_last, last] = *name else { return 0 };
    (name.len() * 7919 + name[name.len() / 2] as usize * 331 + before_last as usize * 37 + last as usize) % SLOTS
}

impl<'a> Headers<'a> {
    pub fn new(table: Table<'a>) -> Self {
        let mut present = [false; SLOTS];
        table.iter().for_each(|(name, _)| present[slot(name)] = true);
        Self { table, present }
    }

    /// A void header counts as absent.
    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        if self.present[slot(name.as_bytes())] { self.find(name) } else { None }
    }

    #[inline(never)]
    fn find(&self, name: &str) -> Option<Value<'a>> {
        self.table.get(name).filter(|value| !matches!(value, Value::Void))
    }

    /// The first of `names` that is there.
    #[inline(always)]
    pub fn any(&self, names: &[&str]) -> Option<Value<'a>> {
        names.iter().find_map(|name| self.get(name))
    }

    /// Like [`Self::any`], in any letter case.
    pub fn any_named(&self, names: &[String]) -> Option<Value<'a>> {
        let entries = || self.table.iter().filter(|(_, value)| !matches!(value, Value::Void));
        let (_, value) =
            names.iter().find_map(|wanted| entries().find(|(name, _)| wanted.as_bytes().eq_ignore_ascii_case(name)))?;
        Some(value)
    }

    #[inline(always)]
    pub fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.get(name).and_then(bytes_of)
    }

    #[inline(always)]
    pub fn table(&self, name: &str) -> Option<Table<'a>> {
        if let Value::Table(table) = self.get(name)? { Some(table) } else { None }
    }

    #[inline(always)]
    pub fn is_above(&self, counter: &str, floor: i64) -> bool {
        self.get(counter).and_then(integer_of).is_some_and(|count| count > floor)
    }
}
