//! Values from and to JSON.

use jiter::{Jiter, JiterError, Peek};

use super::{Outcome, Value, builtins::Arguments, decimal::Decimal, size, time};
use crate::input::message::{parser, raw_value};

/// How JSON is written.
#[derive(Default)]
struct Style {
    separators: [String; 2],
    indent: Option<String>,
    sorts_keys: bool,
    escapes_unicode: bool,
    /// What JSON has no form for is written as its `str`.
    falls_back_on_text: bool,
    /// For a record: decimals are numbers, times are ISO 8601, and a set is an array.
    is_record: bool,
}

impl Value {
    /// With `decimals`, fractions are exact, as they are in a record.
    pub fn from_json(text: &[u8], decimals: bool) -> Outcome {
        let read = || {
            // Passing over it first bounds the nesting.
            let mut whole = parser(text);
            whole.next_skip()?;
            whole.finish()?;
            read(&mut parser(text), decimals)
        };
        read().map_err(|cause| format!("not valid JSON: {}", cause.error_type))
    }

    pub fn to_record_json(&self) -> Outcome<String> {
        Style { separators: [",".into(), ":".into()], is_record: true, ..Style::default() }.write(self, 0)
    }
}

fn read(jiter: &mut Jiter, decimals: bool) -> Result<Value, JiterError> {
    Ok(match jiter.peek()? {
        Peek::Null => jiter.known_null().map(|()| Value::None)?,
        Peek::True | Peek::False => Value::Bool(jiter.next_bool()?),
        Peek::String => jiter.known_str()?.into(),
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), jiter.known_array()?);
            while next.is_some() {
                items.push(read(jiter, decimals)?);
                next = jiter.array_step()?;
            }
            Value::List(items.into())
        }
        Peek::Object => {
            let (mut pairs, mut next) = (Vec::new(), jiter.known_object()?.map(Value::from));
            while let Some(key) = next {
                pairs.push((key, read(jiter, decimals)?));
                next = jiter.next_key()?.map(Value::from);
            }
            Value::Dict(pairs.into())
        }
        _ => {
            let text = String::from_utf8_lossy(raw_value(jiter)?);
            let exact = || Decimal::parse(&text).filter(|_| decimals).map(Value::Decimal);
            text.parse()
                .ok()
                .map(Value::Int)
                .or_else(exact)
                .unwrap_or_else(|| Value::Float(text.parse().unwrap_or(f64::NAN)))
        }
    })
}

pub fn dumps(arguments: &mut Arguments) -> Outcome<String> {
    let value = arguments.required("obj")?;
    let indent = match arguments.optional("indent") {
        Some(Value::Str(text)) => Some(text.to_string()),
        count => count.map(|count| count.as_int::<u8>()).transpose()?.map(|count| " ".repeat(count.into())),
    };
    let separators = match arguments.optional("separators") {
        Some(pair) => {
            <[Value; 2]>::try_from(pair.items()?).map_err(|_| "`separators` is not a pair")?.map(|text| text.text())
        }
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    // Each of these is written once for each member.
    if separators.iter().chain(&indent).any(|text| text.len() > u8::MAX.into()) {
        return Err("an indent or a separator is too long".into());
    }
    let style = Style {
        separators,
        indent,
        sorts_keys: arguments.keyword("sort_keys").is_some_and(|flag| flag.is_true()),
        escapes_unicode: arguments.keyword("ensure_ascii").is_none_or(|flag| flag.is_true()),
        falls_back_on_text: arguments.keyword("default").is_some_and(|function| function.text() == "str"),
        is_record: false,
    };
    style.write(&value, 0)
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> Outcome<String> {
        let inner = |item| self.write(item, depth + 1);
        let (brackets, members): (_, Outcome<Vec<String>>) = match value {
            Value::List(items) | Value::Tuple(items) => (['[', ']'], items.iter().map(inner).collect()),
            Value::Set(items) if self.is_record => (['[', ']'], items.iter().map(inner).collect()),
            Value::Dict(pairs) => {
                let mut pairs: Vec<_> = pairs.iter().collect();
                if self.sorts_keys {
                    pairs.sort_by_key(|(key, _)| (key.as_whole(), key.text()));
                }
                let member = |(key, value): &(Value, Value)| {
                    let key = if let Value::Str(key) = key { key.to_string() } else { self.scalar(key)? };
                    Ok(format!("{}{}{}", self.string(&key), self.separators[1], self.write(value, depth + 1)?))
                };
                (['{', '}'], pairs.into_iter().map(member).collect())
            }
            _ => return self.scalar(value),
        };
        let members = members?;
        let line = |depth| {
            self.indent.as_ref().filter(|_| !members.is_empty()).map(|indent| format!("\n{}", indent.repeat(depth)))
        };
        let [inside, outside] = [depth + 1, depth].map(|depth| line(depth).unwrap_or_default());
        size::check(
            members.len(),
            inside.len() + members.iter().map(String::len).sum::<usize>() / members.len().max(1),
        )?;
        let members = members.join(&format!("{}{inside}", self.separators[0]));
        Ok(format!("{}{inside}{members}{outside}{}", brackets[0], brackets[1]))
    }

    fn scalar(&self, value: &Value) -> Outcome<String> {
        Ok(match value {
            Value::None => "null".into(),
            Value::Bool(truth) => truth.to_string(),
            Value::Str(text) => self.string(text),
            Value::Int(_) | Value::Float(_) => value.text().replace("inf", "Infinity").replace("nan", "NaN"),
            _ if self.falls_back_on_text => self.string(&value.text()),
            Value::Decimal(_) => value.text(),
            Value::Date(_) | Value::Time(_) | Value::DateTime(_) | Value::Delta(_) if self.is_record => {
                self.string(&time::text(value, "T"))
            }
            _ => return Err(format!("JSON has no form for {}", value.kind())),
        })
    }

    fn string(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.escapes_unicode {
            return quoted;
        }
        let escaped =
            |unit: u16| if unit < 0x7f { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
        quoted.encode_utf16().map(escaped).collect()
    }
}
