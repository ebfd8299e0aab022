//! Refuses options that contradict each other or would lose rows, before anything is read or written.

use bqferry_formats::{
    Format,
    columns::{Columns, Mask, Rule},
};
use bqferry_model::{Error, Result, Type};

use super::{CopyJob, CopyOptions, CopySource, to_files};
use crate::{Context, Place, Source, pool, write::WriteMode};

fn refuse(cause: impl std::fmt::Display, remedy: &str) -> Result<()> {
    Err(Error::invalid(cause).remedy(remedy))
}

impl CopyJob {
    /// Needs no network.
    pub fn check(&self) -> Result<()> {
        if !matches!(self.destination, Place::Table(_)) && self.destination.to_string().contains('*') {
            return refuse(format!("{} is a pattern", self.destination), "name a file, or a folder that ends with /");
        }
        if !matches!(self.destination, Place::Table(_)) {
            to_files::check(self)?;
        }
        let CopyOptions { source, increment, follow, .. } = &self.options;
        source.read.rows.window.bounds()?;
        match increment.is_on() {
            true => self.check_increment(),
            false if *follow || increment.from_now || increment.lookback.is_some() => {
                refuse("nothing tells which rows are new", "add --cursor COLUMN")
            }
            false => Ok(()),
        }
    }

    fn check_increment(&self) -> Result<()> {
        let CopyOptions { source, increment, follow, state, write, .. } = &self.options;
        let from_table = matches!(&self.source, CopySource::Places(places) if matches!(places[..], [Place::Table(_)]));
        let (select, is_pipe) = (&source.read.rows.select, self.destination.is_stream());
        let is_unselected =
            |cursor: &String| !select.is_empty() && !select.iter().any(|name| name.eq_ignore_ascii_case(cursor));
        if !from_table {
            refuse(
                "--cursor and --changes need one table or view as the source",
                "leave them out; a kind is written --changes=appends",
            )
        } else if source.read.rows.limit.is_some() {
            refuse("with --limit the position would move past rows that were never read", "leave out --limit")
        } else if write.mode == WriteMode::ReplacePartitions || (self.refreshes() && *follow) {
            refuse("this --mode would replace the earlier rows with only the new ones", "use append or upsert")
        } else if self.refreshes() && increment.from_now {
            refuse("an overwrite with --from-now would leave no rows", "use append or upsert")
        } else if write.mode == WriteMode::Upsert && increment.cursor.as_ref().is_some_and(is_unselected) {
            refuse("an upsert needs the cursor to tell which row of a key is the newest", "add it to --select")
        } else if !self.keeps_rows() && state.is_none() {
            refuse("a file or a pipe has no place for the position", "add --state FILE, or copy into a folder")
        } else if *follow
            && !self.keeps_rows()
            && !(is_pipe && self.destination.kind(source.format)?.format == Format::Jsonl)
        {
            refuse("--follow cannot add to one file", "copy into a folder or a table, or as JSONL into a pipe")
        } else {
            Ok(())
        }
    }

    /// An upsert tells rows apart by their key, and finds the newest by the cursor.
    pub(super) fn check_masks(&self, key: &[String]) -> Result<()> {
        let CopyOptions { columns, increment, .. } = &self.options;
        let mask = |column: &str| Rule::find(&columns.mask, column);
        let is_text =
            |column: &str| Rule::find(&columns.cast, column).is_some_and(|to| matches!(to.ty, Type::String(_)));
        let cursor = increment.cursor.as_ref().filter(|_| !key.is_empty());
        if let Some(name) = key.iter().find(|name| mask(&columns.old_name(name)).is_some_and(|how| *how != Mask::Hash))
        {
            refuse(format!("this mask would give different rows the same key `{name}`"), "mask it by hash")
        } else if let Some(name) = cursor.filter(|name| mask(name).is_some() || is_text(name)) {
            let cause = format!("an upsert needs the order of the cursor `{name}` to find the newest row of a key");
            refuse(cause, "neither mask it nor cast it to STRING")
        } else {
            Ok(())
        }
    }

    pub(super) async fn check_source(&self, context: &Context, source: &Source) -> Result<()> {
        let rejects = self.options.rejects.rejects.as_ref().map(|path| path.to_string_lossy().parse()).transpose()?;
        if rejects.as_ref().is_some_and(|place| !matches!(place, Place::Path(_))) {
            return refuse("--rejects takes a local file", "name one; /dev/stderr works too");
        }
        let state: Option<Place> = self.options.state.as_ref().map(|state| state.parse()).transpose()?;
        let mut taken = vec![self.destination.absolute()];
        if let Source::Files(inputs) = source {
            taken.extend(inputs.places());
        }
        for record in rejects.iter().chain(&state).filter(|place| !place.is_stream()).map(Place::absolute) {
            if taken.contains(&record) {
                return refuse(format!("{record} is named twice"), "give --rejects and --state files of their own");
            }
            taken.push(record);
        }
        if let (Source::BigQuery(plan), Some(cursor)) = (source, &self.options.increment.cursor) {
            plan.cursor_field(cursor)?;
        }
        match source {
            Source::BigQuery(plan) if !self.destination.is_stream() && !plan.has_result(context).await? => {
                refuse(format!("the statement gives no rows for {}", self.destination), "leave out the destination")
            }
            // Before the read is billed.
            Source::BigQuery(plan) if !self.options.columns.is_empty() => match plan.columns(context).await? {
                untold if untold.fields.is_empty() => Ok(()),
                schema => Columns::new(&self.options.columns, &schema).map(drop),
            },
            Source::Files(inputs) if self.options.write.mode == WriteMode::Upsert => {
                let (inputs, options, runtime) =
                    (inputs.clone(), self.options.source.clone(), tokio::runtime::Handle::current());
                match pool::blocking(move || inputs.lacking_column(&options, &runtime)).await {
                    Some((file, column)) => refuse(
                        format!(
                            "{file} lacks the column `{column}` of the other files, so its keys would lose their values"
                        ),
                        "upsert the files one at a time, or choose their common columns with --select",
                    ),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}
