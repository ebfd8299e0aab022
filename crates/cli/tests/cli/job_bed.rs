//! What the tests of `bqferry run` share.

use std::{
    process::Child,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::bed::{Bed, Outcome, terminate, words};

/// A live job, which is killed if a test fails.
pub struct Live(Option<Child>);

impl Bed {
    /// Writes `job.yaml` and runs it.
    pub fn job(&self, yaml: &str, options: &str) -> Outcome {
        self.write("job.yaml", yaml);
        self.run(&format!("run job.yaml {options}"))
    }

    pub fn run_with_variables(&self, line: &str, variables: &[(&str, &str)]) -> Outcome {
        Outcome::of(self.command(&words(line)).envs(variables.iter().copied()).spawn().unwrap())
    }

    /// Starts `job.yaml`, with retries that give up within a second.
    pub fn start_live(&self, yaml: &str) -> Live {
        self.write("job.yaml", yaml);
        Live(Some(self.command(&words("run job.yaml --json")).env("BQFERRY_RETRY_TIME", "0.3").spawn().unwrap()))
    }

    pub fn request_count(&self, operation: &str) -> u64 {
        self.get("/sandbox/stats")["requests"][operation].as_u64().unwrap_or(0)
    }

    /// The bodies of the binary's requests for an operation.
    pub fn request_bodies(&self, operation: &str) -> Vec<Value> {
        let log = self.get("/sandbox/log");
        let entries = log["entries"].as_array().unwrap().iter().filter(|entry| entry["operation"] == operation);
        entries.map(|entry| entry["body"].clone()).collect()
    }

    /// The names of the objects in a bucket.
    pub fn staged(&self, bucket: &str) -> Vec<Value> {
        let list = self.get(&format!("/storage/v1/b/{bucket}/o"));
        list["items"].as_array().into_iter().flatten().map(|object| object["name"].clone()).collect()
    }

    pub fn new_key(&self, kind: &str) -> Value {
        self.call("POST", "/sandbox/keys", json!({"type": kind}))
    }
}

impl Outcome {
    /// `NAME STATUS` for each copy in the summary.
    pub fn statuses(&self) -> Vec<String> {
        let status = |copy: &Value| format!("{} {}", copy["copy"].as_str().unwrap(), copy["status"].as_str().unwrap());
        self.summary()["copies"].as_array().unwrap().iter().map(status).collect()
    }
}

impl Live {
    #[track_caller]
    pub fn wait_for(&mut self, condition: impl Fn() -> bool) {
        let start = Instant::now();
        while !condition() {
            if self.0.as_mut().unwrap().try_wait().unwrap().is_some() {
                panic!("the job has ended: {:?}", Outcome::of(self.0.take().unwrap()));
            }
            assert!(start.elapsed() < Duration::from_secs(120), "the condition never held");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn stop(mut self) -> Outcome {
        let child = self.0.take().unwrap();
        terminate(&child);
        Outcome::of(child)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
