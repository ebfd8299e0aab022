//! Runs the connectors of a process, and starts, pauses and stops them on request.

use std::sync::Arc;

use bqferry_model::{Error, Result};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    config::{Properties, Secrets},
    host::{Host, Source},
    status::Status,
};

pub struct Supervisor {
    pub host: Arc<Host>,
    pub connectors: Vec<Arc<Handle>>,
}

/// How many failed connectors the process outlives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// There is no API to show a failure.
    None,
    /// Nobody asked for the API, so perhaps nobody watches it.
    WhileOneRuns,
    Endless,
}

/// A connector as the API sees it.
pub struct Handle {
    pub name: String,
    view: watch::Sender<View>,
    paused: watch::Sender<bool>,
    /// Each order ends the current run. `true` begins another.
    orders: watch::Sender<bool>,
}

#[derive(Clone)]
pub struct View {
    pub state: State,
    pub config: Properties,
    secrets: Secrets,
    /// The last run's.
    status: Option<watch::Receiver<Status>>,
}

#[derive(Clone)]
pub enum State {
    Starting,
    Running,
    Paused,
    Stopped,
    Failed(Error),
}

/// A connector as it runs.
pub struct Supervised {
    host: Arc<Host>,
    source: Source,
    handle: Arc<Handle>,
    orders: watch::Receiver<bool>,
}

impl Supervisor {
    /// Returns when every connector has drained. A connector that is failed by then fails the process.
    pub async fn run(&self, connectors: Vec<Supervised>, patience: Patience) -> Result<()> {
        let (context, (on_failure, mut failures)) = (&self.host.context, watch::channel(()));
        let running: JoinSet<_> = connectors.into_iter().map(|one| one.run(on_failure.clone())).collect();
        while context.stop.run_until_cancelled(failures.changed()).await.is_some() {
            let failed = self.failures();
            match patience {
                Patience::None => context.stop.cancel(),
                Patience::WhileOneRuns if failed.len() == self.connectors.len() => context.stop.cancel(),
                _ => failed.iter().for_each(|error| context.notice(format_args!("{error}; it has failed"))),
            }
        }
        running.join_all().await;
        let mut failed = self.failures().into_iter();
        let first = failed.next();
        failed.for_each(|error| context.notice(format_args!("{error}; it has failed")));
        first.map_or(Ok(()), Err)
    }

    fn failures(&self) -> Vec<Error> {
        let states = self.connectors.iter().map(|connector| connector.view().state);
        states.filter_map(|state| if let State::Failed(error) = state { Some(error) } else { None }).collect()
    }
}

impl Handle {
    pub fn view(&self) -> View {
        let mut view = self.view.borrow().clone();
        if matches!(view.state, State::Running) && *self.paused.borrow() {
            view.state = State::Paused;
        }
        view
    }

    /// Pauses or resumes. Either way a stopped connector joins its group again.
    pub fn set_paused(&self, paused: bool) {
        self.paused.send_replace(paused);
        self.orders.send_if_modified(|runs| !std::mem::replace(runs, true));
    }

    /// Drains, and leaves the group.
    pub fn stop(&self) {
        self.orders.send_replace(false);
    }

    /// Drains, reads the file again and starts, unless it is stopped.
    pub fn restart(&self) {
        if self.orders.send_if_modified(|runs| *runs) {
            self.enter(State::Starting);
        }
    }

    fn enter(&self, state: State) {
        self.view.send_modify(|view| view.state = state);
    }
}

impl View {
    pub fn status(&self) -> Status {
        let mut status = self.status.as_ref().map(|status| status.borrow().clone()).unwrap_or_default();
        status.blocked = match &self.state {
            State::Running => status.blocked.map(|why| self.secrets.scrub(&why)),
            _ => None,
        };
        if matches!(self.state, State::Stopped | State::Starting) {
            status.partitions.clear();
        }
        status
    }
}

impl Supervised {
    pub fn new(host: Arc<Host>, source: Source) -> (Arc<Handle>, Self) {
        let (config, secrets) = (source.definition.shown.clone(), source.definition.secrets.clone());
        let view = watch::Sender::new(View { state: State::Starting, config, secrets, status: None });
        let (order, orders) = watch::channel(true);
        let handle = Handle { name: source.name().into(), view, paused: watch::Sender::new(false), orders: order };
        let handle = Arc::new(handle);
        (handle.clone(), Self { host, source, handle, orders })
    }

    async fn run(mut self, on_failure: watch::Sender<()>) {
        let stop = self.host.context.stop.clone();
        let mut outcome = self.run_once().await;
        loop {
            match outcome.map_err(|error| self.source.blame(error)) {
                Ok(()) if !*self.orders.borrow() => self.handle.enter(State::Stopped),
                Ok(()) => {}
                // The run that was ordered meanwhile will meet the fault again, if it is still there.
                Err(error) if self.orders.has_changed().unwrap_or(false) && !stop.is_cancelled() => {
                    self.host.context.notice(error);
                }
                Err(error) => {
                    self.handle.enter(State::Failed(error));
                    on_failure.send_replace(());
                }
            }
            if stop.is_cancelled() || stop.run_until_cancelled(self.orders.changed()).await.is_none() {
                return;
            }
            outcome = self.obey().await;
        }
    }

    async fn obey(&mut self) -> Result<()> {
        if !*self.orders.borrow_and_update() {
            return Ok(());
        }
        self.handle.enter(State::Starting);
        // A pipe can be read only once.
        if self.source.path.is_file() {
            let source = self.host.read(self.source.path.clone())?;
            if source.name() != self.source.name() {
                return Err(Error::invalid("its file now gives another name").remedy("restart the process instead"));
            }
            self.source = source;
        }
        self.run_once().await
    }

    /// Runs until a failure, an order or the end of the process. It leaves the order unseen.
    async fn run_once(&mut self) -> Result<()> {
        let definition = &self.source.definition;
        let (sink, stop) = self.host.sink(definition).await?;
        let (config, secrets) = (definition.shown.clone(), definition.secrets.clone());
        self.handle.view.send_replace(View { state: State::Running, config, secrets, status: Some(sink.status()) });
        let mut running = tokio::spawn(sink.run(self.handle.paused.subscribe()));
        let mut orders = self.orders.clone();
        let ended = tokio::select! {
            ended = &mut running => ended,
            _ = orders.changed() => {
                stop.cancel();
                running.await
            }
        };
        stop.cancel();
        ended.map_err(|panic| Error::failed(panic).remedy("this is a bug in bqferry"))?
    }
}
