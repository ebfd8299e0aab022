use super::{Expression, Outcome, Value};

const RECORD: &str = r#"{"id": 7, "name": "Ada Lovelace", "price": 19.990, "note": null, "tags": ["a", "b", "c"],
    "home": {"city": "Köln", "zip": 5}, "at": "2024-03-01T00:30:00.25+02:00"}"#;

fn evaluate(text: &str) -> Outcome<String> {
    let record = Value::from_json(RECORD.as_bytes(), true)?;
    let names =
        |name: &str| if ["_", "record"].contains(&name) { Some(&record) } else { record.get(&name.into()) }.cloned();
    Ok(Expression::parse(text)?.evaluate(&names)?.text())
}

/// Each case is an expression, and under it what CPython 3.11 prints for it.
#[test]
fn expressions_give_what_python_gives() {
    for case in include_str!("cases.txt").trim().split("\n\n") {
        let (expression, expected) = case.split_once('\n').unwrap();
        assert_eq!(evaluate(expression).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn a_mistake_or_an_excess_is_named() {
    for (expression, cause) in [
        ("nope", "the record has no `nope`"),
        ("len(name)", "there is no function `len`"),
        ("name + id", "`+` does not take a str and an int"),
        ("note.lower()", "`.lower` is not supported on None"),
        ("name.__class__", "is not allowed"),
        ("name.lower(1)", "more arguments"),
        ("lambda: 1", "`lambda` out of place"),
        ("(id", "it ends too soon"),
        ("id / 0", "division by zero"),
        ("9 ** 9 ** 9", "too large"),
        ("'a' * 10 ** 9", "too large"),
        ("fake.name()", "Faker is not supported"),
        (&"(".repeat(5000), "nested too deeply"),
    ] {
        assert!(
            evaluate(expression).is_err_and(|error| error.contains(cause)),
            "{expression}: {:?}",
            evaluate(expression)
        );
    }
}

#[test]
fn no_text_panics() {
    let words: Vec<_> = include_str!("cases.txt").split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = [0, 0];
    for _ in 0..20_000 {
        let start = random.usize(..words.len() - 12);
        let mut picked = words[start..start + random.usize(1..12)].to_vec();
        let at = random.usize(..picked.len());
        picked[at] = words[random.usize(..words.len())];
        outcomes[usize::from(evaluate(picked.concat().trim_end_matches([',', ' '])).is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
