//! The hot path: values in the plainest spelling of their type, on which parsing and inference agree.

use bqferry_model::text::{self, Plain};

use super::{
    column::{Column, Strings, Values},
    infer::temporal_form,
};

/// A value, and the bytes that follow it. Those let a short value be loaded or copied at a fixed size,
/// without a branch on its length.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub rest: &'a [u8],
    pub len: usize,
}

impl<'a> Span<'a> {
    /// `part` must be a slice of `whole`.
    #[inline(always)]
    pub fn within(whole: &'a [u8], part: &[u8]) -> Self {
        Self { rest: &whole[part.as_ptr().addr() - whole.as_ptr().addr()..], len: part.len() }
    }

    #[inline(always)]
    pub fn text(self) -> &'a [u8] {
        &self.rest[..self.len]
    }

    #[inline(always)]
    fn number(self) -> Option<Plain> {
        text::parse_plain_prefix(self.rest, self.len)
    }
}

/// Values for consecutive rows of one column.
pub trait Run {
    /// Offers them until one is declined, and returns how many were taken.
    fn offer(self, take: impl FnMut(Span) -> bool) -> usize;
}

impl Run for Span<'_> {
    #[inline(always)]
    fn offer(self, mut take: impl FnMut(Span) -> bool) -> usize {
        take(self).into()
    }
}

impl Strings {
    #[inline(always)]
    fn push(&mut self, span: Span) -> bool {
        match span.rest.first_chunk::<48>() {
            Some(fixed) if span.len <= fixed.len() => {
                let end = self.bytes.len() + span.len;
                self.bytes.extend_from_slice(fixed);
                self.bytes.truncate(end);
            }
            _ => self.bytes.extend_from_slice(span.text()),
        }
        self.end_value();
        true
    }
}

impl Column {
    /// Takes values from `row` on for as long as they are plain, and returns how many.
    #[inline(always)]
    pub fn push_plain(&mut self, row: usize, run: impl Run) -> usize {
        #[inline(always)]
        fn push<T>(values: &mut Vec<T>, value: Option<T>) -> bool {
            value.map(|value| values.push(value)).is_some()
        }
        self.reach(row);
        let guess = self.guess;
        let taken = match &mut self.values {
            Values::Text(strings) => run.offer(|span| strings.push(span)),
            Values::Int(values) => run.offer(
                #[inline(always)]
                |span| push(values, span.number().and_then(|plain| (plain.scale == 0).then_some(plain.digits))),
            ),
            &mut Values::Numeric(ref mut values, digits) => run.offer(
                #[inline(always)]
                |span| push(values, span.number().and_then(|plain| plain.to_numeric(digits))),
            ),
            &mut Values::BigNumeric(ref mut values, digits) => {
                run.offer(|span| push(values, span.number().and_then(|plain| plain.to_bignumeric(digits))))
            }
            Values::Date(values) => run.offer(
                #[inline(always)]
                |span| span.len == 10 && push(values, text::parse_date(span.text()).ok()),
            ),
            Values::Micros(values, parse) => run.offer(|span| {
                guess.is_none_or(|guess| guess.allows(temporal_form(span.text())))
                    && push(values, parse(span.text()).ok())
            }),
            Values::Float(values) if guess.is_none() => {
                run.offer(|span| push(values, text::parse_float(span.text()).ok()))
            }
            Values::Bool(values) => run.offer(|span| {
                matches!(span.text(), b"true" | b"false" | b"True" | b"False" | b"TRUE" | b"FALSE")
                    && push(values, Some(span.len == 4))
            }),
            _ => 0,
        };
        self.len += taken;
        taken
    }
}
