//! Projects and datasets.

use super::{check_etag, check_labels, pick};
use crate::error::{Error, Result};
use crate::rest::{Call, required};
use serde_json::{Value, json};

pub fn list_projects(call: &Call) -> Result<Value> {
    let item = |id: &String| json!({"kind": "bigquery#project", "id": id, "friendlyName": id, "projectReference": {"projectId": id}});
    let projects: Vec<_> = call.caller.state.projects.lock().iter().map(|id| (id.clone(), item(id))).collect();
    let total = projects.len();
    let mut page = call.page("bigquery#projectList", "projects", projects)?;
    page["totalItems"] = total.into();
    Ok(page)
}

pub fn list(call: &Call) -> Result<Value> {
    if call.text("filter").is_some_and(|filter| !filter.is_empty()) {
        return Err(Error::unsupported("a filter on datasets.list"));
    }
    let (project, catalog) = (&call.names[0], call.caller.catalog());
    let mut datasets = catalog.datasets(project);
    datasets.retain(|dataset| call.flag("all") || !dataset.name.starts_with('_'));
    datasets.retain(|dataset| call.caller.may("bigquery.datasets.get", &format!("{project}:{}", dataset.name)));
    let keys = ["kind", "id", "datasetReference", "labels", "friendlyName", "location"];
    let items = datasets.iter().map(|dataset| (dataset.name.clone(), pick(&dataset.resource(), &keys)));
    call.page("bigquery#datasetList", "datasets", items.collect())
}

pub fn insert(call: &Call) -> Result<Value> {
    let (state, project) = (&call.caller.state, &call.names[0]);
    let name = required(&call.json["datasetReference"], "datasetId")?;
    call.caller.require("bigquery.datasets.create", "Project", project)?;
    check_labels(&call.json["labels"])?;
    state.projects.lock().insert(project.clone());
    state.warehouse.change(|catalog| Ok(catalog.create_dataset(project, name, &call.json)?.resource()))
}

/// The project and the dataset in the path, if the caller has the permission there.
pub fn addressed<'a>(call: &'a Call, permission: &str) -> Result<(&'a str, &'a str)> {
    let (project, name) = (&call.names[0], &call.names[1]);
    call.caller.require(permission, "Dataset", format!("{project}:{name}"))?;
    Ok((project, name))
}

pub fn get(call: &Call) -> Result<Value> {
    let (project, name) = addressed(call, "bigquery.datasets.get")?;
    Ok(call.caller.catalog().dataset(project, name)?.resource())
}

pub fn patch(call: &Call) -> Result<Value> {
    let (project, name) = addressed(call, "bigquery.datasets.update")?;
    check_labels(&call.json["labels"])?;
    call.caller.state.warehouse.change(|catalog| {
        check_etag(call, &catalog.dataset(project, name)?.etag())?;
        Ok(catalog.patch_dataset(project, name, call.object()?)?.resource())
    })
}

pub fn delete(call: &Call) -> Result<Value> {
    let (project, name) = addressed(call, "bigquery.datasets.delete")?;
    call.caller.state.warehouse.change(|catalog| catalog.delete_dataset(project, name, call.flag("deleteContents")))?;
    Ok(Value::Null)
}
