//! Imitates a distant network: delay and bandwidth caps.

use crate::state::{Shared, State};
use bytes::{Bytes, BytesMut};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

const PACKET_BYTES: usize = 64 << 10;
const PACKETS_IN_FLIGHT: usize = 4096;
/// Timers fire late; this much unused time may be made up.
const BURST: Duration = Duration::from_millis(10);

/// Keeps a flow of bytes to a rate.
#[derive(Default)]
pub struct Pacer(Shared<Option<Instant>>);

impl Pacer {
    /// Waits until `bytes` more have passed at `mbps` megabytes a second; 0 is no cap.
    pub async fn pass(&self, bytes: usize, mbps: f64) {
        let Ok(cost) = Duration::try_from_secs_f64(bytes as f64 / (mbps * 1e6)) else { return };
        let due = {
            let mut free_at = self.0.lock();
            let earliest = Instant::now() - BURST;
            let start = free_at.map_or(earliest, |at| at.max(earliest));
            *free_at.insert(start + cost)
        };
        sleep_until(due).await;
    }
}

/// The link that all shaped connections share.
#[derive(Default)]
pub struct Link {
    inward: Pacer,
    outward: Pacer,
}

/// Returns the far end of `socket`, as seen across the imitated network.
pub fn shape(socket: TcpStream, state: Arc<State>) -> DuplexStream {
    let settings = *state.settings.lock();
    let delay = Duration::from_millis(settings.latency_ms.into()) / 2;
    let (near, far) = tokio::io::duplex(4 * PACKET_BYTES);
    tokio::spawn(async move {
        let (from_client, to_client) = socket.into_split();
        let (from_server, to_server) = tokio::io::split(near);
        tokio::join!(
            carry(from_client, to_server, delay, &state.link.inward, settings.link_mbps),
            carry(from_server, to_client, delay, &state.link.outward, settings.link_mbps),
        );
    });
    far
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Duration,
    link: &Pacer,
    mbps: f64,
) {
    let (send, mut in_flight) = mpsc::channel::<(Instant, Bytes)>(PACKETS_IN_FLIGHT);
    let depart = async move {
        loop {
            let mut packet = BytesMut::with_capacity(PACKET_BYTES);
            let Ok(length @ 1..) = from.read_buf(&mut packet).await else { break };
            link.pass(length, mbps).await;
            if send.send((Instant::now() + delay, packet.freeze())).await.is_err() {
                break;
            }
        }
    };
    let arrive = async move {
        while let Some((due, packet)) = in_flight.recv().await {
            sleep_until(due).await;
            if to.write_all(&packet).await.is_err() {
                break;
            }
        }
        let _ = to.shutdown().await;
    };
    tokio::join!(depart, arrive);
}
