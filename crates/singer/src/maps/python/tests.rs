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
        ("('a' * 99999).replace('', 'b' * 99999)", "too large"),
        ("('a' * 99999).join('b' * 99999)", "too large"),
        ("str([[0] * 9999] * 99999)", "too large"),
        ("[x for x in ['a' * 99999] for y in x]", "too large"),
        ("('%(id)99999s' * 5000) % record", "too large"),
        ("[9 ** 9999] * 99999", "too large"),
        ("9 ** 20000 * 9 ** 20000", "too large"),
        ("int('9' * 99999)", "is no int"),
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

/// Going through all pairs, or making a value of each character, would not end or fit.
#[test]
fn large_values_take_time_and_memory_in_proportion() {
    let ids = Value::list((0..50_000).map(Value::int));
    let text = Value::from(format!("{}é!", "a".repeat(3 << 20)));
    let names = |name: &str| Some(if name == "ids" { &ids } else { &text }.clone());
    let expression = Expression::parse("set(ids) - set(ids[1:]), text[-2:], text[-2], text.endswith('!')").unwrap();
    assert_eq!(expression.evaluate(&names).unwrap().text(), "({0}, 'é!', 'é', True)");
}

#[test]
fn fuzz_expressions() {
    let cases = include_str!("cases.txt").trim().split("\n\n");
    let samples: Vec<_> = cases.filter_map(|case| case.lines().next()).collect();
    bqferry_model::fuzz::text(4000, &samples, |text| evaluate(text).is_ok());
}
