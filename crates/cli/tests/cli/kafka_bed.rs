//! The test bed with librdkafka's mock cluster beside it, and `bqferry kafka` as a running process.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    ops::Deref,
    path::PathBuf,
    process::{Child, Command},
    thread::sleep,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    bindings::{rd_kafka_handle_mock_cluster, rd_kafka_mock_group_initial_rebalance_delay_ms},
    consumer::{BaseConsumer, CommitMode, Consumer},
    message::OwnedMessage,
    mocking::MockCluster,
    producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer},
};
use serde_json::{Value, json};

use crate::bed::{Bed, Outcome, terminate};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct KafkaBed {
    bed: Bed,
    /// It holds the cluster.
    producer: BaseProducer,
    observer: BaseConsumer,
}

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Deref for KafkaBed {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.bed
    }
}

impl KafkaBed {
    /// With these topics and their numbers of partitions.
    pub fn new(topics: &[(&str, i32)]) -> Self {
        let producer: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
        // SAFETY: the producer is alive, and has a mock cluster. Without this each first join takes three seconds.
        #[allow(unsafe_code)]
        unsafe {
            let cluster = rd_kafka_handle_mock_cluster(producer.client().native_ptr());
            rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
        let observer = consumer(&producer.client().mock_cluster().unwrap().bootstrap_servers());
        let bed = Self { bed: Bed::new(), producer, observer };
        topics.iter().for_each(|(topic, partitions)| bed.cluster().create_topic(topic, *partitions, 1).unwrap());
        bed
    }

    pub fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.producer.client().mock_cluster().unwrap()
    }

    pub fn send<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        records.into_iter().for_each(|record| self.producer.send(record).map_err(|error| error.0).unwrap());
        eventually("the records to be produced", || {
            self.producer.flush(Duration::ZERO).is_ok() || {
                self.producer.poll(Duration::from_millis(1));
                false
            }
        });
    }

    pub fn produce(&self, topic: &str, partition: i32, values: &[impl AsRef<[u8]>]) {
        self.send(values.iter().map(|value| BaseRecord::to(topic).partition(partition).payload(value.as_ref())));
    }

    /// To the first partition. An empty value makes a tombstone.
    pub fn produce_keyed(&self, topic: &str, records: &[(&str, &str)]) {
        self.send(records.iter().map(|(key, value)| {
            let payload = Some(value.as_bytes()).filter(|value| !value.is_empty());
            BaseRecord { payload, ..BaseRecord::to(topic).partition(0).key(key.as_bytes()) }
        }));
    }

    /// The first records of a topic's first partition.
    pub fn consume(&self, topic: &str, count: usize) -> Vec<OwnedMessage> {
        let reader = consumer(&self.cluster().bootstrap_servers());
        reader.assign(&offsets(topic, 0, Offset::Beginning)).unwrap();
        (0..count).map(|_| reader.poll(PATIENCE).unwrap().unwrap().detach()).collect()
    }

    /// The offset and its metadata in the group of the connector `sink`.
    pub fn committed(&self, topic: &str, partition: i32) -> (Option<i64>, String) {
        let answer = self.observer.committed_offsets(offsets(topic, partition, Offset::Invalid), PATIENCE).unwrap();
        let entry = &answer.elements()[0];
        (entry.offset().to_raw().filter(|offset| *offset >= 0), entry.metadata().into())
    }

    /// Commits for the first partition as Connect does: as a member, and without metadata.
    pub fn commit(&self, topic: &str, offset: i64) {
        let member = consumer(&self.cluster().bootstrap_servers());
        member.subscribe(&[topic]).unwrap();
        eventually("a commit", || {
            member.poll(Duration::from_millis(10));
            member.assignment().unwrap().count() > 0
                && member.commit(&offsets(topic, 0, Offset::Offset(offset)), CommitMode::Sync).is_ok()
        });
    }

    /// Runs the connector `sink`, for schemaless JSON into `p.d`, with these keys added.
    pub fn start(&self, keys: &Value) -> Running {
        self.start_with(keys, &["--set", "listeners=http://127.0.0.1:0"])
    }

    /// Runs it until it fails. With the REST API on, the process would stay.
    pub fn fail(&self, keys: &Value) -> Outcome {
        self.start_with(keys, &["--set", "listeners="]).wait()
    }

    pub fn start_with(&self, keys: &Value, args: &[&str]) -> Running {
        let mut config = json!({
            "name": "sink",
            "connector.class": "com.wepay.kafka.connect.bigquery.BigQuerySinkConnector",
            "project": "p",
            "defaultDataset": "d",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "key.converter.schemas.enable": "false",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            // The mock's rebalances take a second less than this.
            "consumer.override.session.timeout.ms": "2000",
            "consumer.override.heartbeat.interval.ms": "200",
            "consumer.override.fetch.max.wait.ms": "50",
        });
        config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let stem = format!("sink-{:08x}", fastrand::u32(..));
        let (file, log) = (format!("{stem}.json"), self.path(&format!("{stem}.log")));
        self.write(&file, config.to_string());
        let brokers = format!("bootstrap.servers={}", self.cluster().bootstrap_servers());
        let usual = ["kafka", &file, "--set", &brokers];
        let output = fs::File::create(&log).unwrap();
        let mut command = self.command(&[&usual, args].concat());
        Running { child: command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap(), log }
    }

    /// Waits until the group has this offset, with no write open.
    #[track_caller]
    pub fn wait_for(&self, sink: &Running, topic: &str, partition: i32, offset: i64) {
        sink.until(&format!("offset {offset}"), || self.committed(topic, partition) == (Some(offset), String::new()));
    }

    /// Runs the connector until the first partition has this offset, and stops it.
    #[track_caller]
    pub fn deliver(&self, keys: &Value, topic: &str, offset: i64) -> Outcome {
        let sink = self.start(keys);
        self.wait_for(&sink, topic, 0, offset);
        sink.stop().succeeds()
    }

    /// Runs the connector until it meets the `hold` fault, and kills it there. What it had sent stays held.
    pub fn crash(&self, keys: &Value, hold: Value) {
        self.fault(hold);
        let sink = self.start(keys);
        sink.until("the fault", || self.get("/sandbox/held?wait_seconds=0")["held"] != 0);
        drop(sink);
        self.clear_faults();
    }

    pub fn release(&self) {
        self.post("/sandbox/release", json!({}));
    }
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            let has_failed =
                self.log().lines().any(|line| line.starts_with("error") || line.ends_with("it has failed"));
            assert!(start.elapsed() < PATIENCE && !has_failed, "gave up waiting for {what}: {}", self.log());
            sleep(Duration::from_millis(25));
        }
    }

    /// The body of the REST API's reply.
    pub fn ask(&self, method: &str, path: &str) -> String {
        self.until("the REST API", || self.log().contains("the REST API is at"));
        let log = self.log();
        let address = log.split("the REST API is at http://").nth(1).unwrap().lines().next().unwrap();
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "{method} {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// The sum over a metric's series.
    pub fn metric(&self, name: &str) -> u64 {
        let (page, name) = (self.ask("GET", "/metrics"), format!("bqferry_kafka_{name}{{"));
        page.lines()
            .filter(|line| line.starts_with(&name))
            .map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    pub fn stop(self) -> Outcome {
        terminate(&self.child);
        self.wait()
    }

    /// Both of its outputs are in `stderr`.
    pub fn wait(mut self) -> Outcome {
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < PATIENCE, "it has not ended: {}", self.log());
            sleep(Duration::from_millis(10));
        }
        Outcome { code: self.child.wait().unwrap().code(), stdout: String::new(), stderr: self.log() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(5));
    }
}

/// `keys` with `more` added.
pub fn with(keys: &Value, more: Value) -> Value {
    Value::Object([keys, &more].into_iter().flat_map(|keys| keys.as_object().unwrap().clone()).collect())
}

/// Starts a Schema Registry whose ids count these Avro schemas from 1. Returns the keys that read values by it.
pub fn avro_values(schemas: Vec<Value>) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let id =
                head.first().and_then(|line| line.split(['/', ' ', '?']).find_map(|part| part.parse::<usize>().ok()));
            let body = json!({"schema": id.map(|id| schemas[id - 1].to_string())}).to_string();
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok();
        }
    });
    json!({"value.converter": "io.confluent.connect.avro.AvroConverter", "value.converter.schema.registry.url": url})
}

/// A registry's framing around the encoded fields.
pub fn avro(id: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], &fields.concat()[..]].concat()
}

pub fn avro_long(number: i64) -> Vec<u8> {
    let rest = |&rest: &u64| Some(rest >> 7).filter(|&rest| rest > 0);
    let groups = std::iter::successors(Some(((number << 1) ^ (number >> 63)) as u64), rest);
    groups.map(|rest| rest as u8 & 0x7f | if rest > 0x7f { 0x80 } else { 0 }).collect()
}

fn consumer(brokers: &str) -> BaseConsumer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "connect-sink").set("enable.auto.commit", "false");
    config.set("session.timeout.ms", "2000").set("heartbeat.interval.ms", "200").create().unwrap()
}

fn offsets(topic: &str, partition: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset).unwrap();
    list
}
