//! Text to tokens.

use num_bigint::BigInt;

use super::{Outcome, Value};

#[derive(Clone, Debug)]
pub enum Token {
    /// A name, a keyword or an operator.
    Word(String),
    Number(Value),
    Text(Vec<Part>),
}

/// A part of a string literal.
#[derive(Clone, Debug)]
pub enum Part {
    Plain(String),
    /// What stands between an f-string's braces.
    Field {
        code: String,
        spec: String,
    },
}

const OPERATORS: [&str; 28] = [
    "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "<", ">", "(", ")",
    "[", "]", "{", "}", ",", ":", "=",
];

pub fn tokens(mut rest: &str) -> Outcome<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let word = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
        let prefix = word.to_lowercase();
        let (token, length) = match rest.as_bytes() {
            [] => return Ok(tokens),
            [b'#', ..] => {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
                continue;
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest)?,
            _ if rest[word.len()..].starts_with(['\'', '"']) && ["", "u", "r", "f", "rf", "fr"].contains(&&*prefix) => {
                let (parts, length) = string(&rest[word.len()..], prefix.contains('r'), prefix.contains('f'))?;
                (Token::Text(parts), word.len() + length)
            }
            _ if !word.is_empty() => (Token::Word(word.into()), word.len()),
            _ => match OPERATORS.iter().chain(&["."]).find(|operator| rest.starts_with(**operator)) {
                Some(operator) => (Token::Word((*operator).into()), operator.len()),
                None => return Err(format!("Python has no `{}`", rest.chars().next().unwrap_or_default())),
            },
        };
        tokens.push(token);
        rest = &rest[length..];
    }
}

fn number(text: &str) -> Outcome<(Token, usize)> {
    let bytes = text.as_bytes();
    let is_part = |at: usize| match bytes[at] {
        b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e') && !text.starts_with("0x"),
        byte => byte.is_ascii_alphanumeric() || b"._".contains(&byte),
    };
    let length = (0..bytes.len()).take_while(|&at| is_part(at)).count();
    let digits = text[..length].replace('_', "").to_lowercase();
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| digits.starts_with(prefix));
    let whole =
        radix.map_or_else(|| digits.parse().ok(), |(_, radix)| BigInt::parse_bytes(&digits.as_bytes()[2..], radix));
    let value = whole.map(Value::Int).or_else(|| digits.parse().ok().map(Value::Float));
    Ok((Token::Number(value.ok_or_else(|| format!("`{digits}` is not a number"))?), length))
}

/// The text starts with the opening quote. Returns the parts, and the literal's length.
fn string(text: &str, is_raw: bool, has_fields: bool) -> Outcome<(Vec<Part>, usize)> {
    let triple = text[..1].repeat(3);
    let quote = if text.starts_with(&triple) { &triple } else { &text[..1] };
    let (mut rest, mut parts, mut plain) = (&text[quote.len()..], Vec::new(), String::new());
    while !rest.starts_with(quote) {
        let mut chars = rest.chars();
        match chars.next().ok_or("a string has no closing quote")? {
            '\\' if is_raw => plain.extend(['\\'].into_iter().chain(chars.next())),
            '\\' => chars = escape(chars.as_str(), &mut plain)?.chars(),
            brace @ ('{' | '}') if has_fields && chars.as_str().starts_with(brace) => plain.extend(chars.next()),
            '{' if has_fields => {
                let (field, after) = field(chars.as_str())?;
                parts.extend([Part::Plain(std::mem::take(&mut plain)), field]);
                chars = after.chars();
            }
            c => plain.push(c),
        }
        rest = chars.as_str();
    }
    parts.push(Part::Plain(plain));
    Ok((parts, text.len() - rest.len() + quote.len()))
}

/// The text follows a backslash. Returns what follows the escape.
fn escape<'a>(text: &'a str, out: &mut String) -> Outcome<&'a str> {
    let first = text.chars().next().unwrap_or('\\');
    let (digits, radix) = match first {
        'x' => (1..3, 16),
        'u' => (1..5, 16),
        'U' => (1..9, 16),
        '0'..='7' => (0..text.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count(), 8),
        'N' => return Err("`\\N{...}` is not supported; write the character itself".into()),
        _ => {
            let Some(at) = "\\'\"abfnrtv".find(first) else {
                out.push('\\');
                return Ok(text);
            };
            out.push(b"\\'\"\x07\x08\x0c\n\r\t\x0b"[at].into());
            return Ok(text.get(1..).unwrap_or_default());
        }
    };
    let code = text.get(digits.clone()).and_then(|digits| u32::from_str_radix(digits, radix).ok());
    out.push(code.and_then(char::from_u32).ok_or("a string has a broken escape")?);
    Ok(&text[digits.end..])
}

/// The text follows an opening brace. Returns what follows the closing one.
fn field(text: &str) -> Outcome<(Part, &str)> {
    let (mut depth, mut quote, mut colon) = (0, None, None);
    for (at, c) in text.char_indices() {
        match c {
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != c),
            '}' if depth == 0 => {
                let (code, spec) = colon.map_or((&text[..at], ""), |colon| (&text[..colon], &text[colon + 1..at]));
                // The SDK passes over a conversion.
                let code = ["!r", "!s", "!a"].iter().find_map(|end| code.strip_suffix(end)).unwrap_or(code).into();
                return Ok((Part::Field { code, spec: spec.into() }, &text[at + 1..]));
            }
            '{' if colon.is_some() => return Err("a field inside a format is not supported".into()),
            _ if colon.is_some() => {}
            '\'' | '"' => quote = Some(c),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            ':' if depth == 0 => colon = Some(at),
            _ => {}
        }
    }
    Err("an f-string has no closing brace".into())
}
