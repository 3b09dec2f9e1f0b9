//! Values on their way to and from the server, all in its binary format.

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::database::{Row, Value};

type Coded<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// A value in the form of the type that its statement asks for. `None` is NULL.
#[derive(Debug)]
pub struct Parameter(Option<Vec<u8>>);

impl Parameter {
    pub fn new(value: Value, kind: &Type) -> Result<Self, String> {
        with_bytes(value, kind, |bytes| Self(bytes.map(Into::into)))
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(0, Vec::len)
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        Ok(self.0.as_ref().map_or(IsNull::Yes, |bytes| {
            out.extend_from_slice(bytes);
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// For a statement that is not prepared. The server works out the type of a NULL.
pub fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::UNKNOWN,
        Value::Number(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
    }
}

fn with_bytes<T>(value: Value, kind: &Type, take: impl FnOnce(Option<&[u8]>) -> T) -> Result<T, String> {
    Ok(match (value, kind) {
        (Value::Null, _) => take(None),
        (Value::Number(number), &Type::INT8) => take(Some(&number.to_be_bytes())),
        (Value::Text(text), &Type::TEXT) => take(Some(text.as_bytes())),
        (Value::Bytes(bytes), &Type::BYTEA) => take(Some(bytes)),
        _ => return Err(format!("a statement takes {kind} and was given {}", type_of(&value))),
    })
}

/// The rows of one plain `INSERT`, as an array for each column: the server takes them so several times faster.
pub struct Gathered {
    pub sql: String,
    count: i32,
    columns: Vec<(Type, Vec<u8>)>,
}

impl Gathered {
    /// What stands before `VALUES (?1, ?2, …)`, if the statement is an `INSERT` that ends so.
    pub fn head(sql: &str) -> Option<&str> {
        let (head, list) = sql.strip_suffix(')')?.rsplit_once("VALUES (")?;
        let is_next =
            |(number, place): (usize, &str)| place.trim().strip_prefix('?').map(str::parse) == Some(Ok(number));
        (head.starts_with("INSERT INTO ") && (1..).zip(list.split(',')).all(is_next)).then_some(head)
    }

    pub fn new(sql: &str, kinds: &[Type]) -> Self {
        Self { sql: sql.into(), count: 0, columns: kinds.iter().map(|kind| (kind.clone(), Vec::new())).collect() }
    }

    /// Returns the bytes that it has grown by.
    pub fn add(&mut self, row: &[Value]) -> Result<usize, String> {
        self.count += 1;
        let put = |((kind, column), value): (&mut (Type, Vec<u8>), &Value)| {
            with_bytes(*value, kind, |bytes| {
                column.put_i32(bytes.map_or(-1, |bytes| bytes.len() as i32));
                column.extend_from_slice(bytes.unwrap_or_default());
                4 + bytes.map_or(0, <[u8]>::len)
            })
        };
        self.columns.iter_mut().zip(row).map(put).sum()
    }

    /// One statement for all the rows, and its parameters, whose types the server takes from the casts.
    pub fn finish(self) -> (String, Vec<(Parameter, Type)>) {
        let places = (1..).zip(&self.columns).map(|(number, (kind, _))| format!("CAST(${number} AS {kind}[])"));
        let places = places.collect::<Vec<_>>().join(", ");
        let sql = format!("{}SELECT * FROM unnest({places})", Self::head(&self.sql).unwrap_or_default());
        let array = |(kind, mut values): (Type, Vec<u8>)| {
            // One dimension, which may hold NULL, of this type and length, counted from 1.
            values.splice(..0, [1, 1, kind.oid() as i32, self.count, 1].into_iter().flat_map(i32::to_be_bytes));
            (Parameter(Some(values)), Type::UNKNOWN)
        };
        (sql, self.columns.into_iter().map(array).collect())
    }
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(kind: &Type, bytes: &'a [u8]) -> Coded<Self> {
        Ok(match *kind {
            Type::INT8 => Self::Number(i64::from_sql(kind, bytes)?),
            Type::INT4 => Self::Number(i32::from_sql(kind, bytes)?.into()),
            Type::TEXT => Self::Text(str::from_utf8(bytes)?),
            _ => Self::Bytes(bytes),
        })
    }

    fn from_sql_null(_: &Type) -> Coded<Self> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::INT8 | Type::INT4 | Type::TEXT | Type::BYTEA)
    }
}

/// A column of another type, such as an uncast sum, would read as zero.
pub fn check_columns(row: &tokio_postgres::Row) -> Result<(), String> {
    match row.columns().iter().find(|column| !<Value as FromSql>::accepts(column.type_())) {
        Some(column) => Err(format!("the column {} has the type {}", column.name(), column.type_())),
        None => Ok(()),
    }
}

impl Row for tokio_postgres::Row {
    fn get(&self, column: usize) -> Value<'_> {
        self.try_get(column).unwrap_or(Value::Null)
    }
}
