//! One input's status: what its output says, weighed against its run record.

use std::io;
use std::sync::Arc;

use super::{InputStatus, Inquiry, Status};
use crate::calculation::{Change, Fingerprint, Recipe, Repairs, Run, StoredRecord};
use crate::chem::judge::{Depth, Verdict};
use crate::chem::output::{Cause, program_of};
use crate::chem::{shown, spin};
use crate::frontend::task::Input;
use crate::frontend::task::reading::Facts;
use crate::frontend::task::search::is_input_of;
use crate::job::{FileStamp, JobId, Outcome, Reason, State, excerpt};
use crate::spool::Job;

/// How a run of the input now would differ from an earlier one.
#[derive(PartialEq)]
enum Difference {
    None,
    /// In nothing that a result depends on.
    Slight,
    Stale(String),
}

/// The question about one input.
pub(super) struct Case<'a> {
    pub input: &'a Input,
    pub inquiry: Inquiry<'a>,
}

/// A job of the spool that has an input's output. A quick look reads only its id.
pub(super) struct Unfinished {
    pub id: JobId,
    pub job: Option<Box<Job>>,
}

impl Case<'_> {
    /// `output` is the file that was under the output's name before the spool was asked.
    pub fn status(&self, output: Option<FileStamp>, job: Option<&Unfinished>) -> InputStatus {
        let mut status = InputStatus {
            output,
            ..InputStatus::default()
        };
        self.read_record(&mut status);
        match job {
            Some(Unfinished { id, job }) => self.of_unfinished(*id, job.as_deref(), status),
            None => self.with_refusal(self.of_ended(status)),
        }
    }

    /// Adds why `--continue` has not repaired it, if that still holds.
    fn with_refusal(&self, mut status: InputStatus) -> InputStatus {
        if (status.status.is_bad() || status.is_at_saddle()) && !status.is_corrected {
            let output = status.output_path.as_ref().unwrap_or(&self.input.output);
            let store = &self.input.folder.home.store;
            status.unrepaired = store.why_unrepaired(self.input.output_name(), output);
        }
        status
    }

    fn read_record(&self, status: &mut InputStatus) {
        let (home, name) = (&self.input.folder.home, self.input.output_name());
        let mut loaded = home.record(name);
        // One that was read with the scan may have been completed since.
        let is_open = |stored: &StoredRecord| {
            let record = &stored.record;
            record.submitted.is_some() || record.run.as_ref().is_some_and(|run| run.ended.is_none())
        };
        if matches!(&loaded, Ok(Some(stored)) if is_open(stored)) {
            loaded = home.store.load(name).map(|stored| stored.map(Arc::new));
        }
        match loaded {
            Ok(record) => status.record = record,
            Err(damage) => {
                let file = self.input.shown_folder().join(damage.file);
                status.damage = Some(format!("{}: {}", shown(&file), damage.cause));
            }
        }
    }

    fn taken_by(&self, recipe: &Recipe, status: InputStatus) -> InputStatus {
        let output = shown(self.input.output_name());
        let (input, ty) = (shown(&recipe.input), excerpt(&recipe.type_name));
        InputStatus {
            message: Some(format!("{output} belongs to {input}, of type {ty}")),
            is_taken: true,
            output: status.output,
            output_path: status.output_path,
            is_in_queue: status.is_in_queue,
            ..InputStatus::default()
        }
    }

    /// The status of an input whose output has the unfinished job `id`.
    fn of_unfinished(&self, id: JobId, job: Option<&Job>, mut status: InputStatus) -> InputStatus {
        status.is_in_queue = true;
        let stored = status.record.clone();
        let recipe = stored.as_ref().and_then(|stored| stored.record.recipe());
        if let Some(recipe) = recipe
            && !self.input.is_run_by(recipe)
        {
            return self.taken_by(recipe, status);
        }
        let is_running = job.is_some_and(|job| job.state() == State::Running);
        let has_started = stored.as_ref().is_none_or(|stored| {
            let record = &stored.record;
            let is_local = record
                .run
                .as_ref()
                .is_some_and(|run| run.job == id && run.ended.is_none());
            let route = job.and_then(|job| job.spec()?.route.as_ref());
            is_local || route.is_some_and(|route| route.remote_root.is_none())
        });
        // Before that, the output is an earlier run's.
        if is_running && has_started {
            self.read_progress(&mut status);
        }
        let record = stored.as_ref().map(|stored| &stored.record);
        let run = record.and_then(|record| record.sent().or(record.run.as_ref()));
        if let Some(run) = run.filter(|run| run.job == id) {
            status.note_repairs(run.latest_repairs());
        }
        let started_at = job.and_then(Job::attempt).map(|attempt| attempt.started_at);
        InputStatus {
            status: if is_running {
                Status::Running
            } else {
                Status::Queued
            },
            job: Some(id),
            run_time: started_at
                .and_then(|at| jiff::Timestamp::now().duration_since(at).try_into().ok()),
            at_scheduler: job
                .and_then(|job| job.scheduler_status.clone())
                .map(Into::into),
            arguments: recipe.map(Recipe::shown_arguments),
            ..status
        }
    }

    /// The status of an input with no unfinished job in the spool.
    fn of_ended(&self, mut status: InputStatus) -> InputStatus {
        let home = &self.input.folder.home;
        let stored = status.record.clone();
        let record = stored.as_ref().map(|stored| &stored.record);
        let last = record.and_then(|record| record.run.as_ref());
        if let Some(run) = last
            && run.ended.is_none()
            && home.store.is_running(self.input.output_name())
        {
            if self.input.has_rival_in(&run.recipe) {
                return self.taken_by(&run.recipe, status);
            }
            self.read_progress(&mut status);
            status.note_repairs(&run.repairs);
            return InputStatus {
                status: Status::Running,
                message: Some("its job is in another queue".into()),
                job: Some(run.job),
                ..status
            };
        }

        status.output_path = match status.output {
            Some(_) => Some(self.input.output.clone()),
            None => self.input.output_elsewhere(),
        };
        let has_records = last.is_some() || home.has_records();
        let output = match &status.output_path {
            Some(path) if has_records => Fingerprint::of_output(self.input.to_judge(path)).ok(),
            _ => None,
        };
        let has_left_it = |run: &&Run| match &run.ended {
            Some(ended) => ended.output == output && (output.is_some() || status.output.is_none()),
            None => status.output.is_some() || status.output_path.is_some() && output.is_none(),
        };
        let sent = output.and(record.and_then(|record| record.sent()));
        let run = (last.filter(has_left_it))
            .or_else(|| self.run_under_another_name(output?))
            .or(sent);
        let Some(run) = run else {
            self.conclude(&mut status, None, false);
            if let Some(taken) = self.of_other_program(&mut status) {
                return taken;
            }
            let refusal = record.and_then(|record| record.submitted.as_ref()?.refusal.as_ref());
            if let (Status::New, Some(refusal)) = (status.status, refusal) {
                (status.status, status.message) = (Status::Failed, Some(refusal.clone()));
            }
            return status;
        };
        let is_recorded_here = last.is_some_and(|last| std::ptr::eq(last, run));
        if is_recorded_here && output.is_some() && self.input.has_rival_in(&run.recipe) {
            return self.taken_by(&run.recipe, status);
        }
        let is_uncollected = sent.is_some_and(|sent| std::ptr::eq(sent, run));
        self.of_run(run, is_uncollected, status)
    }

    /// The run that left an output which has been renamed, copied or put back.
    fn run_under_another_name(&self, output: Fingerprint) -> Option<&Run> {
        let runs = self.input.folder.home.runs_that_left(output);
        let current = runs
            .iter()
            .find(|run| !matches!(self.difference(run), Difference::Stale(_)));
        current.or(runs.first())
    }

    /// The status of an input whose output `run` has left.
    fn of_run(&self, run: &Run, is_uncollected: bool, mut status: InputStatus) -> InputStatus {
        let ended = run.ended.as_ref();
        let cut_off = Outcome::failed(Reason::Lost, "its job was cut off before it ended");
        let outcome = match ended {
            _ if run.kept_as.is_some() => Some(&cut_off),
            Some(ended) => Some(&ended.outcome),
            None if is_uncollected => None,
            None => Some(&cut_off),
        };
        let ty = self.input.task_type();
        let is_judged =
            ended.is_some_and(|ended| ended.judged_by == ty.rules.digest() || ty.is_unknown());
        let has_output = status.output_path.is_some() || self.input.output_is_optional();
        let needs_no_look = self.inquiry.depth == Depth::End && has_output;
        if needs_no_look && is_judged && outcome == Some(&Outcome::Done) {
            status.status = Status::Done;
        } else {
            self.conclude(&mut status, outcome, is_judged);
        }
        status.job = Some(run.job);
        status.origin.clone_from(&run.recipe.settings.origin);
        status.arguments = Some(run.recipe.shown_arguments());
        status.note_repairs(&run.repairs);
        let parent = status.origin.as_ref().and_then(|it| it.parent.as_ref());
        status.may_change_state |= parent.is_some_and(|parent| parent.may_change_state);
        if let Some(ended) = ended {
            status.run_time = ended.at.duration_since(run.started_at).try_into().ok();
            status.at_scheduler.clone_from(&ended.at_scheduler);
        }
        let difference = self.difference(run);
        status.is_corrected = status.status.is_bad() && difference != Difference::None;
        if let Difference::Stale(why) = difference {
            status.note_repairs(&Repairs::default());
            status.message = Some(match status.status {
                Status::New => return status,
                Status::Done => why,
                bad => format!("{why}, and its last run is {}", bad.name()),
            });
            status.status = Status::Stale;
            status.facts = Facts::default();
        }
        status
    }

    /// Notes how far a running job has got.
    fn read_progress(&self, status: &mut InputStatus) {
        status.output_path = self.input.task_type().judge.written(&self.input.output);
        if self.inquiry.depth == Depth::Whole
            && let Some(path) = &status.output_path
            && let Ok(Some(report)) = self.input.report(path)
        {
            status.facts = Facts::of_running(&report);
        }
    }

    /// The status of an input whose output, by its banner, cannot have been made from it.
    fn of_other_program(&self, status: &mut InputStatus) -> Option<InputStatus> {
        let expected = self.input.task_type().rules.program.as_ref()?;
        let program = status.facts.program.filter(|found| found != expected)?;
        status.other_program = Some(program);
        if !self.input.has_file() || is_input_of(program, self.input.name()) {
            return None;
        }
        let name = status.output_path.as_ref()?.file_name()?;
        Some(InputStatus {
            message: Some(format!(
                "{} is an output of {program}",
                shown(name.as_ref())
            )),
            is_taken: true,
            output: status.output,
            output_path: status.output_path.take(),
            ..InputStatus::default()
        })
    }

    /// Judges the output, and weighs that against the outcome of the run that left it.
    pub fn conclude(&self, status: &mut InputStatus, outcome: Option<&Outcome>, is_judged: bool) {
        let ty = self.input.task_type();
        let depth = self.inquiry.depth;
        let verdict = status.output_path.as_deref().map(|path| {
            let path = self.input.to_judge(path);
            let mut judgement = ty.judge.judge(path, depth)?;
            // Of a recorded run, the exit status says that it came to its end.
            if outcome.is_none() {
                self.input.require_all_jobs(&mut judgement);
            }
            match depth {
                Depth::Whole => status.facts = Facts::of(ty, path, &judgement),
                Depth::End => status.facts.program = judgement.report.map(|report| report.program),
            }
            Ok(judgement.verdict)
        });
        // A run that is done without an output is so only if it need not write one.
        let has_lost_output = verdict.is_none() && !self.input.output_is_optional();
        let outcome = outcome.filter(|outcome| **outcome != Outcome::Done || !has_lost_output);
        (status.status, status.message) = weigh(verdict, outcome, is_judged);
        if matches!(status.status, Status::Failed | Status::Truncated) {
            status.facts = std::mem::take(&mut status.facts).without_results();
        }
        if let Some(Outcome::Failed(failure)) = outcome
            && status.status.is_bad()
        {
            let cause = match failure.reason {
                Reason::Timeout => Cause::Time,
                Reason::OutOfMemory => Cause::Memory,
                _ => return,
            };
            (status.facts.cause, status.facts.advice) = (Some(cause), Some(cause.advice()));
        }
    }

    /// Whether the type's command has changed, where that may choose the method. The other
    /// programs with a reader take theirs from the input alone.
    fn has_other_command(&self, recipe: &Recipe) -> bool {
        let program = || program_of(&self.input.output).ok().flatten();
        let digests = recipe.command.zip(self.input.task_type().command_digest());
        self.input.has_type_of(recipe)
            && digests.is_some_and(|(then, now)| then != now)
            && program().is_none_or(|format| spin::is_given_by_flags(format.program))
    }

    fn difference(&self, run: &Run) -> Difference {
        let recipe = &run.recipe;
        if self.input.has_file() && !self.input.has_type_of(recipe) {
            return Difference::Stale(format!("it was run as type {}", excerpt(&recipe.type_name)));
        }
        if self.has_other_command(recipe) {
            let ty = excerpt(&recipe.type_name);
            return Difference::Stale(format!("the command of type {ty} has changed"));
        }
        // Arguments that `-x` gave hold until a command gives others.
        let wanted = match self.inquiry.extra_args {
            Some(stated) => Some(stated.as_os_str()),
            None if recipe.settings.extra_args.is_some() || run.is_adopted => None,
            None if !self.input.has_type_of(recipe) => None,
            None => self.input.default_arguments(),
        };
        if let Some(wanted) = wanted
            && !recipe.has_arguments(wanted)
        {
            let (then, now) = (recipe.arguments.as_os_str(), wanted);
            let [then, now] = [then, now].map(|text| excerpt(text.as_encoded_bytes()));
            return Difference::Stale(format!(
                "it was run with the arguments '{then}', not '{now}'"
            ));
        }
        let input = if self.input.has_file() {
            self.input.name()
        } else {
            &recipe.input
        };
        match run.change(&self.input.folder.home.digester, input) {
            None => Difference::None,
            Some(Change::Slight) => Difference::Slight,
            Some(change) => Difference::Stale(change.to_string()),
        }
    }
}

/// The status and its message. The output has the first word, and the run's record says what
/// the output cannot. `is_judged` says that the run was judged by today's patterns.
fn weigh(
    verdict: Option<io::Result<Verdict>>,
    outcome: Option<&Outcome>,
    is_judged: bool,
) -> (Status, Option<String>) {
    let failure = match outcome {
        Some(Outcome::Failed(failure)) => Some((failure.reason, failure.message.clone())),
        _ => None,
    };
    let (status, message) = match (verdict, failure) {
        (Some(Err(error)), _) => (Status::Failed, format!("cannot read its output: {error}")),
        (Some(Ok(Verdict::Failed(line))), _) => (Status::Failed, line),
        (Some(Ok(Verdict::Unconverged(line))), _) => (Status::Unconverged, line),
        (Some(Ok(Verdict::Truncated(_))), Some((reason, message))) if reason != Reason::Output => {
            (Status::Truncated, message)
        }
        (Some(Ok(Verdict::Truncated(line))), _) => (Status::Truncated, line),
        (_, Some((Reason::Unconverged, message))) => (Status::Unconverged, message),
        (Some(_), Some((Reason::Lost, message))) => (Status::Truncated, message),
        // If only the output was found wanting, other patterns overrule that.
        (Some(_), Some((Reason::Output, _))) if !is_judged => return (Status::Done, None),
        (_, Some((_, message))) => (Status::Failed, message),
        (Some(_), None) if outcome.is_some_and(|outcome| *outcome != Outcome::Done) => (
            Status::Truncated,
            "its job was stopped before it ended".into(),
        ),
        (None, None) if outcome != Some(&Outcome::Done) => return (Status::New, None),
        _ => return (Status::Done, None),
    };
    (status, Some(message))
}
