//! Spark's filters as conditions for BigQuery. Spark applies each one again, so leaving one out is always right.

use bqferry_engine::sql;
use bqferry_model::{Field, Mode, Schema, Type};

/// The name of Spark's class, the column's path, the values as text, and whether the whole is negated.
pub type Filter = (String, Vec<String>, Vec<String>, bool);

/// `None` where BigQuery might drop a row that Spark would keep.
pub fn condition(schema: &Schema, (kind, path, values, negated): &Filter) -> Option<String> {
    let (mut fields, mut field) = (&schema.fields[..], None);
    for name in path {
        let found = fields.iter().find(|field| field.name == *name && field.mode != Mode::Repeated)?;
        (fields, field) = (found.ty.fields(), Some(found));
    }
    let (field, column) = (field?, path.iter().map(|name| sql::name(name)).collect::<Vec<_>>().join("."));
    let literal = |value: &String| sql::literal(&field.ty, value);
    let like = |before, text: &str, after| {
        let escaped = text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
        format!("{column} LIKE {}", sql::string(&format!("{before}{escaped}{after}")))
    };
    let test = match (kind.as_str(), &values[..]) {
        ("IsNull", []) => format!("{column} IS NULL"),
        ("IsNotNull", []) => format!("{column} IS NOT NULL"),
        _ if !compares_alike(field) => return None,
        ("EqualTo", [value]) => format!("{column} = {}", literal(value)),
        ("EqualNullSafe", [value]) => format!("{column} IS NOT NULL AND {column} = {}", literal(value)),
        ("LessThan", [value]) => format!("{column} < {}", literal(value)),
        ("LessThanOrEqual", [value]) => format!("{column} <= {}", literal(value)),
        ("GreaterThan", [value]) => format!("{column} > {}", literal(value)),
        ("GreaterThanOrEqual", [value]) => format!("{column} >= {}", literal(value)),
        ("In", [_, ..]) => format!("{column} IN ({})", values.iter().map(literal).collect::<Vec<_>>().join(", ")),
        ("StringStartsWith", [text]) => like("", text, "%"),
        ("StringEndsWith", [text]) => like("%", text, ""),
        ("StringContains", [text]) => like("%", text, "%"),
        _ => return None,
    };
    // A row restriction has at most a megabyte.
    (test.len() <= 64 << 10).then(|| if *negated { format!("NOT ({test})") } else { test })
}

/// Spark has NaN above every number and equal to itself, and sees several other types only as text.
fn compares_alike(field: &Field) -> bool {
    use Type::*;
    let is_collated = field.settings.get("collation").is_some_and(|collation| collation != "");
    matches!(field.ty, Bool | Int64 | Numeric(_) | String(_) | Bytes(_) | Date | DateTime | Timestamp) && !is_collated
}
