//! Who may do what: bearer tokens and denied permissions.

use crate::error::{Error, Result};
use crate::state::Caller;
use http::HeaderMap;
use serde::Deserialize;

pub const ADMIN_TOKEN: &str = "sandbox-admin";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Denial {
    permissions: Vec<String>,
    resource: Option<String>,
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

impl Caller {
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<()> {
        if self.admin || !self.settings().require_auth {
            return Ok(());
        }
        let Some(token) = bearer(headers) else {
            return Err(Error::new(401, "required", "Request is missing required authentication credential."));
        };
        if self.state.accounts.lock().holder(token, self.state.now()).is_some() {
            return Ok(());
        }
        Err(Error::new(
            401,
            "authError",
            "Request had invalid authentication credentials. Expected OAuth 2 access token.",
        ))
    }

    /// `resource` is `project`, `project:dataset`, `project:dataset.table` or a bucket.
    pub fn may(&self, permission: &str, resource: &str) -> bool {
        let covers = |scope: &String| {
            resource.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.']))
        };
        let denies = |denial: &Denial| {
            denial.permissions.iter().any(|name| name == permission) && denial.resource.iter().all(covers)
        };
        self.admin || !self.state.denials.lock().iter().any(denies)
    }

    /// `kind` is `Project`, `Dataset`, `Table` or `Bucket`.
    pub fn require(&self, permission: &str, kind: &str, resource: impl ToString) -> Result<()> {
        let resource = resource.to_string();
        if self.may(permission, &resource) {
            return Ok(());
        }
        let denied =
            format!("Permission {permission} denied on {} {resource} (or it may not exist).", kind.to_lowercase());
        Err(match kind {
            "Bucket" => Error::new(403, "forbidden", denied),
            "Project" => {
                let cause = format!("User does not have {permission} permission in project {resource}.");
                Error::new(403, "accessDenied", format!("Access Denied: Project {resource}: {cause}"))
            }
            _ => Error::new(403, "accessDenied", format!("Access Denied: {kind} {resource}: {denied}")),
        })
    }
}
