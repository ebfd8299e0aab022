use std::sync::Arc;

use bqferry_client::{Client, Credentials, Endpoints, Settings};
use bqferry_engine::{Budget, Context};
use bqferry_model::fuzz;

use crate::{Request, entry::Entries, file, secrets::Secrets, variables::Variables, yaml};

const JOBS: [&str; 3] = [
    "memory: 1GiB\nparallel: 2\ncopies:\n  - source: bq://p/${set:-d}/*\n    destination: lake/\n    exclude: [tmp_*]\n",
    "x-usual: &usual {mode: upsert, key: id, cursor: at, lookback: 5m, sync: live}\ndefaults:\n  <<: *usual\n  mask:\n    \
     email?: hash\ncopies:\n  - {source: bq://p/d/t, destination: bq://p/e, cast: {id: 'NUMERIC(10, 2)'}}\n",
    "connections:\n  main: {rate-limit: 0.5, circuit-breaker: 3, bucket: b}\ncopies:\n- name: \"totals\"\n  query: |\n    \
     SELECT '$${x}', ${day}\n  destination: out.csv # why\n  rename: {a: b}\n  limit: 10\n",
];

#[test]
fn job_files() {
    // Reading a file calls no service.
    let client = Client::new(Credentials::default(), Endpoints::emulator("127.0.0.1:0").unwrap(), Settings::default());
    let (base, request) = (Context::new(client.unwrap(), Budget::DEFAULT, Arc::new(|_| ())), Request::default());
    fuzz::text(1500, &JOBS, |text| {
        let Ok(root) = yaml::parse("job.yaml", text) else { return false };
        let (variables, mut mistakes) = (Variables::new(&[("day".into(), "1".into())]), Vec::new());
        let mut entries = Entries::new(&request, &base, &Secrets::default());
        let (_, copies) = file::read(&root, &mut entries, &variables, &mut mistakes);
        for mistake in &mistakes {
            assert!(mistake.needs_user() && mistake.message.starts_with("job.yaml:"), "{mistake}");
        }
        // No copy is left out in silence.
        assert!(!mistakes.is_empty() || copies.len() == root.get("copies").unwrap().items().len());
        mistakes.is_empty()
    });
}

#[test]
fn yaml_and_variables() {
    let samples = [&JOBS[..], &["- - a\n  - ? b\n", "a: &a [1]\nb: [*a, *a]"]].concat();
    let variables = Variables::new(&[("day".into(), "1".into())]);
    fuzz::text(3000, &samples, |text| {
        assert!(variables.expand(text, false).is_ok_and(|expanded| expanded == text) || text.contains("${"));
        yaml::parse("job.yaml", text).is_ok()
    });
}
