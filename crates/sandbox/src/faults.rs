//! Faults that a test has asked for, and the requests that they hold back.

use crate::error::Error;
use crate::state::Shared;
use http::{HeaderValue, request::Parts};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::sync::{oneshot, watch};

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Error,
    LoseReply,
    #[serde(alias = "stall")]
    Silence,
    Cut,
    Hold,
    Partial,
    JobError,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: Kind,
    pub operation: Option<String>,
    contains: Option<String>,
    #[serde(default)]
    skip: u64,
    times: Option<u64>,
    #[serde(default)]
    after_effect: bool,
    #[serde(default)]
    pub after_messages: usize,
    status: Option<u16>,
    reason: Option<String>,
    message: Option<String>,
    pub code: Option<String>,
    pub retry_after_ms: Option<u64>,
    #[serde(default)]
    pub in_band: bool,
    pub bytes: Option<usize>,
    #[serde(default)]
    echo: bool,
    #[serde(skip)]
    seen: u64,
    #[serde(skip_deserializing)]
    fired: u64,
}

/// How a fault ends a request.
pub enum Break {
    Error(Box<Fault>),
    Disconnect,
}

impl Fault {
    pub fn names(&self, operation: &str) -> bool {
        match self.operation.as_deref() {
            None | Some("any" | "*") if self.kind == Kind::Partial => operation == "upload.chunk",
            None | Some("any" | "*") => operation.starts_with("job.") == (self.kind == Kind::JobError),
            Some(name) => name.strip_suffix('*').map_or(name == operation, |prefix| operation.starts_with(prefix)),
        }
    }

    /// With `echo`, the message quotes the request, as a careless gateway's does.
    pub fn meeting(self, head: &Parts, body: &[u8]) -> Self {
        if !self.echo {
            return self;
        }
        let header = |(name, value): (_, &HeaderValue)| format!("{name}: {}; ", value.to_str().unwrap_or_default());
        let headers: String = head.headers.iter().map(header).collect();
        let body = String::from_utf8_lossy(&body[..body.len().min(4000)]);
        Self { message: Some(format!("Refused {} {}; {headers}{body}", head.method, head.uri)), ..self }
    }

    pub fn error(&self) -> Error {
        let status = self.status.unwrap_or(match self.reason.as_deref() {
            Some("rateLimitExceeded" | "quotaExceeded" | "accessDenied") => 403,
            Some("notFound") => 404,
            Some("internalError") => 500,
            None | Some("backendError") => 503,
            Some(_) => 400,
        });
        let reason = self.reason.as_deref().unwrap_or(match status {
            401 => "authError",
            403 => "accessDenied",
            404 => "notFound",
            409 => "duplicate",
            429 => "rateLimitExceeded",
            500 => "internalError",
            501.. => "backendError",
            _ => "invalid",
        });
        Error::new(status, reason, self.message.as_deref().unwrap_or("A fault was injected into the sandbox."))
    }
}

#[derive(Default)]
pub struct Faults {
    pub list: Shared<Vec<Fault>>,
    held: watch::Sender<Vec<oneshot::Sender<()>>>,
}

impl Faults {
    /// Counts this request against every fault that matches it, and returns the first one that is due.
    pub fn due(&self, operation: &str, text: impl Fn() -> String) -> Option<Fault> {
        let mut due = None;
        for fault in self.list.lock().iter_mut() {
            if !fault.names(operation) || fault.contains.as_ref().is_some_and(|part| !text().contains(part)) {
                continue;
            }
            fault.seen += 1;
            let messages = if operation == "AppendRows" { fault.after_messages as u64 } else { 0 };
            if due.is_none()
                && fault.seen > fault.skip.saturating_add(messages)
                && fault.fired < fault.times.unwrap_or(1)
            {
                fault.fired += 1;
                due = Some(fault.clone());
            }
        }
        due
    }

    /// Runs `work`, with the fault striking before or after it.
    pub async fn around<T>(&self, fault: Option<&Fault>, work: impl Future<Output = T>) -> Result<T, Break> {
        let Some(fault) = fault else { return Ok(work.await) };
        if fault.after_effect || fault.kind == Kind::LoseReply {
            let outcome = work.await;
            self.strike(fault).await.map(|()| outcome)
        } else {
            self.strike(fault).await?;
            Ok(work.await)
        }
    }

    pub async fn strike(&self, fault: &Fault) -> Result<(), Break> {
        match fault.kind {
            Kind::Error | Kind::JobError => Err(Break::Error(Box::new(fault.clone()))),
            Kind::LoseReply | Kind::Cut => Err(Break::Disconnect),
            Kind::Silence => std::future::pending().await,
            Kind::Partial => Ok(()),
            Kind::Hold => {
                let (release, released) = oneshot::channel();
                self.held.send_modify(|held| held.push(release));
                released.await.map_err(|_| Break::Disconnect)
            }
        }
    }

    /// Waits until something is held, and says how many are.
    pub async fn held(&self, patience: Duration) -> usize {
        let mut held = self.held.subscribe();
        let _ = tokio::time::timeout(patience, held.wait_for(|held| !held.is_empty())).await;
        self.held.borrow().len()
    }

    pub fn release(&self, go_on: bool) {
        for request in self.held.send_replace(Vec::new()) {
            if go_on {
                let _ = request.send(());
            }
        }
    }
}
