//! What `btrun task` does with each input: submit it, skip it or reject it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::cli::enqueue::{conclude, pin_if_local};
use crate::cli::output::{Output, despite_closed_pipe, report};
use crate::cli::table::Table;
use crate::job::units::counted;
use crate::job::{JobId, Launch, NewJob, Spec, TextPath};
use crate::spool::{Admission, Batch, Spool};
use crate::task::{self, Input, Prepared, Request, TaskType};
use crate::worker::fit::Offers;

#[derive(Clone, Debug, PartialEq)]
enum Action {
    /// With the job's id once it is accepted.
    Submit(Option<JobId>),
    SkipExisting,
    SkipUnfinished(JobId),
    Reject(String),
}

struct Item {
    input: Input,
    prepared: Prepared,
    action: Action,
}

pub struct Plan {
    items: Vec<Item>,
    force: bool,
}

/// One line of `--json`. Users' scripts rely on these names.
#[derive(Serialize)]
struct Line {
    input: String,
    action: &'static str,
    reason: Option<String>,
    id: Option<JobId>,
    cores: u32,
    memory_mb: Option<u64>,
    request_cores: Option<u32>,
    request_memory_mb: Option<u64>,
    backend: &'static str,
    queue: Option<String>,
    script: Option<String>,
}

impl Plan {
    pub fn new(
        task_type: &TaskType,
        request: &Request,
        inputs: Vec<Input>,
        force: bool,
        spool: Option<&Spool>,
        offers: &Offers,
    ) -> Result<Self> {
        // Outputs first, jobs second: an output that exists then is either finished or has its job found.
        let has_output: Vec<bool> = inputs.iter().map(Input::has_output).collect();
        let outputs = inputs.iter().map(|input| input.output.as_path());
        let unfinished = spool.map_or_else(|| Ok(vec![None; inputs.len()]), |spool| spool.unfinished_for(outputs))?;
        let mut first_with_output: HashMap<&Path, &Input> = HashMap::new();
        let mut decided = Vec::new();
        for ((input, has_output), unfinished) in inputs.iter().zip(has_output).zip(unfinished) {
            let mut prepared = task::prepare(task_type, request, input);
            if let (Some(spool), Ok(job)) = (spool, &mut prepared.job) {
                pin_if_local(spool, &mut job.spec);
            }
            let first = first_with_output.entry(&input.output).or_insert(input);
            let action = match (&prepared.job, unfinished) {
                _ if first.path != input.path => {
                    Action::Reject(format!("it has the same output as {}", TextPath::escaped(&first.shown)))
                }
                (_, Some(entry)) => Action::SkipUnfinished(entry.id()),
                _ if has_output && !force && input.path != input.output => Action::SkipExisting,
                (Err(why), _) => Action::Reject(why.clone()),
                (Ok(job), _) => offers.objection(&job.spec).map_or(Action::Submit(None), |objection| {
                    Action::Reject(format!("{objection}: lower -n or -m, or raise -c or --total-memory"))
                }),
            };
            decided.push((prepared, action));
        }
        let items = inputs.into_iter().zip(decided).map(|(input, (prepared, action))| Item { input, prepared, action });
        Ok(Self { items: items.collect(), force })
    }

    pub fn has_work(&self) -> bool {
        self.items.iter().any(|item| matches!(item.action, Action::Submit(_) | Action::SkipUnfinished(_)))
    }

    pub fn has_rejects(&self) -> bool {
        self.items.iter().any(|item| matches!(item.action, Action::Reject(_)))
    }

    /// The specifications of the jobs that are to run.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        let running = self.items.iter().filter(|item| item.id().is_some());
        running.filter_map(|item| Some(&item.prepared.job.as_ref().ok()?.spec))
    }

    /// The new jobs and the unfinished earlier ones, each with the name of its input.
    pub fn awaited(&self) -> Vec<(JobId, String)> {
        self.items.iter().filter_map(|item| Some((item.id()?, TextPath::escaped(&item.input.shown)))).collect()
    }

    /// After an error, the inputs that were not accepted count as rejected.
    pub fn submit(&mut self, spool: &Spool, launch: &Launch) -> Result<()> {
        let mut batch = spool.batch(launch);
        let mut chosen: Vec<&mut Item> =
            self.items.iter_mut().filter(|item| item.action == Action::Submit(None)).collect();
        let mut accepted = 0;
        let submitted = chosen.chunks_mut(Batch::CHUNK).try_for_each(|chunk| {
            let mut jobs: Vec<NewJob> =
                chunk.iter().filter_map(|item| item.prepared.job.as_ref().ok().cloned()).collect();
            jobs.iter_mut().for_each(|job| pin_if_local(spool, &mut job.spec));
            // Another scan may have run the input to its end since this one looked.
            let still_wanted =
                |job: &NewJob| self.force || !job.spec.task.as_ref().is_some_and(|task| exists_now(&task.output));
            let (admissions, result) = batch.submit(&jobs, &still_wanted);
            for (item, admission) in chunk.iter_mut().zip(&admissions) {
                accepted += usize::from(matches!(admission, Admission::Accepted(_)));
                item.action = match admission {
                    Admission::Accepted(id) => Action::Submit(Some(*id)),
                    Admission::Duplicate(id) => Action::SkipUnfinished(*id),
                    Admission::Unwanted => Action::SkipExisting,
                    Admission::Unconfirmed(_) | Admission::Refused => continue,
                };
            }
            conclude(&admissions, accepted, result)
        });
        for item in chosen.into_iter().filter(|item| item.action == Action::Submit(None)) {
            item.action = Action::Reject("the spool did not accept it".into());
        }
        submitted
    }

    pub fn print(&self, json: bool, dry_run: bool) -> Result<()> {
        let mut out = Output::new();
        let printed = if json {
            self.items.iter().try_for_each(|item| out.json(&item.line()))
        } else if dry_run {
            self.table().print(&mut out)
        } else {
            Ok(())
        };
        despite_closed_pipe(printed.and_then(|()| out.flush()))?;
        for item in self.items.iter().filter(|item| !dry_run && matches!(item.action, Action::Reject(_))) {
            report(format_args!(
                "rejected {}: {}",
                TextPath::escaped(&item.input.shown),
                item.reason().unwrap_or_default()
            ));
        }
        report(self.summary(dry_run));
        Ok(())
    }

    fn table(&self) -> Table {
        let mut table = Table::default();
        table.push(["ACTION", "INPUT", "DETAIL"]);
        for item in &self.items {
            let needs = || item.prepared.job.as_ref().map(|job| job.spec.needs.to_string()).unwrap_or_default();
            table.push([item.verb().into(), TextPath::escaped(&item.input.shown), item.reason().unwrap_or_else(needs)]);
        }
        table
    }

    fn summary(&self, dry_run: bool) -> String {
        let count = |is: fn(&Action) -> bool| self.items.iter().filter(|item| is(&item.action)).count();
        let submitted = count(|action| matches!(action, Action::Submit(_)));
        let others = [
            (count(|action| *action == Action::SkipExisting), "skipped (output exists)"),
            (count(|action| matches!(action, Action::SkipUnfinished(_))), "already queued or running"),
            (count(|action| matches!(action, Action::Reject(_))), "rejected"),
        ];
        let rest: String =
            others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect();
        format!(
            "{}: {submitted} {}{rest}",
            counted(self.items.len(), "input"),
            if dry_run { "to submit" } else { "submitted" }
        )
    }
}

/// Opening the folder drops an NFS client's cached belief that the file is absent.
fn exists_now(path: &Path) -> bool {
    let _ = path.parent().map(std::fs::File::open);
    path.exists()
}

impl Item {
    fn id(&self) -> Option<JobId> {
        match self.action {
            Action::Submit(id) => id,
            Action::SkipUnfinished(id) => Some(id),
            _ => None,
        }
    }

    fn verb(&self) -> &'static str {
        match self.action {
            Action::Submit(_) => "submit",
            Action::SkipExisting | Action::SkipUnfinished(_) => "skip",
            Action::Reject(_) => "reject",
        }
    }

    fn reason(&self) -> Option<String> {
        match &self.action {
            Action::Submit(_) => None,
            Action::SkipExisting => Some(format!("{} exists", TextPath::escaped(self.input.output.file_name()?))),
            Action::SkipUnfinished(id) => Some(format!("it has the unfinished job {id}")),
            Action::Reject(why) => Some(why.clone()),
        }
    }

    fn line(&self) -> Line {
        let job = self.prepared.job.as_ref().ok();
        Line {
            input: TextPath::escaped(&self.input.shown),
            action: self.verb(),
            reason: self.reason(),
            id: self.id(),
            cores: self.prepared.cores,
            memory_mb: self.prepared.memory_mb,
            request_cores: job.map(|job| job.spec.needs.cores),
            request_memory_mb: job.map(|job| job.spec.needs.memory_mb).filter(|mib| *mib > 0),
            backend: "local",
            queue: None,
            script: job
                .filter(|_| self.verb() == "submit")
                .map(|job| String::from_utf8_lossy(&job.script).into_owned()),
        }
    }
}
