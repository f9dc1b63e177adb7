//! Each input's output and unfinished job, seen so that they agree though jobs start and end.

use std::collections::HashSet;

use anyhow::Result;

use crate::chem::judge::Depth;
use crate::frontend::task::Input;
use crate::job::{FileStamp, JobId};
use crate::os::{files, parallel};
use crate::spool::{Entry, Job, Spool};

/// What there is for one input.
pub(super) struct Sight {
    /// The file that was under the output's name before the spool was asked.
    pub output: Option<FileStamp>,
    pub job: Option<Unfinished>,
}

/// A job of the spool that has an input's output. A quick look reads only its id.
pub(super) struct Unfinished {
    pub id: JobId,
    pub job: Option<Box<Job>>,
}

/// A sight of each input. One with neither an output nor a job had neither at one moment.
pub(super) fn of(inputs: &[Input], spool: Option<&Spool>, depth: Depth) -> Result<Vec<Sight>> {
    let mut sights = outputs_then_jobs(&Vec::from_iter(inputs), spool, depth)?;
    if spool.is_none() {
        return Ok(sights);
    }
    // A job may have written its output and ended between the two looks, and been missed by both.
    let is_empty = |at: &usize| sights[*at].output.is_none() && sights[*at].job.is_none();
    let mut missed = Vec::from_iter((0..inputs.len()).filter(is_empty));
    let folders: HashSet<_> = missed.iter().map(|at| inputs[*at].home()).collect();
    folders.into_iter().for_each(files::refresh_folder);
    let mut has_output = parallel::map(&missed, |at| inputs[*at].output.exists()).into_iter();
    missed.retain(|_| has_output.next() == Some(true));
    if !missed.is_empty() {
        let again = Vec::from_iter(missed.iter().map(|at| &inputs[*at]));
        for (at, sight) in missed.iter().zip(outputs_then_jobs(&again, spool, depth)?) {
            sights[*at] = sight;
        }
    }
    Ok(sights)
}

/// In this order, an output that is seen either is finished or has its job found.
fn outputs_then_jobs(inputs: &[&Input], spool: Option<&Spool>, depth: Depth) -> Result<Vec<Sight>> {
    let mut sights = parallel::map(inputs, |input| Sight {
        output: input.output.metadata().ok().as_ref().map(FileStamp::from),
        job: None,
    });
    let Some(spool) = spool else {
        return Ok(sights);
    };
    let read = |entry: Entry| -> Result<_> {
        let is_wanted = depth == Depth::Whole;
        let job = if is_wanted { spool.job(&entry)? } else { None };
        Ok(Unfinished {
            id: entry.id(),
            job: job.map(Box::new),
        })
    };
    let keys = (inputs.iter()).map(|input| (input.folder.home.identity(), &*input.output));
    for (sight, entry) in sights.iter_mut().zip(spool.unfinished_for(keys)?) {
        sight.job = entry.map(read).transpose()?;
    }
    Ok(sights)
}
