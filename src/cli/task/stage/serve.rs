//! A stage's controller: the stage's command, repeated with the same flags until no child waits.

use std::ffi::OsStr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::calculation::Store;
use crate::cli::output::report;
use crate::cli::spool_arg::SpoolArg;
use crate::cli::task::{Args, explain};
use crate::cli::{Btrun, Command};
use crate::frontend::task::stage::Stage;
use crate::job::JobId;
use crate::queue::{Autostart, Queue, Submission, enclosing_job};
use crate::workflow::stage::{
    ControllerArgs, Orders, Pace, Step, forget_controller, submitters_variables,
};

/// After a failed step, such as on a cluster that does not answer, the pause doubles up to this.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(300);
/// How long failed steps are repeated, in the background and while a command waits.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(24 * 3600), Duration::from_secs(30));

/// What follows a step.
enum Next {
    /// Children wait, and these jobs come before them.
    Wait(Vec<JobId>),
    End,
    EndWithRejects,
}

/// Runs as the controller's job. It may be killed at any moment, and starts again from the folders.
pub fn serve(stored: &OsStr) -> Result<()> {
    let controller: ControllerArgs = serde_json::from_slice(stored.as_encoded_bytes())?;
    std::env::set_current_dir(&*controller.command_dir)
        .context("cannot enter the folder that the stage's command was given in")?;
    let words = controller.words.iter().map(|word| word.as_os_str());
    let Command::Task(mut args) = Btrun::try_parse_from(words)?.command else {
        bail!("a stage's command is 'btrun task'");
    };
    // They have held this job, and so all that it submits.
    args.job.scheduling.drop_start_conditions();
    args.spool = SpoolArg::at(Some(controller.spool.to_path_buf()));
    let queue = args.spool.queue();
    let spool = queue.open_existing()?.context("the spool is gone")?;
    let variables = submitters_variables(&spool)?;
    // SAFETY: this process has started no thread.
    unsafe {
        std::env::vars_os().for_each(|(name, _)| std::env::remove_var(name));
        (variables.iter()).for_each(|(name, value)| std::env::set_var(name, value));
    }
    let patience = if args.local.detach {
        PATIENCE.0
    } else {
        PATIENCE.1
    };
    let mut pace = Pace::new(&queue, &spool);
    let mut failing_since = None;
    loop {
        let began = Instant::now();
        match step(&args, &controller, &queue) {
            Ok((Next::End, _)) => return Ok(()),
            Ok((Next::EndWithRejects, _)) => bail!("some of the stage's inputs were rejected"),
            Ok((Next::Wait(jobs), took)) => {
                failing_since = None;
                pace.wait(&controller, jobs, took)?;
            }
            Err(error) => {
                let failing = failing_since.get_or_insert(began).elapsed();
                if failing > patience {
                    return Err(error);
                }
                report(format_args!("warning: {error:#}; trying again"));
                thread::sleep(failing.clamp(Duration::from_secs(1), MAX_RETRY_PAUSE));
            }
        }
    }
}

/// Also says how long it took to look at the parents.
fn step(args: &Args, controller: &ControllerArgs, queue: &Queue) -> Result<(Next, Duration)> {
    let store = Store::of(&controller.folder);
    if !store.has_stage() {
        report("the stage has been deleted");
        return Ok((Next::End, Duration::ZERO));
    }
    let _lock = store.lock_stage()?;
    let began = Instant::now();
    let stage = Stage::open(&controller.folder, &args.inputs.search_path()?)?;
    let Some(mut stage) = stage.filter(|stage| stage.definition.request == controller.request)
    else {
        report("a later command has taken the stage over");
        return Ok((Next::End, Duration::ZERO));
    };
    ensure!(stage.can_run(), "its task type cannot be loaded");
    let orders = Orders {
        is_repeated: true,
        ..super::orders(args)
    };
    let step = Step::new(&stage, queue.open_existing()?.as_ref(), &orders)?;
    let took = began.elapsed();
    let has_rejects = step.due() > 0 && submit(args, queue, &step)?;
    if step.waiting() > 0 {
        let jobs = [step.unfinished(), step.outlook.awaited].concat();
        return Ok((Next::Wait(jobs), took));
    }
    super::explain::report_left(&step, args.style());
    forget_controller(&mut stage)?;
    let next = if has_rejects {
        Next::EndWithRejects
    } else {
        Next::End
    };
    Ok((next, took))
}

/// Submits the children that are due, and says whether any was rejected.
fn submit(args: &Args, queue: &Queue, step: &Step) -> Result<bool> {
    let mut options = args.submit_options()?;
    // The worker that has started this job runs the others too.
    if let Autostart::Background(worker) = options.autostart {
        options.autostart = Autostart::Foreground(worker);
    }
    // The command's `--max-fails` and `--on-batch-finish` are those of this job's batch.
    let mut submission = Submission::new(queue, &options)?;
    submission.step.controller = enclosing_job();
    let mut plan = step.plan(args.choices(), false, &mut submission)?;
    if args.keep_script {
        plan.keep_scripts()?;
    }
    // So that all of the stage's jobs share the limits of its command.
    submission.adopt(&step.unfinished())?;
    let submitted = plan.submit(&mut submission);
    let style = explain::Style {
        json: false,
        verbose: true,
        dry_run: false,
    };
    explain::print(&plan, style)?;
    submitted.map(|_| plan.has_rejects())
}
