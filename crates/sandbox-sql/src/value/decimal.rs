//! Decimal text, to and from scaled integers.

use arrow::datatypes::i256;

/// The number times 10^`scale`, rounded half away from zero.
pub fn parse(text: &str, scale: usize) -> Option<i256> {
    let (number, exponent) = match text.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, i64::from(exponent.parse::<i32>().ok()?)),
        None => (text, 0),
    };
    let negative = number.starts_with('-');
    let number = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = digits.trim_start_matches('0');
    let kept = digits.len() as i64 + exponent + scale as i64 - fraction.len() as i64;
    if digits.is_empty() || kept < 0 {
        return Some(i256::ZERO);
    }
    let kept = usize::try_from(kept).ok().filter(|&kept| kept <= 77)?;
    let sign = if negative { "-" } else { "" };
    let truncated = i256::from_string(&format!("{sign}0{:0<kept$}", &digits[..kept.min(digits.len())]))?;
    match digits.as_bytes().get(kept) {
        Some(b'5'..) => truncated.checked_add(if negative { i256::MINUS_ONE } else { i256::ONE }),
        _ => Some(truncated),
    }
}

/// `scaled` / 10^`scale`, with no trailing zeros.
pub fn text(scaled: &impl ToString, scale: usize) -> String {
    let text = scaled.to_string();
    let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    match fraction.trim_end_matches('0') {
        "" => format!("{sign}{whole}"),
        fraction => format!("{sign}{whole}.{fraction}"),
    }
}
