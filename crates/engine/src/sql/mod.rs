//! The one place that quotes SQL. Names and values reach a statement only through these functions.

pub(crate) mod changes;
mod condition;
pub(crate) mod publish;

use std::fmt::Write;

use bqferry_model::{TableRef, Type, text};

pub use self::condition::users_condition;

pub fn name(name: &str) -> String {
    quoted(name, '`')
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(name).collect::<Vec<_>>().join(", ")
}

pub fn table(table: &TableRef) -> String {
    [&table.project, &table.dataset, &table.table].map(|part| name(part)).join(".")
}

pub fn string(value: &str) -> String {
    quoted(value, '\'')
}

/// A constant of an orderable type, from the value's text form.
pub fn literal(ty: &Type, value: &str) -> String {
    match ty {
        Type::String(_) => string(value),
        Type::Int64 if let Ok(number) = text::parse_int(value.as_bytes()) => number.to_string(),
        Type::Bool if let Ok(truth) = text::parse_bool(value.as_bytes()) => truth.to_string().to_uppercase(),
        Type::Bytes(_) => {
            let mut bytes = Vec::new();
            match text::parse_bytes(value.as_bytes(), &mut bytes) {
                Ok(()) => format!("b'{}'", bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>()),
                Err(_) => format!("FROM_BASE64({})", string(value)),
            }
        }
        Type::Numeric(_) | Type::BigNumeric(_) | Type::Date | Type::Time | Type::DateTime | Type::Timestamp => {
            format!("{} {}", ty.name(), string(value))
        }
        Type::Range(of) => format!("RANGE<{}> {}", of.element().name(), string(value)),
        _ => format!("CAST({} AS {})", string(value), ty.name()),
    }
}

/// A TIMESTAMP constant. It always names its zone, because time travel's default is not UTC.
pub fn timestamp(micros: i64) -> String {
    literal(&Type::Timestamp, &text::to_string(micros, text::print_timestamp))
}

/// Conditions that must all hold, or `None` if there are none.
pub fn all(conditions: impl IntoIterator<Item = String>) -> Option<String> {
    // A user's condition may end in a comment, which would swallow a parenthesis on its line.
    let enclose = |condition: String| match condition.contains("--") || condition.contains('#') {
        true => format!("({condition}\n)"),
        false => format!("({condition})"),
    };
    conditions.into_iter().map(enclose).reduce(|left, right| format!("{left} AND {right}"))
}

fn quoted(text: &str, quote: char) -> String {
    let mut out = String::from(quote);
    for c in text.chars() {
        match c {
            _ if c == quote || c == '\\' => out.extend(['\\', c]),
            _ if c.is_control() => write!(out, "\\u{:04x}", u32::from(c)).expect("a string takes any write"),
            _ => out.push(c),
        }
    }
    out.push(quote);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_stay_data() {
        assert_eq!(name("a`b\\"), r"`a\`b\\`");
        assert_eq!(string("it's\n\\"), r"'it\'s\u000a\\'");
        assert_eq!(literal(&Type::Int64, "1 OR TRUE"), "CAST('1 OR TRUE' AS INT64)");
        assert_eq!(literal(&Type::BYTES, "J/8="), r"b'\x27\xff'");
        assert_eq!(timestamp(-1), "TIMESTAMP '1969-12-31T23:59:59.999999Z'");
    }

    #[test]
    fn a_trailing_comment_does_not_swallow_the_next_condition() {
        assert_eq!(all(["a -- why".into(), "b".into()]).unwrap(), "(a -- why\n) AND (b)");
    }
}
