//! `check`: tries what bqferry needs, without billing anything or changing a user's table.

use bqferry_client::{ApiResult, GrantOn, QueryJob, ReadRequest, Table, TableKind, TableSpec, grant_command, role_for};
use bqferry_model::{DatasetRef, Field, Result, Schema, TableRef, Type};

use crate::Context;

const READ_SESSIONS: &str = "bigquery.readsessions.create";
const ON_TABLES: [(&str, &str); 5] = [
    ("bigquery.tables.get", "read schemas"),
    ("bigquery.tables.getData", "read rows"),
    ("bigquery.tables.export", "export to Cloud Storage"),
    ("bigquery.tables.updateData", "write rows"),
    ("bigquery.tables.update", "add columns"),
];

pub struct Finding {
    pub permission: String,
    pub purpose: &'static str,
    pub verdict: Verdict,
}

pub enum Verdict {
    Granted,
    Missing { role: Option<&'static str>, command: Option<String> },
    Untried(String),
}

struct Probe<'a> {
    context: &'a Context,
    findings: Vec<Finding>,
}

/// What the credentials may do with a dataset, or with one of its tables.
pub async fn check(context: &Context, dataset: &DatasetRef, table: Option<&TableRef>) -> Result<Vec<Finding>> {
    let (client, project) = (&context.client, context.job_project(&dataset.project));
    let (on_dataset, on_project) = (GrantOn::Dataset(dataset), GrantOn::Project(project));
    let mut probe = Probe { context, findings: Vec::new() };
    let found =
        probe.note("bigquery.datasets.get", "look up the dataset", on_dataset, client.get_dataset(dataset).await)?;
    let listed = probe.note("bigquery.tables.list", "list tables", on_dataset, client.list_tables(dataset).await)?;
    let location = found.and_then(|dataset| dataset.location);
    let planned = client.dry_run(project, location.as_deref(), &QueryJob::new("SELECT 1").into()).await;
    probe.note("bigquery.jobs.create", "run queries and loads", on_project, planned)?;

    let scratch = dataset.table(format!("bqferry_check_{:016x}", fastrand::u64(..)));
    let spec = TableSpec {
        schema: Some(Schema::new(vec![Field::new("probe", Type::Bool)])),
        expiration_time: Some((client.now() + chrono::TimeDelta::days(1)).timestamp_millis()),
        ..TableSpec::default()
    };
    let created = probe.note(
        "bigquery.tables.create",
        "create and stage tables",
        on_dataset,
        client.create_table(&scratch, &spec).await,
    )?;
    let stored = |table: &Table| table.kind == TableKind::Table;
    let any_stored = listed.into_iter().flatten().find(stored).or(created.clone()).map(|table| table.reference);
    let on_table = table.map_or(on_dataset, GrantOn::Table);
    let outcome =
        probe.tables(table.or(any_stored.as_ref()), created.as_ref().map(|_| &scratch), on_table, project).await;
    if created.is_some() {
        probe.note("bigquery.tables.delete", "remove staging", on_dataset, client.delete_table(&scratch).await)?;
    }
    outcome?;
    if let Some(bucket) = &context.bucket {
        probe.bucket(bucket).await?;
    }
    Ok(probe.findings)
}

impl Probe<'_> {
    /// Records how a call went. Any failure other than a denial is passed on.
    fn note<T>(
        &mut self,
        permission: &str,
        purpose: &'static str,
        on: GrantOn,
        outcome: ApiResult<T>,
    ) -> Result<Option<T>> {
        let (verdict, value) = match outcome {
            Ok(value) => (Verdict::Granted, Some(value)),
            Err(error) if error.is_denied() && error.status != 401 && error.status != 400 => match error.permission() {
                Some(other) if other != permission => (Verdict::Untried(format!("needs {other} first")), None),
                _ => (self.missing(permission, on), None),
            },
            Err(error) => return Err(error.into()),
        };
        self.findings.push(Finding { permission: permission.into(), purpose, verdict });
        Ok(value)
    }

    fn missing(&self, permission: &str, on: GrantOn) -> Verdict {
        let (role, account) = (role_for(permission), self.context.client.account());
        Verdict::Missing { role, command: role.map(|role| grant_command(role, account.as_deref(), on)) }
    }

    /// The read session is opened on the empty scratch table where there is one: it has no filter to require.
    async fn tables(
        &mut self,
        table: Option<&TableRef>,
        scratch: Option<&TableRef>,
        on: GrantOn<'_>,
        project: &str,
    ) -> Result<()> {
        const STREAMING: &str = "use the Storage Read API";
        let client = &self.context.client;
        let Some(table) = table else {
            let untried = |(permission, purpose): (&str, _)| Finding {
                permission: permission.into(),
                purpose,
                verdict: Verdict::Untried("there is no table to try it on".into()),
            };
            self.findings.extend(ON_TABLES.into_iter().chain([(READ_SESSIONS, STREAMING)]).map(untried));
            return Ok(());
        };
        let held = client.test_permissions(table, &ON_TABLES.map(|(permission, _)| permission)).await?;
        for (permission, purpose) in ON_TABLES {
            let verdict = if held.iter().any(|name| name == permission) {
                Verdict::Granted
            } else {
                self.missing(permission, on)
            };
            self.findings.push(Finding { permission: permission.into(), purpose, verdict });
        }
        let request = ReadRequest { max_streams: 1, ..ReadRequest::new(project, scratch.unwrap_or(table).clone()) };
        let opened = match client.create_read_session(&request).await {
            // Permissions are checked before these.
            Err(error) if error.needs_partition_filter() || error.is_unreadable_by_storage() => Ok(()),
            opened => opened.map(drop),
        };
        self.note(READ_SESSIONS, STREAMING, GrantOn::Project(project), opened).map(drop)
    }

    async fn bucket(&mut self, bucket: &str) -> Result<()> {
        let (client, on) = (&self.context.client, GrantOn::Bucket(bucket));
        let object = format!("gs://{bucket}/bqferry-check-{:016x}", fastrand::u64(..)).parse()?;
        self.note("storage.objects.list", "list staged files", on, client.list_objects(&object).await)?;
        let upload = client.upload_object(&object, Some(0), bqferry_client::DEFAULT_UPLOAD_BUFFER).finish().await;
        if self.note("storage.objects.create", "stage files", on, upload)?.is_some() {
            self.note("storage.objects.get", "read staged files", on, client.get_object(&object).await)?;
            self.note("storage.objects.delete", "remove staged files", on, client.delete_object(&object).await)?;
        }
        Ok(())
    }
}
