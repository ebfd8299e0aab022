//! Where records and states go: stdout, or in speed mode the destination's sockets.

use std::{
    env, fs,
    io::{self, Write},
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bqferry_engine::{Durable, pool};
use bqferry_model::{Error, ErrorKind, Result, Share};
use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use tokio::{
    net::UnixListener,
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::timeout,
};

use crate::{message, records::PIECE_BYTES};

/// The destination's container may start long after ours.
const CONNECT_TIME: Duration = Duration::from_secs(900);
/// At the end, how long a socket that nobody has connected to stays open.
const LAST_CALL: Duration = Duration::from_secs(10);
const PROBE_AFTER: Duration = Duration::from_secs(5);
/// Keeps the pieces in flight within the destination's share of the memory budget, however many cores there are.
const MOST_WAITING: usize = 12;
const SPARE_SIZES: Range<usize> = PIECE_BYTES..4 * PIECE_BYTES;

/// Each lane is stdout or one socket, and takes the next order whenever it is free.
pub struct Output {
    orders: mpsc::Sender<Order>,
    lanes: JoinSet<()>,
    spares: Spares,
    pub on_sockets: bool,
}

struct Order {
    lines: BoxFuture<'static, Vec<u8>>,
    share: Share,
    written: oneshot::Sender<Result<Durable>>,
}

/// Tells when some lines have left this process.
pub struct Receipt(oneshot::Receiver<Result<Durable>>);

#[derive(Clone)]
struct Lane {
    orders: Arc<tokio::sync::Mutex<mpsc::Receiver<Order>>>,
    spares: Spares,
}

/// Written buffers keep their memory for the next lines, since fresh pages cost as much as filling them.
#[derive(Clone, Default)]
struct Spares(Arc<Mutex<Vec<Vec<u8>>>>);

impl Output {
    pub fn from_env() -> Result<Self> {
        let paths = socket_paths()?;
        let (orders, queue) = mpsc::channel(pool::depth().min(MOST_WAITING));
        let lane = Lane { orders: Arc::new(queue.into()), spares: Spares::default() };
        let mut lanes = JoinSet::new();
        for path in &paths {
            let listener =
                listen(Path::new(path)).map_err(|cause| Error::io(format_args!("cannot listen on {path}"), cause))?;
            lanes.spawn(lane.clone().serve_socket(listener, path.clone()));
        }
        if paths.is_empty() {
            lanes.spawn(lane.clone().serve(Box::new(io::stdout()), "stdout".into(), None));
        }
        Ok(Self { orders, lanes, spares: lane.spares, on_sockets: !paths.is_empty() })
    }

    /// Once there is room, has `encode` fill a buffer on the pool. On stdout, lines keep the order of these calls.
    pub async fn send(
        &self,
        encode: impl FnOnce(Vec<u8>) -> Vec<u8> + Send + 'static,
        share: Share,
    ) -> Result<Receipt> {
        self.order(share, || {
            let spare = self.spares.take();
            pool::run(move || encode(spare)).boxed()
        })
        .await
    }

    /// Writes a state or a status, which both the platform and the destination need.
    pub async fn announce(&self, line: Vec<u8>) -> Result<()> {
        let _sent = self.write(line.clone()).await?;
        if self.on_sockets { pool::blocking(move || message::print_line(&line)).await } else { Ok(()) }
    }

    pub async fn write(&self, lines: Vec<u8>) -> Result<Durable> {
        self.order(None, || future::ready(lines).boxed()).await?.wait().await
    }

    /// A destination that found a socket gone would fail, so a late one gets time to connect.
    pub async fn close(self) {
        drop(self.orders);
        let _ = timeout(LAST_CALL, self.lanes.join_all()).await;
    }

    async fn order(&self, share: Share, lines: impl FnOnce() -> BoxFuture<'static, Vec<u8>>) -> Result<Receipt> {
        let (room, (written, receipt)) = (self.orders.reserve().await.map_err(|_| gone())?, oneshot::channel());
        room.send(Order { lines: lines(), share, written });
        Ok(Receipt(receipt))
    }
}

impl Receipt {
    pub async fn wait(self) -> Result<Durable> {
        self.0.await.map_err(|_| gone())?
    }
}

fn gone() -> Error {
    Error::new(ErrorKind::OutputClosed, "the destination has gone away, or never connected")
}

impl Lane {
    async fn serve_socket(self, listener: UnixListener, path: String) {
        let accept = async {
            let socket = timeout(CONNECT_TIME, listener.accept()).await??.0.into_std()?;
            socket.set_nonblocking(false).map(|()| socket)
        };
        match accept.await {
            Ok(socket) => self.serve(Box::new(socket), path, Some(PROBE_AFTER)).await,
            Err(cause) => message::warn(&format!("nobody has connected to {path}: {cause}")),
        }
    }

    /// After a failure it takes no more orders, because half a line may have been written.
    async fn serve(self, mut out: Box<dyn Write + Send>, name: String, probe_after: Option<Duration>) {
        loop {
            let next = async { self.orders.lock().await.recv().await };
            let (lines, _share, written) = match timeout(probe_after.unwrap_or(Duration::MAX), next).await {
                Ok(Some(Order { lines, share, written })) => (lines.await, share, Some(written)),
                Ok(None) => return,
                Err(_) => (b"\n".to_vec(), None, None),
            };
            let spares = self.spares.clone();
            let write = move || {
                let outcome = out.write_all(&lines).and_then(|()| Durable::by_flushing(&mut out));
                spares.give(lines);
                (out, outcome)
            };
            let outcome;
            (out, outcome) = pool::blocking(write).await;
            let failed = outcome.is_err();
            if let Some(written) = written {
                let _ = written.send(outcome.map_err(|cause| Error::io(format_args!("cannot write to {name}"), cause)));
            }
            if failed {
                return;
            }
        }
    }
}

impl Spares {
    fn take(&self) -> Vec<u8> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default()
    }

    fn give(&self, mut buffer: Vec<u8>) {
        let mut spares = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.len() < MOST_WAITING && SPARE_SIZES.contains(&buffer.capacity()) {
            buffer.clear();
            spares.push(buffer);
        }
    }
}

/// None for stdout.
fn socket_paths() -> Result<Vec<String>> {
    let variable = |name| env::var(name).unwrap_or_default().trim().to_owned();
    let format = variable("DATA_CHANNEL_FORMAT").to_ascii_uppercase();
    if !matches!(format.as_str(), "" | "JSONL") {
        return Err(Error::invalid(format!("DATA_CHANNEL_FORMAT is {format}, and this connector writes only JSONL"))
            .remedy("declare JSONL as its only supportedSerialization"));
    }
    let paths = variable("DATA_CHANNEL_SOCKET_PATHS");
    let paths: Vec<_> = paths.split(',').map(str::trim).filter(|path| !path.is_empty()).map(String::from).collect();
    match variable("DATA_CHANNEL_MEDIUM").to_ascii_uppercase().as_str() {
        "" | "STDIO" => Ok(Vec::new()),
        "SOCKET" if paths.is_empty() => Err(Error::invalid("DATA_CHANNEL_SOCKET_PATHS names no socket")),
        "SOCKET" => Ok(paths),
        other => Err(Error::invalid(format!("DATA_CHANNEL_MEDIUM is {other}")).remedy("set it to STDIO or SOCKET")),
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => UnixListener::bind(path),
    }
}
