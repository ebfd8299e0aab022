//! Everything that a sandbox holds, and who is asking for it.

use crate::auth::Denial;
use crate::bigquery::jobs::Jobs;
use crate::bigquery::quotas::Quotas;
use crate::bigquery::streaming::Lag;
use crate::bigquery::tables::Grants;
use crate::faults::{Fault, Faults};
use crate::gcs::Bucket;
use crate::grpc::{Sessions, WriteStreams};
use crate::journal::{Log, Stats};
use crate::network::Link;
use crate::rest;
use crate::settings::Settings;
use crate::sign_in::Accounts;
use crate::upload::Upload;
use bqferry_sandbox_sql::{Catalog, Dataset, TableId, Warehouse};
use http::request::Parts;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Times are microseconds since the epoch.
pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 24 * HOUR;

/// A mutex that outlives a panic, so that one broken request does not fail all later ones.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Shared(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn fresh_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

#[derive(Default)]
pub struct State {
    pub url: String,
    pub settings: Shared<Settings>,
    pub faults: Faults,
    pub denials: Shared<Vec<Denial>>,
    pub stats: Shared<Stats>,
    pub log: Log,
    pub link: Link,
    pub accounts: Shared<Accounts>,
    pub uploads: Shared<HashMap<String, Arc<Shared<Upload>>>>,
    pub buckets: Shared<BTreeMap<String, Bucket>>,
    pub warehouse: Warehouse,
    /// The projects that have been used.
    pub projects: Shared<BTreeSet<String>>,
    /// By table and its creation time.
    pub grants: Shared<HashMap<(TableId, i64), Grants>>,
    pub jobs: Shared<Jobs>,
    pub quotas: Shared<Quotas>,
    pub lag: Shared<Lag>,
    pub sessions: Shared<Sessions>,
    pub write_streams: Shared<WriteStreams>,
}

impl State {
    pub fn now(&self) -> i64 {
        self.warehouse.clock.now()
    }

    pub fn datasets<'a>(&self, catalog: &'a Catalog) -> Vec<&'a Dataset> {
        self.projects.lock().iter().flat_map(|project| catalog.datasets(project)).collect()
    }
}

#[derive(Clone)]
pub struct Caller {
    pub state: Arc<State>,
    /// The administrator meets no fault, denial or quota, and leaves no trace.
    pub admin: bool,
}

impl Caller {
    pub fn settings(&self) -> Settings {
        let settings = *self.state.settings.lock();
        if self.admin { settings.for_admin() } else { settings }
    }

    pub fn catalog(&self) -> Catalog {
        self.state.warehouse.catalog()
    }

    pub fn count(&self, add: impl FnOnce(&mut Stats)) {
        if !self.admin {
            add(&mut self.state.stats.lock());
        }
    }

    pub fn fault(&self, operation: &str, text: impl Fn() -> String) -> Option<Fault> {
        if self.admin { None } else { self.state.faults.due(operation, text) }
    }

    pub fn log_request(&self, operation: &'static str, head: &Parts, body: impl FnOnce() -> Value) {
        if self.admin {
            return;
        }
        self.count(|stats| *stats.requests.entry(operation).or_default() += 1);
        let method = if crate::grpc::OPERATIONS.contains(&operation) { "gRPC" } else { head.method.as_str() };
        let mut query = rest::form(head.uri.query().unwrap_or_default());
        query.remove("access_token");
        self.state.log.add(json!({
            "kind": "request", "operation": operation, "method": method, "path": head.uri.path(), "query": query,
            "user_agent": head.headers.get("user-agent").and_then(|agent| agent.to_str().ok()), "body": body(),
        }));
    }

    /// Logs SQL with the tables whose names occur in `text`, so that an analyzer can check it later.
    pub fn log_sql(&self, mut entry: Value, text: &str) {
        if self.admin {
            return;
        }
        let catalog = self.catalog();
        let datasets = self.state.datasets(&catalog);
        let tables =
            datasets.iter().flat_map(|dataset| catalog.tables(&dataset.project, &dataset.name).unwrap_or_default());
        entry["tables"] = json!({});
        for table in tables.filter(|table| text.contains(&table.id.table)) {
            let TableId { project, dataset, table: name } = &table.id;
            let mut resource = table.settings().clone();
            let own =
                json!({"tableReference": table.id.to_json(), "type": table.kind.as_str(), "schema": table.schema});
            rest::merge(&mut resource, &own);
            entry["tables"][format!("{project}.{dataset}.{name}")] = resource;
        }
        self.state.log.add(entry);
    }

    /// Lets an analyzer tell SQL that a test made invalid from SQL that only the sandbox takes.
    pub fn log_refusal(&self, sql: &str, error: &bqferry_sandbox_sql::Error) {
        if !self.admin && !sql.is_empty() {
            self.state.log.add(json!({"kind": "refusal", "sql": sql, "message": error.message}));
        }
    }
}
