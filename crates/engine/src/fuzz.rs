use bqferry_model::fuzz;

use crate::{ByteSize, Place, Span, copy::state::State, files::hive, sql};

#[test]
fn places_sizes_and_spans() {
    let samples = ["bq://p/d/t", "gs://b/day=2024%2F1/*.csv.gz", "out/a=1/b.tsv.zst", "-", "1.5GiB", "90s"];
    fuzz::text(20_000, &samples, |text| {
        text.parse::<Span>().ok();
        text.parse::<ByteSize>().map(|size| size.to_string()).ok();
        hive::parse_path(text);
        hive::split_at_top(text.as_ref());
        let Ok(place) = text.parse::<Place>() else { return false };
        assert_eq!(place.to_string().parse::<Place>().unwrap(), place);
        crate::place::kind_of(text, None).ok();
        true
    });
}

#[test]
fn quoted_text_stays_inside_a_condition() {
    fuzz::text(10_000, &[r"a = 'it\'s )' -- why", "(`b)` = \"\"\"x\"\"\") /* ; */ # c"], |text| {
        sql::users_condition(&format!("{} = {}", sql::name(text), sql::string(text))).unwrap();
        let Ok(condition) = sql::users_condition(text) else { return false };
        sql::users_condition(&sql::all([condition, "TRUE".into()]).unwrap()).unwrap();
        true
    });
}

#[test]
fn states() {
    let samples =
        [include_str!("../../cli/tests/cli/state-v1.json"), include_str!("../../cli/tests/cli/open-run-v1.json")];
    let samples = samples.map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap().to_string());
    fuzz::bytes(3000, &samples, |input| {
        let parsed = State::parse(input).inspect_err(|error| assert!(error.needs_user(), "{error}"));
        let Ok(text) = parsed.map(|state| state.to_text()) else { return false };
        assert_eq!(State::parse(text.as_bytes()).unwrap().to_text(), text);
        true
    });
}
