//! The transforms that rename a record's topic.

use arrow::buffer::BooleanBuffer;
use bqferry_model::Result;
use regex::Regex;

use super::date_format::DateFormat;
use crate::{
    batch::Batch,
    config::Properties,
    records::{
        data::{Attempt, Group, refuse_rows, uniform},
        settings::whole_match,
    },
};

pub struct RegexRouter {
    whole: Regex,
    anywhere: Regex,
    /// In the syntax of the regex crate.
    replacement: String,
}

impl RegexRouter {
    pub const OPTIONS: &[&str] = &["regex", "replacement"];

    pub fn new(options: &Properties) -> Result<Self> {
        let pattern = options.require("regex")?;
        let whole = whole_match(options, "regex", pattern)?;
        let anywhere = Regex::new(pattern).map_err(|cause| options.error("regex", cause))?;
        let replacement = translate(options.require("replacement")?, &anywhere)
            .ok_or_else(|| options.error("replacement", "it refers to a group that the pattern does not have"))?;
        Ok(Self { whole, anywhere, replacement })
    }

    /// As in Connect, the whole topic has to match, and then the first match is replaced.
    pub fn route(&self, topic: &str) -> String {
        if self.whole.is_match(topic) { self.anywhere.replace(topic, &self.replacement).into() } else { topic.into() }
    }
}

/// In Java a backslash quotes, and a group's number takes as many digits as still name a group.
fn translate(replacement: &str, pattern: &Regex) -> Option<String> {
    let (mut translated, mut chars) = (String::new(), replacement.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\\' => translated += &chars.next()?.to_string().replace('$', "$$"),
            '$' if chars.next_if_eq(&'{').is_some() => {
                let name: String = chars.by_ref().take_while(|c| *c != '}').collect();
                pattern.capture_names().find(|known| *known == Some(&name))?;
                translated += &format!("${{{name}}}");
            }
            '$' => {
                let longer = |group: usize, digit: &char| {
                    Some(group * 10 + digit.to_digit(10)? as usize).filter(|group| *group < pattern.captures_len())
                };
                let mut group = longer(0, &chars.next()?)?;
                while let Some(next) = chars.peek().and_then(|digit| longer(group, digit)) {
                    (group, _) = (next, chars.next());
                }
                translated += &format!("${{{group}}}");
            }
            c => translated.push(c),
        }
    }
    Some(translated)
}

pub struct TimestampRouter {
    topic: String,
    format: DateFormat,
}

impl TimestampRouter {
    pub const OPTIONS: &[&str] = &["topic.format", "timestamp.format"];

    pub fn new(options: &Properties) -> Result<Self> {
        let format =
            DateFormat::new(options, "timestamp.format", options.get("timestamp.format").unwrap_or("yyyyMMdd"))?;
        Ok(Self { topic: options.get("topic.format").unwrap_or("${topic}-${timestamp}").into(), format })
    }

    pub fn route(&self, group: &Group, batch: &Batch) -> Attempt<String> {
        let time = |row: usize| batch.get(group.indexes[row] as usize).timestamp;
        refuse_rows((0..group.len()).filter(|&row| time(row).is_none()), "the record has no timestamp")?;
        let period = |row| time(row).unwrap_or_default().div_euclid(self.format.grain);
        let first = period(0);
        uniform(BooleanBuffer::collect_bool(group.len(), |row| period(row) == first))?;
        let text = self.format.print(time(0).unwrap_or_default())?;
        Ok(self.topic.replace("${topic}", &group.topic).replace("${timestamp}", &text))
    }
}
