use std::sync::Arc;

use bqferry_model::{Result, fuzz};
use serde_json::{Value, json};

use crate::{
    config::{Config, tests::config},
    input::{
        Control, Cursor, Origin, Plan, Stream,
        fixed::Fixed,
        lines::Counter,
        outlet::{Outlet, Recipe},
    },
    maps::Maps,
    schema::{Layout, view_statement},
};

const SCHEMA: &str = r#"{"type":"SCHEMA","stream":"s","key_properties":["id"],"schema":{"properties":{"id":{"type":"integer"},"at":{"type":["null","string"],"format":"date-time"},"price":{"type":"number","multipleOf":0.01},"homeTown":{"type":"object","properties":{"zip":{"anyOf":[{"type":"string"}]}}},"tags":{"type":"array","items":{}}}}}"#;
const MESSAGES: &str = r#"{"type":"RECORD","stream":"s","record":{"id":1,"price":19.99,"tags":["a",1]},"version":3}
{"type":"RECORD","stream":"s","record":{"id":2,"homeTown":{"zip":"5"}},"time_extracted":"2024-01-31T00:00:00Z"}
{"type":"STATE","value":{"bookmarks":{"s":2}}}
{"record": {"id": 3, "at": "2024-01-31T01:02:03+01:00", "_sdc_deleted_at": null}, "stream": "s", "type": "RECORD"}
{"type":"ACTIVATE_VERSION","stream":"s","version":3}
"#;

/// What a run makes of a SCHEMA, for new tables.
fn declare(config: &Config, name: &str, schema: &Value) -> Result<Vec<Arc<Outlet>>> {
    let mut outlets = Vec::new();
    for stream in Maps::new(config)?.apply(name, schema, &["id".into()])? {
        let layout = Layout::choose(config, &stream.schema, None)?;
        let columns = layout.columns(&stream.schema)?;
        let table = layout.table_schema(&columns);
        table.check()?;
        view_statement(&"bq://p/d/t".parse()?, &layout, &stream.schema, None)?;
        let recipe = Recipe {
            sink: outlets.len(),
            columns,
            keys: stream.keys,
            transform: stream.transform,
            fixed: layout.is_fixed.then(|| Fixed::new(&layout, &stream.schema)),
            drops_properties: false,
            shares_table: false,
        };
        outlets.push(Arc::new(Outlet::new(recipe, &table, 0)));
    }
    Ok(outlets)
}

/// The lines that became rows or rejects of the first outlet, or `None` if the input is refused.
fn lines_taken(config: &Config, input: &[u8]) -> Option<Vec<u64>> {
    let (block, mut plan) = (Counter::default().block(input.into()), Plan::default());
    let (mut cursor, mut lines) = (Cursor::default(), Vec::new());
    loop {
        let piece = plan.decode(&block, cursor, &Origin::Messages).unwrap();
        for (_, chunk) in piece.chunks.iter().filter(|(sink, _)| *sink == 0) {
            lines.extend((0..chunk.rows()).map(|row| chunk.positions.of(row).number));
            lines.extend(chunk.rejects.iter().map(|reject| reject.position.number));
        }
        let Some((control, _, next)) = piece.stop else { break };
        match control {
            Control::Malformed(_) => return None,
            Control::Schema(message, declaration) => {
                message.schema["properties"].as_object()?;
                let outlets = declare(config, &message.stream, &message.schema).ok()?;
                plan.streams.insert(message.stream, Stream { declaration, outlets });
                plan = Plan::new(plan.streams);
            }
            _ => {}
        }
        cursor = next;
    }
    lines.sort();
    Some(lines)
}

#[test]
fn every_record_becomes_a_row_or_a_reject() {
    let layouts = [(true, true), (true, false), (false, true), (false, false)];
    let configs =
        layouts.map(|(typed, flat)| config(json!({"denormalized": typed, "flattening_enabled": flat})).unwrap());
    fuzz::bytes(1000, &[format!("{SCHEMA}\n{MESSAGES}")], |input| {
        let Some(taken) = lines_taken(&configs[input.len() % configs.len()], input) else { return false };
        for (number, line) in (1..).zip(input.split(|&byte| byte == b'\n')) {
            if let Ok(message) = serde_json::from_slice::<Value>(line) {
                let times = taken.iter().filter(|&&taken| taken == number).count();
                assert_eq!(times, usize::from(message["type"] == "RECORD"), "line {number}");
            }
        }
        true
    });
}

#[test]
fn settings_and_stream_maps() {
    let samples = [
        r#"{"stream_maps":{"s":{"__filter__":"id > 1","price":null,"code":"md5(str(id) + config['salt'])"},"__else__":null},
            "stream_map_config":{"salt":"x"},"denormalized":true}"#,
        r#"{"stream_maps":{"s*":{"__alias__":"__stream_name__ + '_v2'","all":"record","__else__":null,"id":"int(self)"},
            "copy":{"__source__":"s","__key_properties__":["at"]}},"upsert":["s*","!t"]}"#,
        r#"{"flattening_enabled":"true","flattening_max_depth":2,"flattening_max_key_length":9,"flattening_separator":"_",
            "column_name_transforms":{"snake_case":true,"lower":false},"schema_resolver_version":2}"#,
    ];
    let input = format!("{SCHEMA}\n{MESSAGES}");
    fuzz::bytes(1000, &samples, |keys| {
        let config = serde_json::from_slice(keys).ok().filter(Value::is_object).and_then(|keys| config(keys).ok());
        config.and_then(|config| lines_taken(&config, input.as_bytes())).is_some()
    });
}

#[test]
fn a_record_that_changes_its_stream_afterwards_is_refused() {
    let input = format!("{SCHEMA}\n{}", r#"{"type":"RECORD","stream":"s","record":{"id":1},"stream":"t"}"#);
    assert_eq!(lines_taken(&config(json!({})).unwrap(), input.as_bytes()), None);
}
