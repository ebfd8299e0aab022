//! The module `datetime`. The local time zone is UTC.

use std::fmt::Write;

use bqferry_model::text::{parse_datetime, parse_time, parse_timestamp};
use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc,
    format::{Parsed, StrftimeItems},
};

use super::{
    LONGEST, Outcome, Value,
    builtins::{Arguments, unsupported},
    size::TOO_LARGE,
};

const OUT_OF_RANGE: &str = "a date or a time is out of range";
const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    local: NaiveDateTime,
    /// Seconds east of UTC; `None` if it is naive.
    zone: Option<i32>,
}

impl Moment {
    fn at(micros: i64, zone: Option<i32>) -> Option<Self> {
        let local = DateTime::from_timestamp_micros(micros.checked_add(i64::from(zone.unwrap_or(0)) * 1_000_000)?)?;
        (1..=9999).contains(&local.year()).then_some(Self { local: local.naive_utc(), zone })
    }

    fn of(value: &Value) -> Option<Self> {
        match value {
            Value::DateTime(moment) => Some(*moment),
            Value::Date(date) => Some(Self { local: date.and_time(NaiveTime::MIN), zone: None }),
            Value::Time(time) => Some(Self { local: NaiveDate::from_ymd_opt(1900, 1, 1)?.and_time(*time), zone: None }),
            _ => None,
        }
    }

    fn micros(self) -> i64 {
        self.local.and_utc().timestamp_micros() - i64::from(self.zone.unwrap_or(0)) * 1_000_000
    }

    /// `None` between a naive and an aware one.
    pub fn since(&self, other: &Self) -> Option<TimeDelta> {
        (self.zone.is_some() == other.zone.is_some()).then(|| TimeDelta::microseconds(self.micros() - other.micros()))
    }

    /// `class` is a dotted name, or the kind of a value.
    fn as_class(self, class: &str) -> Value {
        match class {
            "a date" | "datetime.date" => Value::Date(self.local.date()),
            "a time" | "datetime.time" => Value::Time(self.local.time()),
            _ => Value::DateTime(self),
        }
    }

    /// With the parts that the arguments give, in the order of the class's constructor.
    fn replaced(self, class: &str, arguments: &mut Arguments) -> Outcome {
        let (mut date, mut time, mut zone) = (Some(self.local.date()), Some(self.local.time()), self.zone);
        let (now, model) = (self.local, self.as_class(class));
        if !matches!(model, Value::Time(_)) {
            let year = arguments.int_or("year", now.year())?;
            let (month, day) = (arguments.int_or("month", now.month())?, arguments.int_or("day", now.day())?);
            date = NaiveDate::from_ymd_opt(year, month, day).filter(|_| (1..=9999).contains(&year));
        }
        if !matches!(model, Value::Date(_)) {
            let (hour, minute) = (arguments.int_or("hour", now.hour())?, arguments.int_or("minute", now.minute())?);
            let second = arguments.int_or("second", now.second())?;
            let micros = arguments.int_or("microsecond", now.nanosecond() / 1000)?;
            time = NaiveTime::from_hms_micro_opt(hour, minute, second, micros).filter(|_| micros < 1_000_000);
        }
        if let (Value::DateTime(_), Some(given)) = (&model, arguments.keyword("tzinfo")) {
            zone = zone_of(Some(given))?;
        }
        Ok(Self { local: date.zip(time).map(|(date, time)| date.and_time(time)).ok_or(OUT_OF_RANGE)?, zone }
            .as_class(class))
    }
}

fn zone_of(value: Option<Value>) -> Outcome<Option<i32>> {
    match value {
        None | Some(Value::None) => Ok(None),
        Some(Value::Zone(seconds)) => Ok(Some(seconds)),
        Some(other) => Err(other.is_not("a timezone")),
    }
}

fn micros_in(value: &Value, unit: i64) -> Outcome<i64> {
    let number = value.as_float().ok_or_else(|| value.is_not("a number"))?;
    let whole = (number.trunc() as i64).checked_mul(unit).filter(|_| number.is_finite());
    let micros = whole.and_then(|whole| whole.checked_add((number.fract() * unit as f64).round_ties_even() as i64));
    Ok(micros.ok_or(OUT_OF_RANGE)?)
}

pub fn function(name: &str, arguments: &mut Arguments) -> Outcome {
    let is_class = |name: &str| ["datetime.datetime", "datetime.date", "datetime.time"].contains(&name);
    let (class, method) = name.rsplit_once('.').filter(|(class, _)| is_class(class)).unwrap_or(("", name));
    let now = Utc::now().timestamp_micros();
    let moment = match method {
        _ if is_class(name) => return Moment::at(0, None).ok_or(OUT_OF_RANGE)?.replaced(name, arguments),
        "datetime.timedelta" => {
            let units = [("days", DAY_MICROS), ("seconds", 1_000_000), ("microseconds", 1), ("milliseconds", 1000)];
            let more = [("minutes", 60_000_000), ("hours", 3_600_000_000), ("weeks", 7 * DAY_MICROS)];
            let mut micros = 0_i64;
            for (name, unit) in units.into_iter().chain(more) {
                let part = arguments.next(name).map_or(Ok(0), |value| micros_in(&value, unit))?;
                micros = micros.checked_add(part).ok_or(OUT_OF_RANGE)?;
            }
            return Ok(Value::Delta(TimeDelta::microseconds(micros)));
        }
        "datetime.timezone" => {
            return match arguments.required("offset")? {
                Value::Delta(offset) if offset.num_days() == 0 => Ok(Value::Zone(offset.num_seconds() as i32)),
                other => Err(other.is_not("a timedelta of less than a day")),
            };
        }
        _ if class.is_empty() => return Err(format!("there is no function `{name}`")),
        "now" | "utcnow" | "today" => Moment::at(now, zone_of(arguments.next("tz"))?),
        "fromtimestamp" | "utcfromtimestamp" => {
            Moment::at(micros_in(&arguments.required("timestamp")?, 1_000_000)?, zone_of(arguments.next("tz"))?)
        }
        "fromisoformat" => {
            let text = arguments.text("date_string")?;
            Some(from_iso(&text, class).ok_or_else(|| format!("`{text}` is not in ISO 8601"))?)
        }
        "strptime" => {
            let (text, format) = (arguments.text("date_string")?, arguments.text("format")?);
            Some(strptime(&text, &format).ok_or_else(|| format!("`{text}` does not match the format `{format}`"))?)
        }
        "combine" => {
            let (date, time) = (Moment::of(&arguments.required("date")?), Moment::of(&arguments.required("time")?));
            let zone = zone_of(arguments.next("tzinfo"))?;
            date.zip(time).map(|(date, time)| Moment { local: date.local.date().and_time(time.local.time()), zone })
        }
        _ => return Err(format!("there is no function `{name}`")),
    };
    Ok(moment.ok_or(OUT_OF_RANGE)?.as_class(class))
}

fn from_iso(text: &str, class: &str) -> Option<Moment> {
    match class {
        "datetime.time" => return Moment::at(parse_time(text.as_bytes()).ok()?, None),
        "datetime.date" if text.len() != 10 => return None,
        _ => {}
    }
    let (local, offset) = text.split_at(text.rfind(['Z', '+', '-']).filter(|&at| at > 10).unwrap_or(text.len()));
    // Python drops the digits beyond microseconds.
    let local = local.find('.').and_then(|point| local.get(..point + 7)).unwrap_or(local);
    let (wall, instant) =
        (parse_datetime(local.as_bytes()).ok()?, parse_timestamp(format!("{local}{offset}").as_bytes()).ok()?);
    Moment::at(instant, (!offset.is_empty()).then_some(((wall - instant) / 1_000_000) as i32))
}

fn strptime(text: &str, format: &str) -> Option<Moment> {
    let (mut parsed, format) = (Parsed::new(), format.replace(".%f", "%.f").replace("%f", "%6f").replace("%z", "%#z"));
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(&format)).ok()?;
    let short_year = parsed.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 });
    let year = parsed.year().or(short_year).unwrap_or(1900);
    let date = match parsed.ordinal() {
        Some(day) => NaiveDate::from_yo_opt(year, day),
        None => NaiveDate::from_ymd_opt(year, parsed.month().unwrap_or(1), parsed.day().unwrap_or(1)),
    };
    let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
    let [minute, second, nanos] =
        [parsed.minute(), parsed.second(), parsed.nanosecond()].map(Option::unwrap_or_default);
    Some(Moment { local: date?.and_hms_micro_opt(hour, minute, second, nanos / 1000)?, zone: parsed.offset() })
}

/// `None` if the value is no date or time.
pub fn strftime(value: &Value, format: &str) -> Option<Outcome<String>> {
    let Moment { local, zone } = Moment::of(value)?;
    if format.len() > LONGEST {
        return Some(Err(TOO_LARGE.into()));
    }
    let [offset, name] =
        [zone.map(|zone| offset_text(zone).replace(':', "")), zone.map(|zone| text(&Value::Zone(zone), ""))];
    let (offset, name) = (offset.unwrap_or_default(), name.unwrap_or_default());
    let parts = format.split("%%").map(|part| part.replace("%f", "%6f").replace("%z", &offset).replace("%Z", &name));
    let mut text = String::new();
    let written = write!(text, "{}", local.format(&parts.collect::<Vec<_>>().join("%%")));
    Some(written.map(|()| text).map_err(|_| format!("the format `{format}` is not supported")))
}

fn offset_text(seconds: i32) -> String {
    FixedOffset::east_opt(seconds).map(|offset| offset.to_string()).unwrap_or_default()
}

/// ISO 8601, with `separator` between date and time.
pub fn text(value: &Value, separator: &str) -> String {
    let clock = |time: NaiveTime| time.format(if time.nanosecond() == 0 { "%T" } else { "%T%.6f" }).to_string();
    match value {
        Value::Date(date) => date.to_string(),
        Value::Time(time) => clock(*time),
        Value::DateTime(Moment { local, zone }) => {
            format!("{}{separator}{}{}", local.date(), clock(local.time()), zone.map(offset_text).unwrap_or_default())
        }
        Value::Delta(delta) => {
            let (days, time) = days_and_time(*delta);
            let days = if days == 0 {
                String::new()
            } else {
                format!("{days} day{}, ", if days.abs() == 1 { "" } else { "s" })
            };
            let clock = clock(time);
            format!("{days}{}", clock.strip_prefix('0').unwrap_or(&clock))
        }
        Value::Zone(seconds) if *seconds != 0 => format!("UTC{}", offset_text(*seconds)),
        _ => "UTC".into(),
    }
}

fn days_and_time(delta: TimeDelta) -> (i64, NaiveTime) {
    let micros = delta.num_microseconds().unwrap_or_default();
    (micros.div_euclid(DAY_MICROS), NaiveTime::MIN + TimeDelta::microseconds(micros.rem_euclid(DAY_MICROS)))
}

pub fn attribute(owner: &Value, name: &str) -> Option<Value> {
    if let Value::Delta(delta) = owner {
        let (days, time) = days_and_time(*delta);
        let parts = [
            ("days", days),
            ("seconds", time.num_seconds_from_midnight().into()),
            ("microseconds", (time.nanosecond() / 1000).into()),
        ];
        return parts.into_iter().find(|(part, _)| *part == name).map(|(_, number)| Value::int(number));
    }
    let Moment { local, zone } = Moment::of(owner)?;
    Some(Value::int(match (name, !matches!(owner, Value::Time(_)), !matches!(owner, Value::Date(_))) {
        ("year", true, _) => local.year() as u32,
        ("month", true, _) => local.month(),
        ("day", true, _) => local.day(),
        ("hour", _, true) => local.hour(),
        ("minute", _, true) => local.minute(),
        ("second", _, true) => local.second(),
        ("microsecond", _, true) => local.nanosecond() / 1000,
        ("tzinfo", _, true) => return Some(zone.map_or(Value::None, Value::Zone)),
        _ => return None,
    }))
}

pub fn method(owner: &Value, name: &str, arguments: &mut Arguments) -> Outcome {
    if let (Value::Delta(delta), "total_seconds") = (owner, name) {
        return Ok(Value::Float(delta.num_microseconds().unwrap_or_default() as f64 / 1e6));
    }
    let moment = Moment::of(owner).ok_or_else(|| unsupported(owner, name))?;
    let (local, week) = (moment.local, moment.local.iso_week());
    Ok(match (name, owner) {
        ("replace", _) => moment.replaced(owner.kind(), arguments)?,
        ("strftime", _) => strftime(owner, &arguments.text("format")?).transpose()?.unwrap_or_default().into(),
        ("isoformat", _) => text(owner, &arguments.next("sep").map_or("T".into(), |separator| separator.text())).into(),
        ("weekday", _) => Value::int(local.weekday().num_days_from_monday()),
        ("isoweekday", _) => Value::int(local.weekday().number_from_monday()),
        ("isocalendar", _) => {
            Value::Tuple([week.year() as u32, week.week(), local.weekday().number_from_monday()].map(Value::int).into())
        }
        ("toordinal", _) => Value::int(local.num_days_from_ce()),
        ("date", Value::DateTime(_)) => Value::Date(local.date()),
        ("time", Value::DateTime(_)) => Value::Time(local.time()),
        ("timestamp", Value::DateTime(_)) => Value::Float(moment.micros() as f64 / 1e6),
        ("astimezone", Value::DateTime(_)) => Value::DateTime(
            Moment::at(moment.micros(), zone_of(arguments.next("tz"))?.or(Some(0))).ok_or(OUT_OF_RANGE)?,
        ),
        _ => return Err(unsupported(owner, name)),
    })
}

/// `None` if the operator does not take these, or the result is out of range.
pub fn arithmetic(operator: &str, left: &Value, right: &Value) -> Option<Value> {
    use Value::{Date, DateTime, Delta};
    let sign = if operator == "-" { -1 } else { 1 };
    let delta = |micros| Some(Delta(TimeDelta::microseconds(micros)));
    match (operator, left, right) {
        ("+", Delta(_), Date(_) | DateTime(_)) | ("*", Value::Int(_) | Value::Float(_), Delta(_)) => {
            arithmetic(operator, right, left)
        }
        ("+" | "-", Date(_) | DateTime(_), Delta(by)) => {
            let step =
                if let Date(_) = left { days_and_time(*by).0.checked_mul(DAY_MICROS)? } else { by.num_microseconds()? };
            let start = Moment::of(left)?;
            Some(Moment::at(start.micros().checked_add(step.checked_mul(sign)?)?, start.zone)?.as_class(left.kind()))
        }
        ("-", Date(_), Date(_)) | ("-", DateTime(_), DateTime(_)) => {
            Moment::of(left)?.since(&Moment::of(right)?).map(Delta)
        }
        ("+" | "-", Delta(one), Delta(other)) => {
            delta(one.num_microseconds()?.checked_add(other.num_microseconds()?.checked_mul(sign)?)?)
        }
        ("*", Delta(one), _) => delta(micros_in(right, one.num_microseconds()?).ok()?),
        ("/" | "//", Delta(one), Delta(other)) => super::operators::binary(
            operator,
            Value::int(one.num_microseconds()?),
            Value::int(other.num_microseconds()?),
        )
        .ok(),
        _ => None,
    }
}
