//! Projects, datasets and tables.

use bqferry_model::{DatasetRef, TableRef};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{Request, to_json};
use crate::{ApiResult, Client, Dataset, Table, TableSpec, error::optional};

impl Client {
    /// A request to `/bigquery/v2/projects/` and the parts of `path`.
    pub(super) fn bigquery(&self, method: Method, path: &[&str], action: String) -> Request {
        Request::new(method, format!("{}/bigquery/v2/projects", self.endpoints().bigquery), action).path(path)
    }

    pub(super) fn on_table(&self, method: Method, table: &TableRef, verb: &str) -> Request {
        let path = [&table.project, "datasets", &table.dataset, "tables", &table.table];
        self.bigquery(method, &path, format!("{verb} {table}"))
    }

    fn on_dataset(&self, method: Method, dataset: &DatasetRef, action: String) -> Request {
        self.bigquery(method, &[&dataset.project, "datasets", &dataset.dataset], action)
    }

    /// The ids of the projects on which the account has a role.
    pub async fn list_projects(&self) -> ApiResult<Vec<String>> {
        let projects: Vec<Value> =
            self.list(self.bigquery(Method::GET, &[], "list projects".into()), "projects").await?;
        let id = |project: &Value| {
            project["projectReference"]["projectId"].as_str().or(project["id"].as_str()).map(String::from)
        };
        Ok(projects.iter().filter_map(id).collect())
    }

    /// Hidden datasets, whose names start with `_`, are left out.
    pub async fn list_datasets(&self, project: &str) -> ApiResult<Vec<Dataset>> {
        let action = format!("list the datasets of bq://{project}");
        self.list(self.bigquery(Method::GET, &[project, "datasets"], action), "datasets").await
    }

    pub async fn get_dataset(&self, dataset: &DatasetRef) -> ApiResult<Dataset> {
        self.fetch(self.on_dataset(Method::GET, dataset, format!("look up {dataset}"))).await
    }

    pub async fn find_dataset(&self, dataset: &DatasetRef) -> ApiResult<Option<Dataset>> {
        optional(self.get_dataset(dataset).await)
    }

    /// An existing dataset is an error that [`is_duplicate`](crate::ApiError::is_duplicate).
    pub async fn create_dataset(&self, dataset: &Dataset) -> ApiResult<Dataset> {
        let action = format!("create {}", dataset.reference);
        let request = self.bigquery(Method::POST, &[&dataset.reference.project, "datasets"], action);
        self.fetch(request.json(&to_json(dataset))).await
    }

    pub async fn list_tables(&self, dataset: &DatasetRef) -> ApiResult<Vec<Table>> {
        let request = self.on_dataset(Method::GET, dataset, format!("list the tables of {dataset}"));
        self.list(request.path(&["tables"]), "tables").await
    }

    pub async fn get_table(&self, table: &TableRef) -> ApiResult<Table> {
        self.fetch(self.on_table(Method::GET, table, "look up")).await
    }

    /// `None` if the table or its dataset is missing.
    pub async fn find_table(&self, table: &TableRef) -> ApiResult<Option<Table>> {
        optional(self.get_table(table).await)
    }

    /// An existing table, even one that a lost attempt of this call made, is an error that
    /// [`is_duplicate`](crate::ApiError::is_duplicate).
    pub async fn create_table(&self, table: &TableRef, spec: &TableSpec) -> ApiResult<Table> {
        let mut body = table_json(spec);
        body["tableReference"] = json!(table);
        let request = self.on_dataset(Method::POST, &table.dataset_ref(), format!("create {table}"));
        self.fetch(request.path(&["tables"]).json(&body)).await
    }

    /// With an `etag`, a table that has changed since, even by a lost attempt of this call, gives an error that
    /// [`is_precondition_failed`](crate::ApiError::is_precondition_failed): look at the table again.
    pub async fn patch_table(&self, table: &TableRef, spec: &TableSpec, etag: Option<&str>) -> ApiResult<Table> {
        let mut body = table_json(spec);
        if spec.never_expire {
            body["expirationTime"] = Value::Null;
        }
        let request = self.on_table(Method::PATCH, table, "update").json(&body);
        self.fetch(etag.into_iter().fold(request, |request, etag| request.header("if-match", etag))).await
    }

    /// A table that is already gone is no error.
    pub async fn delete_table(&self, table: &TableRef) -> ApiResult<()> {
        optional(self.send(&self.on_table(Method::DELETE, table, "delete")).await).map(drop)
    }

    /// Those of `permissions` that the account holds on the table.
    pub async fn test_permissions(&self, table: &TableRef, permissions: &[&str]) -> ApiResult<Vec<String>> {
        let mut request = self.on_table(Method::POST, table, "test the permissions on").read_only();
        request.url += ":testIamPermissions";
        let reply: Value = self.fetch(request.json(&json!({"permissions": permissions}))).await?;
        Ok(Vec::deserialize(&reply["permissions"]).unwrap_or_default())
    }

    /// The filter predicate of each row access policy.
    pub async fn list_row_policies(&self, table: &TableRef) -> ApiResult<Vec<String>> {
        let request = self.on_table(Method::GET, table, "list the row access policies of").path(&["rowAccessPolicies"]);
        let policies: Vec<Value> = self.all_pages(request, "rowAccessPolicies").await?;
        Ok(policies.iter().map(|policy| policy["filterPredicate"].as_str().unwrap_or_default().into()).collect())
    }
}

fn table_json(spec: &TableSpec) -> Value {
    let mut body = to_json(spec);
    if !spec.primary_key.is_empty() {
        body["tableConstraints"] = json!({"primaryKey": {"columns": spec.primary_key}});
    }
    if let Some(sql) = &spec.view {
        body["view"] = json!({"query": sql, "useLegacySql": false});
    }
    body
}
