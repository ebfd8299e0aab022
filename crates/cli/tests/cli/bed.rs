//! The test bed: a sandbox with the dataset `p.d`, a working directory, and the binary.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use bqferry_sandbox::{Options, Sandbox};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub struct Bed {
    sandbox: Sandbox,
    runtime: Runtime,
    folder: TempDir,
    /// A real project and a fresh dataset in it, which stand in for `p.d`.
    real: Option<(String, String)>,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Bed {
    pub fn new() -> Self {
        Self::with(None)
    }

    /// For cases that use only the binary: they run against real BigQuery if `BQFERRY_TEST_PROJECT` names a project.
    pub fn for_conformance() -> Self {
        let dataset = format!("bqferry_test_{:08x}", fastrand::u32(..));
        Self::with(std::env::var("BQFERRY_TEST_PROJECT").ok().map(|project| (project, dataset)))
    }

    fn with(real: Option<(String, String)>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let sandbox = runtime.block_on(Sandbox::start(Options::default())).unwrap();
        let bed = Self { sandbox, runtime, folder: TempDir::new().unwrap(), real };
        match &bed.real {
            Some((project, dataset)) => bed.sql(&format!("CREATE SCHEMA `{project}`.{dataset}")),
            None => bed.post("/bigquery/v2/projects/p/datasets", json!({"datasetReference": {"datasetId": "d"}})),
        }
        bed
    }

    pub fn is_real(&self) -> bool {
        self.real.is_some()
    }

    pub fn url(&self) -> String {
        self.sandbox.url().to_string()
    }

    /// Runs statements for their effect. Write tables as `p.d.t`.
    pub fn sql(&self, sql: &str) {
        match self.real {
            Some(_) => drop(self.args(&["query", sql]).succeeds()),
            None => drop(self.cells(sql)),
        }
    }

    /// A query's rows as the sandbox itself prints them: cells joined by commas, NULL spelled out.
    pub fn cells(&self, sql: &str) -> Vec<String> {
        let rows = self.runtime.block_on(self.sandbox.sql("p", sql)).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let cell = |cell: &Value| match cell {
            Value::Null => "NULL".into(),
            Value::String(text) => text.clone(),
            nested => nested.to_string(),
        };
        rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join(",")).collect()
    }

    /// A call to the REST or control API, as the administrator.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.runtime.block_on(self.sandbox.call(method, path, body)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    pub fn post(&self, path: &str, body: Value) {
        self.call("POST", path, body);
    }

    pub fn set(&self, settings: Value) {
        self.post("/sandbox/settings", settings);
    }

    pub fn fault(&self, fault: Value) {
        self.post("/sandbox/faults", fault);
    }

    pub fn clear_faults(&self) {
        self.call("DELETE", "/sandbox/faults", Value::Null);
    }

    pub fn deny(&self, permission: &str) {
        self.post("/sandbox/deny", json!({"permissions": [permission]}));
    }

    pub fn advance_hours(&self, hours: u64) {
        self.post("/sandbox/clock", json!({"advance_seconds": hours * 3600}));
    }

    /// The statements that the binary has sent, dry runs included.
    pub fn statements(&self) -> Vec<String> {
        let log = self.get("/sandbox/log");
        let entries = log["entries"].as_array().unwrap().iter().filter(|entry| entry["kind"] == "sql");
        entries.map(|entry| entry["sql"].as_str().unwrap().into()).collect()
    }

    /// The names of the tables in `p.d`.
    pub fn tables(&self) -> Vec<String> {
        let list = self.get("/bigquery/v2/projects/p/datasets/d/tables");
        let tables = list["tables"].as_array().into_iter().flatten();
        tables.map(|table| table["tableReference"]["tableId"].as_str().unwrap().into()).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        sorted(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
    }

    /// The binary, in the working directory, with its streams piped.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bqferry"));
        command.current_dir(self.folder.path()).env("XDG_STATE_HOME", self.path(".state"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some((project, dataset)) = &self.real {
            let (place, prefix) = (format!("bq://{project}/{dataset}"), format!("`{project}`.{dataset}."));
            command.args(args.iter().map(|arg| arg.replace("bq://p/d", &place).replace("p.d.", &prefix)));
            command.env("GOOGLE_CLOUD_PROJECT", project);
            return command;
        }
        for name in ["BIGQUERY_STORAGE_EMULATOR_HOST", "STORAGE_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS"] {
            command.env_remove(name);
        }
        command
            .args(args)
            .env("HOME", self.path(".home"))
            .env_remove("XDG_CONFIG_HOME")
            .env("GOOGLE_CLOUD_PROJECT", "p");
        command.env("BIGQUERY_EMULATOR_HOST", self.url()).env("GCE_METADATA_HOST", self.url().replace("http://", ""));
        command
    }

    pub fn args(&self, args: &[&str]) -> Outcome {
        Outcome::of(self.command(args).spawn().unwrap())
    }

    /// Runs a command line whose arguments hold no spaces.
    pub fn run(&self, line: &str) -> Outcome {
        self.args(&words(line))
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(&words(line)).spawn().unwrap()
    }

    pub fn run_with_input(&self, line: &str, input: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.command(&words(line)).stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        Outcome::of(child)
    }

    /// Waits until a `hold` fault has struck.
    pub fn wait_until_held(&self) {
        assert_ne!(self.get("/sandbox/held?wait_seconds=60")["held"], 0, "nothing was held");
    }

    /// Runs the command until it meets the `hold` fault, and kills it there with SIGKILL.
    pub fn kill_at(&self, line: &str, hold: Value) {
        self.fault(hold);
        let mut child = self.spawn(line);
        self.wait_until_held();
        child.kill().unwrap();
        child.wait().unwrap();
        self.clear_faults();
        self.post("/sandbox/release", json!({}));
    }

    /// Any place's rows as CSV lines without the header, sorted.
    pub fn rows(&self, place_and_options: &str) -> Vec<String> {
        self.run(&format!("copy {place_and_options} /dev/stdout --format csv")).succeeds().rows()
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        if let Some((project, dataset)) = &self.real {
            self.args(&["query", &format!("DROP SCHEMA `{project}`.{dataset} CASCADE")]);
        }
    }
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stderr: {}", self.stderr);
        self
    }

    /// Asserts that stderr holds each of these.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "{phrase:?} is not in: {}", self.stderr);
        }
        self
    }

    /// The CSV lines on stdout without the header, sorted.
    pub fn rows(&self) -> Vec<String> {
        sorted(self.stdout.lines().skip(1).map(String::from))
    }

    /// The closing summary of a run with `--json`.
    #[track_caller]
    pub fn summary(&self) -> Value {
        serde_json::from_str(self.stderr.lines().last().unwrap_or_default()).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// Sends SIGTERM.
pub fn terminate(child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap().success());
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn sorted(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}
