//! The functions that the SDK offers, and the methods of collections and numbers.

use std::collections::VecDeque;

use aws_lc_rs::digest;
use num_bigint::BigInt;

use super::{Outcome, Value, decimal::Decimal, json, operators, parser::Kind, strings, time};

/// Python's limit on the text that `int` reads.
const MOST_DIGITS: usize = 4300;

/// A call's arguments. A function takes its parameters in order, and any that it leaves are an error.
pub struct Arguments(VecDeque<(Option<String>, Value)>);

impl Arguments {
    pub fn new(given: VecDeque<(Option<String>, Value)>) -> Self {
        Self(given)
    }

    pub fn keyword(&mut self, name: &str) -> Option<Value> {
        let at = self.0.iter().position(|(keyword, _)| keyword.as_deref() == Some(name))?;
        self.0.remove(at).map(|(_, value)| value)
    }

    pub fn next(&mut self, name: &str) -> Option<Value> {
        self.0.pop_front_if(|(keyword, _)| keyword.is_none()).map(|(_, value)| value).or_else(|| self.keyword(name))
    }

    /// `None` also if it is given as None.
    pub fn optional(&mut self, name: &str) -> Option<Value> {
        self.next(name).filter(|value| !matches!(value, Value::None))
    }

    pub fn required(&mut self, name: &str) -> Outcome {
        self.next(name).ok_or_else(|| format!("the argument `{name}` is missing"))
    }

    pub fn text(&mut self, name: &str) -> Outcome<String> {
        self.required(name)?.as_str().map(String::from)
    }

    pub fn int_or<T: TryFrom<BigInt>>(&mut self, name: &str, default: T) -> Outcome<T> {
        self.optional(name).map_or(Ok(default), |value| value.as_int())
    }

    pub fn finish(self) -> Outcome<()> {
        match self.0.front() {
            Some((Some(keyword), _)) => Err(format!("the argument `{keyword}` is not supported")),
            Some(_) => Err("a call has more arguments than are supported".into()),
            None => Ok(()),
        }
    }
}

pub fn function(name: &str, arguments: &mut Arguments) -> Outcome {
    let hex = |bytes: &[u8]| {
        let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect::<String>().into()
    };
    let mut collection =
        |kind| Value::collect(kind, arguments.next("iterable").map_or(Ok(Vec::new()), |value| value.items())?);
    match name {
        "list" => collection(Kind::List),
        "tuple" => collection(Kind::Tuple),
        "set" => collection(Kind::Set),
        "dict" => {
            let first = match arguments.0.pop_front_if(|(keyword, _)| keyword.is_none()) {
                Some((_, dict @ Value::Dict(_))) => dict,
                pairs => Value::collect(Kind::Dict, pairs.map_or(Ok(Vec::new()), |(_, pairs)| pairs.items())?)?,
            };
            let named = arguments.0.drain(..).map(|(keyword, value)| (keyword.unwrap_or_default().into(), value));
            operators::binary("|", first, Value::Dict(named.collect()))
        }
        "md5" => Ok(hex(&md5::compute(arguments.text("string")?).0)),
        "sha256" => Ok(hex(digest::digest(&digest::SHA256, arguments.text("string")?.as_bytes()).as_ref())),
        "str" => Ok(arguments.next("object").map(|value| value.text()).unwrap_or_default().into()),
        "bool" => Ok(Value::Bool(arguments.next("x").is_some_and(|value| value.is_true()))),
        "int" => {
            let value = arguments.next("x").unwrap_or(Value::int(0));
            whole(&value, arguments.int_or("base", 10)?)
                .map(Value::Int)
                .ok_or_else(|| format!("{} is no int", value.repr()))
        }
        "float" => {
            let value = arguments.next("x").unwrap_or(Value::int(0));
            let parsed =
                value.as_str().map_or_else(|_| value.as_float(), |text| text.trim().replace('_', "").parse().ok());
            parsed.map(Value::Float).ok_or_else(|| format!("{} is no float", value.repr()))
        }
        "rand" => Ok(Value::Float(fastrand::f64())),
        "randint" => Ok(Value::int((fastrand::f64() * arguments.required("top")?.as_int::<i64>()? as f64) as i64)),
        "json.dumps" => json::dumps(arguments).map(Value::from),
        "json.loads" => Value::from_json(arguments.text("s")?.as_bytes(), false),
        _ => time::function(name, arguments),
    }
}

fn whole(value: &Value, base: u32) -> Option<BigInt> {
    match value {
        Value::Str(text) if (2..=36).contains(&base) && text.len() <= MOST_DIGITS => {
            let text = text.trim().to_lowercase();
            let prefix = [(16, "0x"), (8, "0o"), (2, "0b")].into_iter().find(|(of, _)| *of == base);
            BigInt::parse_bytes(
                prefix.and_then(|(_, prefix)| text.strip_prefix(prefix)).unwrap_or(&text).as_bytes(),
                base,
            )
        }
        Value::Float(number) => Decimal::of_float(*number).map(|exact| exact.truncated()),
        _ => value.as_decimal().map(|exact| exact.truncated()),
    }
}

pub fn attribute(owner: &Value, name: &str) -> Outcome {
    match owner {
        Value::Builtin(path) => Ok(match format!("{path}.{name}") {
            path if ["datetime.UTC", "datetime.timezone.utc"].contains(&&*path) => Value::Zone(0),
            path => Value::Builtin(path),
        }),
        Value::Dict(_) => operators::index(owner, &name.into()),
        _ => time::attribute(owner, name).ok_or_else(|| unsupported(owner, name)),
    }
}

pub fn unsupported(owner: &Value, name: &str) -> String {
    format!("`.{name}` is not supported on {}", owner.kind())
}

pub fn method(owner: &Value, name: &str, arguments: &mut Arguments) -> Outcome {
    use Value::{Builtin, Dict, List, Set, Str, Tuple};
    let with_set =
        |operator, other: Value| operators::binary(operator, owner.clone(), Value::collect(Kind::Set, other.items()?)?);
    match (owner, name) {
        (Builtin(path), _) => function(&format!("{path}.{name}"), arguments),
        (Str(text), _) => strings::method(text, name, arguments),
        (Dict(_) | List(_) | Set(_), "copy") => Ok(owner.clone()),
        (Dict(_), "get") => {
            let (key, default) = (arguments.required("key")?, arguments.next("default"));
            Ok(owner.get(&key).cloned().or(default).unwrap_or(Value::None))
        }
        (Dict(_), "keys") => owner.items().map(Value::list),
        (Dict(pairs), "values") => Ok(Value::list(pairs.iter().map(|(_, value)| value.clone()))),
        (Dict(pairs), "items") => {
            Ok(Value::list(pairs.iter().map(|pair| Tuple(<[Value; 2]>::from(pair.clone()).into()))))
        }
        (List(items) | Tuple(items), "count") => {
            let wanted = arguments.required("value")?;
            Ok(Value::int(items.iter().filter(|item| item.equals(&wanted)).count()))
        }
        (List(items) | Tuple(items), "index") => {
            let wanted = arguments.required("value")?;
            let at = items.iter().position(|item| item.equals(&wanted));
            at.map(Value::int).ok_or_else(|| format!("{} is not in the list", wanted.repr()))
        }
        // Nothing else sees the list, so it need not change.
        (List(_), "pop") => operators::index(owner, &arguments.next("index").unwrap_or(Value::int(-1))),
        (Set(_), "union") => with_set("|", arguments.required("other")?),
        (Set(_), "intersection") => with_set("&", arguments.required("other")?),
        (Set(_), "difference") => with_set("-", arguments.required("other")?),
        (Set(_), "issubset") => Ok(Value::Bool(!with_set("-", arguments.required("other")?)?.is_true())),
        (Set(_), "isdisjoint") => Ok(Value::Bool(!with_set("&", arguments.required("other")?)?.is_true())),
        (Value::Float(number), "is_integer") => Ok(Value::Bool(number.fract() == 0.0)),
        _ => time::method(owner, name, arguments),
    }
}
