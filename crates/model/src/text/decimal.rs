//! NUMERIC and BIGNUMERIC, held as whole numbers scaled by a power of ten.

use arrow::datatypes::i256;

use super::{
    Parsed,
    digits::{print_billionths, print_whole},
    split_sign,
};
use crate::Digits;

const NOT_A_NUMBER: &str = "not a number";
const TOO_LARGE: &str = "too large for the column";
const TOO_FINE: &str = "more precise than the column, and would be rounded";

const POWERS_OF_TEN: [u128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
pub fn fits_numeric(value: i128, digits: Digits) -> bool {
    value.unsigned_abs() < POWERS_OF_TEN[usize::from(digits.precision)]
}

pub fn fits_bignumeric(value: i256, digits: Digits) -> bool {
    let limit = i256::from(10).checked_pow(digits.precision.into());
    limit.is_none_or(|limit| value < limit && value > limit.wrapping_neg())
}

#[inline]
pub fn parse_numeric(text: &[u8], digits: Digits) -> Parsed<i128> {
    if let Some(value) = parse_plain(text).and_then(|plain| plain.to_numeric(digits)) {
        return Ok(value);
    }
    parse_scaled(text, digits.scale)?.to_i128().filter(|&value| fits_numeric(value, digits)).ok_or(TOO_LARGE)
}

pub fn parse_bignumeric(text: &[u8], digits: Digits) -> Parsed<i256> {
    if let Some(value) = parse_plain(text).and_then(|plain| plain.to_bignumeric(digits)) {
        return Ok(value);
    }
    let value = parse_scaled(text, digits.scale)?;
    if digits == Digits::BIGNUMERIC || fits_bignumeric(value, digits) { Ok(value) } else { Err(TOO_LARGE) }
}

/// A short decimal number: its digits as a whole number, and how many of them follow the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plain {
    pub digits: i64,
    pub scale: usize,
}

impl Plain {
    #[inline]
    pub fn to_numeric(self, digits: Digits) -> Option<i128> {
        let factor = POWERS_OF_TEN[usize::from(digits.scale).checked_sub(self.scale)?];
        let value = i128::from(self.digits) * i128::from(i64::try_from(factor).ok()?);
        fits_numeric(value, digits).then_some(value)
    }

    #[inline]
    pub fn to_bignumeric(self, digits: Digits) -> Option<i256> {
        let factor = POWERS_OF_TEN[usize::from(digits.scale).checked_sub(self.scale)?];
        let value = i256::from(self.digits).wrapping_mul(i256::from_i128(factor as i128));
        (digits == Digits::BIGNUMERIC || fits_bignumeric(value, digits)).then_some(value)
    }
}

/// The common case, as programs print it: at most 18 significant digits and 38 decimals, digits on both sides of any
/// point, and no plus sign, leading zero or exponent.
#[inline(always)]
pub fn parse_plain(text: &[u8]) -> Option<Plain> {
    #[inline(always)]
    fn append(value: &mut i64, text: &[u8]) -> usize {
        let mut length = 0;
        while let Some(digit @ 0..=9) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
            (*value, length) = (value.wrapping_mul(10).wrapping_add(digit.into()), length + 1);
        }
        length
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut value = 0;
    let whole = append(&mut value, unsigned);
    let scale = match &unsigned[whole..] {
        [] => 0,
        [b'.', fraction @ ..] if !fraction.is_empty() && append(&mut value, fraction) == fraction.len() => {
            fraction.len()
        }
        _ => return None,
    };
    let significant = || unsigned.iter().skip_while(|byte| matches!(byte, b'0' | b'.')).count();
    if whole == 0 || (unsigned[0] == b'0') & (whole > 1) || whole + scale > 18 && (scale > 38 || significant() > 18) {
        return None;
    }
    Some(Plain { digits: if unsigned.len() < text.len() { -value } else { value }, scale })
}

/// [`parse_plain`] of the first `len` bytes. With eight bytes in reach, a short number needs no loop.
#[inline(always)]
pub fn parse_plain_prefix(text: &[u8], len: usize) -> Option<Plain> {
    const BYTES: u64 = u64::MAX / 255;
    let negative = text.first() == Some(&b'-');
    let length = len.wrapping_sub(negative.into());
    let (Some(bytes), 1..=8) = (text[negative.into()..].first_chunk::<8>(), length) else {
        return parse_long(&text[..len]);
    };
    // The digits' values, with the last in the top byte and zeros in front.
    let mut word = (u64::from_le_bytes(*bytes) ^ (0x30 * BYTES)) << (64 - 8 * length);
    let others = (word | word.wrapping_add(0x76 * BYTES)) & (0x80 * BYTES);
    let (mut whole, mut scale) = (length, 0);
    if others != 0 {
        let point = others.trailing_zeros() - 7;
        scale = 7 - point as usize / 8;
        whole = length - scale - 1;
        if !others.is_power_of_two() || (word >> point) as u8 != b'.' ^ 0x30 || scale == 0 || whole == 0 {
            return None;
        }
        let before = (1 << point) - 1;
        word = word & (!before << 8) | (word & before) << 8;
    }
    if (bytes[0] == b'0') & (whole > 1) {
        return None;
    }
    word = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    word = (word.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    let value = (word.wrapping_mul(10_000 << 32 | 1) >> 32) as i64;
    Some(Plain { digits: if negative { -value } else { value }, scale })
}

#[inline(never)]
fn parse_long(text: &[u8]) -> Option<Plain> {
    parse_plain(text)
}

/// Any decimal number, times ten to the power of `scale`.
pub(super) fn parse_scaled(text: &[u8], scale: u8) -> Parsed<i256> {
    let (negative, unsigned) = split_sign(text);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let exponent = match rest {
        _ if whole.is_empty() && fraction.is_empty() => return Err(NOT_A_NUMBER),
        [] => 0,
        [b'e' | b'E', exponent @ ..] => parse_exponent(exponent)?,
        _ => return Err(NOT_A_NUMBER),
    };
    let last_digit = whole.iter().chain(fraction).rev().position(|&digit| digit != b'0');
    let Some(trailing_zeros) = last_digit else { return Ok(i256::ZERO) };
    let shift = exponent + i64::from(scale) - fraction.len() as i64 + trailing_zeros as i64;
    let shift = usize::try_from(shift).map_err(|_| if scale == 0 { "not a whole number" } else { TOO_FINE })?;

    // The sum grows downwards, because the most negative value has no positive twin. Digits join it 19 at a time.
    let significant = whole.len() + fraction.len() - trailing_zeros;
    let parts = [&whole[..significant.min(whole.len())], &fraction[..significant.saturating_sub(whole.len())]];
    let append = |sum: i256, group: i128, length: usize| {
        sum.checked_mul(i256::from_i128(POWERS_OF_TEN[length] as i128))?.checked_sub(i256::from_i128(group))
    };
    let mut sum = i256::ZERO;
    for group in parts.into_iter().flat_map(|part| part.chunks(19)) {
        let value = group.iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
        sum = append(sum, value.into(), group.len()).ok_or(TOO_LARGE)?;
    }
    for done in (0..shift).step_by(38) {
        sum = append(sum, 0, (shift - done).min(38)).ok_or(TOO_LARGE)?;
    }
    if negative { Ok(sum) } else { sum.checked_neg().ok_or(TOO_LARGE) }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

fn parse_exponent(text: &[u8]) -> Parsed<i64> {
    let exponent: i32 = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(NOT_A_NUMBER)?;
    Ok(exponent.into())
}

/// Prints plain digits: no exponent, and no zeros after the last decimal.
#[inline(always)]
pub fn print_numeric(value: i128, scale: u8, out: &mut Vec<u8>) {
    let (whole, billionths) = match (u64::try_from(value.unsigned_abs()), usize::from(scale)) {
        (Ok(small), 9) => (small / 1_000_000_000, small % 1_000_000_000),
        (Ok(small), scale @ 0..9) => {
            let unit = POWERS_OF_TEN[scale] as u64;
            (small / unit, small % unit * POWERS_OF_TEN[9 - scale] as u64)
        }
        _ => return print_long_numeric(value, scale, out),
    };
    print_whole(value < 0, whole, out);
    print_billionths(billionths as u32, 0, out);
}

fn print_long_numeric(value: i128, scale: u8, out: &mut Vec<u8>) {
    print_with_point(value < 0, itoa::Buffer::new().format(value.unsigned_abs()).as_bytes(), scale.into(), out);
}

pub fn print_bignumeric(value: i256, scale: u8, out: &mut Vec<u8>) {
    let group = i256::from_i128(POWERS_OF_TEN[38] as i128);
    let mut digits = [b'0'; 3 * 38];
    let (mut rest, mut end) = (value, digits.len());
    while rest != i256::ZERO {
        let quotient = rest.wrapping_div(group);
        let mut buffer = itoa::Buffer::new();
        let text = buffer.format(rest.wrapping_sub(quotient.wrapping_mul(group)).as_i128().unsigned_abs());
        digits[end - text.len()..end].copy_from_slice(text.as_bytes());
        (rest, end) = (quotient, end - 38);
    }
    let first = digits[end..].iter().position(|&digit| digit != b'0').map_or(digits.len() - 1, |at| end + at);
    print_with_point(value.is_negative(), &digits[first..], scale.into(), out);
}

#[inline]
fn print_with_point(negative: bool, digits: &[u8], scale: usize, out: &mut Vec<u8>) {
    out.extend(negative.then_some(b'-'));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if let Some(last) = fraction.iter().rposition(|&digit| digit != b'0') {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(&fraction[..=last]);
    }
}
