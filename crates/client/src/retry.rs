//! The one retry layer, for REST and gRPC: what is tried again, after what pause, and for how long.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::HeaderMap;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{ApiError, ApiResult, CircuitBreaker, Client, Settings, error::Origin};

/// What a call does if it gets through. Every write that we send is safe to repeat, or says that it is not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Write,
}

/// Growing, jittered pauses within a total time.
struct Backoff {
    budget: Duration,
    first_failure: Option<Instant>,
    pauses: u32,
}

impl Backoff {
    fn new(budget: Duration) -> Self {
        Self { budget, first_failure: None, pauses: 0 }
    }

    /// Waits before the next attempt, or returns false if there is to be none.
    async fn pause(&mut self, client: &Client, error: &ApiError) -> bool {
        let left = self.budget.saturating_sub(self.first_failure.get_or_insert_with(Instant::now).elapsed());
        let asked = error.retry_after.unwrap_or_default();
        if left.is_zero() || asked > left {
            return false;
        }
        // By default from 0.1 s to 30 s.
        let scale = client.settings().retry_time.min(Duration::from_secs(600));
        let ceiling = (scale / 6000 * (1 << self.pauses.min(9))).min(scale / 20);
        let pause = ceiling.mul_f64(0.5 + fastrand::f64() / 2.0).min(left).max(asked);
        self.pauses += 1;
        if (self.pauses > 2 || pause >= Duration::from_secs(1)) && client.0.gate.may_notice() {
            let status =
                if error.origin == Origin::Reply { format!(" (status {})", error.status) } else { String::new() };
            client.notice(&format!(
                "{error}{status}; waiting, and retrying for up to {:.0} s",
                left.as_secs_f64().ceil()
            ));
        }
        sleep(pause).await;
        true
    }
}

/// The attempts of one call. A stream drives it by hand: `begin`, then `succeeded` or `failed`.
pub(crate) struct Retry<'a> {
    client: &'a Client,
    action: String,
    pub effect: Effect,
    backoff: Backoff,
    /// Which token the last attempt carried.
    token: Option<u64>,
    renewed: bool,
    maybe_applied: bool,
    /// How many attempts have met silence since the last progress.
    silences: u32,
}

impl<'a> Retry<'a> {
    pub fn new(client: &'a Client, action: String, effect: Effect) -> Self {
        let backoff = Backoff::new(client.settings().retry_time);
        Self { client, action, effect, backoff, token: None, renewed: false, maybe_applied: false, silences: 0 }
    }

    pub async fn run<T, F>(mut self, mut attempt: impl FnMut(HeaderMap, Duration) -> F) -> ApiResult<T>
    where
        F: Future<Output = ApiResult<T>>,
    {
        loop {
            let error = match attempt(self.begin().await?, self.timeout()).await {
                Ok(value) => {
                    self.succeeded();
                    return Ok(value);
                }
                Err(error) => error,
            };
            self.failed(error).await?;
        }
    }

    /// How long the next attempt may go without an answer. It doubles after a silence, because work that is merely
    /// slow, such as opening a session on a huge table, would meet the same deadline every time.
    pub fn timeout(&self) -> Duration {
        self.client.settings().request_timeout * (1 << self.silences.min(3))
    }

    /// Waits until a request may go, and returns the headers that sign it in.
    pub async fn begin(&mut self) -> ApiResult<HeaderMap> {
        let shared = &self.client.0;
        loop {
            if let Err(error) = shared.gate.admit().await {
                self.pause(error).await?;
                continue;
            }
            match shared.auth.headers(&shared.http).await {
                Ok((headers, token)) => {
                    self.token = Some(token);
                    return Ok(headers);
                }
                Err(error) => self.failed(error.while_signing_in()).await?,
            }
        }
    }

    /// Progress gives a stream its whole budget back.
    pub fn succeeded(&mut self) {
        self.client.0.gate.record(true);
        (self.backoff.first_failure, self.backoff.pauses, self.renewed, self.silences) = (None, 0, false, 0);
    }

    /// Returns once another attempt is due, or with the final error.
    pub async fn failed(&mut self, error: ApiError) -> ApiResult<()> {
        self.client.0.gate.record(!error.is_transient());
        self.maybe_applied |= self.effect == Effect::Write && error.may_have_applied();
        self.silences += u32::from(error.is_silence());
        if error.is_unauthenticated() && !self.renewed {
            // A stream that an earlier call opened just opens again, with whichever token is current.
            if let Some(token) = self.token {
                self.client.0.auth.discard(token).await;
                self.renewed = true;
            }
            return Ok(());
        }
        if !error.is_transient() {
            return Err(self.give_up(error));
        }
        // The new token can expire in its turn during a long outage.
        self.renewed = false;
        self.pause(error).await
    }

    async fn pause(&mut self, error: ApiError) -> ApiResult<()> {
        let error = error.during(&self.action, self.client.account());
        if self.backoff.pause(self.client, &error).await { Ok(()) } else { Err(self.give_up(error)) }
    }

    pub fn give_up(&self, error: ApiError) -> ApiError {
        error.during(&self.action, self.client.account()).with_unknown_outcome(self.maybe_applied)
    }
}

impl Client {
    /// Repeats `work` for up to the retry time while its error passes `again`. It is for what only the caller knows
    /// to be temporary, such as a new column that streamed writes do not accept yet.
    pub async fn retry_while<T, F>(&self, again: impl Fn(&ApiError) -> bool, work: impl FnMut() -> F) -> ApiResult<T>
    where
        F: Future<Output = ApiResult<T>>,
    {
        self.retry_within(self.settings().retry_time, again, work).await
    }

    /// As [`retry_while`](Self::retry_while), for up to `budget`.
    pub async fn retry_within<T, F>(
        &self,
        budget: Duration,
        again: impl Fn(&ApiError) -> bool,
        mut work: impl FnMut() -> F,
    ) -> ApiResult<T>
    where
        F: Future<Output = ApiResult<T>>,
    {
        let mut patience = self.patience(budget);
        loop {
            let error = match work().await {
                Err(error) if again(&error) => error,
                outcome => return outcome,
            };
            patience.wait(error).await?;
        }
    }

    /// The same pauses, for a loop that does not fit in a closure.
    pub fn patience(&self, budget: Duration) -> Patience {
        Patience { client: self.clone(), backoff: Backoff::new(budget) }
    }
}

pub struct Patience {
    client: Client,
    backoff: Backoff,
}

impl Patience {
    /// Pauses before another attempt, or hands the error back once the budget is spent.
    pub async fn wait(&mut self, error: ApiError) -> ApiResult<()> {
        if self.backoff.pause(&self.client, &error).await { Ok(()) } else { Err(error) }
    }
}

/// What all calls of a client share: the rate limit, the circuit breaker, and a brake on notices.
pub(crate) struct Gate {
    spacing: Option<Duration>,
    breaker: Option<CircuitBreaker>,
    state: Mutex<GateState>,
}

struct GateState {
    next_request: Instant,
    failures: u32,
    next_probe: Instant,
    next_notice: Instant,
}

impl Gate {
    pub fn new(settings: &Settings) -> Self {
        let now = Instant::now();
        Self {
            spacing: settings.rate_limit.map(|rate| Duration::from_secs_f64(1.0 / rate)),
            breaker: settings.circuit_breaker,
            state: Mutex::new(GateState { next_request: now, failures: 0, next_probe: now, next_notice: now }),
        }
    }

    fn state(&self) -> MutexGuard<'_, GateState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn admit(&self) -> ApiResult<()> {
        let turn = {
            let (mut state, now) = (self.state(), Instant::now());
            if let Some(breaker) = self.breaker.filter(|breaker| state.failures >= breaker.failures.max(1)) {
                if now < state.next_probe {
                    let cause = format!("the circuit breaker is open after {} failures in a row", state.failures);
                    return Err(ApiError::without_reply(Origin::Unsent, cause));
                }
                state.next_probe = now + breaker.pause;
            }
            let Some(spacing) = self.spacing else { return Ok(()) };
            let turn = state.next_request.max(now);
            state.next_request = turn + spacing;
            turn
        };
        sleep_until(turn).await;
        Ok(())
    }

    /// Any considered answer, even a refusal, shows that the service is up.
    fn record(&self, answered: bool) {
        let Some(breaker) = self.breaker else { return };
        let mut state = self.state();
        state.failures = if answered { 0 } else { state.failures.saturating_add(1) };
        state.next_probe = Instant::now() + breaker.pause;
    }

    fn may_notice(&self) -> bool {
        let (mut state, now) = (self.state(), Instant::now());
        let due = now >= state.next_notice;
        if due {
            state.next_notice = now + Duration::from_secs(10);
        }
        due
    }
}
