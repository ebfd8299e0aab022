//! Text to tokens. Comments and everything in quotes are read here, because sqlparser gets their escapes wrong.

use datafusion::sql::sqlparser::dialect::BigQueryDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use crate::{Error, Result};

const MAX_SQL_BYTES: usize = 1 << 20;

/// Whitespace is dropped, `>>` is two tokens, and each `?` carries its number. A bytes literal has one char per byte.
pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Error::invalid(
            "The query is too large. The maximum standard SQL query length is 1024.00K characters.",
        ));
    }
    let mut tokens = Vec::new();
    let (mut rest, mut place, mut placeholders) = (sql, Location::new(1, 1), 0);
    while !rest.is_empty() {
        let fail = |problem: &str| {
            Error::invalid_query(format!("Syntax error: {problem} at [{}:{}]", place.line, place.column))
        };
        let plain = plain_length(rest);
        let length = if plain > 0 {
            let found = Tokenizer::new(&BigQueryDialect, &rest[..plain]).tokenize_with_location();
            for TokenWithSpan { token, span } in found.map_err(|error| fail(&error.message))? {
                let column = span.start.column + if span.start.line == 1 { place.column - 1 } else { 0 };
                let start = Location::new(place.line + span.start.line - 1, column);
                let mut push = |token| tokens.push(TokenWithSpan::new(token, Span::new(start, start)));
                match token {
                    Token::Whitespace(_) => {}
                    Token::ShiftRight => [Token::Gt, Token::Gt].into_iter().for_each(push),
                    Token::Placeholder(_) => {
                        push(Token::Placeholder(placeholders.to_string()));
                        placeholders += 1;
                    }
                    Token::DoubleEq | Token::DoubleColon | Token::Mod => {
                        return Err(fail(&format!("Unexpected \"{token}\"")));
                    }
                    token => push(token),
                }
            }
            plain
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").ok_or_else(|| fail("Unclosed comment"))? + 4
        } else if rest.starts_with(['#', '-']) {
            rest.find('\n').unwrap_or(rest.len())
        } else {
            let (token, length) = quoted(rest).map_err(fail)?;
            tokens.push(TokenWithSpan::new(token, Span::new(place, place)));
            length
        };
        for c in rest[..length].chars() {
            place =
                if c == '\n' { Location::new(place.line + 1, 1) } else { Location::new(place.line, place.column + 1) };
        }
        rest = &rest[length..];
    }
    Ok(tokens)
}

/// The byte offset in `sql` of a token's place.
pub fn offset(sql: &str, place: Location) -> usize {
    let line: usize = sql.split_inclusive('\n').take(place.line.saturating_sub(1) as usize).map(str::len).sum();
    line + sql[line..].chars().take(place.column.saturating_sub(1) as usize).map(char::len_utf8).sum::<usize>()
}

/// How much of `text` comes before the first comment or quoted token.
fn plain_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let special =
        |&at: &usize| matches!(bytes[at..], [b'\'' | b'"' | b'`' | b'#', ..] | [b'-', b'-', ..] | [b'/', b'*', ..]);
    let Some(end) = (0..bytes.len()).find(special) else { return bytes.len() };
    let word = text[..end].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').len();
    let is_prefix = matches!(text[word..end].to_ascii_lowercase().as_str(), "r" | "b" | "rb" | "br");
    if is_prefix && matches!(bytes[end], b'\'' | b'"') { word } else { end }
}

/// The quoted token that `text` starts with, and its length.
fn quoted(text: &str) -> Result<(Token, usize), &'static str> {
    let (prefix, opened) = text.split_at(text.find(['\'', '"', '`']).unwrap_or(0));
    let (is_raw, is_bytes) = (prefix.contains(['r', 'R']), prefix.contains(['b', 'B']));
    let is_triple = opened.starts_with("'''") || opened.starts_with("\"\"\"");
    let (quote, mut rest) = opened.split_at(if is_triple { 3 } else { 1 });
    let unclosed = if quote == "`" { "Unclosed identifier literal" } else { "Unclosed string literal" };
    let mut value = String::new();
    while !rest.starts_with(quote) {
        let c = rest.chars().next().filter(|c| is_triple || !matches!(c, '\n' | '\r')).ok_or(unclosed)?;
        let length = if c == '\\' && !is_raw {
            let (c, length) = escape(&rest[1..], is_bytes).ok_or("Illegal escape sequence")?;
            value.push(c);
            length + 1
        } else {
            let length =
                if c == '\\' { 1 + rest[1..].chars().next().ok_or(unclosed)?.len_utf8() } else { c.len_utf8() };
            if is_bytes {
                value.extend(rest[..length].bytes().map(char::from));
            } else {
                value.push_str(&rest[..length]);
            }
            length
        };
        rest = &rest[length..];
    }
    let rest = &rest[quote.len()..];
    let token = match quote {
        _ if rest.starts_with(&quote[..1]) => return Err("Adjacent quoted literals must be separated by whitespace"),
        "`" if value.is_empty() => return Err("Invalid empty identifier"),
        "`" => Token::make_word(&value, Some('`')),
        _ if is_bytes => Token::SingleQuotedByteStringLiteral(value),
        _ => Token::SingleQuotedString(value),
    };
    Ok((token, text.len() - rest.len()))
}

/// The character that follows a backslash stands for, and the length of its spelling.
fn escape(text: &str, is_bytes: bool) -> Option<(char, usize)> {
    let code = |from: usize, to: usize, radix| {
        let digits = text.get(from..to).filter(|digits| !digits.starts_with('+'))?;
        Some((char::from_u32(u32::from_str_radix(digits, radix).ok()?)?, to))
    };
    let simple = match text.chars().next()? {
        'x' | 'X' => return code(1, 3, 16),
        'u' if !is_bytes => return code(1, 5, 16),
        'U' if !is_bytes => return code(1, 9, 16),
        '0'..='3' => return code(0, 3, 8),
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        c @ ('\\' | '?' | '"' | '\'' | '`') => c,
        _ => return None,
    };
    Some((simple, 1))
}
