//! The resumable upload protocol, shared by load jobs and Cloud Storage.

use std::{collections::VecDeque, sync::Arc};

use bytes::{Buf, Bytes};
use reqwest::Method;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::{
    http::{Reply, Request},
    unique,
};
use crate::{
    ApiError, ApiResult, Client,
    error::Origin,
    retry::{Effect, Retry},
};

pub const DEFAULT_UPLOAD_BUFFER: usize = 64 << 20;

/// Every chunk but the last is a multiple of this.
const QUANTUM: usize = 256 << 10;
/// Less than this is not worth a request of its own. An upload that ends below it takes one request in all.
const SMALLEST_CHUNK: usize = 4 << 20;

/// An upload under way. Dropping it before [`finish`](Self::finish) leaves no job and no object.
///
/// It holds at most its `buffer` (1 MiB or more) of pushed bytes, uncopied, until the server has them. A chunk must
/// state its length, so each request takes what has gathered during the last one, up to half of the buffer. The link
/// rests for one round trip between chunks: to fill 90% of it, give 18 times the bytes that it carries in a round trip.
pub struct Upload<T> {
    pieces: mpsc::UnboundedSender<Piece>,
    room: Arc<Semaphore>,
    largest_piece: usize,
    task: AbortOnDropHandle<ApiResult<T>>,
    /// Set once the task has ended.
    outcome: Option<ApiResult<T>>,
}

enum Piece {
    Data(Bytes),
    End,
}

impl<T> Upload<T> {
    /// Waits only while the buffer is full.
    pub async fn push(&mut self, mut bytes: Bytes) -> ApiResult<()> {
        while !bytes.is_empty() && self.outcome.is_none() {
            let piece = bytes.split_to(bytes.len().min(self.largest_piece));
            tokio::select! {
                biased;
                outcome = &mut self.task => self.outcome = Some(joined(outcome)),
                Ok(permit) = self.room.acquire_many(piece.len() as u32) => {
                    permit.forget();
                    // If the task has just ended, the next call reports why.
                    self.pieces.send(Piece::Data(piece)).ok();
                }
            }
        }
        match &self.outcome {
            Some(Err(error)) => Err(error.clone()),
            // An early success means that the job id was taken, which `finish` reports.
            _ => Ok(()),
        }
    }

    pub async fn finish(self) -> ApiResult<T> {
        if let Some(outcome) = self.outcome {
            return outcome;
        }
        self.pieces.send(Piece::End).ok();
        joined(self.task.await)
    }
}

fn joined<T>(outcome: Result<ApiResult<T>, tokio::task::JoinError>) -> ApiResult<T> {
    outcome.unwrap_or_else(|cause| Err(ApiError::without_reply(Origin::Local, cause).with_unknown_outcome(true)))
}

impl Client {
    /// `request` lacks only `uploadType` and a body. `settle` turns the last reply into the result.
    pub(super) fn upload<T, F>(
        &self,
        request: Request,
        metadata: Value,
        buffer: usize,
        settle: impl FnOnce(ApiResult<Bytes>) -> F + Send + 'static,
    ) -> Upload<T>
    where
        T: Send + 'static,
        F: Future<Output = ApiResult<T>> + Send,
    {
        let buffer = buffer.clamp(4 * QUANTUM, 1 << 30);
        let (pieces, incoming) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(buffer));
        let held = Held { incoming, room: room.clone(), pieces: VecDeque::new(), start: 0, length: 0, ended: false };
        let transfer = Transfer { client: self.clone(), request, metadata, held, largest_chunk: buffer / 2 };
        let task = AbortOnDropHandle::new(tokio::spawn(async move { settle(transfer.run().await).await }));
        Upload { pieces, room, largest_piece: buffer / 4, task, outcome: None }
    }
}

/// The bytes that were pushed and that the server has not confirmed.
struct Held {
    incoming: mpsc::UnboundedReceiver<Piece>,
    room: Arc<Semaphore>,
    pieces: VecDeque<Bytes>,
    /// The offset of the first of them in the whole upload.
    start: u64,
    length: usize,
    ended: bool,
}

impl Held {
    /// Takes all that has arrived, and waits until that is more than `least` or the end.
    async fn gather(&mut self, least: usize) -> ApiResult<()> {
        while !self.ended && (self.length <= least || !self.incoming.is_empty()) {
            match self.incoming.recv().await {
                Some(Piece::Data(piece)) => {
                    self.length += piece.len();
                    self.pieces.push_back(piece);
                }
                Some(Piece::End) => self.ended = true,
                None => return Err(ApiError::invalid("the upload was abandoned")),
            }
        }
        Ok(())
    }

    fn front(&self, mut length: usize) -> Vec<Bytes> {
        let take = |piece: &Bytes| {
            let part = piece.slice(..piece.len().min(length));
            length -= part.len();
            (!part.is_empty()).then_some(part)
        };
        self.pieces.iter().map_while(take).collect()
    }

    fn release(&mut self, mut length: usize) {
        self.start += length as u64;
        self.length -= length;
        self.room.add_permits(length);
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= length) {
            length -= piece.len();
        }
        if let Some(piece) = self.pieces.front_mut() {
            piece.advance(length);
        }
    }
}

struct Transfer {
    client: Client,
    request: Request,
    metadata: Value,
    held: Held,
    largest_chunk: usize,
}

impl Transfer {
    async fn run(mut self) -> ApiResult<Bytes> {
        let least = SMALLEST_CHUNK.min(self.largest_chunk);
        self.held.gather(least).await?;
        if self.held.ended && self.held.length <= least {
            return self.send_whole().await;
        }
        let client = self.client.clone();
        let mut retry = Retry::new(&client, self.request.action.clone(), Effect::None);
        let mut session = self.open_session().await?;
        let mut in_step = true;
        loop {
            self.held.gather(least).await?;
            let request = if in_step { self.chunk(&session) } else { self.put(&session, "*/*", Vec::new()) };
            // Only the last chunk makes anything.
            if self.held.ended {
                retry.effect = Effect::Write;
            }
            let headers = retry.begin().await?;
            let failure = match client.0.http.exchange(&request.within(retry.timeout()), headers).await {
                Ok(reply) if reply.status != 308 && self.held.ended => return Ok(reply.body),
                Ok(reply) => match self.confirmed(&reply).map_err(|error| retry.give_up(error))? {
                    0 if in_step => ApiError::without_reply(Origin::Lost, "the server kept nothing of a chunk"),
                    length => {
                        if length > 0 {
                            retry.succeeded();
                        }
                        self.held.release(length);
                        in_step = true;
                        continue;
                    }
                },
                Err(error) if error.is_upload_gone() => {
                    let lost = ApiError::upload_lost();
                    if self.held.start > 0 {
                        return Err(retry.give_up(lost));
                    }
                    retry.failed(lost).await?;
                    (session, in_step) = (self.open_session().await.map_err(|error| retry.give_up(error))?, true);
                    continue;
                }
                Err(error) => error,
            };
            retry.failed(failure).await?;
            in_step = false;
        }
    }

    async fn send_whole(self) -> ApiResult<Bytes> {
        let boundary = unique();
        let head = format!(
            "--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{}\r\n\
             --{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n",
            self.metadata
        );
        let mut body = vec![head.into()];
        body.extend(self.held.pieces);
        body.push(format!("\r\n--{boundary}--\r\n").into());
        let request = self.request.query("uploadType", "multipart");
        self.client.send(&request.body(&format!("multipart/related; boundary={boundary}"), body)).await
    }

    /// The session's address is a credential, so no error may show it.
    async fn open_session(&self) -> ApiResult<String> {
        let request = self.request.clone().query("uploadType", "resumable").json(&self.metadata).read_only();
        let request = request.header("x-upload-content-type", "application/octet-stream");
        let reply = self.client.exchange(&request).await?;
        let location = reply.header("location").and_then(|location| reqwest::Url::parse(location).ok());
        let location = location.ok_or_else(|| ApiError::unreadable("it names no upload session"))?;
        // The session stays on the host that we were told to use, whatever name that host has for itself.
        let mut session = reqwest::Url::parse(&request.url).map_err(ApiError::unreadable)?;
        session.set_path(location.path());
        session.set_query(location.query());
        Ok(session.into())
    }

    fn chunk(&self, session: &str) -> Request {
        let Held { start, length: held, ended, .. } = self.held;
        // A byte is kept back, so that the last chunk is never empty.
        let length = if ended { held } else { (held - 1).min(self.largest_chunk) / QUANTUM * QUANTUM };
        let end = start + length as u64;
        let range = match (length, ended) {
            (0, _) => format!("*/{end}"),
            (_, true) => format!("{start}-{}/{end}", end - 1),
            (_, false) => format!("{start}-{}/*", end - 1),
        };
        self.put(session, &range, self.held.front(length))
    }

    fn put(&self, session: &str, range: &str, body: Vec<Bytes>) -> Request {
        let request = Request::new(Method::PUT, session.into(), self.request.action.clone());
        request.header("content-range", &format!("bytes {range}")).body("application/octet-stream", body)
    }

    /// How many of the held bytes the server now has.
    fn confirmed(&self, reply: &Reply) -> ApiResult<usize> {
        let stored = match reply.header("range") {
            Some(range) => range.rsplit('-').next().and_then(|last| last.parse::<u64>().ok()?.checked_add(1)),
            None => Some(0),
        };
        match stored.and_then(|stored| stored.checked_sub(self.held.start)) {
            Some(length) if reply.status == 308 && length <= self.held.length as u64 => Ok(length as usize),
            _ => Err(ApiError::unreadable("the server's count of uploaded bytes differs from ours")),
        }
    }
}
