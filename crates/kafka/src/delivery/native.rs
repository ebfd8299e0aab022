//! What rdkafka's safe interface lacks: consuming in batches, a commit's error for each partition, and topics' IDs.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_void},
    ptr, slice,
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    TopicPartitionList,
    bindings::*,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::RDKafkaErrorCode,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR,
};

use crate::batch::{Header, Partition};

const AT_ONCE: usize = 512;

/// A queue for records alone. The consumer's own queue is then left with events, which can be served while
/// records wait.
pub struct Inbox<C: ConsumerContext> {
    queue: *mut rd_kafka_queue_t,
    taken: Vec<*mut rd_kafka_message_t>,
    /// The queue and its messages must go before the client does.
    consumer: Arc<BaseConsumer<C>>,
}

/// A record, or an error about a partition. It lives until the inbox is next read.
#[derive(Clone, Copy)]
pub struct Message<'a>(&'a rd_kafka_message_t);

impl<C: ConsumerContext> Inbox<C> {
    pub fn new(consumer: Arc<BaseConsumer<C>>) -> Self {
        // SAFETY: the client is alive, and is kept so.
        let queue = unsafe { rd_kafka_queue_new(consumer.client().native_ptr()) };
        Self { queue, taken: Vec::with_capacity(AT_ONCE), consumer }
    }

    /// Sends the partition's records here, until it is unassigned.
    pub fn claim(&self, partition: &Partition) {
        let topic = CString::new(&*partition.topic).expect("librdkafka gave us the name");
        // SAFETY: the name is terminated, and the handle is used only if there is one. Destroying it leaves the
        // partition's queue and its forwarding alone.
        unsafe {
            let own =
                rd_kafka_queue_get_partition(self.consumer.client().native_ptr(), topic.as_ptr(), partition.number);
            if !own.is_null() {
                rd_kafka_queue_forward(own, self.queue);
                rd_kafka_queue_destroy(own);
            }
        }
    }

    /// Waits until many have come, or the time is up.
    pub fn read(&mut self, wait: Duration) -> impl Iterator<Item = Message<'_>> {
        self.release();
        // SAFETY: the vector has room for `AT_ONCE` pointers, and the call says how many it has written.
        unsafe {
            let room = self.taken.as_mut_ptr();
            let count = rd_kafka_consume_batch_queue(self.queue, wait.as_millis() as i32, room, AT_ONCE);
            self.taken.set_len(count.max(0) as usize);
        }
        // SAFETY: they are ours until `release`, which needs the borrow to have ended.
        self.taken.iter().map(|&message| Message(unsafe { &*message }))
    }

    fn release(&mut self) {
        // SAFETY: each came from librdkafka, and leaves the vector here.
        self.taken.drain(..).for_each(|message| unsafe { rd_kafka_message_destroy(message) });
    }
}

impl<C: ConsumerContext> Drop for Inbox<C> {
    fn drop(&mut self) {
        self.release();
        // SAFETY: nothing uses the handle after this. Partitions that forward to the queue hold their own references.
        unsafe { rd_kafka_queue_destroy(self.queue) }
    }
}

impl<'a> Message<'a> {
    pub fn error(self) -> Option<(RDKafkaErrorCode, String)> {
        (self.0.err != NO_ERROR).then(|| {
            // SAFETY: a message with an error has a terminated text.
            let text = unsafe { CStr::from_ptr(rd_kafka_message_errstr(self.0)) };
            (self.0.err.into(), text.to_string_lossy().into_owned())
        })
    }

    /// The same for all messages of one partition among those read together.
    pub fn origin(self) -> (usize, i32) {
        (self.0.rkt as usize, self.0.partition)
    }

    pub fn topic(self) -> Option<&'a str> {
        // SAFETY: the message keeps its topic, and so the name, alive.
        (!self.0.rkt.is_null()).then(|| unsafe { CStr::from_ptr(rd_kafka_topic_name(self.0.rkt)) })?.to_str().ok()
    }

    pub fn offset(self) -> i64 {
        self.0.offset
    }

    pub fn timestamp(self) -> Option<i64> {
        // SAFETY: the kind of timestamp is optional.
        Some(unsafe { rd_kafka_message_timestamp(self.0, ptr::null_mut()) }).filter(|&millis| millis != -1)
    }

    pub fn key(self) -> Option<&'a [u8]> {
        // SAFETY: the message keeps its buffer alive.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    pub fn value(self) -> Option<&'a [u8]> {
        // SAFETY: as for the key.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    pub fn read_headers(self, into: &mut Vec<Header>) {
        into.clear();
        let (mut all, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the pointers are read only after a call has filled them in, and belong to the message.
        unsafe {
            if rd_kafka_message_headers(self.0, &mut all) != NO_ERROR {
                return;
            }
            while rd_kafka_header_get_all(all, into.len(), &mut name, &mut value, &mut size) == NO_ERROR {
                into.push((CStr::from_ptr(name).to_string_lossy().into_owned(), bytes(value, size).map(Vec::from)));
            }
        }
    }
}

/// # Safety
/// `start` is null, or `length` bytes there stay unchanged for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

/// Commits and waits. Returns the error of any partition, where the usual call fails only if all of them do.
pub fn commit<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    offsets: &TopicPartitionList,
) -> Option<RDKafkaErrorCode> {
    unsafe extern "C" fn note(
        _: *mut rd_kafka_t,
        _: rd_kafka_resp_err_t,
        offsets: *mut rd_kafka_topic_partition_list_t,
        first_error: *mut c_void,
    ) {
        // SAFETY: librdkafka passes its list or null, and the pointer that it was given.
        unsafe {
            let Some(list) = offsets.as_ref().filter(|list| list.cnt > 0) else { return };
            let partitions = slice::from_raw_parts(list.elems, list.cnt as usize);
            let failed = partitions.iter().find(|partition| partition.err != NO_ERROR);
            *first_error.cast::<rd_kafka_resp_err_t>() = failed.map_or(NO_ERROR, |partition| partition.err);
        }
    }
    let mut first_error = NO_ERROR;
    let (client, opaque) = (consumer.client().native_ptr(), (&raw mut first_error).cast());
    // SAFETY: without a queue the call blocks, and runs the callback on this thread before it returns.
    let error = unsafe { rd_kafka_commit_queue(client, offsets.ptr(), ptr::null_mut(), Some(note), opaque) };
    [error, first_error].into_iter().find(|&error| error != NO_ERROR).map(Into::into)
}

/// Asks one broker for the ID of each of these distinct topics. One that is missing or hidden is left out.
pub fn topic_ids<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    broker: i32,
    topics: &[&str],
    wait: Duration,
) -> Result<Vec<(String, u128)>, RDKafkaErrorCode> {
    let names: Vec<_> = topics.iter().map(|&topic| CString::new(topic).expect("librdkafka gave us the name")).collect();
    let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let client = consumer.client().native_ptr();
    // SAFETY: the request copies its arguments, and always ends in one event, by its timeout if not before. The
    // descriptions belong to that event, and are read before it is destroyed.
    unsafe {
        let (queue, asked) =
            (rd_kafka_queue_new(client), rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len()));
        let options = rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        rd_kafka_AdminOptions_set_request_timeout(options, wait.as_millis() as i32, ptr::null_mut(), 0);
        rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        rd_kafka_DescribeTopics(client, asked, options, queue);
        let event = rd_kafka_queue_poll(queue, -1);
        let ids = match rd_kafka_event_error(event) {
            NO_ERROR => {
                let mut count = 0;
                let all =
                    rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(event), &mut count);
                let found =
                    (0..count).map(|at| *all.add(at)).filter(|&it| rd_kafka_TopicDescription_error(it).is_null());
                let read = |topic| {
                    let id = rd_kafka_TopicDescription_topic_id(topic);
                    let halves = [rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id)];
                    let name = CStr::from_ptr(rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned();
                    (name, u128::from(halves[0] as u64) << 64 | u128::from(halves[1] as u64))
                };
                Ok(found.map(read).collect())
            }
            error => Err(error.into()),
        };
        rd_kafka_event_destroy(event);
        rd_kafka_AdminOptions_destroy(options);
        rd_kafka_TopicCollection_destroy(asked);
        rd_kafka_queue_destroy(queue);
        ids
    }
}
