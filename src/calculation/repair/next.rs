//! Choosing the try that follows a run: at its end, after a crash, or when a command finds it.

use std::io::ErrorKind;
use std::path::Path;

use super::mend::LastRun;
use super::{FirstTry, RepairPolicy, Repairs, Room};
use crate::calculation::reads::side_files;
use crate::calculation::{
    Calculation, Change, Digester, Ended, Fingerprint, Listings, Run, StoredRecord,
};
use crate::chem::judge::{Depth, Judge};
use crate::chem::output::{Cause, Ending, Report, format_named};
use crate::chem::repair::{Search, Stop, is_at_saddle, search_of};
use crate::job::units::counted;
use crate::job::{self, Digest, JobId, NextTry, Outcome, ReaderRole, Reason, TextPath};

/// The next try, or why there is none.
pub(super) type Planned = Result<Repairs, String>;

/// What a command with `--continue` makes of the last run of an input.
pub enum Found {
    Repaired(FirstTry),
    /// The user's input has not had its chance yet.
    Afresh,
    Refused(String),
}

impl Calculation {
    /// What follows `run`, which has just ended. `None` if nothing is to be repaired.
    pub(in crate::calculation) fn after_ending(&self, run: &Run) -> Option<Planned> {
        if self.is_superseded(run) {
            return Some(Ok(Repairs::default()));
        }
        let policy = self.spec.repair.as_ref().filter(|own| own.budget > 0)?;
        let outcome = &run.ended.as_ref()?.outcome;
        let output = self.home.join(&*self.spec.output);
        let report = match outcome {
            Outcome::Done => Ok(self.report(&output).ok().filter(is_at_saddle)?),
            Outcome::Failed(_) => self.report(&output),
            // If there is a next attempt, that sees to a run which was cut off.
            Outcome::Cancelled | Outcome::Vacated => return None,
        };
        // The input as it is now has not been tried.
        if self.change_since(run).is_some() {
            return None;
        }
        if run.repairs.used >= policy.budget {
            let repairs = counted(policy.budget, "repair");
            return Some(Err(format!(
                "it has had {repairs}, the limit of --continue"
            )));
        }
        Some(report.and_then(|report| {
            let last = LastRun {
                output: &output,
                report,
                run: Some(run),
                repairs: &run.repairs,
                stop: stop_of(run),
                time_limit_ms: self.time_limit_ms(policy),
            };
            let used = run.repairs.used + 1;
            (self.plan(policy, last)).map(|next| Repairs { used, ..next })
        }))
    }

    /// Puts into the job's `ending` what `run` had been repaired by, and whether a try follows.
    pub(in crate::calculation) fn tell_of_repairs(&self, run: &Run, ending: &mut job::Ending) {
        ending.repairs = run.repairs.words();
        ending.next_try = run.next.as_ref().map(|next| self.limits_for(next));
    }

    /// The limits for the attempt that runs `next`.
    fn limits_for(&self, next: &Repairs) -> NextTry {
        let room = self.spec.repair.as_ref().map(|policy| policy.room);
        let reserved = |memory_mb| room?.reservation_for(memory_mb);
        NextTry {
            memory_mb: next.memory_mb.and_then(reserved),
            time_limit_ms: next.time_limit_ms,
        }
    }

    /// Whether a run with these repairs is an optimisation that has `--continue`.
    pub(in crate::calculation) fn would_continue(&self, repairs: &Repairs) -> bool {
        let search = || {
            let policy = self.spec.repair.as_ref().filter(|own| own.budget > 0)?;
            let program = self.job.rules.program.as_deref()?;
            let text = self.input_text(repairs).ok()?;
            Some(search_of(program, &text, &self.arguments(policy, repairs)))
        };
        search().is_some_and(|search| search != Search::None)
    }

    /// What an attempt of `job` that starts now is to run.
    pub(in crate::calculation) fn repairs_for(&self, job: JobId, stored: &StoredRecord) -> Repairs {
        let Some(policy) = &self.spec.repair else {
            return Repairs::default();
        };
        let Some(run) = own_run(stored).filter(|run| run.job == job) else {
            let first = policy.first.as_ref().filter(|first| self.fits(first));
            return first.map(|first| first.repairs.clone()).unwrap_or_default();
        };
        if self.change_since(run).is_some() {
            return Repairs::default();
        }
        if let Some(next) = &run.next {
            return Repairs::clone(next);
        }
        // If there is no new geometry, what it started from is still the last one.
        (self.after_crash(policy, run)).unwrap_or_else(|| run.repairs.clone())
    }

    fn after_crash(&self, policy: &RepairPolicy, run: &Run) -> Option<Repairs> {
        let outcome = run.ended.as_ref().map(|ended| &ended.outcome);
        let was_cancelled = outcome == Some(&Outcome::Cancelled);
        let is_asked = policy.budget > 0;
        let output = self.home.join(&*self.spec.output);
        if stop_of(run) != Stop::Crash || was_cancelled && !is_asked || !has_left(run, &output) {
            return None;
        }
        let report = self.report(&output).ok()?;
        if !is_asked && !RepairPolicy::resumes_by_default(report.program) {
            return None;
        }
        let last = LastRun {
            output: &output,
            // Whatever else the output shows, only the geometry changes.
            report: Report {
                ending: Ending::default(),
                ..report
            },
            run: Some(run),
            repairs: &run.repairs,
            stop: Stop::Crash,
            time_limit_ms: self.time_limit_ms(policy),
        };
        self.plan(policy, last).ok()
    }

    /// How a new job would go on from the bad `output` that a command has found. `is_corrected`
    /// says that the input has been edited since, if only in its cores, memory or line ends.
    pub fn continuation(&self, output: &Path, is_corrected: bool) -> Found {
        let Some(policy) = &self.spec.repair else {
            return Found::Refused("its type has no reader".into());
        };
        let stored = self.store.load(&self.spec.output).ok().flatten();
        let run = stored.as_ref().and_then(own_run);
        let run = run.filter(|run| has_left(run, output));
        if run.is_none() && !output.exists() {
            return Found::Afresh;
        }
        let none = Repairs::default();
        let repairs = match run {
            Some(run) if !is_corrected => &run.repairs,
            _ => &none,
        };
        let mut stop = run.map_or(Stop::Own, stop_of);
        let stated_ms = run.and_then(|run| run.recipe.settings.time_limit_ms);
        let planned = self.report(output).and_then(|mut report| {
            let cause = report.ending.fault().and_then(|fault| fault.cause);
            // The user has seen to the memory, so only the geometry is taken over.
            if is_corrected && (stop == Stop::Memory || cause == Some(Cause::Memory)) {
                (stop, report.ending) = (Stop::Crash, Ending::default());
            }
            let last = LastRun {
                output,
                report,
                run,
                repairs,
                stop,
                time_limit_ms: (repairs.time_limit_ms.max(stated_ms))
                    .or(self.time_limit_ms(policy)),
            };
            self.plan(policy, last)
        });
        let (next, used) = match planned {
            Ok(next) => (next, 1),
            Err(why) if stop != Stop::Crash => return Found::Refused(why),
            Err(_) if repairs.is_empty() => return Found::Afresh,
            Err(_) => (repairs.clone(), 0),
        };
        match self.sources(&next, stored.as_ref()) {
            Ok(sources) => Found::Repaired(FirstTry {
                repairs: Repairs { used, ..next },
                sources,
            }),
            Err(error) => Found::Refused(format!("{error:#}")),
        }
    }

    /// The user's files that `next` is made from, each with its digest.
    fn sources(
        &self,
        next: &Repairs,
        stored: Option<&StoredRecord>,
    ) -> anyhow::Result<Vec<(TextPath, Option<Digest>)>> {
        let reads = side_files(&self.outset(stored, &mut Listings::watching())?)?;
        let reads = reads.iter().map(|file| &*file.path);
        let paths = reads.chain(next.paths()).chain([&*self.spec.recipe.input]);
        let source = |path: &Path| (path.to_owned().into(), self.digest_of(path));
        Ok(paths.map(source).collect())
    }

    fn fits(&self, first: &FirstTry) -> bool {
        (first.sources.iter()).all(|(path, digest)| self.digest_of(path) == *digest)
    }

    fn digest_of(&self, path: &Path) -> Option<Digest> {
        Some(Digester::new(&self.home).content(path, None).ok()?.digest)
    }

    fn change_since(&self, run: &Run) -> Option<Change> {
        run.change(&Digester::new(&self.home), &self.spec.recipe.input)
    }

    pub(super) fn time_limit_ms(&self, policy: &RepairPolicy) -> Option<u64> {
        self.job.time_limit_ms.or(policy.room.default_time_ms)
    }

    /// What the program's reader makes of `output`.
    pub(in crate::calculation) fn report(&self, output: &Path) -> Result<Report, String> {
        const UNKNOWN: &str = "its output is not from a program that btrun can repair";
        let rules = &self.job.rules;
        if rules.reader == ReaderRole::None {
            return Err(UNKNOWN.into());
        }
        let judge = Judge::new(rules).map_err(|error| format!("{error:#}"))?;
        match judge.report(output, Depth::Whole) {
            Ok(report) => report.ok_or(UNKNOWN.into()),
            // A power cut may have lost the output, and left the trajectory.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let format = rules.program.as_deref().and_then(format_named);
                Ok(Report {
                    program: format.ok_or("it has no output")?.program,
                    ..Report::default()
                })
            }
            Err(error) => Err(format!("its output cannot be read: {error}")),
        }
    }
}

impl Room {
    /// What to reserve for a program that is told to use `memory_mb`.
    fn reservation_for(self, memory_mb: u64) -> Option<u64> {
        let first_mb = self.memory_mb.filter(|mib| *mib > 0)?;
        let further_mb = memory_mb.saturating_sub(first_mb);
        let with_overhead = further_mb.saturating_mul(self.overhead_percent.saturating_add(100));
        Some((self.reserved_mb.max(first_mb)).saturating_add(with_overhead.div_ceil(100)))
    }

    /// The most that the program can be told to use, if the job can reserve `most_mb`.
    pub fn memory_within(self, most_mb: u64) -> u64 {
        let Some(first_mb) = self.memory_mb else {
            return most_mb;
        };
        let spare_mb = most_mb.saturating_sub(self.reserved_mb.max(first_mb));
        first_mb + spare_mb.saturating_mul(100) / self.overhead_percent.saturating_add(100)
    }
}

/// The last run, if this user's record tells of it. Another's is never run from.
fn own_run(stored: &StoredRecord) -> Option<&Run> {
    let run = stored.record.run.as_ref()?;
    (stored.is_own && !run.is_adopted).then_some(run)
}

/// Whether `output` is as `run` has left it.
fn has_left(run: &Run, output: &Path) -> bool {
    let is_it = |ended: &Ended| ended.output == Fingerprint::of_output(output).ok();
    run.ended.as_ref().is_none_or(is_it)
}

fn stop_of(run: &Run) -> Stop {
    match run.ended.as_ref().map(|ended| &ended.outcome) {
        Some(Outcome::Done) => Stop::Own,
        Some(Outcome::Failed(failure)) => match failure.reason {
            Reason::Timeout => Stop::TimeLimit,
            Reason::OutOfMemory => Stop::Memory,
            Reason::Lost => Stop::Crash,
            _ => Stop::Own,
        },
        None | Some(Outcome::Cancelled | Outcome::Vacated) => Stop::Crash,
    }
}
