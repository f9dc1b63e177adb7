//! A stage's controller: a job of the local universe that repeats the stage's step as parents end.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::calculation::Store;
use crate::frontend::scheduling::SchedulingArgs;
use crate::frontend::task::stage::{Definition, Stage};
use crate::job::{JobId, NewJob, Spec, Start, TextPath, Token, Universe, UniverseConfig, script};
use crate::os::{Actor, files};
use crate::queue::{
    Acceptance, JobRequest, JobWaiter, PlaceError, Queue, Submission, SubmitObserver,
    SubmitOptions, own_claim, own_environment,
};
use crate::spool::{Entry, Spool};
use crate::supervisor::tree::TOKEN_VARIABLE;
use crate::target::JobNeeds;

/// As a program's first argument, it makes the process a stage's controller.
pub const CONTROLLER_FLAG: &str = "--internal-stage-controller";

/// The spool is asked this often whether an awaited job has ended.
const POLLS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
/// Without such an end, the folders are looked at this often: a parent's job may be in another
/// spool, or not yet submitted.
const LOOKS: (Duration, Duration) = (Duration::from_millis(300), Duration::from_secs(60));
/// A look at many parents takes long, so this many times as long passes before the next.
const PAUSE_FACTOR: u32 = 4;

/// What a command tells the controller. It is stored with the job.
#[derive(Serialize, Deserialize)]
pub struct ControllerArgs {
    /// The folder that the command was given in, from the stage's, which is the job's.
    pub command_dir: TextPath,
    /// The stage's folder, from there. Both are relative, so the whole tree may move meanwhile.
    pub folder: TextPath,
    pub spool: TextPath,
    pub request: Option<Token>,
    /// The command, whose flags hold for each job.
    pub words: Vec<TextPath>,
}

/// Submits the stage's controller to the local spool, and notes it in the definition. The caller
/// has the lock.
pub fn queue_controller(
    stage: &mut Stage,
    queue: &Queue,
    words: Vec<OsString>,
    scheduling: &SchedulingArgs,
    options: &SubmitOptions,
) -> Result<JobId> {
    let here = std::env::current_dir().context("cannot use this folder")?;
    let way = |from, to| Path::new(".").join(files::way_between(from, to)).into();
    let args = ControllerArgs {
        command_dir: way(stage.home(), &here),
        folder: way(&here, stage.home()),
        spool: std::path::absolute(queue.path()?)?.into(),
        request: stage.definition.request,
        words: Vec::from_iter(words.into_iter().map(|word| PathBuf::from(word).into())),
    };
    let command = [
        "/proc/self/exe".into(),
        CONTROLLER_FLAG.into(),
        OsString::from(serde_json::to_string(&args)?),
    ];
    let name = TextPath::escaped(stage.home().file_name().unwrap_or_default());
    let home = stage.home().to_owned();
    let mut spec = Spec::new(format!("stage:{name}"), String::new(), home.into());
    spec.start = Start::Words;
    scheduling.apply_start_to(&mut spec);
    let config = UniverseConfig {
        universe: Universe::Local,
        ..UniverseConfig::default()
    };
    let spec = spec.with_universe_config(config, &Actor::current()?.host.whole_node().to_string());

    let mut submission = Submission::new(queue, options)?;
    let placement = submission.place(&spec, JobNeeds::default());
    let job = NewJob {
        spec,
        script: script::from_words(&command),
    };
    let placement = placement.map_err(PlaceError::into_fatal)?;
    let requests = vec![JobRequest::new(job, Rc::new(own_environment()), placement)];
    let plan = submission.plan(&requests)?;
    let mut accepted = AcceptedId(None);
    submission.submit(&plan, &mut accepted)?;
    let id = accepted
        .0
        .context("the spool did not accept the stage's controller")?;
    stage.definition.controller = Some(id);
    stage.store().save_stage(&stage.definition)?;
    Ok(id)
}

/// Notes that the stage has no controller. The caller has the lock, and has submitted all that was
/// due: until then, the noted controller is what tells later stages that their parents are coming.
pub fn forget_controller(stage: &mut Stage) -> Result<()> {
    if stage.definition.controller.take().is_some() {
        stage.store().save_stage(&stage.definition)?;
    }
    Ok(())
}

struct AcceptedId(Option<JobId>);

impl SubmitObserver for AcceptedId {
    fn decided(&mut self, jobs: Vec<(usize, Acceptance)>) -> Result<()> {
        self.0 = self.0.or(jobs.first().and_then(|(_, job)| job.id()));
        Ok(())
    }
}

/// In a controller: the variables of the command that has queued it. Its own have what a job with
/// no cores and no GPUs gets, which its children must not inherit.
pub fn submitters_variables(spool: &Spool) -> Result<Vec<(OsString, OsString)>> {
    let claim = own_claim(spool).context("this is not a job of the spool")?;
    let job = spool
        .job(&Entry::Claimed(claim))?
        .context("its job is gone")?;
    let mut variables = spool.environment_of(&job)?.inherited;
    let of_this_job = ["BTRUN_JOB_ID", TOKEN_VARIABLE];
    variables
        .extend(std::env::vars_os().filter(|(name, _)| of_this_job.iter().any(|it| name == it)));
    Ok(variables)
}

/// A controller's waits between its steps.
pub struct Pace<'a> {
    waiter: JobWaiter<'a>,
    last_change: Instant,
}

impl<'a> Pace<'a> {
    pub fn new(queue: &'a Queue, spool: &'a Spool) -> Self {
        Self {
            waiter: JobWaiter::new(queue, spool, None),
            last_change: Instant::now(),
        }
    }

    /// Returns when the next step is due. The last one took this long, and found these jobs to wait
    /// for. Those that are with a scheduler are collected meanwhile.
    pub fn wait(&mut self, args: &ControllerArgs, jobs: Vec<JobId>, took: Duration) -> Result<()> {
        let began = Instant::now();
        let known = self.waiter.pending().clone();
        let new: HashSet<JobId> = jobs.into_iter().filter(|id| !known.contains(id)).collect();
        self.waiter.add(new);
        let mut has_ended = false;
        loop {
            if !self.waiter.poll()?.is_empty() {
                has_ended = true;
                self.last_change = Instant::now();
            }
            let calm = self.last_change.elapsed();
            let is_due = has_ended || began.elapsed() > (calm / 4).clamp(LOOKS.0, LOOKS.1);
            if is_due && began.elapsed() >= took * PAUSE_FACTOR || args.is_replaced() {
                return Ok(());
            }
            thread::sleep((calm / 25).clamp(POLLS.0, POLLS.1));
        }
    }
}

impl ControllerArgs {
    /// Whether a later command has taken the stage over, or it is gone.
    fn is_replaced(&self) -> bool {
        match Store::of(&self.folder).load_stage::<Definition>() {
            Ok(stored) => stored.is_none_or(|(definition, _)| definition.request != self.request),
            Err(_) => false,
        }
    }
}
