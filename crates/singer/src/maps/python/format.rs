//! The formats of f-strings and of `%`.

use super::{LONGEST, Outcome, Value, decimal::Decimal, size, time};

/// With `=` the fill goes between the sign and the text.
pub fn padded(sign: &str, text: &str, fill: char, align: char, width: usize) -> String {
    let missing = width.saturating_sub(sign.len() + text.chars().count());
    let filler = |count| fill.to_string().repeat(count);
    match align {
        '<' => format!("{sign}{text}{}", filler(missing)),
        '^' => format!("{}{sign}{text}{}", filler(missing / 2), filler(missing - missing / 2)),
        '=' => format!("{sign}{}{text}", filler(missing)),
        _ => format!("{}{sign}{text}", filler(missing)),
    }
}

fn take(text: &mut &str, choices: &str) -> Option<char> {
    let first = text.chars().next().filter(|&c| choices.contains(c))?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

fn take_number(text: &mut &str) -> Option<usize> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    digits.parse().ok().filter(|&number| number <= LONGEST).inspect(|_| *text = rest)
}

/// Takes `[[fill]align][sign][0][width][,][.precision][type]`, or strftime's format for a date or a time.
pub fn formatted(value: &Value, spec: &str) -> Outcome<String> {
    if spec.is_empty() {
        return Ok(value.text());
    }
    if let Some(text) = time::strftime(value, spec) {
        return text;
    }
    let refusal = || format!("the format `{spec}` is not supported on {}", value.kind());
    let mut rest = spec;
    let fill = if spec.chars().nth(1).is_some_and(|c| "<>^=".contains(c)) { take(&mut rest, spec) } else { None };
    let (align, plus, zero) = (take(&mut rest, "<>^="), take(&mut rest, "+- "), take(&mut rest, "0"));
    let (width, grouping) = (take_number(&mut rest).unwrap_or(0), take(&mut rest, ",_"));
    let precision = take(&mut rest, ".").and_then(|_| take_number(&mut rest));
    let fill = fill.or(zero).unwrap_or(' ');
    if let (Value::Str(text), "" | "s") = (value, rest) {
        let text: String = text.chars().take(precision.unwrap_or(usize::MAX)).collect();
        return Ok(padded("", &text, fill, align.unwrap_or('<'), width));
    }
    let number = number(value, rest, precision).filter(|_| zero.and(grouping).is_none()).ok_or_else(refusal)?;
    let (sign, digits) = match number.strip_prefix('-') {
        Some(digits) => ("-".into(), digits),
        None => (String::from_iter(plus.filter(|&plus| plus != '-')), &*number),
    };
    let mut digits = digits.to_string();
    if let Some(separator) = grouping {
        let whole = digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len());
        (1..whole).rev().filter(|at| (whole - at) % 3 == 0).for_each(|at| digits.insert(at, separator));
    }
    Ok(padded(&sign, &digits, fill, align.unwrap_or(if zero.is_some() { '=' } else { '>' }), width))
}

fn number(value: &Value, kind: &str, precision: Option<usize>) -> Option<String> {
    let exact = || if let Value::Float(number) = value { Decimal::of_float(*number) } else { value.as_decimal() };
    let places = precision.or(if let Value::Decimal(_) = value { None } else { Some(6) });
    let fixed =
        |number: Decimal| places.map_or_else(|| number.plain(), |places| number.at_exponent(-(places as i32)).plain());
    Some(match (kind, precision) {
        ("", None) => value.as_whole().map(Value::Int).or_else(|| value.as_float().map(|_| value.clone()))?.text(),
        ("d", None) => value.as_whole()?.to_string(),
        ("x", None) => value.as_whole()?.to_str_radix(16),
        ("X", None) => value.as_whole()?.to_str_radix(16).to_uppercase(),
        ("o", None) => value.as_whole()?.to_str_radix(8),
        ("b", None) => value.as_whole()?.to_str_radix(2),
        ("f" | "F", _) => fixed(exact()?),
        ("%", _) => match value {
            Value::Decimal(number) => fixed(Decimal { exponent: number.exponent + 2, ..number.clone() }) + "%",
            _ => fixed(Decimal::of_float(value.as_float()? * 100.0)?) + "%",
        },
        _ => return None,
    })
}

/// `template % values`.
pub fn interpolate(template: &str, values: &Value) -> Outcome<String> {
    let mut items = if let Value::Tuple(items) = values { items.to_vec() } else { vec![values.clone()] }.into_iter();
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('%') {
        (text, rest) = (text + before, after);
        if take(&mut rest, "%").is_some() {
            text.push('%');
            continue;
        }
        let value = match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((key, after)) => values.get(&key.into()).cloned().inspect(|_| rest = after),
            None => items.next(),
        };
        let value = value.ok_or("the format has more fields than there are values")?;
        let align = take(&mut rest, "-").map_or(">", |_| "<");
        let (flags, after) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        rest = after;
        let kind = take(&mut rest, "srdifxXo").ok_or("the format has a field that is not supported")?;
        let (value, kind) = match kind {
            's' => (value.text().into(), 's'),
            'r' => (value.repr().into(), 's'),
            'f' => (value.as_float().map_or(value, Value::Float), kind),
            'd' | 'i' => {
                let exact = value.as_decimal().or_else(|| Decimal::of_float(value.as_float()?));
                (exact.map_or(value, |exact| Value::Int(exact.truncated())), 'd')
            }
            _ => (value, kind),
        };
        let align = if flags.trim_start_matches('+').starts_with('0') && align == ">" { "" } else { align };
        text += &formatted(&value, &format!("{align}{flags}{kind}"))?;
        size::check(1, text.len())?;
    }
    match items.next() {
        Some(_) if !matches!(values, Value::Dict(_)) => Err("the format has fewer fields than there are values".into()),
        _ => Ok(text + rest),
    }
}
