//! The methods of `str`.

use super::{
    LONGEST, Outcome, Value,
    builtins::{Arguments, unsupported},
    format::padded,
    operators,
    size::{self, VALUE_BYTES},
};

pub fn method(text: &str, name: &str, arguments: &mut Arguments) -> Outcome {
    let all = |test: fn(char) -> bool| Value::Bool(!text.is_empty() && text.chars().all(test));
    let only =
        |case: fn(char) -> bool, other: fn(char) -> bool| Value::Bool(text.contains(case) && !text.contains(other));
    Ok(match name {
        "lower" => text.to_lowercase().into(),
        "upper" => text.to_uppercase().into(),
        "casefold" => text.to_uppercase().chars().flat_map(char::to_lowercase).collect::<String>().into(),
        "capitalize" => recased(text, |before, _| before.is_none()),
        "title" => recased(text, |before, _| !before.is_some_and(|c| c.is_lowercase() || c.is_uppercase())),
        "swapcase" => recased(text, |_, c| c.is_lowercase()),
        "isdigit" | "isdecimal" => all(|c| c.is_ascii_digit()),
        "isnumeric" => all(char::is_numeric),
        "isalpha" => all(char::is_alphabetic),
        "isalnum" => all(char::is_alphanumeric),
        "isspace" => all(char::is_whitespace),
        "isascii" => Value::Bool(text.is_ascii()),
        "islower" => only(char::is_lowercase, char::is_uppercase),
        "isupper" => only(char::is_uppercase, char::is_lowercase),
        "strip" | "lstrip" | "rstrip" => {
            let chars = arguments.optional("chars");
            let chars = chars.as_ref().map(Value::as_str).transpose()?;
            let goes = |c: char| chars.map_or(c.is_whitespace(), |chars| chars.contains(c));
            let text = if name == "rstrip" { text } else { text.trim_start_matches(goes) };
            if name == "lstrip" { text } else { text.trim_end_matches(goes) }.into()
        }
        "removeprefix" => text.strip_prefix(&arguments.text("prefix")?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(&arguments.text("suffix")?).unwrap_or(text).into(),
        "replace" => {
            let (old, new) = (arguments.text("old")?, arguments.text("new")?);
            let count = text.matches(&old).take(limit(arguments, "count")?).count();
            size::check(count, new.len())?;
            text.replacen(&old, &new, count).into()
        }
        "split" | "rsplit" => split(text, name == "rsplit", arguments)?,
        "splitlines" => {
            const ENDS: [char; 7] = ['\n', '\r', '\x0b', '\x0c', '\u{85}', '\u{2028}', '\u{2029}'];
            size::check(text.matches(ENDS).count(), VALUE_BYTES)?;
            Value::list(text.replace("\r\n", "\n").split_terminator(ENDS))
        }
        "partition" | "rpartition" => {
            let separator = arguments.text("sep")?;
            let parts =
                match if name == "partition" { text.split_once(&separator) } else { text.rsplit_once(&separator) } {
                    Some((before, after)) => [before, &separator, after],
                    None if name == "partition" => [text, "", ""],
                    None => ["", "", text],
                };
            Value::Tuple(parts.map(Value::from).into())
        }
        "join" => {
            let items = arguments.required("iterable")?.items()?;
            size::check(items.len(), text.len())?;
            items.iter().map(Value::as_str).collect::<Outcome<Vec<_>>>()?.join(text).into()
        }
        "zfill" => {
            let (width, (sign, digits)) = (width(arguments)?, text.split_at(text.starts_with(['+', '-']).into()));
            padded(sign, digits, '0', '=', width).into()
        }
        "ljust" | "rjust" | "center" => {
            let (width, fill) =
                (width(arguments)?, arguments.optional("fillchar").map_or(" ".into(), |fill| fill.text()));
            let fill = fill.parse().map_err(|_| "the fill must be one character")?;
            // With an odd width, `center` leaves the odd place on the left.
            let text = if name == "center" && width % 2 == 1 && text.chars().count() < width {
                format!("{fill}{text}")
            } else {
                text.into()
            };
            padded(
                "",
                &text,
                fill,
                if name == "ljust" {
                    '<'
                } else if name == "rjust" {
                    '>'
                } else {
                    '^'
                },
                width,
            )
            .into()
        }
        "startswith" | "endswith" | "count" | "find" | "rfind" | "index" | "rindex" => search(text, name, arguments)?,
        _ => return Err(unsupported(&text.into(), name)),
    })
}

/// `is_upper` gets a character and the one before it.
fn recased(text: &str, is_upper: fn(Option<char>, char) -> bool) -> Value {
    let befores = [None].into_iter().chain(text.chars().map(Some));
    let recase = |(before, c): (_, char)| {
        if is_upper(before, c) { c.to_uppercase().to_string() } else { c.to_lowercase().to_string() }
    };
    befores.zip(text.chars()).map(recase).collect::<String>().into()
}

/// A count, which has no bound if it is negative.
fn limit(arguments: &mut Arguments, name: &str) -> Outcome<usize> {
    Ok(usize::try_from(arguments.int_or(name, -1_i64)?).unwrap_or(usize::MAX))
}

fn width(arguments: &mut Arguments) -> Outcome<usize> {
    let width = arguments.required("width")?.as_int::<i64>()?.max(0) as usize;
    if width > LONGEST { Err("the width is too large".into()) } else { Ok(width) }
}

fn split(text: &str, from_right: bool, arguments: &mut Arguments) -> Outcome {
    let (separator, most) = (arguments.optional("sep"), limit(arguments, "maxsplit")?.saturating_add(1));
    let separator = separator.as_ref().map(Value::as_str).transpose()?;
    let cuts = separator.map_or_else(|| text.split_whitespace().count(), |separator| text.matches(separator).count());
    size::check(cuts.min(most), VALUE_BYTES)?;
    let mut parts: Vec<&str> = match separator {
        Some("") => return Err("the separator is empty".into()),
        Some(separator) if from_right => text.rsplitn(most, separator).collect(),
        Some(separator) => text.splitn(most, separator).collect(),
        None => {
            let (mut parts, mut rest) = (Vec::new(), text);
            while !rest.trim().is_empty() {
                rest = if from_right { rest.trim_end() } else { rest.trim_start() };
                let cut = match from_right {
                    true => rest.rsplit_once(char::is_whitespace).map(|(rest, part)| (part, rest)),
                    false => rest.split_once(char::is_whitespace),
                };
                let (part, after) = cut.filter(|_| parts.len() + 1 < most).unwrap_or((rest, ""));
                parts.push(part);
                rest = after;
            }
            parts
        }
    };
    if from_right {
        parts.reverse();
    }
    Ok(Value::list(parts))
}

fn search(whole: &str, name: &str, arguments: &mut Arguments) -> Outcome {
    let wanted = arguments.required("sub")?;
    let [start, end] = ["start", "end"].map(|bound| arguments.next(bound).unwrap_or(Value::None));
    let cut = |start, end| operators::slice(&whole.into(), [start, end, Value::None]).map(|part| part.text());
    let skipped = if let Value::None = start { 0 } else { cut(Value::None, start.clone())?.chars().count() };
    let text = cut(start, end)?;
    if name.ends_with("with") {
        let choices = if let Value::Tuple(choices) = &wanted { choices.to_vec() } else { vec![wanted] };
        let choices = choices.iter().map(Value::as_str).collect::<Outcome<Vec<_>>>()?;
        let fits = |choice: &&str| if name == "startswith" { text.starts_with(choice) } else { text.ends_with(choice) };
        return Ok(Value::Bool(choices.iter().any(fits)));
    }
    let wanted = wanted.as_str()?;
    match if name.starts_with('r') { text.rfind(wanted) } else { text.find(wanted) } {
        _ if name == "count" => Ok(Value::int(text.matches(wanted).count())),
        Some(at) => Ok(Value::int(skipped + text[..at].chars().count())),
        None if name.ends_with("find") => Ok(Value::int(-1)),
        None => Err(format!("`{wanted}` is not in the string")),
    }
}
