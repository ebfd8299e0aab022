//! Decimal digits, eight at a time.

pub(super) const ASCII_ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// Appends the first `length` bytes. Copying them all and stepping back is much quicker than a copy of unknown size.
#[inline(always)]
pub fn append_prefix<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// The digits of a number below 10^8, one in each byte, with the first in the lowest.
#[inline(always)]
pub(super) fn eight_digits(value: u32) -> u64 {
    // Each step halves all lanes at once, dividing by a multiplication and a shift.
    let fours = u64::from(value / 10_000) | u64::from(value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - tens * 10) << 8
}

#[inline(always)]
pub(super) fn print_unsigned(value: u64, out: &mut Vec<u8>) {
    if value >= 100_000_000 {
        return print_long(value, out);
    }
    let digits = eight_digits(value as u32);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    append_prefix(&((digits | ASCII_ZEROS) >> (zeros * 8)).to_le_bytes(), 8 - zeros as usize, out);
}

#[inline(never)]
fn print_long(value: u64, out: &mut Vec<u8>) {
    print_unsigned(value / 100_000_000, out);
    out.extend_from_slice(&(eight_digits((value % 100_000_000) as u32) | ASCII_ZEROS).to_le_bytes());
}

#[inline(always)]
pub(super) fn print_sign(negative: bool, out: &mut Vec<u8>) {
    append_prefix(b"-", negative.into(), out);
}

/// Prints billionths after a point, without their last zeros. Zero keeps `least` bytes of `.0`.
#[inline(always)]
pub(super) fn print_billionths(fraction: u32, least: usize, out: &mut Vec<u8>) {
    let rest = eight_digits(fraction % 100_000_000);
    let length = if fraction == 0 { least } else { 10 - rest.leading_zeros() as usize / 8 };
    let opening = u16::from_le_bytes([b'.', b'0' + (fraction / 100_000_000) as u8]);
    append_prefix(&(u128::from(opening) | u128::from(rest | ASCII_ZEROS) << 16).to_le_bytes(), length, out);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use crate::text::{print_float, print_int, print_numeric, to_string};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(5000) })]

        #[test]
        fn quick_printers_agree_with_the_general_ones(bits: i64, shift in 0..64_u8, scale in 0..=9_u8) {
            let value = bits >> shift;
            prop_assert_eq!(to_string(value, print_int), value.to_string());

            let (size, unit) = (value.unsigned_abs(), 10_u64.pow(scale.into()));
            let sign = if value < 0 { "-" } else { "" };
            let padded = format!("{sign}{}.{:02$}", size / unit, size % unit, usize::from(scale));
            let decimal = to_string(value.into(), |value, out| print_numeric(value, scale, out));
            prop_assert_eq!(decimal, padded.trim_end_matches('0').trim_end_matches('.'));

            let float: f64 = padded.parse().unwrap();
            prop_assert_eq!(to_string(float, print_float), zmij::Buffer::new().format(float).to_owned());
        }
    }
}
