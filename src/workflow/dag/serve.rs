//! How a DAG's job begins and ends: the lock, starting over, and passing a cancel on.

use std::ffi::OsStr;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;

use super::controller::{self, DagEnd, SIGNAL_LAG, Surroundings, log};
use super::submit::{ControllerArgs, node_jobs};
use super::{Dag, Journal, Run, outdated};
use crate::job::{JobEnvironment, Outcome};
use crate::os::Wakeup;
use crate::queue::{Queue, enclosing_job};
use crate::spool::{Entry, Job, Spool};
use crate::supervisor::TIME_LIMIT_GRACE;

/// Runs the DAG as the job that `BTRUN_JOB_ID` names. A failed node is an error.
pub fn serve(args: &OsStr) -> Result<DagEnd> {
    let wakeup = Wakeup::new()?;
    let stop = wakeup.catch(&[Signal::SIGTERM])?;
    wakeup.catch(&[Signal::SIGCHLD])?;
    let args: ControllerArgs = serde_json::from_slice(args.as_encoded_bytes())?;
    let queue = Queue::new(Some(args.spool.to_path_buf()), log, node_jobs);
    let spool = queue.open_existing()?.context("the spool is gone")?;
    let mut journal = Journal::open(&args.file)?;

    let result = run(
        Surroundings {
            args: &args,
            queue: &queue,
            spool: &spool,
            wakeup: &wakeup,
            stop: &stop,
        },
        &mut journal,
    );
    if !stop.load(SeqCst) {
        return result;
    }
    let grace = match own_job(&spool)?.entry {
        Entry::Claimed(claim) => spool.cancel_request(&claim)?,
        _ => None,
    };
    if let Some(grace) = grace {
        queue.request_cancel(&spool, &journal.history.open_jobs(), grace)?;
        log("cancelled, along with the jobs of its nodes");
    } else {
        log("stopped; the jobs of its nodes go on");
        std::thread::sleep(SIGNAL_LAG);
    }
    result
}

fn own_job(spool: &Spool) -> Result<Job> {
    let id = enclosing_job().context("this is not a job")?;
    let job = spool
        .locate(&[id])?
        .get(&id)
        .map(|entry| spool.job(entry))
        .transpose()?
        .flatten();
    job.with_context(|| format!("job {id} is not in {}", spool.root().display()))
}

/// Begins a run in the journal, after clearing what an earlier one has left if this starts over.
fn run(surroundings: Surroundings, journal: &mut Journal) -> Result<DagEnd> {
    let Surroundings {
        args,
        queue,
        spool,
        wakeup,
        stop,
    } = surroundings;
    let dag = Dag::read(&args.file, &args.submit_dir)?;
    let me = own_job(spool)?;
    let endings = spool
        .records(&me)?
        .into_iter()
        .filter_map(|record| Some(record.ending?.outcome));
    let endings: Vec<Outcome> = endings
        .filter(|outcome| *outcome != Outcome::Vacated)
        .collect();
    let run = Run {
        job: me.entry.id(),
        turn: endings.len(),
        order: me.entry.header().map(|header| header.order),
        spool: spool.root().canonicalize()?.into(),
        file: args.file.clone(),
        dir: args.submit_dir.clone(),
        owner: args.owner.clone(),
    };

    let history = &journal.history;
    let leftovers = if args.replaces_foreign(history)? {
        Vec::new()
    } else {
        history.open_jobs()
    };
    if let Some(last) = history
        .last_run
        .as_ref()
        .filter(|last| last.spool != run.spool && !leftovers.is_empty())
        && let Some(other) = Spool::open_existing(&last.spool, spool.me().clone())?
        && !(args.force && other.locate(&leftovers)?.values().all(Entry::is_finished))
    {
        bail!(
            "this DAG has jobs in the spool {}: submit it there",
            last.spool.display()
        );
    }
    // Once for each job, and again each time that `--every` repeats it after a success.
    let repeats =
        endings.last() == Some(&Outcome::Done) && !run.continues(history.last_run.as_ref());
    let starts_over = args.force && (repeats || !history.controllers.contains(&run.job));
    let mut outdated = Vec::new();
    if !starts_over && !run.continues(history.last_run.as_ref()) {
        outdated = outdated::find(&dag, args, history, Some(spool))?;
    }
    let mut unwanted = if starts_over { leftovers } else { Vec::new() };
    for node in &outdated {
        node.notice().into_iter().for_each(log);
        unwanted.extend(&node.jobs);
    }
    if !unwanted.is_empty() {
        log("cancelling what is left of the last run");
        queue.request_cancel(spool, &unwanted, TIME_LIMIT_GRACE)?;
        while !spool.locate(&unwanted)?.values().all(Entry::is_finished) {
            if stop.load(SeqCst) {
                return Ok(DagEnd::Stopped);
            }
            wakeup.wait(Some(SIGNAL_LAG), &[]);
        }
    }
    outdated::reset(&outdated, &args.file, journal)?;
    journal.begin(run, starts_over)?;

    let JobEnvironment {
        umask,
        limits,
        inherited,
        stated,
        ..
    } = spool.environment_of(&me)?;
    let submitter = JobEnvironment {
        umask,
        limits,
        inherited: [inherited, stated].concat(),
        ..JobEnvironment::default()
    };
    controller::run(surroundings, &dag, journal, submitter)
}
