//! Tables, and who is granted what on them.

use super::quotas::Use;
use super::{check_etag, check_labels, datasets, pick, streaming};
use crate::error::{Error, Result};
use crate::rest::{self, Call, required};
use crate::state::fresh_id;
use crate::{files, gcs};
use bqferry_sandbox_sql::{Rows, TableId, Write};
use serde_json::{Value, json};

/// Grants are kept and reported, but restrict nobody: the control API denies permissions.
#[derive(Default)]
pub struct Grants {
    policy: Option<Value>,
    pub row_policies: Vec<(String, Value)>,
}

/// The table in the path, perhaps with a decorator.
pub fn in_path(call: &Call) -> TableId {
    TableId::new(&call.names[0], &call.names[1], &call.names[2])
}

fn addressed(call: &Call, permission: &str) -> Result<TableId> {
    let (id, _) = in_path(call).split_decorator();
    call.caller.require(permission, "Table", &id)?;
    Ok(id)
}

pub fn list(call: &Call) -> Result<Value> {
    let (project, dataset) = datasets::addressed(call, "bigquery.tables.list")?;
    let catalog = call.caller.catalog();
    let tables = catalog.tables(project, dataset)?;
    let shown = [
        "friendlyName",
        "labels",
        "expirationTime",
        "timePartitioning",
        "rangePartitioning",
        "clustering",
        "requirePartitionFilter",
    ];
    let items = tables.iter().map(|table| {
        let mut item = json!({
            "kind": "bigquery#table", "id": table.id.to_string(), "tableReference": table.id.to_json(),
            "type": table.kind.as_str(), "creationTime": super::millis(table.created),
        });
        rest::merge(&mut item, &pick(table.settings(), &shown));
        (table.id.table.clone(), item)
    });
    let mut page = call.page("bigquery#tableList", "tables", items.collect())?;
    page["totalItems"] = tables.len().into();
    Ok(page)
}

pub fn insert(call: &Call) -> Result<Value> {
    let (project, dataset) = datasets::addressed(call, "bigquery.tables.create")?;
    let id = TableId::new(project, dataset, required(&call.json["tableReference"], "tableId")?);
    check_labels(&call.json["labels"])?;
    let external = external_rows(call)?;
    call.caller.state.warehouse.change(|catalog| {
        catalog.create_table(&id, &call.json)?;
        if let Some(Rows { schema, batches }) = external {
            catalog.write(&id, Write { batches, schema: Some(schema), ..Write::default() })?;
        }
        call.caller.spend(catalog, &id, Use::Metadata)?;
        Ok(catalog.table_resource(&id)?)
    })
}

/// An external table's files are read once, when it is created. Without any it starts empty.
fn external_rows(call: &Call) -> Result<Option<Rows>> {
    let config = &call.json["externalDataConfiguration"];
    let uris = rest::items(&config["sourceUris"]).iter().filter_map(Value::as_str);
    let sources: Vec<_> = uris.flat_map(|uri| gcs::read_uri(&call.caller, uri, "US").unwrap_or_default()).collect();
    if sources.is_empty() {
        return Ok(None);
    }
    let mut options = pick(&call.json, &["schema"]);
    for part in [config, &config["csvOptions"], &config["avroOptions"]] {
        rest::merge(&mut options, part);
    }
    Ok(Some(files::read(&options, &sources, None, call.caller.settings())?.rows))
}

pub fn get(call: &Call) -> Result<Value> {
    Ok(call.caller.catalog().table_resource(&addressed(call, "bigquery.tables.get")?)?)
}

/// tables.update if `replace`, else tables.patch.
pub fn change(call: &Call, replace: bool) -> Result<Value> {
    let (id, body) = (addressed(call, "bigquery.tables.update")?, call.object()?);
    check_labels(&body["labels"])?;
    call.caller.state.warehouse.change(|catalog| {
        let before = catalog.table(&id)?.clone();
        check_etag(call, &before.etag())?;
        if replace { catalog.update_table(&id, body) } else { catalog.patch_table(&id, body) }?;
        call.caller.spend(catalog, &id, Use::Metadata)?;
        streaming::note_change(&call.caller, &before, catalog);
        Ok(catalog.table_resource(&id)?)
    })
}

pub fn delete(call: &Call) -> Result<Value> {
    let id = addressed(call, "bigquery.tables.delete")?;
    call.caller.state.warehouse.change(|catalog| match in_path(call).split_decorator() {
        (_, None) => catalog.delete_table(&id),
        (_, partition) => catalog.write(&id, Write { replace: true, partition, ..Write::default() }),
    })?;
    Ok(Value::Null)
}

pub fn test_permissions(call: &Call) -> Result<Value> {
    let id = call.caller.catalog().table(&in_path(call))?.id.to_string();
    let mut granted = Vec::new();
    for permission in rest::items(&call.json["permissions"]) {
        let name = permission
            .as_str()
            .filter(|name| name.starts_with("bigquery.tables.") || name.starts_with("bigquery.rowAccessPolicies."));
        let name =
            name.ok_or_else(|| Error::invalid(format!("Permission {permission} is not valid for this resource.")))?;
        granted.extend(call.caller.may(name, &id).then_some(name));
    }
    Ok(if granted.is_empty() { json!({}) } else { json!({"permissions": granted}) })
}

fn with_grants<T>(call: &Call, permission: &str, act: impl FnOnce(&mut Grants) -> Result<T>) -> Result<T> {
    let id = addressed(call, permission)?;
    let created = call.caller.catalog().table(&id)?.created;
    act(call.caller.state.grants.lock().entry((id, created)).or_default())
}

impl Grants {
    fn policy(&self) -> Value {
        self.policy.clone().unwrap_or_else(|| json!({"etag": "ACAB"}))
    }
}

pub fn get_policy(call: &Call) -> Result<Value> {
    with_grants(call, "bigquery.tables.getIamPolicy", |grants| Ok(grants.policy()))
}

pub fn set_policy(call: &Call) -> Result<Value> {
    with_grants(call, "bigquery.tables.setIamPolicy", |grants| {
        let mut policy = pick(&call.json["policy"], &["version", "bindings", "etag"]);
        if policy.get("etag").is_some_and(|etag| *etag != grants.policy()["etag"]) {
            return Err(Error::new(409, "aborted", "There were concurrent policy changes."));
        }
        policy["etag"] = fresh_id().into();
        Ok(grants.policy.insert(policy).clone())
    })
}

pub fn list_row_policies(call: &Call) -> Result<Value> {
    let policies = with_grants(call, "bigquery.rowAccessPolicies.list", |grants| Ok(grants.row_policies.clone()))?;
    call.page("bigquery#rowAccessPolicyList", "rowAccessPolicies", policies)
}

pub fn insert_row_policy(call: &Call) -> Result<Value> {
    let name = required(&call.json["rowAccessPolicyReference"], "policyId")?;
    required(&call.json, "filterPredicate")?;
    with_grants(call, "bigquery.rowAccessPolicies.create", |grants| {
        if grants.row_policies.iter().any(|(taken, _)| taken == name) {
            return Err(Error::new(409, "duplicate", format!("Already Exists: Row access policy {name}")));
        }
        grants.row_policies.push((name.to_owned(), call.json.clone()));
        Ok(call.json.clone())
    })
}
