//! An incremental copy's cursor, committed with its rows.
//!
//! It lives in the description of an empty table beside the target. Before publishing, a run writes its intent
//! there, under the table's etag. Whoever finds an intent settles its publication, and takes the new cursor only if
//! the rows landed.

use bqferry_client::{
    Client, CreateDisposition, Destination, FileFormat, JobRef, Layout, LoadJob, RowSource, Table, TableSpec,
    TimePartitioning, WriteDisposition,
};
use bqferry_model::{Error, ErrorKind, Field, Result, Schema, TableRef, Type};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Target, ids,
    publish::{Claim, Step},
};
use crate::Context;

const VERSION: u32 = 1;
/// BigQuery allows 16,384 characters.
const DESCRIPTION_BYTES: usize = 16_000;
/// A longer state would leave no room for an intent beside it.
const INLINE_BYTES: usize = 12_000;
const PART_CHARS: usize = 200_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Stored {
    bqferry_cursor: u32,
    table: String,
    state: Option<State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    intent: Option<Intent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Intent {
    claim: Claim,
    state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Text(String),
    /// Too long for a description: its parts are the rows of this table.
    Table(String),
}

pub struct CursorStore {
    context: Context,
    companion: TableRef,
    /// The companion as it was last seen; `None` while there is none.
    seen: Option<Table>,
    stored: Stored,
    state: Option<String>,
    intended: Option<String>,
}

impl CursorStore {
    /// `name` tells this copy's cursor from those of other copies into the same table.
    pub async fn open(context: &Context, target: &Target, name: &str) -> Result<Self> {
        let digest = ids::digest(&[&target.table.table, name]);
        let companion = target.table.dataset_ref().table(format!("_bqferry_cursor_{digest}"));
        let seen = context.client.find_table(&companion).await?;
        let stored = match seen.as_ref().and_then(|table| table.description.as_deref()) {
            Some(text) => parse(text).map_err(|error| error.at(&companion))?,
            None => Stored { bqferry_cursor: VERSION, table: target.table.table.clone(), ..Stored::default() },
        };
        let mut store = Self { context: context.clone(), companion, seen, stored, state: None, intended: None };
        if let Some(Intent { claim, state }) = store.stored.intent.clone() {
            // Streams go with their table, whereas a job may be about to create it.
            let is_void = claim.by != Step::Job && target.existing.is_none();
            let landed =
                !is_void && claim.settle(&context.client).await.map_err(|error| error.at(&store.companion))?.is_some();
            claim.leftovers.remove(context).await;
            store.replace(if landed { Some(state) } else { store.stored.state.clone() }, None).await?;
        }
        if store.stored.state.is_some() && target.existing.is_none() && is_missing(&context.client, target).await? {
            context.notice(format!("{} is gone, so the copy starts from the beginning", target.table));
            store.replace(None, None).await?;
        }
        store.state = match &store.stored.state {
            Some(State::Text(text)) => Some(text.clone()),
            Some(State::Table(table)) => Some(store.read_parts(table).await?),
            None => None,
        };
        Ok(store)
    }

    pub fn state(&self) -> Option<String> {
        self.state.clone()
    }

    /// Moves the cursor where no rows go with it.
    pub(crate) async fn save(&mut self, target: &Target, state: String) -> Result<()> {
        if self.state.as_ref() != Some(&state) {
            let kept = self.keep(target, &state, INLINE_BYTES).await?;
            self.replace(Some(kept), None).await?;
            self.state = Some(state);
        }
        Ok(())
    }

    pub(super) async fn intend(&mut self, target: &Target, claim: &Claim, state: String) -> Result<()> {
        match &self.stored.intent {
            Some(earlier) if earlier.claim.series.stem() == claim.series.stem() => return Ok(()),
            Some(_) => return Err(Error::failed("the cursor has an unsettled intent, and must be opened again")),
            None => {}
        }
        let mut intent = Intent { claim: claim.clone(), state: State::Text(String::new()) };
        let taken = json!(Stored { intent: Some(intent.clone()), ..self.stored.clone() }).to_string().len();
        intent.state = self.keep(target, &state, DESCRIPTION_BYTES.saturating_sub(taken).min(INLINE_BYTES)).await?;
        self.replace(self.stored.state.clone(), Some(intent)).await?;
        self.intended = Some(state);
        Ok(())
    }

    /// The rows have landed. If this fails, the next run learns that from the intent.
    pub(super) async fn confirm(&mut self) {
        self.state = self.intended.take();
        let state = self.stored.intent.as_ref().map(|intent| intent.state.clone());
        if let Err(error) = self.replace(state.clone(), None).await {
            self.context.notice(format!("the rows are in, and the next run will move the cursor: {error}"));
            (self.stored.state, self.stored.intent) = (state, None);
        }
    }

    /// Rewrites the description, unless another run has since this one read it.
    async fn replace(&mut self, state: Option<State>, intent: Option<Intent>) -> Result<()> {
        let (client, stored) = (&self.context.client, Stored { state, intent, ..self.stored.clone() });
        let description = Some(json!(stored).to_string());
        let mut spec = TableSpec { description, never_expire: true, ..TableSpec::default() };
        let outcome = match &self.seen {
            Some(seen) => client.patch_table(&self.companion, &spec, seen.etag.as_deref()).await,
            None => {
                // A partitioned table may be updated ten times as often.
                spec.layout = Layout { time_partitioning: Some(TimePartitioning::default()), ..Layout::default() };
                spec.schema = Some(Schema::new(vec![Field::new("unused", Type::Bool)]));
                client.create_table(&self.companion, &spec).await
            }
        };
        let table = match outcome {
            Err(error) if error.is_precondition_failed() || error.is_duplicate() => {
                // It may have been this very request, whose reply was lost.
                let found = Some(client.get_table(&self.companion).await?);
                found.filter(|table| table.description == spec.description).ok_or_else(|| {
                    let message = format!("another run of this copy has moved the cursor in {}", self.companion);
                    Error::new(ErrorKind::Transient, message).remedy("let it finish, and run the command again")
                })?
            }
            outcome => outcome?,
        };
        self.seen = Some(keep_for_good(client, table).await?);
        let before = std::mem::replace(&mut self.stored, stored);
        for state in before.states().filter(|state| self.stored.states().all(|kept| kept != *state)) {
            if let State::Table(table) = state {
                // One that stays behind costs a few bytes.
                client.delete_table(&self.companion.dataset_ref().table(table)).await.ok();
            }
        }
        Ok(())
    }

    /// Puts a state where a description can hold it or name it.
    async fn keep(&self, target: &Target, state: &str, room: usize) -> Result<State> {
        if json!(state).to_string().len() <= room {
            return Ok(State::Text(state.into()));
        }
        let (client, name) = (&self.context.client, format!("{}_{}", self.companion.table, &ids::random()[..16]));
        let table = self.companion.dataset_ref().table(&name);
        let chars: Vec<char> = state.chars().collect();
        let line = |(part, text)| format!("{}\n", json!({"part": part, "text": String::from_iter(text)}));
        let lines: String = chars.chunks(PART_CHARS).enumerate().map(line).collect();
        let mut destination = Destination::new(table.clone(), WriteDisposition::WriteEmpty);
        destination.create = CreateDisposition::CreateIfNeeded;
        let schema = Schema::new(vec![Field::new("part", Type::Int64), Field::new("text", Type::STRING)]);
        let load = LoadJob::new(destination, FileFormat::NewlineDelimitedJson, schema).into();
        let job = JobRef::fresh(self.context.job_project(&table.project), target.location.as_deref());
        let mut upload = client.upload_job(&job, &load, self.context.budget.for_destination());
        upload.push(lines.into()).await?;
        client.wait_job(upload.finish().await?.job).await?;
        keep_for_good(client, client.get_table(&table).await?).await?;
        Ok(State::Table(name))
    }

    async fn read_parts(&self, name: &str) -> Result<String> {
        let (table, mut parts) = (self.companion.dataset_ref().table(name), Vec::new());
        let damaged = || Error::failed(format!("{table} does not hold a cursor"));
        loop {
            let page = self.context.client.row_page(RowSource::Table(&table), parts.len() as u64, 1000).await?;
            let page: Value = serde_json::from_slice(&page).map_err(|_| damaged())?;
            let Some(rows) = page["rows"].as_array().filter(|rows| !rows.is_empty()) else { break };
            for row in rows {
                let cell = |at: usize| row["f"][at]["v"].as_str().ok_or_else(damaged);
                parts.push((cell(0)?.parse::<u64>().map_err(|_| damaged())?, cell(1)?.to_owned()));
            }
        }
        parts.sort();
        Ok(parts.into_iter().map(|(_, text)| text).collect())
    }
}

impl Stored {
    fn states(&self) -> impl Iterator<Item = &State> {
        self.state.iter().chain(self.intent.as_ref().map(|intent| &intent.state))
    }
}

/// Looks again, because the job of an intent may have created the table just now.
async fn is_missing(client: &Client, target: &Target) -> Result<bool> {
    Ok(client.find_table(&target.table).await?.is_none())
}

/// Removes the expiry that a dataset gives its new tables.
async fn keep_for_good(client: &Client, table: Table) -> Result<Table> {
    if table.expiration_time.is_none() {
        return Ok(table);
    }
    let spec = TableSpec { never_expire: true, ..TableSpec::default() };
    let patched = client.patch_table(&table.reference, &spec, None).await?;
    // If another run has written meanwhile, the old etag makes this one's next write fail, as it must.
    Ok(if patched.description == table.description { patched } else { table })
}

fn parse(description: &str) -> Result<Stored> {
    let stored = serde_json::from_str::<Stored>(description).ok();
    stored.filter(|stored| stored.bqferry_cursor == VERSION).ok_or_else(|| {
        Error::invalid("its description is not a cursor that this version of bqferry wrote")
            .remedy("restore the description, or delete the table to copy everything again")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_cursor_keeps_opening() {
        let stored = parse(include_str!("cursor-v1.json")).unwrap();
        assert_eq!(stored.state, Some(State::Text(r#"{"at":10}"#.into())));
        let intent = stored.intent.unwrap();
        assert_eq!(intent.claim.series.next_job().to_string(), "p:US.bqferry_0123456789abcdef0123456789abcdef_0");
        assert!(parse("The owner's notes").is_err());
    }

    #[test]
    fn fuzz_descriptions() {
        bqferry_model::fuzz::text(3000, &[include_str!("cursor-v1.json")], |text| parse(text).is_ok());
    }
}
