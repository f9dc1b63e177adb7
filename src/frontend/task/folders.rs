//! What has become of the recent work, folder by folder.
//!
//! The spool says which calculations are recent, and their folders say how they stand now. Neither
//! older jobs nor a folder's other calculations are read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::Result;
use jiff::Timestamp;

use super::scan::scan_outputs;
use super::status::{InputStatus, Inquiry, Status, assess};
use super::{Input, SearchPath};
use crate::calculation::relocate;
use crate::chem::judge::Depth;
use crate::chem::output::Cause;
use crate::job::{JobId, Outcome, Reason, State, StoredSpec, TaskInfo};
use crate::queue::{JobFilter, Scope};
use crate::spool::{Entry, Job, Spool};

/// How much of the history is listed first. It is doubled until it reaches back far enough.
const FIRST_HISTORY_JOBS: usize = 256;

/// The jobs that share a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    /// Where the folder is now, or where it was.
    pub folder: PathBuf,
    /// It is not found, so the counts only say how its jobs ended.
    pub is_gone: bool,
    /// `None` for jobs that are no tasks.
    pub type_name: Option<String>,
}

/// How many of a group's calculations stand how.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub done: usize,
    pub running: usize,
    pub waiting: usize,
    pub stale: usize,
    /// By cause, or by status where no cause is known.
    pub bad: BTreeMap<&'static str, usize>,
}

/// The recent work.
#[derive(Default)]
pub struct Overview {
    pub groups: BTreeMap<Group, Counts>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
enum Standing {
    Done,
    Running,
    Waiting,
    Stale,
    Bad(&'static str),
}

/// What counts of a job.
struct Work {
    stored: StoredSpec,
    /// By the job alone.
    standing: Standing,
    /// `None` while it is unfinished.
    outcome: Option<Outcome>,
    ended_at: Option<Timestamp>,
}

/// Sums up the user's unfinished jobs, and those that have ended after `since`.
pub fn overview(spool: &Spool, search: &SearchPath, since: Timestamp) -> Result<Overview> {
    let mut overview = Overview::default();
    let mut groups: BTreeMap<Group, Vec<Work>> = BTreeMap::new();
    let mut places = HashMap::new();
    for work in recent_work(spool, since, &mut overview.warnings)? {
        let spec = &work.stored.spec;
        let task = spec.task.as_ref();
        let identity = task.and_then(|task| task.folder.as_ref());
        let key = (
            spec.workdir.to_path_buf(),
            identity.map(|id| (id.id, id.inode)),
        );
        let (folder, is_gone) = places.entry(key).or_insert_with(|| place(spool, &work));
        let group = Group {
            folder: folder.clone(),
            is_gone: *is_gone,
            type_name: None,
        };
        groups.entry(group).or_default().push(work);
    }
    for (group, mut works) in groups {
        drop_repeated(&mut works);
        if !group.is_gone
            && let Err(error) = bring_up_to_date(&mut works, &group.folder, search)
        {
            let folder = group.folder.display();
            (overview.warnings).push(format!("{folder} is counted by its jobs alone: {error:#}"));
        }
        for work in works {
            let group = Group {
                type_name: work.stored.spec.task.map(|task| task.type_name),
                ..group.clone()
            };
            overview.groups.entry(group).or_default().add(work.standing);
        }
    }
    Ok(overview)
}

/// The unfinished jobs, and then the finished ones from the newest on.
fn recent_work(spool: &Spool, since: Timestamp, warnings: &mut Vec<String>) -> Result<Vec<Work>> {
    let members = slice::from_ref(spool);
    let since = u64::try_from(since.as_microsecond()).unwrap_or_default();
    let is_recent = |entry: &Entry| entry.end_order() >= since;
    let read = |scope| -> Result<Vec<Option<Result<Work, JobId>>>> {
        let digest = |_, job: Job| is_recent(&job.entry).then(|| Work::of(job));
        JobFilter::default()
            .map_jobs(members, scope, digest)?
            .collect()
    };
    // A job that ends meanwhile is then in the history.
    let mut jobs = read(Scope::Unfinished)?;
    let mut limit = FIRST_HISTORY_JOBS;
    while spool
        .history(Some(limit))?
        .get(limit - 1)
        .is_some_and(is_recent)
    {
        limit *= 2;
    }
    jobs.extend(read(Scope::History { limit: Some(limit) })?);

    let mut seen = HashSet::new();
    let mut works = Vec::new();
    for job in jobs.into_iter().flatten() {
        match job {
            Ok(work) if seen.insert(work.stored.id) => works.push(work),
            Ok(_) => {}
            Err(id) => warnings.push(format!("job {id} is damaged, and is not counted")),
        }
    }
    Ok(works)
}

/// Where a job's folder is now, and whether it is gone.
fn place(spool: &Spool, work: &Work) -> (PathBuf, bool) {
    let mut spec = work.stored.spec.clone();
    let key = spec.task.as_ref().map(TaskInfo::key);
    let seen_at = || {
        let noted = key.map(|key| spool.noted_folders(key)).unwrap_or_default();
        noted.into_iter().chain(std::env::current_dir()).collect()
    };
    let is_found = relocate(work.stored.id, &mut spec, seen_at) && spec.workdir.is_dir();
    (spec.workdir.to_path_buf(), !is_found)
}

/// Leaves the newest job of each calculation. Any other job that went wrong is dropped if the same
/// script was submitted again after its end.
fn drop_repeated(works: &mut Vec<Work>) {
    let script = |stored: &StoredSpec| {
        let index = stored.spec.element.map(|element| element.index);
        let digests = (stored.script_digest, stored.launch_digest);
        (stored.spec.name.clone(), digests, index)
    };
    let mut last_submits = HashMap::new();
    for Work { stored, .. } in works.iter().filter(|work| work.output().is_none()) {
        let last = last_submits.entry(script(stored)).or_insert(Timestamp::MIN);
        *last = stored.submitted_at.max(*last);
    }
    let mut outputs = HashSet::new();
    works.retain(|work| match (work.output(), work.standing, work.ended_at) {
        (Some(output), ..) => outputs.insert(output.to_owned()),
        (None, Standing::Bad(_), Some(end)) => last_submits[&script(&work.stored)] <= end,
        (None, ..) => true,
    });
}

/// Gives the finished tasks of one folder the status that they have now.
fn bring_up_to_date(works: &mut [Work], folder: &Path, search: &SearchPath) -> Result<()> {
    let finished = works.iter().filter(|work| work.outcome.is_some());
    let outputs: Vec<&Path> = finished.filter_map(Work::output).collect();
    let inputs = scan_outputs(search, folder, &outputs)?;
    let look = |inputs: &[Input], depth| -> Result<Vec<(PathBuf, InputStatus)>> {
        let inquiry = Inquiry {
            depth,
            extra_args: None,
        };
        let names = inputs.iter().map(|input| input.output_name().to_owned());
        Ok(names.zip(assess(inputs, None, inquiry)?).collect())
    };
    let mut statuses: HashMap<_, _> = look(&inputs, Depth::End)?.into_iter().collect();
    // A cause needs the whole output, and so does one that has replaced the recorded run's.
    let is_unsure = |input: &Input| {
        let status = statuses.get(input.output_name());
        status.is_some_and(|status| status.status.is_bad() || status.job.is_none())
    };
    let unsure: Vec<Input> = inputs.into_iter().filter(is_unsure).collect();
    statuses.extend(look(&unsure, Depth::Whole)?);

    for work in works.iter_mut().filter(|work| work.outcome.is_some()) {
        if let Some(output) = work.output() {
            let is_there = || folder.join(output).exists();
            work.standing = match statuses.get(output) {
                Some(status) => work.standing_by(status),
                None if work.outcome == Some(Outcome::Done) && !is_there() => MISSING,
                None => work.standing,
            };
        }
    }
    Ok(())
}

/// The standing of a task that was done, and whose output has been deleted since.
const MISSING: Standing = Standing::Bad("missing");

impl Work {
    /// The error is the id of a job whose specification is damaged.
    fn of(job: Job) -> Result<Self, JobId> {
        let outcome = job.outcome();
        let standing = match (job.state(), &outcome) {
            (State::Done, _) => Standing::Done,
            (State::Running, _) => Standing::Running,
            (State::Queued | State::Held, _) => Standing::Waiting,
            (_, Some(Outcome::Failed(failure))) => Standing::Bad(match failure.reason {
                Reason::Timeout => Cause::Time.name(),
                Reason::OutOfMemory => Cause::Memory.name(),
                Reason::Unconverged => Status::Unconverged.name(),
                _ => Status::Failed.name(),
            }),
            (state, _) => Standing::Bad(state.name()),
        };
        Ok(Self {
            ended_at: job.ending().map(|ending| ending.finished_at),
            stored: job.stored.map_err(|_| job.entry.id())?,
            standing,
            outcome,
        })
    }

    /// The name of a task's output in its folder.
    fn output(&self) -> Option<&Path> {
        let task = self.stored.spec.task.as_ref()?;
        task.output.file_name().map(Path::new)
    }

    /// How a finished task stands, given the status of its calculation.
    fn standing_by(&self, status: &InputStatus) -> Standing {
        let is_cancelled =
            self.outcome == Some(Outcome::Cancelled) && status.job == Some(self.stored.id);
        match (status.status, status.facts.cause) {
            (Status::Done, _) => Standing::Done,
            (Status::Stale, _) => Standing::Stale,
            (Status::Running, _) => Standing::Running,
            (Status::Queued, _) => Standing::Waiting,
            (Status::New, _) if self.outcome == Some(Outcome::Done) => MISSING,
            (Status::New, _) => self.standing,
            _ if is_cancelled => self.standing,
            (bad, cause) => Standing::Bad(cause.map_or(bad.name(), Cause::name)),
        }
    }
}

impl Counts {
    fn add(&mut self, standing: Standing) {
        let count = match standing {
            Standing::Done => &mut self.done,
            Standing::Running => &mut self.running,
            Standing::Waiting => &mut self.waiting,
            Standing::Stale => &mut self.stale,
            Standing::Bad(cause) => self.bad.entry(cause).or_default(),
        };
        *count += 1;
    }
}
