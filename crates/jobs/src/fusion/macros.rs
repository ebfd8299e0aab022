//! Data Fusion's macros: `${key}`, `${secure(key)}` and `${logicalStartTime(format, offset, zone)}`.

use std::str::Chars;

use bqferry_formats::columns::Zone;
use bqferry_model::{Error, Result};
use chrono::{DateTime, Utc};

use super::dates;
use crate::{
    secrets::Secrets,
    variables::{self, Variables},
};

const MOST_LEVELS: usize = 10;
const START_ARGUMENT: &str = "logical.start.time";

pub struct Macros<'a> {
    pub variables: &'a Variables,
    secrets: Secrets,
    start: DateTime<Utc>,
}

impl<'a> Macros<'a> {
    pub fn new(variables: &'a Variables, secrets: &Secrets) -> Result<Self> {
        let start = match variables.arg(START_ARGUMENT) {
            Some(millis) => millis.parse().ok().and_then(DateTime::from_timestamp_millis).ok_or_else(|| {
                Error::invalid(format!("--arg {START_ARGUMENT} is `{millis}`")).remedy("give milliseconds since 1970")
            })?,
            None => Utc::now(),
        };
        Ok(Self { variables, secrets: secrets.clone(), start })
    }

    pub fn expand(&self, text: &str, connects: bool) -> Result<String> {
        self.whole(text, connects, 0)
    }

    /// A backslash escapes only in text that has a macro.
    fn whole(&self, text: &str, connects: bool, level: usize) -> Result<String> {
        if text.contains("${") { self.until(None, &mut text.chars(), connects, level) } else { Ok(text.into()) }
    }

    fn until(&self, end: Option<char>, rest: &mut Chars, connects: bool, level: usize) -> Result<String> {
        if level > MOST_LEVELS {
            return Err(Error::invalid(format!("macros nest more than {MOST_LEVELS} deep"))
                .remedy("look for one that names itself"));
        }
        let mut expanded = String::new();
        loop {
            match rest.next() {
                next if next == end => return Ok(expanded),
                None => {
                    return Err(
                        Error::invalid("a macro is not closed").remedy("add }, or write \\${ for the two characters")
                    );
                }
                Some('\\') => expanded.extend(rest.next()),
                Some('$') if rest.as_str().starts_with('{') => {
                    rest.next();
                    let name = self.until(Some('}'), rest, connects, level + 1)?;
                    expanded += &self.value(&name, connects, level + 1)?;
                }
                Some(other) => expanded.push(other),
            }
        }
    }

    fn value(&self, name: &str, connects: bool, level: usize) -> Result<String> {
        // A stray ${ in a key would make a name of the rest of it, which the errors below would show.
        if name.contains(['"', '\n']) && !name.starts_with("logicalStartTime(") {
            return Err(Error::invalid("a ${ starts no macro").remedy("write \\${ for the two characters"));
        }
        let Some((function, arguments)) = name.strip_suffix(')').and_then(|call| call.split_once('(')) else {
            let value = self.variables.get(name, connects).ok_or_else(|| variables::unset(name))?;
            return self.whole(&value, connects, level);
        };
        let arguments: Vec<_> = arguments.split(',').map(str::trim).collect();
        match (function, &arguments[..]) {
            ("secure", [key]) => self.secure(key),
            ("conn", [name]) => Ok((*name).into()),
            ("logicalStartTime", [""]) => Ok(self.start.timestamp_millis().to_string()),
            ("logicalStartTime", [format, rest @ ..]) if rest.len() <= 2 => {
                let offset = dates::offset(rest.first().copied().unwrap_or_default())?;
                let time =
                    self.start.checked_sub_signed(offset).ok_or_else(|| Error::invalid("the offset is too large"))?;
                let zone: Zone = rest
                    .get(1)
                    .map_or("UTC", |zone| zone.strip_prefix("GMT").filter(|offset| offset.len() > 2).unwrap_or(zone))
                    .parse()?;
                dates::format(&time.with_timezone(&zone.rules()).fixed_offset(), format)
            }
            _ => Err(Error::invalid(format!("the macro function `{function}` is unknown, or has other arguments"))
                .remedy("use secure(key), conn(name) or logicalStartTime(format, offset, zone)")),
        }
    }

    fn secure(&self, key: &str) -> Result<String> {
        let shouted = key.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let value = variables::environment(key).or_else(|| variables::environment(&shouted)).ok_or_else(|| {
            Error::invalid(format!("${{secure({key})}} has no value"))
                .remedy(format!("set the environment variable {shouted}"))
        })?;
        self.secrets.add(&value, &format!("${{secure({key})}}"));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String> {
        // The start is 2020-01-01T00:00:00Z.
        let args = [("env", "prod"), ("host.prod", "${env}-1"), ("loop", "${loop}"), (START_ARGUMENT, "1577836800000")];
        let variables = Variables::new(&args.map(|(key, value)| (key.into(), value.into())));
        Macros::new(&variables, &Secrets::default())?.expand(text, false)
    }

    #[test]
    fn macros_nest_escape_and_tell_the_time() {
        for (text, expanded) in [
            ("${host.${env}}!", "prod-1!"),
            (r"\${env} \\${env} $5", r"${env} \prod $5"),
            (r"a\d", r"a\d"),
            ("${logicalStartTime()}", "1577836800000"),
            ("${logicalStartTime(yyyy-MM-dd'T'HH-mm-ss,1d-4h+30m)}", "2019-12-31T03-30-00"),
            ("${logicalStartTime(yyyyMMdd, -1d)}", "20200102"),
            ("${logicalStartTime(yy/M/d h a EEE MMM XXX,0s,America/Los_Angeles)}", "19/12/31 4 PM Tue Dec -08:00"),
            ("${logicalStartTime(HH:mm Z,,GMT+05:30)}", "05:30 +0530"),
        ] {
            assert_eq!(expand(text).unwrap(), expanded);
        }
    }

    #[test]
    fn what_cannot_be_resolved_is_an_error() {
        let times = ["yyyy,1x", "yyyy,1d,Mars", "qq", "'open", "yyyy,99999999999999d"]
            .map(|given| format!("${{logicalStartTime({given})}}"));
        for text in ["${no.such}", "${loop}", "${env", "${secure(no.such)}", "${oauth(a,b)}"]
            .into_iter()
            .chain(times.iter().map(String::as_str))
        {
            assert!(expand(text).unwrap_err().needs_user(), "{text}");
        }
    }

    #[test]
    fn fuzz_macros() {
        let samples = [
            r"${host.${env}} \${env} ${conn(a)}",
            "${logicalStartTime(yyyy-MM-dd'T'HH-mm-ss.S,1d-4h+30m)}",
            "${logicalStartTime(YY w D u k EEE MMM XXX Z,0s,America/Los_Angeles)}",
            "${logicalStartTime(d,-95000000d,GMT+05:30)}",
        ];
        bqferry_model::fuzz::text(10_000, &samples, |text| {
            expand(text).inspect_err(|error| assert!(error.needs_user(), "{error}")).is_ok()
        });
        assert!(expand(&format!("${{logicalStartTime({})}}", "d".repeat(70_000))).is_err());
    }
}
