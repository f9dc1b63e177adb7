//! The loop that runs a DAG. All that it knows is in the journal, so it may die at any moment.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};

use super::reads::{Contents, Files, Reading, journal_name};
use super::scripts::{self, Scripts};
use super::submit::ControllerArgs;
use super::turns::{OutputTurns, Turn};
use super::{Action, Dag, Journal, NodeState, Progress, Step, StepResult, jobs, recipe, subdag};
use crate::job::{JobEnvironment, JobId, printable};
use crate::os::{self, Wakeup};
use crate::queue::{
    Acceptance, JobWaiter, Queue, Submission, SubmitObserver, SubmitOptions, WorkflowStep,
    stream_files,
};
use crate::spool::Spool;

/// A shutdown's TERM may reach a script before this process, and this process before its
/// supervisor.
pub const SIGNAL_LAG: Duration = Duration::from_millis(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How a controller's loop has ended, other than by a failed node.
#[derive(Clone, Copy, PartialEq)]
pub enum DagEnd {
    AllDone,
    /// It was told to stop.
    Stopped,
}

/// What a controller works with.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub args: &'a ControllerArgs,
    pub queue: &'a Queue,
    pub spool: &'a Spool,
    pub wakeup: &'a Wakeup,
    /// Set by TERM.
    pub stop: &'a AtomicBool,
}

struct Controller<'a> {
    args: &'a ControllerArgs,
    dag: &'a Dag,
    queue: &'a Queue,
    spool: &'a Spool,
    journal: &'a mut Journal,
    progress: Progress<'a>,
    submitter: JobEnvironment,
    stop: &'a AtomicBool,
    scripts: Scripts,
    waiter: JobWaiter<'a>,
    /// The node of each job that is awaited.
    owners: HashMap<JobId, usize>,
    /// For each node with such jobs: how many they are, and the first failure so far.
    awaited: HashMap<usize, (usize, StepResult)>,
    turns: OutputTurns,
    contents: Contents,
    /// A node has moved on, so others may be due.
    has_changed: bool,
}

/// Adds a line to the DAG's log, which is its job's standard output.
pub fn log(message: impl Display) {
    let now = os::local_time(jiff::Timestamp::now());
    let line = format!("{} {message}", now.strftime("%F %T"));
    // A log that cannot be written must not stop the DAG.
    let _ = writeln!(std::io::stdout(), "{}", printable(&line));
}

/// Runs the DAG to its end. A failed node is an error.
pub fn run(
    Surroundings {
        args,
        queue,
        spool,
        wakeup,
        stop,
    }: Surroundings,
    dag: &Dag,
    journal: &mut Journal,
    submitter: JobEnvironment,
) -> Result<DagEnd> {
    let controller = Controller {
        args,
        dag,
        queue,
        spool,
        progress: Progress::new(dag, &journal.history.nodes),
        journal,
        submitter,
        stop,
        scripts: Scripts::default(),
        waiter: JobWaiter::new(queue, spool, None),
        owners: HashMap::new(),
        awaited: HashMap::new(),
        turns: OutputTurns::default(),
        contents: Contents::default(),
        has_changed: true,
    };
    controller.run(wakeup)
}

impl Controller<'_> {
    fn run(mut self, wakeup: &Wakeup) -> Result<DagEnd> {
        log(format_args!(
            "{} of {} nodes are done",
            self.count_done(),
            self.dag.nodes.len()
        ));
        for index in 0..self.dag.nodes.len() {
            self.await_jobs(index);
            let mut files = jobs::stream_files_of(self.spool, self.state(index).step.jobs())?;
            if !self.state(index).step.jobs().is_empty() {
                files.extend(subdag::journal_of(self.args, &self.dag.nodes[index]));
            }
            self.turns.take(index, files);
        }
        let mut last_change = Instant::now();
        while !self.stop.load(SeqCst) {
            self.collect()?;
            // A finished node is on disk before anything that depends on it starts.
            self.journal.sync()?;
            if self.progress.is_over() {
                return self.conclude();
            }
            if !std::mem::take(&mut self.has_changed) {
                wakeup.wait(
                    Some((last_change.elapsed() / 25).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
                    &[],
                );
                continue;
            }
            for (index, action) in self.progress.due() {
                match action {
                    _ if self.stop.load(SeqCst) => break,
                    Action::Submit if self.turns.still_waits(index, self.progress.states()) => {}
                    Action::Submit => self.submit(index)?,
                    _ if self.scripts.can_start(index) => self.start_script(index, action)?,
                    _ => {}
                }
            }
            last_change = Instant::now();
        }
        self.journal.sync().map(|()| DagEnd::Stopped)
    }

    fn state(&self, index: usize) -> &NodeState {
        &self.progress.states()[index]
    }

    fn set(&mut self, index: usize, state: NodeState) -> Result<()> {
        self.journal.note(&self.dag.nodes[index].name, &state)?;
        self.progress.set(index, state);
        self.has_changed = true;
        Ok(())
    }

    fn end(&mut self, index: usize, action: Action, result: StepResult) -> Result<()> {
        let node = &self.dag.nodes[index];
        if result.code != 0 {
            log(format_args!("node {}: {}", node.name, result.why));
        }
        self.journal.note_end(&node.name, action == Action::Pre)?;
        self.set(index, self.state(index).after(node, action, result))?;
        match self.state(index) {
            NodeState {
                step: Step::Done, ..
            } => log(format_args!("node {} is done", node.name)),
            NodeState {
                step: Step::Failed(_),
                ..
            } => log(format_args!("node {} has failed", node.name)),
            NodeState {
                step: Step::Waiting,
                retry: retry @ 1..,
                ..
            } => log(format_args!(
                "node {}: retry {retry} of {}",
                node.name, node.retries
            )),
            _ => {}
        }
        Ok(())
    }

    /// Notes what is in the files that a node is about to read, for a later run to compare.
    fn note_files(&mut self, index: usize, files: Files) -> Result<()> {
        let at = self.journal.now()?;
        let mut read = Vec::new();
        for (path, role) in files.read {
            if let Some(content) = self.contents.of(&path, role, at) {
                let (file, digest) = (journal_name(self.args, &path), content.digest);
                read.push(Reading {
                    file,
                    role,
                    digest,
                    at,
                });
            }
        }
        let written = files.written.iter().map(|it| journal_name(self.args, it));
        let name = &self.dag.nodes[index].name;
        self.journal.note_files(name, read, written.collect())
    }

    /// Takes in the scripts and jobs that have ended.
    fn collect(&mut self) -> Result<()> {
        let scripts = self.scripts.ended()?;
        if scripts
            .iter()
            .any(|(.., result)| [-15, 128 + 15].contains(&result.code))
        {
            std::thread::sleep(SIGNAL_LAG);
        }
        // Even exit code 0 means nothing from a script that was told to stop, so it will run again.
        if self.stop.load(SeqCst) {
            return Ok(());
        }
        for (index, action, result) in scripts {
            self.end(index, action, result)?;
        }

        for ended in self.waiter.poll()? {
            let Some(index) = self.owners.remove(&ended.id) else {
                continue;
            };
            let Some((left, mut result)) = self.awaited.remove(&index) else {
                continue;
            };
            let own = jobs::result(self.spool, &ended)?;
            if result.code == 0 {
                result = own;
            }
            if left == 1 {
                self.end(index, Action::Submit, result)?;
            } else {
                self.awaited.insert(index, (left - 1, result));
            }
        }
        Ok(())
    }

    fn await_jobs(&mut self, index: usize) {
        if let Step::Submitted(ids) = &self.progress.states()[index].step {
            self.waiter.add(ids.iter().copied());
            self.owners.extend(ids.iter().map(|id| (*id, index)));
            self.awaited
                .insert(index, (ids.len(), StepResult::default()));
        }
    }

    fn start_script(&mut self, index: usize, action: Action) -> Result<()> {
        let node = &self.dag.nodes[index];
        let script = if action == Action::Pre {
            &node.pre
        } else {
            &node.post
        };
        let Some(script) = script else {
            // The script was taken out of the file since its job ended.
            let code = if let Step::Post { code, .. } = self.state(index).step {
                code
            } else {
                0
            };
            return self.end(
                index,
                action,
                StepResult::new(code, format!("its job ended with {code}")),
            );
        };
        let args = script.args(node, self.state(index));
        let dir = self.args.dir_of(node);
        let is_pre = action == Action::Pre;
        self.journal
            .note_script(&node.name, is_pre, script.digest())?;
        if let Ok(program) = scripts::find(script, &dir) {
            self.note_files(index, Files::of_script(program, &args, &dir))?;
        }
        match self.scripts.start(index, action, script, &args, &dir) {
            Err(error) => self.end(
                index,
                action,
                StepResult::new(StepResult::NOT_STARTED, format!("{error:#}")),
            ),
            started => started,
        }
    }

    /// Submits those of a node's jobs that the spool does not have yet.
    fn submit(&mut self, index: usize) -> Result<()> {
        let node = &self.dag.nodes[index];
        let before = self.state(index).clone();
        let missing = jobs::never_submitted(self.spool, before.step.jobs())?;
        let mut ids: Vec<Option<JobId>> = before
            .step
            .jobs()
            .iter()
            .map(|id| (!missing.contains(id)).then_some(*id))
            .collect();
        if ids.is_empty() || !missing.is_empty() {
            match self.submit_missing(index, &mut ids) {
                Ok(Turn::Taken) => {}
                Ok(Turn::NotYet) => return Ok(()),
                Err(error) => return self.fail_to_submit(index, before, error),
            }
        }
        let ids: Vec<JobId> = ids.into_iter().flatten().collect();
        if ids.is_empty() {
            return self.end(index, Action::Submit, StepResult::default());
        }
        let names: Vec<String> = ids.iter().map(JobId::to_string).collect();
        log(format_args!(
            "node {}: submitted as {}",
            node.name,
            names.join(" ")
        ));
        self.set(index, before.at(Step::Submitted(ids)))?;
        self.await_jobs(index);
        Ok(())
    }

    /// Fails the node's try, unless some of its jobs are in the spool: then the DAG cannot go on.
    fn fail_to_submit(&mut self, index: usize, before: NodeState, error: Error) -> Result<()> {
        let noted = self.state(index).step.jobs();
        if jobs::never_submitted(self.spool, noted)?.len() < noted.len() {
            let name = &self.dag.nodes[index].name;
            return Err(error.context(format!("node {name} is half submitted")));
        }
        self.set(index, before)?;
        let result = StepResult::new(StepResult::NOT_STARTED, format!("{error:#}"));
        self.end(index, Action::Submit, result)
    }

    /// Submits the node's jobs that have no id in `ids`, and fills those in.
    fn submit_missing(&mut self, index: usize, ids: &mut Vec<Option<JobId>>) -> Result<Turn> {
        let node = &self.dag.nodes[index];
        // Hosts come and go while a DAG runs, so a job that none can run now waits for one.
        let options = SubmitOptions {
            check_fit: false,
            ..SubmitOptions::default()
        };
        let mut submission = Submission::new(self.queue, &options)?;
        let retry = self.state(index).retry;
        let digest = recipe::digest(self.args, node);
        let history = &self.journal.history;
        let described = jobs::describe(
            self.args,
            history,
            node,
            retry,
            &self.submitter,
            &mut submission,
        );
        let all = described?.requests;
        ensure!(
            ids.iter().all(Option::is_none) || all.len() == ids.len(),
            "it no longer has {} jobs: restore {}, or start over with --force",
            ids.len(),
            node.submit_file
        );
        ids.resize(all.len(), None);
        submission.step = WorkflowStep {
            controller: crate::queue::enclosing_job(),
            own_jobs: ids.iter().flatten().copied().collect(),
            is_half_submitted: ids.iter().any(Option::is_some),
            // On a retry, the file is what the node itself has left.
            checks_mentions: self.args.checks_mentions && retry == 0,
            has_parents: false,
        };
        let missing = all.into_iter().zip(&*ids).filter(|(_, id)| id.is_none());
        let requests: Vec<_> = missing.map(|(request, _)| request).collect();
        let Some(first) = requests.first() else {
            if ids.is_empty()
                && let Some(digest) = digest
            {
                self.journal.note_recipe(&node.name, digest)?;
            }
            return Ok(Turn::Taken);
        };
        let files = requests
            .iter()
            .flat_map(|request| stream_files(&request.job.spec))
            .chain(subdag::journal_of(self.args, node));
        if self
            .turns
            .ask(index, files.collect(), self.progress.states())
            == Turn::NotYet
        {
            return Ok(Turn::NotYet);
        }
        let plan = submission.plan(&requests)?;
        if let Some(digest) = digest {
            self.journal.note_recipe(&node.name, digest)?;
        }
        self.note_files(index, Files::of_jobs(self.args, node, &requests))?;
        let capacities = submission.capacities_for(&first.job.spec)?;
        if let Some(why) = requests
            .iter()
            .filter(|it| it.placement.is_local())
            .find_map(|it| capacities.why_unrunnable_job(&it.job.spec))
        {
            self.queue.warn(format_args!(
                "node {} has to wait for another worker: {why}",
                node.name
            ));
        }
        submission.submit(
            &plan,
            &mut IdRecorder {
                controller: self,
                index,
                ids,
            },
        )?;
        Ok(Turn::Taken)
    }

    fn count_done(&self) -> usize {
        self.progress
            .states()
            .iter()
            .filter(|state| state.step == Step::Done)
            .count()
    }

    fn conclude(&mut self) -> Result<DagEnd> {
        let done = self.count_done();
        let all = self.dag.nodes.len();
        let mut failed = Vec::new();
        for (node, state) in self.dag.nodes.iter().zip(self.progress.states()) {
            if let Step::Failed(why) = &state.step {
                // Standard error is what a failed job's message and `btrun-q log --stderr` show.
                let mut line = format!("node {} failed: {why}", node.name);
                if node.is_subdag {
                    line += "; 'btrun-q log --stderr' of its job names the sub-DAG's failed nodes";
                }
                let _ = writeln!(std::io::stderr(), "{}", printable(&line));
                failed.push(node.name.as_str());
            }
        }
        ensure!(
            done == all,
            "failed nodes: {}; {done} of {all} are done, and submitting the DAG again skips those",
            failed.join(", ")
        );
        self.journal.complete()?;
        log(format_args!("all {all} nodes are done"));
        Ok(DagEnd::AllDone)
    }
}

/// Puts the ids of a node's jobs into the journal before the jobs are in the spool, so that after a
/// crash the spool tells which are missing.
struct IdRecorder<'r, 'a> {
    controller: &'r mut Controller<'a>,
    index: usize,
    ids: &'r mut [Option<JobId>],
}

impl SubmitObserver for IdRecorder<'_, '_> {
    fn begin(&mut self, first_id: JobId) -> Result<()> {
        for (offset, id) in self.ids.iter_mut().filter(|id| id.is_none()).enumerate() {
            *id = Some(first_id.offset(offset));
        }
        let step = Step::Submitting(self.ids.iter().flatten().copied().collect());
        self.controller
            .set(self.index, self.controller.state(self.index).at(step))?;
        self.controller.journal.sync()
    }

    fn decided(&mut self, _: Vec<(usize, Acceptance)>) -> Result<()> {
        Ok(())
    }
}
