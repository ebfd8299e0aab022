//! Small changes to valid input. Most swap a word or a number, so that the mutant gets past the syntax.

use std::ops::Range;

use fastrand::Rng;

const LONGEST: usize = 256 << 10;
const NUMBERS: &str = "0 -0 1 -1 2 00 007 13 24 31 60 61 255 256 9999 10000 65536 99999 2147483647 2147483648 \
    -2147483649 4294967296 9007199254740993 9223372036854775807 9223372036854775808 -9223372036854775808 \
    18446744073709551615 18446744073709551616 99999999999999999999999999999999999999 \
    170141183460469231731687303715884105728 0.5 1.0000000001 1e3 1e19 1e308 1e999 1e-999 1e2147483647 NaN";
const MARKS: &str = "\"|'|\\|\\u0000|\\ud800|\\u|\n|\r|\r\n|\t| |\0|,|;|:|=|.|-|+|*|/|%|#|$|&|(|)|[|]|{|}|${|[]|{}|\"\"|null|\
    true|\u{feff}|é|ß|İ|漢|😀|\u{2028}";

pub struct Mutator<'a> {
    samples: &'a [&'a [u8]],
    rng: Rng,
    words: Vec<&'a [u8]>,
    numbers: Vec<&'static str>,
    marks: Vec<&'static str>,
}

impl<'a> Mutator<'a> {
    pub fn new(samples: &'a [&'a [u8]], rng: Rng) -> Self {
        let mut words: Vec<_> = samples.iter().flat_map(|sample| sample.split(|byte| !is_in_word(byte))).collect();
        words.sort_unstable();
        words.dedup();
        Self { samples, rng, words, numbers: NUMBERS.split(' ').collect(), marks: MARKS.split('|').collect() }
    }

    pub fn mutant(&mut self) -> Vec<u8> {
        let mut input = pick(&mut self.rng, self.samples).to_vec();
        for _ in 0..pick(&mut self.rng, &[1, 1, 1, 2, 2, 3, 6]) {
            let (place, new) = self.change(&input);
            input.splice(place, new);
            input.truncate(LONGEST);
        }
        input
    }

    /// A part of the input, and what takes its place.
    fn change(&mut self, input: &[u8]) -> (Range<usize>, Vec<u8>) {
        let rng = &mut self.rng;
        let span = span_in(input, rng);
        let (at, one) = (span.start, span.start..input.len().min(span.start + 1));
        match rng.u8(..20) {
            0..4 => (run_from(input, at, u8::is_ascii_digit), pick(rng, &self.numbers).into()),
            4..8 => (run_from(input, at, is_in_word), pick(rng, &self.words).into()),
            8 => (run_from(input, at, is_in_word), pick(rng, &self.marks).into()),
            9 | 10 => (at..at, pick(rng, &self.marks).into()),
            11 => (one, vec![rng.u8(..)]),
            12 => (one.clone(), input[one].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect()),
            13 | 14 => (span, Vec::new()),
            15 => (at..input.len(), Vec::new()),
            16 | 17 => {
                let other = pick(rng, self.samples);
                (if rng.bool() { span } else { at..at }, other[span_in(other, rng)].into())
            }
            // Repeating a part makes long values, and deep nesting if it opens a bracket.
            _ => {
                let times = if rng.u8(..40) == 0 { 20_000 } else { pick(rng, &[1, 1, 2, 3, 20, 200]) };
                (at..at, input[span].repeat(times))
            }
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn span_in(input: &[u8], rng: &mut Rng) -> Range<usize> {
    let (start, longest) = (rng.usize(..=input.len()), pick(rng, &[1, 4, 12, 60]));
    start..input.len().min(start + rng.usize(1..=longest))
}

/// The run of such bytes that holds `at`, or else the next one.
fn run_from(input: &[u8], at: usize, belongs: fn(&u8) -> bool) -> Range<usize> {
    let Some(inside) = (at..input.len()).chain(0..at).find(|&at| belongs(&input[at])) else { return at..at };
    let before = input[..inside].iter().rev().take_while(|byte| belongs(byte)).count();
    inside - before..inside + input[inside..].iter().take_while(|byte| belongs(byte)).count()
}
