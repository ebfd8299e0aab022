//! Cast and MaskField, by Java's rules: a cast cuts a fraction off, and prints a double as Java does.

use arrow::datatypes::TimeUnit;
use base64::{Engine, engine::general_purpose::STANDARD};
use bqferry_model::{Result, text};

use super::{Edit, date_format::DateFormat, fields::names};
use crate::{
    batch::Batch,
    config::Properties,
    records::data::{Attempt, Column, Group, Node, Read, Scalar, Ty, decimal_text, schema::Clock},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    /// Of so many bits.
    Int(u32),
    Float32,
    Float64,
    Bool,
    String,
}

/// A spec without a field's name casts the whole key or value.
pub struct Cast(Vec<(Option<String>, Target)>);

impl Cast {
    pub fn new(options: &Properties) -> Result<Self> {
        options.require("spec")?;
        let specs = options.list("spec");
        let parse = |spec: &&str| {
            let (field, ty) = spec.split_once(':').map_or((None, *spec), |(field, ty)| (Some(field.trim().into()), ty));
            let target = match ty.trim().to_ascii_lowercase().as_str() {
                _ if field.is_none() && specs.len() > 1 => None,
                ty @ ("int8" | "int16" | "int32" | "int64") => ty[3..].parse().ok().map(Target::Int),
                "float32" => Some(Target::Float32),
                "float64" => Some(Target::Float64),
                "boolean" => Some(Target::Bool),
                "string" => Some(Target::String),
                _ => None,
            };
            target.map(|target| (field, target)).ok_or_else(|| {
                (options.error("spec", format_args!("{spec:?} is not field:type, nor a type alone")))
                    .remedy("the types are int8, int16, int32, int64, float32, float64, boolean and string")
            })
        };
        specs.iter().map(parse).collect::<Result<_>>().map(Self)
    }
}

impl Edit for Cast {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        if let [(None, target)] = self.0[..] {
            return target.cast(column);
        }
        let mut members = column.members()?;
        for (name, values) in &mut members {
            if let Some((_, target)) = self.0.iter().rfind(|spec| spec.0.as_deref() == Some(name)) {
                *values = target.cast(values).map_err(|refusal| refusal.at(format_args!("field `{name}`")))?;
            }
        }
        column.with_members(members)
    }
}

impl Target {
    fn cast(self, column: &Column) -> Attempt<Column> {
        let ty = match self {
            Self::Int(_) => Ty::Int,
            Self::Float32 => Ty::Float32,
            Self::Float64 => Ty::Float64,
            Self::Bool => Ty::Bool,
            Self::String => Ty::String,
        };
        let from = &column.node;
        let clock = from.connect_clock();
        column.map(Node::required(ty).or_null(from.optional), |value| match (value, &from.ty, clock) {
            (Scalar::Int(ticks), _, Some(clock)) => self.of_time(ticks, clock),
            (Scalar::Bytes(bytes), &Ty::Decimal { scale, .. }, _) => {
                self.of_decimal(decimal_text(bytes, scale.into())?)
            }
            (Scalar::Float(value), Ty::Float32, _) if self == Self::String => {
                Ok(java_text(format!("{:e}", value as f32)))
            }
            (value, ..) => self.of(value),
        })
    }

    fn of(self, value: Scalar) -> Read<Scalar> {
        let unreadable =
            |text: &str| format!("{:?} is not a number of that type", text.chars().take(80).collect::<String>());
        Ok(match (self, value) {
            (Self::String, Scalar::Bool(value)) => Scalar::Text(value.to_string().into()),
            (Self::String, Scalar::Int(value)) => Scalar::Text(value.to_string().into()),
            (Self::String, Scalar::Float(value)) => java_text(format!("{value:e}")),
            (Self::String, Scalar::Bytes(bytes)) => Scalar::Text(STANDARD.encode(bytes).into()),
            (Self::String, text @ Scalar::Text(_)) => text,
            (_, Scalar::Bytes(_) | Scalar::Nested(_)) => return Err("a value of this type cannot be cast".into()),
            (_, Scalar::Bool(value)) => self.of(Scalar::Int(value.into()))?,
            (Self::Bool, Scalar::Int(value)) => Scalar::Bool(value != 0),
            (Self::Bool, Scalar::Float(value)) => Scalar::Bool(value.abs() >= 1.0),
            (Self::Bool, Scalar::Text(text)) => Scalar::Bool(text.eq_ignore_ascii_case("true")),
            (Self::Int(bits), Scalar::Int(value)) if matches!(value >> (bits - 1), 0 | -1) => Scalar::Int(value),
            (Self::Int(_), Scalar::Float(value)) if value.abs() < i64::MAX as f64 => {
                self.of(Scalar::Int(value as i64))?
            }
            (Self::Int(_), Scalar::Text(text)) => self.of(Scalar::Int(text.parse().map_err(|_| unreadable(&text))?))?,
            (Self::Int(bits), _) => return Err(format!("a number that does not fit in int{bits}")),
            (_, Scalar::Int(value)) => self.of(Scalar::Float(value as f64))?,
            (_, Scalar::Text(text)) => {
                self.of(Scalar::Float(text::parse_float(text.trim().as_bytes()).map_err(|_| unreadable(&text))?))?
            }
            // The double that prints as the float does.
            (Self::Float32, Scalar::Float(value)) => Scalar::Float((value as f32).to_string().parse().unwrap_or(value)),
            (_, float) => float,
        })
    }

    fn of_decimal(self, text: String) -> Read<Scalar<'static>> {
        match self {
            Self::Int(_) if !text.contains('E') => {
                self.of(Scalar::Text(text.split('.').next().unwrap_or_default().to_string().into()))
            }
            Self::String => Ok(Scalar::Text(text.into())),
            _ => self.of(Scalar::Float(text::parse_float(text.as_bytes())?)),
        }
    }

    fn of_time(self, ticks: i64, clock: Clock) -> Read<Scalar<'static>> {
        let is_micros = matches!(clock, Clock::Time(TimeUnit::Microsecond) | Clock::Instant(TimeUnit::Microsecond));
        let ticks = if is_micros { ticks.div_euclid(1000) } else { ticks };
        if self != Self::String {
            return self.of(Scalar::Int(ticks));
        }
        // Connect chooses the form by the value, not by its type.
        const DAY: i64 = text::MICROS_PER_DAY / 1000;
        let millis = if clock == Clock::Date { ticks.saturating_mul(DAY) } else { ticks };
        let pattern = match millis {
            ..DAY if clock != Clock::Date && millis >= 0 => "%H:%M:%S%.3fZ",
            _ if millis % DAY == 0 => "%Y-%m-%d",
            _ => "%Y-%m-%dT%H:%M:%S%.3fZ",
        };
        DateFormat::strftime(pattern).print(millis).map(|text| Scalar::Text(text.into()))
    }
}

/// From Rust's scientific form: plain from 0.001 up to ten million, and always with a fraction.
fn java_text(scientific: String) -> Scalar<'static> {
    let with_fraction = |number: &str| if number.contains('.') { number.into() } else { format!("{number}.0") };
    let text = match scientific.split_once('e') {
        None => scientific.replace("inf", "Infinity"),
        Some((_, exponent)) if exponent.parse().is_ok_and(|exponent: i32| (-3..7).contains(&exponent)) => {
            with_fraction(&scientific.parse::<f64>().unwrap_or_default().to_string())
        }
        Some((digits, exponent)) => format!("{}E{exponent}", with_fraction(digits)),
    };
    Scalar::Text(text.into())
}

pub struct Mask {
    fields: Vec<String>,
    replacement: Option<String>,
}

impl Mask {
    pub const OPTIONS: &[&str] = &["fields", "replacement"];

    pub fn new(options: &Properties) -> Result<Self> {
        options.require("fields")?;
        Ok(Self { fields: names(options, "fields"), replacement: options.get("replacement").map(String::from) })
    }

    fn mask<'a>(&'a self, value: Scalar<'a>, node: &Node) -> Read<Scalar<'a>> {
        let Some(replacement) = self.replacement.as_deref() else {
            return Ok(match (value, &node.ty) {
                (Scalar::Bool(_), _) => Scalar::Bool(false),
                (Scalar::Int(_), _) => Scalar::Int(0),
                (Scalar::Float(_), _) => Scalar::Float(0.0),
                (Scalar::Text(_), _) => Scalar::Text("".into()),
                (_, Ty::Decimal { .. }) => Scalar::Bytes(&[0]),
                (Scalar::Bytes(_), _) => Scalar::Bytes(&[]),
                (_, Ty::Struct(_)) => return Err("a struct cannot be masked".into()),
                (Scalar::Nested(json), _) => Scalar::Nested(if json.starts_with(b"{") { b"{}" } else { b"[]" }),
            });
        };
        let text = Scalar::Text(replacement.into());
        match value {
            Scalar::Text(_) => Ok(text),
            Scalar::Int(_) if node.connect_clock().is_none() => Target::Int(64).of(text),
            Scalar::Float(_) => Target::Float64.of(text),
            _ => Err("only a string or a plain number can be masked with a replacement".into()),
        }
    }
}

impl Edit for Mask {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        let mut members = column.members()?;
        for (name, values) in members.iter_mut().filter(|(name, _)| self.fields.iter().any(|field| **field == **name)) {
            let masked = values.map(values.node.clone(), |value| self.mask(value, &values.node));
            *values = masked.map_err(|refusal| refusal.at(format_args!("field `{name}`")))?;
        }
        column.with_members(members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_print_as_in_java() {
        for (value, expected) in [
            (-0.0, "-0.0"),
            (0.001, "0.001"),
            (0.00099, "9.9E-4"),
            (9_999_999.0, "9999999.0"),
            (1e7, "1.0E7"),
            (f64::NEG_INFINITY, "-Infinity"),
            (f64::NAN, "NaN"),
        ] {
            let cast = Target::String.of(Scalar::Float(value));
            assert!(matches!(&cast, Ok(Scalar::Text(text)) if text == expected), "{cast:?}");
        }
    }
}
