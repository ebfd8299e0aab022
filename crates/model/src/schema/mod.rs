//! Table schemas. They serialize as BigQuery's own JSON, and keep the keys that we do not interpret.

mod wire;

use std::{collections::HashMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::wire::WireField;
use crate::{Error, Result, check_column_name};

/// BigQuery's limit on columns, nested ones included.
pub const MAX_COLUMNS: usize = 10_000;
/// BigQuery's limit on levels of records.
pub const MAX_DEPTH: usize = 15;
/// BigQuery's limit on a row of a CSV or JSON file.
pub const MAX_ROW_BYTES: usize = 100 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    #[serde(default)]
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WireField", into = "WireField")]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub mode: Mode,
    /// What the table's owner set: description, policy tags, default value, collation.
    pub settings: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Nullable,
    Required,
    /// An ARRAY of the field's type. It is never NULL and holds no NULL.
    Repeated,
}

/// Sixteen of BigQuery's types; the seventeenth, ARRAY, is [`Mode::Repeated`].
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Bool,
    Int64,
    Float64,
    Numeric(Digits),
    BigNumeric(Digits),
    /// With its greatest length in characters, if it has one.
    String(Option<u64>),
    /// With its greatest length, if it has one.
    Bytes(Option<u64>),
    Date,
    Time,
    DateTime,
    Timestamp,
    Geography,
    Json,
    Interval,
    Range(RangeOf),
    Struct(Vec<Field>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digits {
    pub precision: u8,
    pub scale: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeOf {
    Date,
    DateTime,
    Timestamp,
}

impl Digits {
    pub const NUMERIC: Self = Self { precision: 38, scale: 9 };
    /// A plain BIGNUMERIC spans all of 256 bits, which reaches into the 77th digit.
    pub const BIGNUMERIC: Self = Self { precision: 77, scale: 38 };
}

impl RangeOf {
    pub fn element(self) -> Type {
        match self {
            Self::Date => Type::Date,
            Self::DateTime => Type::DateTime,
            Self::Timestamp => Type::Timestamp,
        }
    }

    pub fn of(element: &Type) -> Option<Self> {
        [Self::Date, Self::DateTime, Self::Timestamp].into_iter().find(|range| range.element() == *element)
    }
}

impl Type {
    pub const NUMERIC: Self = Self::Numeric(Digits::NUMERIC);
    pub const BIGNUMERIC: Self = Self::BigNumeric(Digits::BIGNUMERIC);
    pub const STRING: Self = Self::String(None);
    pub const BYTES: Self = Self::Bytes(None);

    /// The name in SQL, without parameters.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Int64 => "INT64",
            Self::Float64 => "FLOAT64",
            Self::Numeric(_) => "NUMERIC",
            Self::BigNumeric(_) => "BIGNUMERIC",
            Self::String(_) => "STRING",
            Self::Bytes(_) => "BYTES",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::DateTime => "DATETIME",
            Self::Timestamp => "TIMESTAMP",
            Self::Geography => "GEOGRAPHY",
            Self::Json => "JSON",
            Self::Interval => "INTERVAL",
            Self::Range(_) => "RANGE",
            Self::Struct(_) => "STRUCT",
        }
    }

    /// The fields of a STRUCT; none for any other type.
    pub fn fields(&self) -> &[Field] {
        if let Self::Struct(fields) = self { fields } else { &[] }
    }

    /// The declared digits of a parameterized NUMERIC or BIGNUMERIC.
    fn parameters(&self) -> Option<Digits> {
        match self {
            Self::Numeric(digits) if *digits != Digits::NUMERIC => Some(*digits),
            Self::BigNumeric(digits) if *digits != Digits::BIGNUMERIC => Some(*digits),
            _ => None,
        }
    }
}

/// For people; SQL text comes from the engine, which quotes the names.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::String(Some(length)) | Self::Bytes(Some(length)) => write!(f, "({length})"),
            Self::Range(of) => write!(f, "<{}>", of.element()),
            _ => self.parameters().iter().try_for_each(|digits| write!(f, "({}, {})", digits.precision, digits.scale)),
        }
    }
}

impl Field {
    /// A NULLABLE field.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, mode: Mode::Nullable, settings: Map::new() }
    }

    #[must_use]
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// The type as people write it, such as `ARRAY<STRING>`.
    pub fn type_text(&self) -> String {
        if self.mode == Mode::Repeated { format!("ARRAY<{}>", self.ty) } else { self.ty.to_string() }
    }

    /// Whether this field or any field inside it passes the test.
    pub fn any(&self, test: &impl Fn(&Field) -> bool) -> bool {
        test(self) || self.ty.fields().iter().any(|field| field.any(test))
    }

    /// The form in which BigQuery compares column names.
    pub fn fold(name: &str) -> String {
        name.to_lowercase()
    }

    /// Finds a name in any letter case, as BigQuery does.
    pub fn position(fields: &[Field], name: &str) -> Option<usize> {
        fields.iter().position(|field| field.name == name).or_else(|| {
            let folded = Self::fold(name);
            fields.iter().position(|field| Self::fold(&field.name) == folded)
        })
    }
}

impl Schema {
    pub fn new(fields: Vec<Field>) -> Self {
        Self { fields }
    }

    /// Reads a schema file: BigQuery's list of fields, bare or under `fields`.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let parsed =
            if text.starts_with('[') { serde_json::from_str(text).map(Self::new) } else { serde_json::from_str(text) };
        parsed.map_err(|cause| {
            Error::invalid(format!("not a BigQuery schema: {cause}"))
                .remedy(r#"write a list such as [{"name": "id", "type": "INT64"}]"#)
        })
    }

    /// The position of a top-level column, or an error that lists the choices.
    pub fn index_of(&self, name: &str) -> Result<usize> {
        Field::position(&self.fields, name).ok_or_else(|| {
            let mut names: Vec<&str> = self.fields.iter().take(30).map(|field| field.name.as_str()).collect();
            names.extend((self.fields.len() > 30).then_some("..."));
            Error::invalid(format!("there is no column `{name}`")).remedy(format!("choose from {}", names.join(", ")))
        })
    }

    /// Whether any field, at any depth, passes the test.
    pub fn any(&self, test: impl Fn(&Field) -> bool) -> bool {
        self.fields.iter().any(|field| field.any(&test))
    }

    /// Checks that BigQuery would accept this as a table's schema.
    pub fn check(&self) -> Result<()> {
        match check_fields(&self.fields, "", 0)? {
            count if count > MAX_COLUMNS => {
                Err(Error::invalid(format!("there are {count} columns, and BigQuery allows {MAX_COLUMNS}"))
                    .remedy("choose fewer with --select, or declare a wide record as JSON with --schema"))
            }
            _ => Ok(()),
        }
    }
}

/// Returns the number of columns, nested ones included.
fn check_fields(fields: &[Field], parent: &str, depth: usize) -> Result<usize> {
    match depth {
        _ if !fields.is_empty() => {}
        0 => {
            return Err(
                Error::invalid("there are no columns").remedy("if the input is empty, declare them with --schema")
            );
        }
        _ => {
            let owner = parent.trim_end_matches('.');
            return Err(Error::invalid(format!("column `{owner}` has no fields")).remedy("give it at least one"));
        }
    }
    let mut seen = HashMap::new();
    let mut count = fields.len();
    for field in fields {
        let path = format!("{parent}{}", field.name);
        let refuse = |cause: String| Error::invalid(format!("column `{path}`: {cause}"));
        check_column_name(&field.name).map_err(|cause| refuse(cause).remedy("rename it"))?;
        if let Some(twin) = seen.insert(Field::fold(&field.name), &field.name) {
            return Err(refuse(format!("BigQuery cannot tell it from `{parent}{twin}`")).remedy("rename one of them"));
        }
        if let Type::Struct(children) = &field.ty {
            if depth == MAX_DEPTH {
                return Err(refuse(format!("BigQuery allows {MAX_DEPTH} levels of records"))
                    .remedy("declare an outer column as JSON with --schema"));
            }
            count += check_fields(children, &format!("{path}."), depth + 1)?;
        }
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_keeps_parameters_and_the_owners_settings() {
        let fields = json!([
            {"name": "pay", "type": "NUMERIC", "mode": "REQUIRED", "precision": "10", "scale": "2",
             "policyTags": {"names": ["tag"]}},
            {"name": "stay", "type": "RANGE", "mode": "NULLABLE", "rangeElementType": {"type": "DATE"}},
            {"name": "tags", "type": "RECORD", "mode": "REPEATED",
             "fields": [{"name": "k", "type": "STRING", "mode": "NULLABLE", "maxLength": "3"}]},
        ]);
        let schema = Schema::from_json(&fields.to_string()).unwrap();
        assert_eq!(schema.fields[0].ty, Type::Numeric(Digits { precision: 10, scale: 2 }));
        assert_eq!(serde_json::to_value(&schema.fields).unwrap(), fields);
    }

    #[test]
    fn mistakes_are_named() {
        let unknown = Schema::from_json(r#"[{"name": "a", "type": "TEXT"}]"#).unwrap_err();
        assert!(unknown.message.contains("column `a`: TEXT is not a BigQuery type"));
        let twins = Schema::new(vec![Field::new("Id", Type::Int64), Field::new("ID", Type::Int64)]);
        assert_eq!(twins.check().unwrap_err().message, "column `ID`: BigQuery cannot tell it from `Id`");
    }

    #[test]
    fn records_nest_fifteen_deep() {
        let nested = |levels| {
            let wrap = |inner, _| Field::new("r", Type::Struct(vec![inner]));
            Schema::new(vec![(0..levels).fold(Field::new("leaf", Type::Bool), wrap)])
        };
        assert!(nested(15).check().is_ok());
        assert!(nested(16).check().is_err());
    }
}
