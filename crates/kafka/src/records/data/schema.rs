//! Connect's schemas. As there, a logical type is a plain type with a name.

use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use bqferry_model::{MAX_COLUMNS, Type};

use super::Read;

pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const DEBEZIUM_TIMESTAMP: &str = "io.debezium.time.Timestamp";
pub const ZONED_TIMESTAMP: &str = "io.debezium.time.ZonedTimestamp";
/// Like the next, a struct of `scale` and `value`.
pub const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
pub const PROTOBUF_DECIMAL: &str = "confluent.type.Decimal";
pub const PROTOBUF_TIMESTAMP: &str = "google.protobuf.Timestamp";
pub const PROTOBUF_TIME: &str = "google.type.TimeOfDay";
/// A struct with a field for each branch of a JSON Schema's union.
pub const ONE_OF: &str = "io.confluent.connect.json.OneOf";
/// A struct that a transform made of schemaless objects.
pub const SCHEMALESS: &str = "(schemaless)";

#[derive(Clone, Debug)]
pub struct Node {
    pub ty: Ty,
    pub optional: bool,
    pub name: Option<Arc<str>>,
    pub doc: Option<Arc<str>>,
    /// As JSON. Only JSON payloads can leave a field out.
    pub default: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub enum Ty {
    Bool,
    Int,
    /// Held as a double.
    Float32,
    Float64,
    /// JSON Schema's number, held as text so that an exact column gets every digit.
    Number,
    String,
    Bytes,
    /// Held as the unscaled value in big-endian two's complement.
    Decimal {
        precision: Option<u32>,
        scale: i32,
    },
    /// What a JSON Schema leaves open.
    Json,
    /// Schemaless JSON, held as its bytes until the table says what they are.
    Loose,
    /// Schemaless JSON that has been read as this type, in its Arrow form.
    Parsed(Type),
    Array(Arc<Node>),
    /// Of structs of `key` and `value`.
    Map(Arc<Node>),
    Struct(Arc<[(Arc<str>, Node)]>),
}

/// What an integer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Date,
    Time(TimeUnit),
    Instant(TimeUnit),
    Local(TimeUnit),
}

impl Node {
    pub fn required(ty: Ty) -> Self {
        Self { ty, optional: false, name: None, doc: None, default: None }
    }

    pub fn optional(ty: Ty) -> Self {
        Self::required(ty).or_null(true)
    }

    pub fn record<N: Into<Arc<str>>>(fields: impl IntoIterator<Item = (N, Node)>) -> Self {
        Self::required(Ty::Struct(fields.into_iter().map(|(name, node)| (name.into(), node)).collect()))
    }

    pub fn map(key: Node, value: Node) -> Self {
        Self::required(Ty::Map(Self::record([("key", key), ("value", value)]).into()))
    }

    #[must_use]
    pub fn or_null(self, optional: bool) -> Self {
        Self { optional: self.optional || optional, ..self }
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    pub fn is_schemaless(&self) -> bool {
        matches!(self.ty, Ty::Loose) || self.is(SCHEMALESS)
    }

    pub fn fields(&self) -> &[(Arc<str>, Node)] {
        if let Ty::Struct(fields) = &self.ty { fields } else { &[] }
    }

    /// Avro's logical types that Connect lacks go by their names in Avro.
    pub fn clock(&self) -> Option<Clock> {
        use TimeUnit::*;
        Some(match self.name.as_deref().filter(|_| matches!(self.ty, Ty::Int))? {
            DATE | "io.debezium.time.Date" => Clock::Date,
            TIME | "io.debezium.time.Time" => Clock::Time(Millisecond),
            PROTOBUF_TIME | "io.debezium.time.MicroTime" | "time-micros" => Clock::Time(Microsecond),
            "io.debezium.time.NanoTime" => Clock::Time(Nanosecond),
            TIMESTAMP | DEBEZIUM_TIMESTAMP => Clock::Instant(Millisecond),
            PROTOBUF_TIMESTAMP | "io.debezium.time.MicroTimestamp" | "timestamp-micros" => Clock::Instant(Microsecond),
            "io.debezium.time.NanoTimestamp" | "timestamp-nanos" => Clock::Instant(Nanosecond),
            "local-timestamp-millis" => Clock::Local(Millisecond),
            "local-timestamp-micros" => Clock::Local(Microsecond),
            "local-timestamp-nanos" => Clock::Local(Nanosecond),
            _ => return None,
        })
    }

    /// Connect's transforms see times only in its own logical types; to them the others are integers.
    pub fn connect_clock(&self) -> Option<Clock> {
        self.clock().filter(|_| [DATE, TIME, TIMESTAMP, PROTOBUF_TIME, PROTOBUF_TIMESTAMP].iter().any(|n| self.is(n)))
    }
}

/// Follows the expansion of a schema's named types, which may be endless or exponential.
#[derive(Default)]
pub struct Expansion {
    open: Vec<String>,
    types: usize,
    levels: usize,
}

impl Expansion {
    const DEEPEST: usize = 64;

    pub fn count(&mut self) -> Read {
        self.types += 1;
        if self.types > 4 * MAX_COLUMNS || self.open.len() > Self::DEEPEST {
            return Err("the schema is larger than a table can be".into());
        }
        Ok(())
    }

    /// As [`count`](Self::count), for a type that may hold others without a name, until [`ascend`](Self::ascend).
    pub fn descend(&mut self) -> Read {
        self.levels += 1;
        if self.levels > 2 * Self::DEEPEST {
            Err("the schema is deeper than a table can be".into())
        } else {
            self.count()
        }
    }

    pub fn ascend(&mut self) {
        self.levels -= 1;
    }

    pub fn enter(&mut self, name: &str) -> Read {
        if self.open.iter().any(|open| open == name) {
            return Err(format!("`{name}` contains itself, which no table can"));
        }
        self.open.push(name.into());
        Ok(())
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }
}
