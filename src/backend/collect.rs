//! Ending a job that its scheduler is done with: fetch, judge as a local job and record.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::poll::Tracked;
use super::scheduler::Phase;
use super::shell::Shell;
use super::wrapper::{WrapperStatus, live_logs, own_remote_folder};
use super::{calculation, litter, live, results};
use crate::calculation::travel::Returns;
use crate::calculation::{Calculation, Listings, Running, Seen};
use crate::job::{Ending, JobId, Outcome, Reason};
use crate::os;
use crate::os::files::{copy_privately, keep_aside, sync_file};
use crate::spool::{Claim, Entry, JobEnd, Spool};
use crate::supervisor::judged;

/// A job that its scheduler is done with.
pub struct EndedJob {
    pub job: Tracked,
    pub state: FinalState,
    pub wrapper: WrapperStatus,
}

/// How a job ended, as far as is known without its status file.
pub enum FinalState {
    /// The scheduler's last word; `Ended` also if it has forgotten the job.
    Phase(Phase),
    Known(Outcome),
    /// The scheduler answers, and has never had it.
    NeverSent,
}

/// Records the jobs' ends. One that cannot be collected now goes back, and the first such error is
/// returned at the end.
pub fn collect(spool: &Spool, shell: &Shell, jobs: &[EndedJob]) -> Result<()> {
    let mut result = Ok(());
    let mut listings = Listings::default();
    for EndedJob {
        job,
        state,
        wrapper,
    } in jobs
    {
        let state = match failed_parent(spool, job, wrapper)? {
            FailedParent::TooEarly => continue,
            FailedParent::Nobody if wrapper.is_unmet => &FinalState::Known(Outcome::failed(
                Reason::Dependency,
                "its node found no sign that the jobs which it waited for had succeeded: \
                 one was cancelled outside btrun, or its folder was moved",
            )),
            FailedParent::Nobody => state,
            FailedParent::Parent(id) => &FinalState::Known(Outcome::failed(
                Reason::Dependency,
                format!("job {id}, which it waited for, did not succeed"),
            )),
        };
        let Some(claim) = spool.collect(&job.entry)? else {
            continue;
        };
        if let Err(error) = record(spool, shell, &claim, (job, state, wrapper), &mut listings) {
            spool.put_back(&claim)?;
            result = result.and(Err(error));
        }
    }
    result
}

enum FailedParent {
    Nobody,
    Parent(JobId),
    /// Another process is collecting a parent.
    TooEarly,
}

/// The parent whose failure kept a job from starting. Schedulers remove such a job, and mostly do
/// not say why.
fn failed_parent(spool: &Spool, job: &Tracked, wrapper: &WrapperStatus) -> Result<FailedParent> {
    let needed: Vec<JobId> = job.needed().collect();
    if needed.is_empty() || wrapper.started.is_some() {
        return Ok(FailedParent::Nobody);
    }
    let mut found = spool.locate(&needed)?;
    let mut ended = Vec::new();
    let mut otherwise = FailedParent::Nobody;
    for id in needed {
        match found.remove(&id) {
            Some(Entry::Sent(parent)) if spool.is_cancelled(&parent)? => {
                return Ok(FailedParent::Parent(id));
            }
            Some(Entry::Claimed(_)) => otherwise = FailedParent::TooEarly,
            Some(Entry::Sent(_) | Entry::Waiting(_)) => {}
            entry => ended.push((id, entry)),
        }
    }
    let mut ends = spool.ends(ended)?.into_iter();
    let failed = ends.find(|(_, end)| *end == JobEnd::Failed);
    Ok(failed.map_or(otherwise, |(id, _)| FailedParent::Parent(id)))
}

fn record(
    spool: &Spool,
    shell: &Shell,
    claim: &Claim,
    (job, state, wrapper): (&Tracked, &FinalState, &WrapperStatus),
    listings: &mut Listings,
) -> Result<()> {
    let status = job.status.as_ref();
    let attempt = status.and_then(|status| status.attempt(job.id()));
    let mut taken = TakenUp::default();
    if let Some(attempt) = &attempt {
        let script = fs::read(spool.script_path(claim)).context("cannot read the job's script")?;
        taken = take_up(shell, job, &script, attempt.started_at, listings)?;
        let logs = live_logs(job.id(), &job.spec);
        for (from, to) in logs.iter().zip(spool.collected_log_paths(claim, attempt)) {
            if !from.is_file() {
                continue;
            }
            let size = copy_privately(from, &to)
                .with_context(|| format!("cannot copy {} into the spool", from.display()))?;
            if size > 0 {
                sync_file(&to)?;
            }
        }
    }
    let outcome = match taken.refusal {
        Some(why) => Outcome::failed(Reason::Launch, why),
        None => outcome(job, state, wrapper, attempt.is_some(), taken.unsaved),
    };
    let task = job.spec.task.as_ref();
    let mut ending = Ending {
        output: task.and_then(|task| Some((&task.output.metadata().ok()?).into())),
        ..wrapper.ending(outcome)
    };
    if let Some(calculation) = &taken.recorded {
        calculation.recall_ending(job.id(), &mut ending)?;
    }
    if let Some((running, task)) = taken.running.zip(task) {
        calculation::weigh_stop(&running, job.id(), &job.spec, &mut ending.outcome);
        calculation::tell_of_scratch(job.id(), &job.spec, task, &mut ending);
        running.end(&mut ending, &task.rules, job.status.clone().map(Into::into));
    }
    live::discard(&spool.claim_dir(claim));
    litter::note(spool, job.id(), &job.spec)?;
    spool.finish_collected(claim, attempt.as_ref(), &ending)?;
    Ok(())
}

/// What came of taking up the files of a job that has started.
#[derive(Default)]
struct TakenUp {
    running: Option<Running>,
    /// Its run record has the end already, from a collection that was cut off.
    recorded: Option<Calculation>,
    /// Why its products are not safely on disk.
    unsaved: Option<anyhow::Error>,
    /// Why the wrapper did not start it after all.
    refusal: Option<&'static str>,
}

/// Fetches the job's results if they are elsewhere, and finds a task's products.
fn take_up(
    shell: &Shell,
    job: &Tracked,
    script: &[u8],
    started_at: Timestamp,
    listings: &mut Listings,
) -> Result<TakenUp> {
    let (id, spec) = (job.id(), &job.spec);
    let folder = spec.workdir.display();
    ensure!(
        !job.is_displaced,
        "the folder of job {id} has moved from {folder}: run 'btrun status' where it is now"
    );
    let calculation = Calculation::of_job(spec, script, os::current_umask())?;
    if let Some(calculation) = &calculation
        && calculation.has_ended(id)?
    {
        return Ok(TakenUp {
            recorded: Some(calculation.clone()),
            ..TakenUp::default()
        });
    }
    if own_remote_folder(id, spec).is_some() {
        return fetch(shell, job, calculation, started_at)
            .with_context(|| format!("cannot bring the results of job {id} into {folder}"));
    }
    let Some(calculation) = calculation else {
        return Ok(TakenUp::default());
    };
    if calculation::was_refused(id, spec) {
        calculation.note_refusal(id, calculation::EDITED)?;
        return Ok(TakenUp {
            refusal: Some(calculation::EDITED),
            ..TakenUp::default()
        });
    }
    let (running, saved) = calculation::take_up(calculation, id, spec, started_at, listings)?;
    Ok(TakenUp {
        running: Some(running),
        unsaved: saved.err(),
        ..TakenUp::default()
    })
}

fn fetch(
    shell: &Shell,
    job: &Tracked,
    calculation: Option<Calculation>,
    started_at: Timestamp,
) -> Result<TakenUp> {
    let (id, spec) = (job.id(), &job.spec);
    let results = results::download(shell, id, spec)?;
    let Some(calculation) = calculation else {
        if let Some(task) = &spec.task {
            // Even if the job wrote none, an earlier run's output must not be judged as its own.
            keep_aside(&task.output)?;
        }
        results.unpack(id, spec, &Returns::default())?;
        return Ok(TakenUp::default());
    };
    let (mut running, returns) = calculation.make_room(id, started_at)?;
    let returned = results.unpack(id, spec, &returns)?;
    running.save_products(&returned, &|_| Seen::AsDigested, &mut Listings::watching())?;
    Ok(TakenUp {
        running: Some(running),
        ..TakenUp::default()
    })
}

/// Weighs the scheduler's word against the wrapper's.
fn outcome(
    job: &Tracked,
    state: &FinalState,
    wrapper: &WrapperStatus,
    has_run: bool,
    unsaved: Option<anyhow::Error>,
) -> Outcome {
    let is_undisturbed = matches!(state, FinalState::Phase(Phase::Ended)) && !job.is_cancelled;
    if is_undisturbed && let Some(time_out) = wrapper.time_out(&job.spec) {
        return time_out;
    }
    // It ran to its own end, whatever was done to it afterwards.
    if let Some(end) = wrapper.ended
        && !end.was_termed
        && (end.code == 0 || is_undisturbed)
    {
        let [_, error_log] = live_logs(job.id(), &job.spec);
        let status = ExitStatus::from_raw(i32::from(end.code) << 8);
        let output = job.spec.task.as_ref().map(|task| &*task.output);
        return judged(
            &job.spec,
            output,
            status,
            unsaved.map_or(Ok(()), Err),
            &error_log,
        );
    }
    if job.is_cancelled {
        return Outcome::Cancelled;
    }
    let status = job.status.as_ref();
    let native_state = status.and_then(|status| status.native_state.as_deref());
    let mut said = format!(
        "the scheduler reports {}",
        native_state.unwrap_or("nothing")
    );
    if let Some(remark) = status.and_then(|status| status.remark.as_deref()) {
        said += &format!(" ({remark})");
    }
    match state {
        FinalState::Known(outcome) => outcome.clone(),
        FinalState::NeverSent if status.is_some() && job.entry.header.is_routed() => {
            Outcome::Vacated
        }
        FinalState::NeverSent => Outcome::failed(
            Reason::Launch,
            "it never reached the scheduler: submit it again",
        ),
        FinalState::Phase(Phase::Cancelled) => Outcome::Cancelled,
        FinalState::Phase(Phase::Killed(reason)) => Outcome::failed(*reason, said),
        FinalState::Phase(Phase::Stuck) => {
            let reason = if has_run {
                Reason::Lost
            } else {
                Reason::Launch
            };
            Outcome::failed(reason, format!("{said}, so it was removed"))
        }
        _ if wrapper.ended.is_some() => Outcome::failed(
            Reason::Signal,
            "it got SIGTERM: it was cancelled outside btrun, or reached a limit of the scheduler",
        ),
        _ if has_run => Outcome::failed(
            Reason::Lost,
            "it ended without a status: it was cancelled or killed outside btrun, \
             or reached a limit of the scheduler",
        ),
        _ if native_state.is_some() => Outcome::failed(
            Reason::Launch,
            format!(
                "it ended before its script started, and {said}: \
                 check the header, and that the nodes can write to its folder"
            ),
        ),
        _ => Outcome::failed(
            Reason::Lost,
            "it left the queue without starting: it was cancelled outside btrun, \
             its header failed, or its folder was moved",
        ),
    }
}
