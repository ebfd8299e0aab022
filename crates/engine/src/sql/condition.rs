//! A condition that the user wrote. It is SQL by intent, but must stay one condition beside ours.

use bqferry_model::{Error, Result};

/// Refuses text that would reach out of the parentheses that enclose it.
pub fn users_condition(text: &str) -> Result<String> {
    let refuse = |cause: &str| {
        Err(Error::invalid(format!("--where {text:?} {cause}")).remedy("give one condition, such as \"id > 5\""))
    };
    let (mut rest, mut depth) = (text.as_bytes(), 0_u32);
    while let [first, after @ ..] = rest {
        let skipped = match rest {
            [b'#', ..] | [b'-', b'-', ..] => Some(past(rest, b"\n", false).unwrap_or_default()),
            [b'/', b'*', comment @ ..] => past(comment, b"*/", false),
            [b'\'', b'\'', b'\'', quoted @ ..] | [b'"', b'"', b'"', quoted @ ..] => past(quoted, &rest[..3], true),
            [b'\'' | b'"' | b'`', ..] => past(after, &rest[..1], true),
            _ => Some(after),
        };
        match first {
            b';' => return refuse("ends the statement"),
            b')' if depth == 0 => return refuse("closes a parenthesis that it did not open"),
            b')' => depth -= 1,
            b'(' => depth += 1,
            _ => {}
        }
        let Some(skipped) = skipped else { return refuse("leaves a quote or a comment open") };
        rest = skipped;
    }
    match depth {
        _ if text.trim().is_empty() => refuse("is empty"),
        0 => Ok(text.into()),
        _ => refuse("leaves a parenthesis open"),
    }
}

/// What follows the first `end`.
fn past<'a>(mut text: &'a [u8], end: &[u8], escapes: bool) -> Option<&'a [u8]> {
    while !text.starts_with(end) {
        text = text.get(if escapes && text.first() == Some(&b'\\') { 2 } else { 1 }..)?;
    }
    Some(&text[end.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_cannot_leave_its_parentheses() {
        for text in [r"a = 'it\'s ); --'", "`b)` = \"\"\"x\";\"\"\" -- why)", "(a OR b) /* ; */"] {
            assert!(users_condition(text).is_ok(), "{text}");
        }
        for text in ["TRUE) OR (TRUE", "TRUE; DROP TABLE t", "a = 'x", "(a", "a /* b", " "] {
            assert!(users_condition(text).is_err(), "{text}");
        }
    }
}
