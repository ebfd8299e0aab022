//! The job that a read is waiting for, so that an interrupted read does not leave it running and billing.

use std::sync::{Arc, Mutex, PoisonError};

use bqferry_client::{ApiResult, Job, JobConfig, JobRef};

use super::Plan;
use crate::Context;

#[derive(Clone, Debug, Default)]
pub struct Awaited(Arc<Mutex<Option<JobRef>>>);

impl Awaited {
    pub async fn cancel(&self, context: &Context) {
        if let Some(job) = self.replace(None) {
            match context.client.cancel_job(&job).await {
                Err(error) if error.is_not_found() => {}
                Err(error) => context.notice(format_args!("job {job} may still be running: {}", error.message)),
                Ok(()) => context.notice(format_args!("asked BigQuery to cancel job {job}")),
            }
        }
    }

    fn replace(&self, job: Option<JobRef>) -> Option<JobRef> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), job)
    }
}

/// Runs one job under a fresh id.
pub async fn run(context: &Context, plan: &Plan, config: &JobConfig) -> ApiResult<Job> {
    let job = JobRef::fresh(plan.project(context), plan.location());
    plan.awaited.replace(Some(job.clone()));
    let outcome = async {
        let submitted = context.client.insert_job(&job, config).await?.job;
        // Only now is the location of a user's query known.
        plan.awaited.replace(Some(submitted.reference.clone()));
        context.client.wait_job(submitted).await
    };
    let outcome = outcome.await;
    plan.awaited.replace(None);
    outcome
}
