//! Which operation a REST request is, and which function serves it.

use crate::bigquery::{datasets, insert_all, jobs, results, tables};
use crate::error::{Error, Result};
use crate::faults::Fault;
use crate::rest::{self, Call, Reply};
use crate::{gcs, sign_in, upload};
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Method, path and operation. `*` stands for a name, and `~` for `/bigquery/v2/projects`.
const ROUTES: &[(&str, &str, &str)] = &[
    ("GET", "~", "projects.list"),
    ("GET", "~/*/datasets", "datasets.list"),
    ("POST", "~/*/datasets", "datasets.insert"),
    ("GET", "~/*/datasets/*", "datasets.get"),
    ("PATCH", "~/*/datasets/*", "datasets.patch"),
    ("DELETE", "~/*/datasets/*", "datasets.delete"),
    ("GET", "~/*/datasets/*/tables", "tables.list"),
    ("POST", "~/*/datasets/*/tables", "tables.insert"),
    ("GET", "~/*/datasets/*/tables/*", "tables.get"),
    ("PATCH", "~/*/datasets/*/tables/*", "tables.patch"),
    ("PUT", "~/*/datasets/*/tables/*", "tables.update"),
    ("DELETE", "~/*/datasets/*/tables/*", "tables.delete"),
    ("POST", "~/*/datasets/*/tables/*:testIamPermissions", "tables.testIamPermissions"),
    ("POST", "~/*/datasets/*/tables/*:getIamPolicy", "tables.getIamPolicy"),
    ("POST", "~/*/datasets/*/tables/*:setIamPolicy", "tables.setIamPolicy"),
    ("GET", "~/*/datasets/*/tables/*/rowAccessPolicies", "rowAccessPolicies.list"),
    ("POST", "~/*/datasets/*/tables/*/rowAccessPolicies", "rowAccessPolicies.insert"),
    ("GET", "~/*/datasets/*/tables/*/data", "tabledata.list"),
    ("POST", "~/*/datasets/*/tables/*/insertAll", "tabledata.insertAll"),
    ("GET", "~/*/jobs", "jobs.list"),
    ("POST", "~/*/jobs", "jobs.insert"),
    ("POST", "/upload/bigquery/v2/projects/*/jobs", "jobs.insert"),
    ("GET", "~/*/jobs/*", "jobs.get"),
    ("POST", "~/*/jobs/*/cancel", "jobs.cancel"),
    ("POST", "~/*/queries", "jobs.query"),
    ("GET", "~/*/queries/*", "jobs.getQueryResults"),
    ("GET", "/storage/v1/b", "buckets.list"),
    ("POST", "/storage/v1/b", "buckets.insert"),
    ("GET", "/storage/v1/b/*", "buckets.get"),
    ("DELETE", "/storage/v1/b/*", "buckets.delete"),
    ("GET", "/storage/v1/b/*/o", "objects.list"),
    ("POST", "/upload/storage/v1/b/*/o", "objects.insert"),
    ("GET", "/storage/v1/b/*/o/*", "objects.get"),
    ("GET", "/download/storage/v1/b/*/o/*", "objects.download"),
    ("DELETE", "/storage/v1/b/*/o/*", "objects.delete"),
    ("POST", "/token", "token"),
    ("GET", "/o/oauth2/v2/auth", "consent"),
    ("POST", "/v1/projects/-/serviceAccounts/*:generateAccessToken", "generateAccessToken"),
];

pub fn is_operation(test: impl Fn(&str) -> bool) -> bool {
    let others = ["upload.start", "upload.chunk", "upload.status", "job.load", "job.query", "job.copy", "job.extract"];
    ROUTES.iter().map(|route| route.2).chain(others).chain(crate::grpc::OPERATIONS).any(test)
}

/// The operation, and the names in the path.
pub fn find(head: &Parts, call: &Call) -> Option<(&'static str, Vec<String>)> {
    let path =
        head.uri.path().replacen("/bigquery/v2/projects", "~", usize::from(!head.uri.path().starts_with("/upload/")));
    if path.starts_with("/upload/") && call.text("upload_id").is_some() {
        return Some((if upload::is_status_query(call) { "upload.status" } else { "upload.chunk" }, Vec::new()));
    }
    let method = call.header("x-http-method-override").unwrap_or(head.method.as_str());
    let mut routes = ROUTES.iter().filter(|route| route.0 == method);
    let (operation, names) =
        routes.find_map(|(_, pattern, operation)| Some((*operation, names_in(&path, pattern)?)))?;
    let operation = match operation {
        "jobs.insert" | "objects.insert" if call.text("uploadType") == Some("resumable") => "upload.start",
        "objects.get" if call.text("alt") == Some("media") => "objects.download",
        other => other,
    };
    Some((operation, names))
}

fn names_in(path: &str, pattern: &str) -> Option<Vec<String>> {
    let mut segments = path.split('/');
    let mut names = Vec::new();
    for wanted in pattern.split('/') {
        let segment = percent_decode_str(segments.next()?).decode_utf8().ok()?;
        match wanted.strip_prefix('*') {
            Some(verb) => names.push(segment.strip_suffix(verb).filter(|name| !name.is_empty())?.to_owned()),
            None if segment == wanted => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(names)
}

pub async fn handle(operation: &str, call: &Call, fault: Option<&Fault>) -> Result<Reply> {
    match operation {
        "jobs.query" => results::query(call).await,
        "jobs.getQueryResults" => results::query_results(call).await,
        // The warehouse makes its callers wait for a running statement.
        _ => tokio::task::block_in_place(|| handle_blocking(operation, call, fault)),
    }
}

fn handle_blocking(operation: &str, call: &Call, fault: Option<&Fault>) -> Result<Reply> {
    let value: Value = match operation {
        "projects.list" => datasets::list_projects(call)?,
        "datasets.list" => datasets::list(call)?,
        "datasets.insert" => datasets::insert(call)?,
        "datasets.get" => datasets::get(call)?,
        "datasets.patch" => datasets::patch(call)?,
        "datasets.delete" => datasets::delete(call)?,
        "tables.list" => tables::list(call)?,
        "tables.insert" => tables::insert(call)?,
        "tables.get" => tables::get(call)?,
        "tables.patch" | "tables.update" => tables::change(call, operation == "tables.update")?,
        "tables.delete" => tables::delete(call)?,
        "tables.testIamPermissions" => tables::test_permissions(call)?,
        "tables.getIamPolicy" => tables::get_policy(call)?,
        "tables.setIamPolicy" => tables::set_policy(call)?,
        "rowAccessPolicies.list" => tables::list_row_policies(call)?,
        "rowAccessPolicies.insert" => tables::insert_row_policy(call)?,
        "tabledata.list" => return results::table_data(call),
        "tabledata.insertAll" => insert_all::insert(call, fault.filter(|fault| fault.in_band))?,
        "jobs.list" => jobs::list(call)?,
        "jobs.insert" => jobs::insert(call)?,
        "jobs.get" => jobs::get(call)?,
        "jobs.cancel" => jobs::cancel(call)?,
        "buckets.list" => gcs::list_buckets(call)?,
        "buckets.insert" => gcs::insert_bucket(call)?,
        "buckets.get" => gcs::get_bucket(call)?,
        "buckets.delete" => gcs::delete_bucket(call)?,
        "objects.list" => gcs::list_objects(call)?,
        "objects.insert" => gcs::NewObject::from_call(call)?.store(&call.caller, call.media.clone())?,
        "objects.get" => gcs::get_object(call)?,
        "objects.download" => return gcs::download(call),
        "objects.delete" => gcs::delete_object(call)?,
        "upload.start" => return upload::start(call),
        "upload.chunk" | "upload.status" => return upload::receive(call, fault),
        "token" => return Ok(sign_in::grant(call)),
        "consent" => return sign_in::consent(call),
        "generateAccessToken" => sign_in::impersonate(call)?,
        _ => return Err(Error::not_found(format!("The sandbox does not serve {operation}"))),
    };
    Ok(rest::ok(value))
}
