//! Table schemas: their JSON and Arrow forms, and which ones and which changes are legal.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::{Error, Result};

const MAX_DEPTH: usize = 15;
const MAX_COLUMNS: usize = 10_000;
const MAX_NAME_CHARS: usize = 300;
const BARRED_PREFIXES: [&str; 9] = [
    "_TABLE_",
    "_FILE_",
    "_PARTITION",
    "_ROW_TIMESTAMP",
    "__ROOT__",
    "_COLIDENTIFIER",
    "_CHANGE_SEQUENCE_NUMBER",
    "_CHANGE_TYPE",
    "_CHANGE_TIMESTAMP",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Bool,
    Int64,
    Float64,
    Numeric,
    BigNumeric,
    String,
    Bytes,
    Date,
    Time,
    Datetime,
    Timestamp,
    Geography,
    Json,
    Interval,
    Range(Box<Type>),
    /// The type of a REPEATED field.
    Array(Box<Type>),
    Struct(Vec<Field>),
}

/// Each scalar type with its name in SQL and in REST replies.
const SCALARS: [(Type, &str, &str); 14] = [
    (Type::Bool, "BOOL", "BOOLEAN"),
    (Type::Int64, "INT64", "INTEGER"),
    (Type::Float64, "FLOAT64", "FLOAT"),
    (Type::Numeric, "NUMERIC", "NUMERIC"),
    (Type::BigNumeric, "BIGNUMERIC", "BIGNUMERIC"),
    (Type::String, "STRING", "STRING"),
    (Type::Bytes, "BYTES", "BYTES"),
    (Type::Date, "DATE", "DATE"),
    (Type::Time, "TIME", "TIME"),
    (Type::Datetime, "DATETIME", "DATETIME"),
    (Type::Timestamp, "TIMESTAMP", "TIMESTAMP"),
    (Type::Geography, "GEOGRAPHY", "GEOGRAPHY"),
    (Type::Json, "JSON", "JSON"),
    (Type::Interval, "INTERVAL", "INTERVAL"),
];

impl Type {
    /// The scalar type of this name or alias, in any letter case.
    pub fn scalar(name: &str) -> Option<Self> {
        match name.to_ascii_uppercase().as_str() {
            "DECIMAL" => Some(Self::Numeric),
            "BIGDECIMAL" => Some(Self::BigNumeric),
            name => SCALARS.into_iter().find(|(_, sql, rest)| name == *sql || name == *rest).map(|(ty, ..)| ty),
        }
    }

    /// The `type` of a field in a REST reply.
    pub fn rest_name(&self) -> &'static str {
        match self {
            Self::Range(_) => "RANGE",
            Self::Struct(_) => "RECORD",
            Self::Array(element) => element.rest_name(),
            scalar => SCALARS.into_iter().find(|(ty, ..)| ty == scalar).map_or("", |(.., rest)| rest),
        }
    }

    /// An array's element type; any other type is its own.
    pub fn element(&self) -> &Self {
        match self {
            Self::Array(element) => element,
            other => other,
        }
    }

    /// The fields of a struct or of an array of structs.
    pub fn fields(&self) -> &[Field] {
        match self.element() {
            Self::Struct(fields) => fields,
            _ => &[],
        }
    }

    /// The type as SQL sees it: nested fields keep only their names and types.
    pub fn plain(&self) -> Self {
        match self {
            Self::Array(element) => Self::Array(Box::new(element.plain())),
            Self::Struct(fields) => Self::Struct(fields.iter().map(Field::plain).collect()),
            other => other.clone(),
        }
    }

    /// The Arrow type of loose values: everything nullable, decimals at full width, no metadata.
    pub fn arrow(&self) -> DataType {
        let nullable = |name: &str, ty: &Self| ArrowField::new(name, ty.arrow(), true);
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int64 => DataType::Int64,
            Self::Float64 => DataType::Float64,
            Self::Numeric => DataType::Decimal128(38, 9),
            Self::BigNumeric => DataType::Decimal256(76, 38),
            Self::String | Self::Geography | Self::Json | Self::Interval => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Datetime => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Range(bound) => DataType::Struct(vec![nullable("start", bound), nullable("end", bound)].into()),
            Self::Array(element) => DataType::List(Arc::new(nullable("item", element))),
            Self::Struct(fields) => DataType::Struct(fields.iter().map(|f| nullable(&f.name, &f.ty)).collect()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(bound) => write!(f, "RANGE<{bound}>"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
                write!(f, "STRUCT<{}>", fields.join(", "))
            }
            scalar => f.write_str(SCALARS.into_iter().find(|(ty, ..)| ty == scalar).map_or("", |(_, sql, _)| sql)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub required: bool,
    pub precision: Option<u8>,
    pub scale: Option<u8>,
    pub max_length: Option<u64>,
    /// Every other key, such as `description` and `policyTags`.
    pub extra: Map<String, Json>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            required: false,
            precision: None,
            scale: None,
            max_length: None,
            extra: Map::new(),
        }
    }

    pub fn plain(&self) -> Self {
        Self::new(&self.name, self.ty.plain())
    }

    pub fn is_repeated(&self) -> bool {
        matches!(self.ty, Type::Array(_))
    }

    pub fn mode(&self) -> &'static str {
        match (self.is_repeated(), self.required) {
            (true, _) => "REPEATED",
            (_, true) => "REQUIRED",
            _ => "NULLABLE",
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        same_name(&self.name, name)
    }

    /// The stored form: that of Storage Read, but with INTERVAL as text.
    pub fn arrow(&self) -> ArrowField {
        let element = self.ty.element();
        let scale = self.scale.unwrap_or(0) as i8;
        let mut data_type = match (element, self.precision) {
            (Type::Numeric, Some(precision)) => DataType::Decimal128(precision, scale),
            (Type::BigNumeric, Some(precision)) => DataType::Decimal256(precision, scale),
            (Type::Struct(fields), _) => DataType::Struct(fields.iter().map(Self::arrow).collect()),
            _ => element.arrow(),
        };
        if self.is_repeated() {
            data_type = DataType::new_list(data_type, true);
        }
        let extension = "ARROW:extension:name";
        let metadata: &[(&str, &str)] = match element {
            Type::Datetime => &[(extension, "google:sqlType:datetime")],
            Type::Json => &[(extension, "google:sqlType:json")],
            Type::Interval => &[(extension, "google:sqlType:interval")],
            Type::Geography => {
                &[(extension, "google:sqlType:geography"), ("ARROW:extension:metadata", r#"{"encoding": "WKT"}"#)]
            }
            Type::Range(_) => &[("google:sqlType", "range")],
            _ => &[],
        };
        let metadata: HashMap<_, _> = metadata.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        ArrowField::new(&self.name, data_type, !self.required && !self.is_repeated()).with_metadata(metadata)
    }

    fn check_parameters(&self) -> Result<()> {
        let scale = self.scale.unwrap_or(0);
        let fits = |max_scale: u8, max_whole: u8| match self.precision {
            Some(precision) => scale <= max_scale && (scale.max(1)..=scale + max_whole).contains(&precision),
            None => self.scale.is_none(),
        };
        let undecorated = self.precision.is_none() && self.scale.is_none();
        let legal = match self.ty.element() {
            Type::Numeric => fits(9, 29) && self.max_length.is_none(),
            Type::BigNumeric => fits(38, 38) && self.max_length.is_none(),
            Type::String | Type::Bytes => undecorated && self.max_length != Some(0),
            _ => undecorated && self.max_length.is_none(),
        };
        if legal { Ok(()) } else { Err(Error::invalid(format!("Field {} has invalid type parameters", self.name))) }
    }
}

/// Column names match in any letter case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

/// An int64 of the REST API, which may be written as a string or as a number.
pub(crate) fn json_int(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

impl TryFrom<Json> for Field {
    type Error = Error;

    fn try_from(json: Json) -> Result<Self> {
        let Json::Object(mut extra) = json else { return Err(Error::invalid("A schema field must be an object")) };
        let mut take = |key: &str| extra.shift_remove(key).unwrap_or_default();
        let name = take("name").as_str().unwrap_or_default().to_owned();
        let bad = |key: &str, value: &Json| Error::invalid(format!("Invalid value for {key} of field {name}: {value}"));
        let (kind, fields, bound, mode) = (take("type"), take("fields"), take("rangeElementType"), take("mode"));
        let element = match kind.as_str().unwrap_or_default().to_ascii_uppercase().as_str() {
            "RECORD" | "STRUCT" => Type::Struct(Schema::from_json(&json!({ "fields": fields }))?.fields),
            "RANGE" => match bound["type"].as_str().and_then(Type::scalar) {
                Some(ty @ (Type::Date | Type::Datetime | Type::Timestamp)) => Type::Range(Box::new(ty)),
                _ => return Err(bad("rangeElementType", &bound)),
            },
            scalar => Type::scalar(scalar).ok_or_else(|| bad("type", &kind))?,
        };
        let (ty, required) = match mode.as_str().unwrap_or_default().to_ascii_uppercase().as_str() {
            "" | "NULLABLE" => (element, false),
            "REQUIRED" => (element, true),
            "REPEATED" => (Type::Array(Box::new(element)), false),
            _ => return Err(bad("mode", &mode)),
        };
        let mut number = |key: &str, max: i64| match take(key) {
            Json::Null => Ok(None),
            value => json_int(&value).filter(|n| (0..=max).contains(n)).map(Some).ok_or_else(|| bad(key, &value)),
        };
        let precision = number("precision", 76)?.map(|n| n as u8);
        let scale = number("scale", 38)?.map(|n| n as u8);
        let max_length = number("maxLength", i64::MAX)?.map(|n| n as u64);
        extra.retain(|_, value| !value.is_null());
        let field = Self { name, ty, required, precision, scale, max_length, extra };
        field.check_parameters()?;
        Ok(field)
    }
}

impl From<Field> for Json {
    fn from(field: Field) -> Self {
        let mut json = json!({ "name": field.name, "type": field.ty.rest_name(), "mode": field.mode() });
        match field.ty.element() {
            Type::Struct(fields) => json["fields"] = json!(fields),
            Type::Range(bound) => json["rangeElementType"] = json!({ "type": bound.rest_name() }),
            _ => {}
        }
        let (precision, scale) = (field.precision.map(u64::from), field.scale.map(u64::from));
        for (key, number) in [("precision", precision), ("scale", scale), ("maxLength", field.max_length)] {
            if let Some(number) = number {
                json[key] = number.to_string().into();
            }
        }
        for (key, value) in field.extra {
            json[key] = value;
        }
        json
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    #[serde(default)]
    pub fields: Vec<Field>,
}

impl Schema {
    /// Reads `{"fields": [...]}`; `null` is the empty schema. Names are left to [`Self::validate`].
    pub fn from_json(json: &Json) -> Result<Self> {
        let fields = match &json["fields"] {
            Json::Null => Vec::new(),
            Json::Array(fields) => fields.iter().cloned().map(Field::try_from).collect::<Result<_>>()?,
            other => return Err(Error::invalid(format!("Invalid value for fields: {other}"))),
        };
        Ok(Self { fields })
    }

    pub fn to_json(&self) -> Json {
        json!(self)
    }

    /// The stored form; see [`Field::arrow`].
    pub fn arrow(&self) -> SchemaRef {
        Arc::new(ArrowSchema::new(self.fields.iter().map(Field::arrow).collect::<Vec<_>>()))
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.is_named(name))
    }

    /// Whether a table may have this schema.
    pub fn validate(&self) -> Result<()> {
        match validate_fields(&self.fields, 0)? {
            count if count > MAX_COLUMNS => {
                Err(Error::invalid(format!("Too many total leaf fields: {count}, max allowed: {MAX_COLUMNS}")))
            }
            _ => Ok(()),
        }
    }

    /// Whether a query's anonymous table may have this schema: it can also hold the columns of change history.
    pub(crate) fn validate_result(&self) -> Result<()> {
        let own = self.fields.iter().filter(|field| !field.name.to_ascii_uppercase().starts_with("_CHANGE_"));
        Self { fields: own.cloned().collect() }.validate()
    }

    /// Whether a patch may turn this schema into `new`: it can add fields that are not REQUIRED, and relax ones that are.
    pub fn check_patch(&self, new: &Self) -> Result<()> {
        check_patch(&self.fields, new.fields.as_slice(), "")
    }
}

/// Returns the number of fields, nested ones included.
fn validate_fields(fields: &[Field], depth: usize) -> Result<usize> {
    let mut seen = HashSet::new();
    let mut count = fields.len();
    for field in fields {
        let name = &field.name;
        validate_name(name)?;
        field.check_parameters()?;
        if !seen.insert(name.to_lowercase()) {
            return Err(Error::invalid(format!("Field {name} already exists in schema")));
        }
        let problem = match field.ty.element() {
            Type::Struct(nested) if nested.is_empty() => "is type RECORD but has no schema",
            Type::Struct(_) if depth == MAX_DEPTH => "is too deeply nested: at most 15 levels of RECORD are allowed",
            Type::Array(_) => "is an array of arrays",
            _ => {
                count += validate_fields(field.ty.fields(), depth + 1)?;
                continue;
            }
        };
        return Err(Error::invalid(format!("Field {name} {problem}")));
    }
    Ok(count)
}

fn validate_name(name: &str) -> Result<()> {
    let allowed = |c: char| {
        let mark_or_connector = matches!(c, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{eff}' | '\u{2010}'..='\u{2015}' | '\u{203f}' | '\u{2040}');
        c.is_alphanumeric() || c.is_whitespace() || mark_or_connector || "_-&%=+:'<>#|".contains(c)
    };
    if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || !name.chars().all(allowed) {
        return Err(Error::invalid(format!(
            "Invalid field name \"{name}\". Fields must contain the allowed characters, and be at most 300 characters long."
        )));
    }
    let upper = name.to_ascii_uppercase();
    if BARRED_PREFIXES.iter().any(|prefix| upper.starts_with(prefix)) {
        return Err(Error::invalid(format!(
            "Invalid field name \"{name}\". Field names are not allowed to start with the (case-insensitive) prefixes {}",
            BARRED_PREFIXES.join(", ")
        )));
    }
    Ok(())
}

fn check_patch(old: &[Field], new: &[Field], prefix: &str) -> Result<()> {
    for before in old {
        let path = format!("{prefix}{}", before.name);
        let refuse = |problem: String| Err(Error::invalid(format!("Field {path} {problem}")));
        let Some(after) = new.iter().find(|field| field.is_named(&before.name)) else {
            return refuse("is missing in new schema".into());
        };
        match (before.ty.element(), after.ty.element()) {
            (Type::Struct(from), Type::Struct(to)) => check_patch(from, to, &format!("{path}."))?,
            (from, to) if from != to => {
                return refuse(format!("has changed type from {} to {}", from.rest_name(), to.rest_name()));
            }
            _ => {}
        }
        if before.mode() != after.mode() && (before.mode(), after.mode()) != ("REQUIRED", "NULLABLE") {
            return refuse(format!("has changed mode from {} to {}", before.mode(), after.mode()));
        }
        let parameters = |field: &Field| (field.precision, field.scale.unwrap_or(0), field.max_length);
        if parameters(before) != parameters(after) {
            return refuse("has changed type parameters".into());
        }
    }
    match new.iter().find(|field| field.required && !old.iter().any(|before| before.is_named(&field.name))) {
        Some(added) => Err(Error::invalid(format!(
            "Cannot add required fields to an existing schema. (field: {prefix}{})",
            added.name
        ))),
        None => Ok(()),
    }
}
