//! Jobs with a [`Setting`](crate::job::Setting). For them the supervisor starts this program once more,
//! as the first process of the job's tree, so it is pinned, fenced and killed along with the job, and
//! may block on any file.
//!
//! Each universe is a function that takes the [`Call`] as it stands, and either runs it in its own way
//! or changes it and passes it to [`Next`]. From the outside in: sandbox, checkpoint, universe, process.

mod call;
mod checkpoint;
mod container;
mod error_tail;
mod java;
pub mod leftovers;
mod parallel;
mod sandbox;
mod stage;
mod vm;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;
use call::Call;
use serde::{Deserialize, Serialize};
pub use stage::Briefing;
use stage::Stage;

use crate::job::{Attributes, Outcome, Reason, Token, Universe};
use crate::spool::attempt_file;

/// As a program's first argument, it makes the process a job's stage.
pub const STAGE_FLAG: &str = "--internal-stage";
/// Asks a stage to save what it can and leave.
pub const EVICT_SIGNAL: nix::sys::signal::Signal = nix::sys::signal::Signal::SIGUSR1;

type Next<'a> = &'a dyn Fn(Call) -> Result<Exit>;

/// How a call ended. An error instead fails the job as `launch`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// The command's wait status, if it had one.
    raw_status: Option<i32>,
    /// What the job comes to, where the status alone does not say. `Vacated` requeues it.
    pub outcome: Option<Outcome>,
}

impl Exit {
    fn of(status: ExitStatus) -> Self {
        Self { raw_status: Some(status.into_raw()), outcome: None }
    }

    fn after_error(error: anyhow::Error) -> Self {
        Self::default().with(Outcome::failed(Reason::Launch, format!("{error:#}")))
    }

    fn with(self, outcome: Outcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.raw_status.map(ExitStatus::from_raw)
    }

    /// What the stage of the attempt with this token has reported.
    pub fn read(job_dir: &Path, token: Token) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(attempt_file(job_dir, token, "exit")).ok()?).ok()
    }
}

/// What this host can run. It may start programs, and take a second.
pub fn advertise(attributes: &mut Attributes) {
    checkpoint::advertise(attributes);
    container::advertise(attributes);
    java::advertise(attributes);
    vm::advertise(attributes);
}

/// Runs the job in whose directory this process was started.
pub fn serve(briefing: &OsStr) -> Result<()> {
    if briefing == parallel::LAUNCHER_BRIEFING {
        return parallel::launch();
    }
    let stage = Stage::new(serde_json::from_slice(briefing.as_encoded_bytes())?)?;
    let setting = stage.spec().setting();
    let process = |call: Call| stage.run(&call);
    let universe = |call: Call| match &setting.universe {
        Universe::Vanilla | Universe::Local => process(call),
        Universe::Container(container) => container::run(&stage, container, call),
        Universe::Vm(vm) => vm::run(&stage, vm, call),
        Universe::Java(java) => java::run(&stage, java, call, &process),
        Universe::Parallel(parallel) => parallel::run(&stage, parallel, call),
    };
    let ran =
        setting.check().map_err(anyhow::Error::msg).and_then(|()| stage.first_call()).and_then(|call| {
            sandbox::run(&stage, call, &|ground, call| checkpoint::run(&stage, ground, call, &universe))
        });
    stage.report(ran.unwrap_or_else(Exit::after_error))
}
