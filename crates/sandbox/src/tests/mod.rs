//! The sandbox as its clients see it, over real sockets.

mod control;
mod files;
mod rest;
mod storage;

use crate::{Options, Sandbox};
use serde_json::{Value, json};

const API: &str = "/bigquery/v2/projects/p";

/// A sandbox with the dataset `p.d`, and a client that is not its administrator.
struct Rig {
    sandbox: Sandbox,
    http: reqwest::Client,
}

fn table(name: &str) -> Value {
    json!({"projectId": "p", "datasetId": "d", "tableId": name})
}

/// A schema from `name:TYPE` or `name:TYPE:MODE` words.
fn schema(columns: &str) -> Value {
    let field = |column: &str| {
        let parts: Vec<_> = column.split(':').collect();
        json!({"name": parts[0], "type": parts[1], "mode": parts.get(2)})
    };
    json!({"fields": columns.split(' ').map(field).collect::<Value>()})
}

fn failure(job: &Value) -> &str {
    job["status"]["errorResult"]["message"].as_str().unwrap_or_default()
}

impl Rig {
    async fn new() -> Rig {
        let sandbox = Sandbox::start(Options { no_quotas: true, ..Options::default() }).await.unwrap();
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let rig = Rig { sandbox, http };
        rig.admin(&format!("{API}/datasets"), json!({"datasetReference": {"datasetId": "d"}})).await;
        rig
    }

    async fn admin(&self, path: &str, body: Value) -> Value {
        self.sandbox.call(if body.is_null() { "GET" } else { "POST" }, path, body).await.unwrap()
    }

    async fn set(&self, settings: Value) {
        self.admin("/sandbox/settings", settings).await;
    }

    async fn advance(&self, seconds: u32) {
        self.admin("/sandbox/clock", json!({"advance_seconds": seconds})).await;
    }

    async fn create(&self, name: &str, columns: &str) {
        self.admin(
            &format!("{API}/datasets/d/tables"),
            json!({"tableReference": table(name), "schema": schema(columns)}),
        )
        .await;
    }

    /// The table's rows as arrays of REST cells.
    async fn rows(&self, name: &str) -> Value {
        let page = self
            .admin(&format!("{API}/datasets/d/tables/{name}/data?formatOptions.useInt64Timestamp=true"), Value::Null)
            .await;
        let cells = |row: &Value| crate::rest::items(&row["f"]).iter().map(|cell| cell["v"].clone()).collect::<Value>();
        crate::rest::items(&page["rows"]).iter().map(cells).collect()
    }

    fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method.parse().unwrap(), format!("{}{path}", self.sandbox.url()))
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = self.request(method, path);
        reply(if body.is_null() { request } else { request.json(&body) }).await
    }

    async fn finished(&self, job: Value) -> Value {
        assert_eq!(job["status"]["state"], "RUNNING", "{job}");
        let (id, location) =
            (job["jobReference"]["jobId"].as_str().unwrap(), job["jobReference"]["location"].as_str().unwrap());
        for _ in 0..6000 {
            let job = self.admin(&format!("{API}/jobs/{id}?location={location}"), Value::Null).await;
            if job["status"]["state"] == "DONE" {
                return job;
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        panic!("job {id} never ended");
    }

    async fn job(&self, configuration: Value) -> Value {
        self.finished(self.send("POST", &format!("{API}/jobs"), json!({"configuration": configuration})).await.1).await
    }

    /// A load by multipart upload.
    async fn load(&self, name: &str, mut config: Value, file: impl AsRef<[u8]>) -> Value {
        config["destinationTable"] = table(name);
        let head = format!(
            "--b\r\ncontent-type: application/json\r\n\r\n{}\r\n--b\r\n\r\n",
            json!({"configuration": {"load": config}})
        );
        let request = self.request("POST", &format!("/upload{API}/jobs?uploadType=multipart"));
        let request = request.header("content-type", "multipart/related; boundary=\"b\"");
        self.finished(reply(request.body([head.as_bytes(), file.as_ref(), b"\r\n--b--"].concat())).await.1).await
    }
}

async fn reply(request: reqwest::RequestBuilder) -> (u16, Value) {
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap_or_default())
}
