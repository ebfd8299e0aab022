//! The writer as a long-lived caller uses it: many cycles, a growing schema, and recovery.

use std::{sync::Arc, time::Duration};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use bqferry_client::{Client, Credentials, Endpoints, Settings};
use bqferry_engine::{
    Budget, Context, Window,
    write::{Prepared, Session, Target, WriteMode, WriteOptions, WriteVia, Writer},
};
use bqferry_model::{Chunk, Field, Positions, Schema, Type, Unit, arrow_form};
use serde_json::json;
use tokio::{
    runtime::{Builder, Runtime},
    time,
};

use crate::{
    bed::Bed,
    write_modes::{assert_no_leftovers, bed, held},
};

const VIAS: [WriteVia; 4] = [WriteVia::Load, WriteVia::Gcs, WriteVia::Storage, WriteVia::Insert];

/// A writer to `p.d.t`, whose columns are all INT64.
struct Caller {
    writer: Writer,
    client: Client,
    runtime: Runtime,
}

fn schema(names: &[&str]) -> Schema {
    Schema::new(names.iter().map(|name| Field::new(*name, Type::Int64)).collect())
}

impl Caller {
    fn new(bed: &Bed, mode: WriteMode, write_via: WriteVia, session: Session) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let endpoints = Endpoints::emulator(&bed.url()).unwrap();
        let client = Client::new(Credentials::anonymous(), endpoints, Settings::default()).unwrap();
        let writer = runtime.block_on(async {
            let mut context = Context::new(client.clone(), Budget::DEFAULT, Arc::new(|_| {}));
            context.bucket = Some("staging".into());
            let key = if mode == WriteMode::Upsert { vec!["id".into()] } else { Vec::new() };
            let options = WriteOptions { mode, write_via, key, ..WriteOptions::default() };
            let target = Target::find(&context, "bq://p/d/t".parse().unwrap(), &options, &Window::default()).await;
            Writer::open(&context, &target.unwrap(), session, schema(&["id"])).await.unwrap()
        });
        Self { writer, client, runtime }
    }

    fn write(&mut self, row: &[(&str, i64)]) {
        let schema = schema(&row.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        let columns = row.iter().map(|&(_, value)| Arc::new(Int64Array::from(vec![value])) as ArrayRef).collect();
        let batch = RecordBatch::try_new(arrow_form::schema(&schema), columns).unwrap();
        self.runtime.block_on(self.writer.evolve(schema)).unwrap();
        let chunk = Chunk::new(batch, Positions::counting("test".into(), Unit::Row, 1));
        self.runtime.block_on(self.writer.write(chunk)).unwrap();
    }

    /// By way of JSON, as another process would get it.
    fn prepare(&mut self) -> Prepared {
        serde_json::from_value(json!(self.runtime.block_on(self.writer.prepare()).unwrap())).unwrap()
    }

    fn publish(&mut self, prepared: &Prepared) -> bqferry_model::Result<u64> {
        self.runtime.block_on(self.writer.publish(prepared.clone())).map(|published| published.rows_written)
    }

    fn flush(&mut self) -> u64 {
        let prepared = self.prepare();
        self.publish(&prepared).unwrap()
    }
}

#[test]
fn an_eager_writer_appends_through_new_columns_without_a_statement() {
    for via in VIAS {
        let bed = bed();
        bed.set(json!({"quotas": true, "new_column_delay_seconds": 1}));
        let mut caller = Caller::new(&bed, WriteMode::Append, via, Session::plain().eager());
        assert_eq!((caller.flush(), bed.tables()), (0, vec!["t".to_string()]));
        caller.write(&[("id", 1)]);
        caller.write(&[("id", 2), ("hue", 7)]);
        assert_eq!(caller.flush(), 2);
        caller.write(&[("id", 3)]);
        assert_eq!(caller.flush(), 1);
        assert_eq!(held(&bed, "*"), ["1,NULL", "2,7", "3,NULL"], "{via:?}");
        assert_eq!(bed.statements(), [""; 0]);
        assert!(bed.get("/sandbox/stats")["requests"]["CreateWriteStream"].as_u64() <= Some(1));
        assert_no_leftovers(&bed);
    }
}

#[test]
fn a_growing_cycle_shows_its_rows_and_columns_together() {
    for via in VIAS {
        for mode in [WriteMode::Append, WriteMode::Overwrite, WriteMode::Upsert] {
            let bed = bed();
            bed.sql("CREATE TABLE p.d.t (id INT64)");
            let mut caller = Caller::new(&bed, mode, via, Session::plain().growing());
            caller.write(&[("id", 1)]);
            caller.write(&[("hue", 7), ("id", 2)]);
            caller.write(&[("id", 3)]);
            let prepared = caller.prepare();
            assert_eq!(held(&bed, "COUNT(*)"), ["0"]);
            assert_eq!(caller.publish(&prepared).unwrap(), 3);
            assert_eq!(held(&bed, "*"), ["1,NULL", "2,7", "3,NULL"], "{via:?} {mode:?}");
            assert_no_leftovers(&bed);
        }
    }
}

#[test]
fn recovery_tells_what_landed_and_fences_the_rest() {
    for via in VIAS {
        for publishes in [false, true] {
            let bed = bed();
            bed.sql("CREATE TABLE p.d.t (id INT64)");
            let [mut paused, mut heir] = [(); 2].map(|()| Caller::new(&bed, WriteMode::Append, via, Session::plain()));
            paused.write(&[("id", 1)]);
            let prepared = paused.prepare();
            if publishes {
                paused.publish(&prepared).unwrap();
            }
            let landed = heir.runtime.block_on(heir.writer.recover(prepared.clone())).unwrap().is_some();
            // A commit of streams cannot be fenced, so recovery completes it.
            assert_eq!(landed, publishes || via == WriteVia::Storage);
            if !publishes {
                assert_eq!(paused.publish(&prepared).is_ok(), landed);
            }
            assert_eq!(held(&bed, "id").len(), usize::from(landed), "{via:?}");
            assert_no_leftovers(&bed);
        }
    }
}

#[test]
fn staging_is_renewed_under_a_long_run() {
    let bed = bed();
    let mut caller = Caller::new(&bed, WriteMode::Upsert, WriteVia::Load, Session::plain());
    caller.write(&[("id", 1)]);
    let prepared = caller.prepare();
    let staging = format!("bq://p/d/{}", bed.tables()[0]).parse().unwrap();
    let expiry = async || caller.client.get_table(&staging).await.unwrap().expiration_time;
    for _ in 0..3 {
        bed.advance_hours(25);
        caller.runtime.block_on(async {
            let before = expiry().await;
            time::pause();
            time::advance(Duration::from_secs(3601)).await;
            time::resume();
            let renewed = async { while expiry().await == before {} };
            time::timeout(Duration::from_secs(30), renewed).await.unwrap();
        });
    }
    assert_eq!(caller.publish(&prepared).unwrap(), 1);
}

#[test]
fn a_publication_that_met_a_quota_can_be_made_again() {
    for (mode, operation) in [(WriteMode::Append, "job.load"), (WriteMode::Upsert, "job.query")] {
        for via in &VIAS[..2] {
            let bed = bed();
            let mut caller = Caller::new(&bed, mode, *via, Session::plain());
            caller.write(&[("id", 1)]);
            let prepared = caller.prepare();
            bed.fault(json!({"operation": operation, "kind": "job_error", "reason": "quotaExceeded"}));
            assert!(caller.publish(&prepared).is_err());
            assert_eq!((caller.publish(&prepared).unwrap(), held(&bed, "id")), (1, vec!["1".to_string()]));
        }
    }
}
