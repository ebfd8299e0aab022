//! The patterns of Java's SimpleDateFormat, which Kafka Connect's and Data Fusion's configs hold.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternPart {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

/// `None` if a quote is never closed.
pub fn split_date_pattern(pattern: &str) -> Option<Vec<PatternPart>> {
    let (mut parts, mut chars, mut quoted) = (Vec::new(), pattern.chars().peekable(), false);
    while let Some(next) = chars.next() {
        match next {
            '\'' if chars.next_if_eq(&'\'').is_none() => quoted = !quoted,
            letter if letter.is_ascii_alphabetic() && !quoted => {
                parts.push(PatternPart::Field(letter, 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count()));
            }
            other => parts.push(PatternPart::Literal(other)),
        }
    }
    (!quoted).then_some(parts)
}
