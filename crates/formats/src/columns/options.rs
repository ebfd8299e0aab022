//! The column operations as options, declared once for every front end.

use std::{fmt, str::FromStr};

use bqferry_model::{Error, Field, Mode, Result, Schema, Type, check_column_name};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;

use super::{Mask, Zone, retyped};

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ColumnOptions {
    /// Give a column another name; may be repeated. Here and in --cast and --mask, a.b is a field of a record, and
    /// a? may be missing
    #[arg(long, value_name = "COLUMN=NAME")]
    pub rename: Vec<Rule<NewName>>,
    /// Convert a column, such as id=STRING; a value that does not fit makes a bad row; may be repeated
    #[arg(long, value_name = "COLUMN=TYPE")]
    pub cast: Vec<Rule<Cast>>,
    /// Hide a column's values by null, blank, hash, last:N or value:TEXT; may be repeated
    #[arg(long, value_name = "COLUMN=HOW")]
    pub mask: Vec<Rule<Mask>>,
    /// Times without a zone are in this one, such as Asia/Kolkata or +05:30, and become TIMESTAMPs in UTC
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub time_zone: Option<Zone>,
}

/// Written `COLUMN=WHAT`, or `COLUMN?=WHAT` if the source may lack the column.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule<T> {
    pub column: String,
    pub optional: bool,
    pub to: T,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewName(pub String);

/// A type as SQL writes it, such as `NUMERIC(10, 2)` or `ARRAY<DATE>`.
#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    pub ty: Type,
    pub is_array: bool,
}

impl ColumnOptions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What a top-level column of the source is called afterwards.
    pub fn new_name(&self, column: &str) -> String {
        Rule::find(&self.rename, column).map_or(column, |name| &name.0).into()
    }

    /// What a top-level column of the result is called in the source.
    pub fn old_name(&self, column: &str) -> String {
        self.source_name("", column).into()
    }

    /// The types in which to read text, given those of the destination. A column that is cast is read as its new type,
    /// and one whose text matters as text, so that no guess comes between.
    pub fn source_types(&self, destination: Option<&Schema>) -> Option<Schema> {
        let mut fields = self.source_fields(destination.map_or(&[], |schema| &schema.fields), "");
        let casts = self.cast.iter().map(|rule| &rule.column);
        let texts = self.mask.iter().filter(|rule| rule.to.makes_text()).map(|rule| &rule.column);
        for column in casts.chain(texts).filter(|column| !column.contains('.')) {
            if Field::position(&fields, column).is_none() {
                fields.push(self.source_field(&Field::new(column, Type::STRING), column));
            }
        }
        (destination.is_some() || !fields.is_empty()).then(|| Schema::new(fields))
    }

    fn source_name<'a>(&'a self, parent: &str, name: &'a str) -> &'a str {
        let renamed = self.rename.iter().filter(|rule| same(&rule.to.0, name)).find_map(|rule| {
            let (its_parent, old) = rule.column.split_at(rule.column.rfind('.').map_or(0, |dot| dot + 1));
            same(its_parent, parent).then_some(old)
        });
        renamed.unwrap_or(name)
    }

    fn source_fields(&self, held: &[Field], parent: &str) -> Vec<Field> {
        let source = |field: &Field| {
            let name = self.source_name(parent, &field.name);
            let path = format!("{parent}{name}");
            let goes_elsewhere = Rule::find(&self.rename, &path).is_some_and(|new| !same(&new.0, &field.name));
            (!goes_elsewhere).then(|| self.source_field(&Field { name: name.into(), ..field.clone() }, &path))
        };
        held.iter().filter_map(source).collect()
    }

    fn source_field(&self, held: &Field, path: &str) -> Field {
        let field = Rule::find(&self.cast, path).map_or_else(|| held.clone(), |cast| cast.of(held));
        let mask = Rule::find(&self.mask, path);
        match &field.ty {
            _ if mask.is_some_and(Mask::makes_text) => retyped(&field, Type::STRING),
            // The parser would take a time without a zone for UTC.
            Type::Timestamp if self.time_zone.is_some() && mask.is_none() => retyped(&field, Type::STRING),
            Type::Struct(children) => retyped(&field, Type::Struct(self.source_fields(children, &format!("{path}.")))),
            _ => field,
        }
    }

    /// A rule that matches nothing is an error: a misspelt mask would let the values through.
    pub(super) fn check(&self, from: &Schema) -> Result<()> {
        check_rules(&self.rename, from).map_err(|error| error.at("--rename"))?;
        check_rules(&self.cast, from).map_err(|error| error.at("--cast"))?;
        check_rules(&self.mask, from).map_err(|error| error.at("--mask"))?;
        match self.cast.iter().find(|cast| Rule::find(&self.mask, &cast.column).is_some()) {
            Some(both) => Err(Error::invalid(format!("`{}` is both cast and masked", both.column)).remedy("keep one")),
            None => Ok(()),
        }
    }
}

fn same(a: &str, b: &str) -> bool {
    Field::fold(a) == Field::fold(b)
}

fn check_rules<T>(rules: &[Rule<T>], from: &Schema) -> Result<()> {
    for (index, Rule { column, optional, .. }) in rules.iter().enumerate() {
        if Rule::find(&rules[..index], column).is_some() {
            return Err(Error::invalid(format!("`{column}` is named twice")).remedy("name it once"));
        }
        let (mut record, mut names) = (from.clone(), column.split('.').peekable());
        while let Some(name) = names.next() {
            let field = match record.index_of(name) {
                Ok(at) => &record.fields[at],
                Err(_) if *optional => break,
                Err(error) => {
                    let choices = error.remedy.clone().filter(|remedy| !remedy.ends_with(' '));
                    let choices = choices.map(|choices| choices + "; ").unwrap_or_default();
                    return Err(error.remedy(format!("{choices}write `{column}?` if it may be missing")));
                }
            };
            // JSON or text may well hold that key, out of the rule's reach.
            if names.peek().is_some() && !matches!(field.ty, Type::Struct(_)) {
                let cause = format!("`{column}` goes into `{name}`, which is {} and no record", field.type_text());
                return Err(Error::invalid(cause).remedy(format!("give the rule to all of `{name}`")));
            }
            record = Schema::new(field.ty.fields().into());
        }
    }
    Ok(())
}

impl<T> Rule<T> {
    pub fn new(column: impl Into<String>, to: T) -> Self {
        Self { column: column.into(), optional: false, to }
    }

    pub fn find<'a>(rules: &'a [Self], column: &str) -> Option<&'a T> {
        rules.iter().find(|rule| same(&rule.column, column)).map(|rule| &rule.to)
    }
}

impl<T: FromStr<Err = Error>> FromStr for Rule<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((column, to)) = text.split_once('=').filter(|(column, _)| !column.trim().is_empty()) else {
            return Err(Error::invalid(format!("`{text}` is not a column and what to do with it"))
                .remedy("join the two with ="));
        };
        let column = column.trim();
        Ok(Self { column: column.trim_end_matches('?').into(), optional: column.ends_with('?'), to: to.parse()? })
    }
}

impl<T: fmt::Display> fmt::Display for Rule<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}={}", self.column, if self.optional { "?" } else { "" }, self.to)
    }
}

impl<T: fmt::Display> Serialize for Rule<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: FromStr<Err = Error>> Deserialize<'de> for Rule<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for NewName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        check_column_name(name.trim()).map_err(|cause| Error::invalid(cause).remedy("choose another name"))?;
        Ok(Self(name.trim().into()))
    }
}

impl fmt::Display for NewName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Cast {
    pub(super) fn of(&self, field: &Field) -> Field {
        retyped(field, self.ty.clone()).with_mode(match field.mode {
            _ if self.is_array => Mode::Repeated,
            Mode::Repeated => Mode::Nullable,
            mode => mode,
        })
    }
}

impl From<Type> for Cast {
    fn from(ty: Type) -> Self {
        Self { ty, is_array: false }
    }
}

impl FromStr for Cast {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let compact = text.to_ascii_uppercase().replace(' ', "");
        let enclosed = |text: &str, open, close| Some(text.strip_prefix(open)?.strip_suffix(close)?.to_owned());
        let item = enclosed(&compact, "ARRAY<", '>');
        let scalar = item.as_ref().unwrap_or(&compact);
        let (name, rest) = scalar.split_at(scalar.find(['(', '<']).unwrap_or(scalar.len()));
        let numbers = enclosed(rest, "(", ')');
        let numbers: Vec<_> = numbers.iter().flat_map(|numbers| numbers.split(',')).collect();
        let is_decimal = name.ends_with("NUMERIC") || name.ends_with("DECIMAL");
        let refuse = || {
            Error::invalid(format!("`{text}` is not a type to cast to")).remedy(
                "write one such as STRING, INT64, FLOAT64, NUMERIC(10, 2), DATE, TIMESTAMP, JSON or ARRAY<BOOL>",
            )
        };
        let mut wire = match (name, &numbers[..]) {
            ("RANGE", _) => json!({"rangeElementType": {"type": enclosed(rest, "<", '>')}}),
            ("STRING" | "BYTES", [length]) => json!({"maxLength": length}),
            (_, [precision] | [precision, _]) if is_decimal => json!({"precision": precision, "scale": numbers.get(1)}),
            _ if rest.is_empty() && !["STRUCT", "RECORD"].contains(&name) => json!({}),
            _ => return Err(refuse()),
        };
        (wire["name"], wire["type"]) = ("".into(), name.into());
        let field: Field = serde_json::from_value(wire).map_err(|_| refuse())?;
        Ok(Self { ty: field.ty, is_array: item.is_some() })
    }
}

impl fmt::Display for Cast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.of(&Field::new("", Type::STRING)).type_text())
    }
}
