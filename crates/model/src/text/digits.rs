//! Decimal digits, several at a time and without branches on their number.

const ASCII_ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The digits of each number below 1000, one in each byte, with the first in the lowest.
const TRIPLES: [u32; 1000] = {
    let (mut triples, mut value) = ([0; 1000], 0);
    while value < 1000 {
        triples[value as usize] = (value / 100) | (value / 10 % 10) << 8 | (value % 10) << 16;
        value += 1;
    }
    triples
};

/// Appends the first `length` bytes. Copying them all and stepping back is much quicker than a copy of unknown size.
#[inline(always)]
pub fn append_prefix<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// The last three digits, as in [`TRIPLES`].
#[inline(always)]
fn three_digits(value: u32) -> u64 {
    TRIPLES[value as usize % 1000].into()
}

/// The last six digits.
#[inline(always)]
fn six_digits(value: u32) -> u64 {
    three_digits(value / 1000) | three_digits(value) << 24
}

#[inline(always)]
pub(super) fn print_whole(negative: bool, size: u64, out: &mut Vec<u8>) {
    if size >= 1_000_000 {
        return print_long(negative, size, out);
    }
    let digits = six_digits(size as u32);
    let zeros = (digits | 1 << 40).trailing_zeros() / 8;
    let text = (digits | ASCII_ZEROS) >> (zeros * 8);
    let signed = std::hint::select_unpredictable(negative, text << 8 | u64::from(b'-'), text);
    append_prefix(&signed.to_le_bytes(), 6 - zeros as usize + usize::from(negative), out);
}

#[inline(never)]
fn print_long(negative: bool, size: u64, out: &mut Vec<u8>) {
    print_whole(negative, size / 1_000_000, out);
    append_prefix(&(six_digits((size % 1_000_000) as u32) | ASCII_ZEROS).to_le_bytes(), 6, out);
}

/// Prints billionths after a point, without their last zeros. Zero keeps `least` bytes of `.0`.
#[inline(always)]
pub(super) fn print_billionths(fraction: u32, least: usize, out: &mut Vec<u8>) {
    let significant = |digits: u64| (digits << 8 | 1).ilog2() as usize / 8;
    let (first, rest) = (three_digits(fraction / 1_000_000), fraction % 1_000_000);
    let opening = ((first | ASCII_ZEROS) << 8 | u64::from(b'.')).to_le_bytes();
    if rest == 0 {
        return append_prefix(
            &opening,
            std::hint::select_unpredictable(first == 0, least, 1 + significant(first)),
            out,
        );
    }
    append_prefix(&opening, 4, out);
    let digits = six_digits(rest);
    append_prefix(&(digits | ASCII_ZEROS).to_le_bytes(), significant(digits), out);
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
