//! Copies that would get in each other's way. Several may add to one table, and nothing else can be shared.

use std::collections::HashMap;

use bqferry_engine::{
    Place,
    copy::{CopyJob, CopySource},
    write::WriteMode,
};
use bqferry_model::Error;

use crate::expand::Task;

/// What two copies would do, and the remedy.
type Clash = (String, &'static str);

/// At most one for each entry of the file.
pub fn find(tasks: &[Task]) -> Vec<Error> {
    let overwrites_a_folder = |task: &&Task| mode(task) == WriteMode::Overwrite && task.job.destination.is_folder();
    let emptied: HashMap<_, _> =
        tasks.iter().filter(overwrites_a_folder).map(|task| (name(&task.job.destination), task)).collect();
    let (mut users, mut mistakes) = (HashMap::<String, Vec<&Task>>::new(), Vec::<Error>::new());
    for task in tasks {
        let destination = name(&task.job.destination);
        let mut found = destination.match_indices('/').find_map(|(end, _)| {
            let (folder, other) = emptied.get_key_value(&destination[..end])?;
            Some((*other, (format!("both write in {folder}, and one overwrites it"), "use folders side by side")))
        });
        for place in uses(&task.job) {
            let others = users.entry(place.clone()).or_default();
            found = found.or_else(|| others.iter().find_map(|&other| Some((other, clash(&place, task, other)?))));
            others.push(task);
        }
        if let Some((other, (cause, remedy))) = found
            && mistakes.last().is_none_or(|last| !last.message.starts_with(&format!("{}: ", task.at)))
        {
            let other_at = if other.at == task.at { String::new() } else { format!(" (at {})", other.at) };
            let message = format!("{}: {} and {}{other_at} {cause}", task.at, task.name, other.name);
            mistakes.push(Error::invalid(message).remedy(remedy));
        }
    }
    mistakes
}

fn mode(task: &Task) -> WriteMode {
    task.job.options.write.mode
}

fn name(place: &Place) -> String {
    place.absolute().to_string().trim_end_matches('/').into()
}

/// The copy's own key, and the places that it writes or uses up.
fn uses(job: &CopyJob) -> Vec<String> {
    let CopyJob { destination, options, source } = job;
    let records = [options.state.clone(), options.rejects.rejects.as_ref().map(|path| path.to_string_lossy().into())];
    let records = records.into_iter().flatten().filter_map(|path| path.parse().ok());
    let places = records.filter(|place: &Place| !place.is_stream()).chain([destination.clone()]);
    let stdin = matches!(source, CopySource::Places(places) if places.contains(&Place::Pipe)).then(|| "stdin".into());
    [job.key()].into_iter().chain(places.map(|place| name(&place))).chain(stdin).collect()
}

fn clash(place: &str, task: &Task, other: &Task) -> Option<Clash> {
    let either = |wanted| mode(task) == wanted || mode(other) == wanted;
    let run_id = &task.job.options.run_id;
    Some(if !place.starts_with("bq://") {
        match place == task.job.key() {
            true => ("are the same copy".into(), "keep one"),
            false => (format!("both use {place}"), "give each its own; {table} or {name} in the path does that"),
        }
    } else if task.into_dataset && other.into_dataset {
        (format!("would both become {place}"), "name the table in full, as in bq://project/dataset/{dataset}_{table}")
    } else if either(WriteMode::Overwrite) {
        (format!("both write {place}, and one overwrites it"), "append, or put {table} or {name} into the destination")
    } else if either(WriteMode::ReplacePartitions) && !(ends_before(task, other) || ends_before(other, task)) {
        let remedy = "give them `from` and `until` that do not overlap, or make one copy of a query with UNION ALL";
        (format!("both write {place}, and one could replace the other's partitions"), remedy)
    } else if run_id.is_some() && *run_id == other.job.options.run_id {
        (format!("would be taken for one run into {place}"), "give each a `run-id` of its own")
    } else {
        return None;
    })
}

fn ends_before(first: &Task, second: &Task) -> bool {
    let bounds = |task: &Task| task.job.options.source.read.rows.window.bounds().unwrap_or_default();
    bounds(first)[1].zip(bounds(second)[0]).is_some_and(|(until, from)| until <= from)
}
