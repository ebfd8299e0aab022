//! Single values of a column, for the transforms that compute.

use std::borrow::Cow;

use arrow::{
    array::{Array, AsArray},
    datatypes::{Float64Type, Int64Type, i256},
};
use bqferry_model::text;
use jiter::Jiter;

use super::{Attempt, Builder, Column, Node, Read, Refusal, Ty};

#[derive(Clone, Debug)]
pub enum Scalar<'a> {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    /// A struct or a list, with its JSON if it is schemaless.
    Nested(&'a [u8]),
}

impl Column {
    /// `None` for NULL.
    pub fn get(&self, row: usize) -> Option<Scalar<'_>> {
        let array = &self.array;
        array.is_valid(row).then(|| match self.node.ty {
            Ty::Bool => Scalar::Bool(array.as_boolean().value(row)),
            Ty::Int => Scalar::Int(array.as_primitive::<Int64Type>().value(row)),
            Ty::Float32 | Ty::Float64 => Scalar::Float(array.as_primitive::<Float64Type>().value(row)),
            Ty::String => Scalar::Text(array.as_string::<i32>().value(row).into()),
            Ty::Bytes | Ty::Decimal { .. } => Scalar::Bytes(array.as_binary::<i32>().value(row)),
            Ty::Number | Ty::Json => Scalar::of_json(array.as_string::<i32>().value(row).as_bytes()),
            Ty::Loose => Scalar::of_json(array.as_binary::<i32>().value(row)),
            _ => Scalar::Nested(b""),
        })
    }

    /// A column of what `change` makes of each value. NULL stays NULL.
    pub fn map<'a>(&'a self, node: Node, change: impl Fn(Scalar<'a>) -> Read<Scalar<'a>>) -> Attempt<Self> {
        Self::collect(node, (0..self.len()).map(|row| self.get(row).map(&change).transpose()))
    }

    /// The values must be of the node's type.
    pub fn collect<'a>(node: Node, values: impl Iterator<Item = Read<Option<Scalar<'a>>>>) -> Attempt<Self> {
        let (mut builder, mut flaws) = (Builder::new(&node), Vec::new());
        for (row, value) in values.enumerate() {
            match (value, &node.ty) {
                (Err(flaw), _) => flaws.push((row, flaw)),
                (Ok(None), _) => builder.push_null(),
                (Ok(Some(value)), Ty::Loose | Ty::Json | Ty::Number) => builder.push_bytes(&value.to_json()),
                (Ok(Some(Scalar::Bool(value))), _) => builder.push_int(value.into()),
                (Ok(Some(Scalar::Int(value))), _) => builder.push_int(value),
                (Ok(Some(Scalar::Float(value))), _) => builder.push_float(value),
                (Ok(Some(Scalar::Text(text))), _) => builder.push_bytes(text.as_bytes()),
                (Ok(Some(Scalar::Bytes(bytes))), _) => builder.push_bytes(bytes),
                (Ok(Some(Scalar::Nested(_))), _) => builder.end_list(),
            }
        }
        Refusal::of(flaws)?;
        Ok(builder.finish()?)
    }

    pub fn constant(node: Node, value: &Scalar, len: usize) -> Attempt<Self> {
        let borrowed = if let Scalar::Text(text) = value { Scalar::Text(Cow::Borrowed(text)) } else { value.clone() };
        Self::collect(node, (0..len).map(|_| Ok(Some(borrowed.clone()))))
    }
}

impl<'a> Scalar<'a> {
    fn of_json(json: &'a [u8]) -> Self {
        let scalar = match json {
            [b'"', ..] => Jiter::new(json).next_str().ok().map(|text| Self::Text(text.to_owned().into())),
            [b't' | b'f', ..] => Some(Self::Bool(json[0] == b't')),
            _ => (str::from_utf8(json).ok().and_then(|text| text.parse().ok()).map(Self::Int))
                .or_else(|| text::parse_float(json).ok().map(Self::Float)),
        };
        scalar.unwrap_or(Self::Nested(json))
    }

    fn to_json(&self) -> Vec<u8> {
        match self {
            Self::Bool(value) => value.to_string().into(),
            Self::Int(value) => value.to_string().into(),
            Self::Float(value) if value.is_finite() => format!("{value:?}").into(),
            Self::Float(value) => text::to_string(*value, text::print_float).into(),
            Self::Text(text) => serde_json::to_vec(text).expect("text is JSON"),
            Self::Bytes(json) | Self::Nested(json) => json.to_vec(),
        }
    }
}

/// Widens big-endian two's complement to `N` bytes, if it has no more.
#[inline]
pub fn unscaled<const N: usize>(mut bytes: &[u8]) -> Option<[u8; N]> {
    let fill = if *bytes.first()? >= 0x80 { 0xFF } else { 0 };
    while bytes.len() > N && bytes[0] == fill && (bytes[1] ^ fill) < 0x80 {
        bytes = &bytes[1..];
    }
    let mut wide = [fill; N];
    wide[N.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(wide)
}

/// With as many decimals as the scale says.
pub fn decimal_text(bytes: &[u8], scale: i64) -> Read<String> {
    let value = i256::from_be_bytes(unscaled(bytes).ok_or("a decimal of no digits, or of more than 77")?).to_string();
    let (sign, digits) = value.split_at(value.starts_with('-').into());
    Ok(match usize::try_from(scale) {
        Ok(0) => value,
        Ok(scale @ ..=100) => {
            let digits = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{value}E{:+}", -i128::from(scale)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_may_repeat_its_sign_but_not_outgrow_its_width() {
        assert_eq!(unscaled(&[0xFF, 0xFF, 0xFF, 0x80]), Some([0xFF, 0x80]));
        assert_eq!(unscaled(&[0x80]), Some([0xFF, 0x80]));
        assert_eq!(unscaled::<2>(&[0x00, 0x80, 0x00]), None);
        assert_eq!(unscaled::<2>(&[]), None);
    }

    #[test]
    fn a_decimal_prints_at_any_scale() {
        let texts = [0, 1, 4, -2, i64::MIN].map(|scale| decimal_text(&[0xF6], scale).unwrap());
        assert_eq!(texts, ["-10", "-1.0", "-0.0010", "-10E+2", "-10E+9223372036854775808"]);
    }
}
