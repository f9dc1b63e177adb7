//! How far each input has got, from its output, its run record and its unfinished job.

mod case;
mod live;
mod unrecorded;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use case::{Case, Unfinished};
pub use live::add_remote_progress;

use super::Input;
use super::reading::Facts;
use crate::calculation::{Origin, Repairs, SchedulerJob, StoredRecord};
use crate::chem::judge::Depth;
use crate::job::{Digest, FileStamp, JobId, output_key};
use crate::os::{files, parallel};
use crate::spool::{Entry, Spool};

/// The word for how far an input has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Status {
    #[default]
    New,
    Queued,
    Running,
    Done,
    Stale,
    Failed,
    Unconverged,
    Truncated,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Done => "done",
            Self::Stale => "stale",
            Self::Failed => "failed",
            Self::Unconverged => "unconverged",
            Self::Truncated => "truncated",
        }
    }

    /// Whether a run has ended short of its goal.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Unconverged | Self::Truncated)
    }
}

/// An input's status, with what is known beside it.
#[derive(Clone, Debug, Default)]
pub struct InputStatus {
    pub status: Status,
    /// The line that tells what went wrong, or what has changed.
    pub message: Option<String>,
    /// Its unfinished job, or the one that left this output.
    pub job: Option<JobId>,
    /// That job is unfinished, and in the spool that was asked.
    pub is_in_queue: bool,
    pub run_time: Option<Duration>,
    /// What its job's scheduler says.
    pub at_scheduler: Option<SchedulerJob>,
    /// The file under the output's own name, if there is one.
    pub output: Option<FileStamp>,
    /// The output, under whatever name it is kept.
    pub output_path: Option<PathBuf>,
    /// What that says. A quick look leaves it empty.
    pub facts: Facts,
    /// A copy of what its job has written so far on a host that shares no files.
    pub live_output: Option<PathBuf>,
    /// The program that has written it, where that is not the type's and no record tells why.
    pub other_program: Option<&'static str>,
    /// The arguments of that job.
    pub arguments: Option<String>,
    /// How the input that it ran differs from the user's.
    pub repairs: Vec<String>,
    /// The same, as a unified diff.
    pub repair_diff: Option<String>,
    /// One of those remedies may have led to another state or minimum.
    pub may_change_state: bool,
    /// Why `--continue` has left it as it is.
    pub unrepaired: Option<String>,
    /// Its last run ended badly, and something has been changed since.
    pub is_corrected: bool,
    /// Its output's name is taken by another input's result or job.
    pub is_taken: bool,
    /// The record of its output, unless that is another input's.
    pub record: Option<Arc<StoredRecord>>,
    /// What a stage has made the input of that job from.
    pub origin: Option<Origin>,
    /// What is wrong with that record.
    pub damage: Option<String>,
}

impl InputStatus {
    /// Whether it is done, with more imaginary modes than it was meant to have.
    pub fn is_at_saddle(&self) -> bool {
        let wanted = self.facts.wanted_imaginary;
        self.status == Status::Done && self.facts.imaginary.is_some_and(|count| count > wanted)
    }

    /// Whether the output of `input` is no longer the file that this status is about.
    pub fn has_other_output(&self, input: &Input) -> bool {
        output_stamp(input) != self.output
    }

    fn note_repairs(&mut self, repairs: &Repairs) {
        self.repairs = repairs.words();
        self.repair_diff = Some(repairs.difference.clone()).filter(|diff| !diff.is_empty());
        self.may_change_state = repairs.may_change_state();
    }
}

/// What a command brings to the question.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub depth: Depth,
    /// The arguments that it states. A result made with others is stale.
    pub extra_args: Option<&'a Path>,
}

/// Tells unfinished jobs where their folder is, if that is not where it got its id.
pub fn note_folders(inputs: &[Input], spool: &Spool) -> Result<()> {
    let has_moved = |input: &&Input| {
        let first_path = Digest::of(input.home().as_os_str().as_encoded_bytes());
        (input.folder.home.identity()).is_some_and(|folder| folder.id != first_path)
    };
    let mut moved = inputs.iter().filter(has_moved).peekable();
    if moved.peek().is_none() {
        return Ok(());
    }
    let taken = spool.taken_keys()?;
    for input in moved {
        let key = output_key(input.folder.home.identity(), &input.output);
        if taken.contains(&key) {
            spool.note_folder(key, input.home());
        }
    }
    Ok(())
}

/// Finds each input's status. It reads finished jobs only for outputs that have no run record.
pub fn assess(
    inputs: &[Input],
    spool: Option<&Spool>,
    inquiry: Inquiry,
) -> Result<Vec<InputStatus>> {
    let mut statuses = assess_alone(inputs, spool, inquiry)?;
    super::stage::weigh(inputs, &mut statuses, spool);
    Ok(statuses)
}

/// Like [`assess`], whatever has become of the parents of a stage's children.
pub(super) fn assess_alone(
    inputs: &[Input],
    spool: Option<&Spool>,
    inquiry: Inquiry,
) -> Result<Vec<InputStatus>> {
    let mut statuses = look(&Vec::from_iter(inputs), spool, inquiry)?;
    let moved = moved_on(inputs, &statuses);
    if !moved.is_empty() {
        let again = Vec::from_iter(moved.iter().map(|at| &inputs[*at]));
        for (at, status) in moved.iter().zip(look(&again, spool, inquiry)?) {
            statuses[*at] = status;
        }
    }
    if let Some(spool) = spool {
        unrecorded::weigh_failures(inputs, &mut statuses, spool, inquiry)?;
    }
    Ok(statuses)
}

/// The places of the inputs whose outputs have changed during a [`look`] that found no job for them.
/// A job has started or ended meanwhile, so the parts of that look do not fit together.
fn moved_on(inputs: &[Input], statuses: &[InputStatus]) -> Vec<usize> {
    let folders: HashSet<&Path> = inputs.iter().map(Input::home).collect();
    folders.into_iter().for_each(files::refresh_folder);
    let seen = Vec::from_iter(inputs.iter().zip(statuses).enumerate());
    let moved = parallel::map(&seen, |(at, (input, status))| {
        (!status.is_in_queue && status.has_other_output(input)).then_some(*at)
    });
    moved.into_iter().flatten().collect()
}

/// One look at the outputs, the unfinished jobs and the records.
fn look(inputs: &[&Input], spool: Option<&Spool>, inquiry: Inquiry) -> Result<Vec<InputStatus>> {
    // Outputs first, jobs second: an output that exists then is either finished or has its job found.
    let outputs = parallel::map(inputs, |input| output_stamp(input));
    let mut jobs: Vec<Option<Unfinished>> = inputs.iter().map(|_| None).collect();
    if let Some(spool) = spool {
        let keys = inputs
            .iter()
            .map(|input| (input.folder.home.identity(), &*input.output));
        let read = |entry: Entry| -> Result<_> {
            let is_wanted = inquiry.depth == Depth::Whole;
            let job = if is_wanted { spool.job(&entry)? } else { None };
            Ok(Unfinished {
                id: entry.id(),
                job: job.map(Box::new),
            })
        };
        let entries = spool.unfinished_for(keys)?.into_iter();
        jobs = entries
            .map(|entry| entry.map(read).transpose())
            .collect::<Result<_>>()?;
    }
    let cases: Vec<_> = inputs.iter().zip(outputs).zip(jobs).collect();
    Ok(parallel::map(&cases, |((input, output), job)| {
        Case { input, inquiry }.status(*output, job.as_ref())
    }))
}

fn output_stamp(input: &Input) -> Option<FileStamp> {
    Some(FileStamp::from(&input.output.metadata().ok()?))
}
