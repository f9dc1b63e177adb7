//! `btrun task` on a stage: with `--from` or `--table`, or in a folder that has had one of them.

mod explain;
mod flags;
mod serve;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
pub use flags::{Aim, StageArgs};
pub use serve::serve;

use super::{Args, see_through};
use crate::calculation::{StageLock, Store};
use crate::chem::judge::Depth;
use crate::chem::shown;
use crate::cli::Exit;
use crate::cli::output::report;
use crate::frontend::task::plan::{self, Item, TaskPlan};
use crate::frontend::task::stage::{Definition, Stage};
use crate::frontend::task::status::{Inquiry, Status, assess, note_folders};
use crate::frontend::task::{Input, SearchPath};
use crate::job::units::counted;
use crate::job::{JobId, Token};
use crate::os::files;
use crate::queue::{Autostart, Queue, SchedulerRefusal, Submission, SubmitOptions};
use crate::spool::Spool;
use crate::workflow::stage::{self, Action, LaterJobs, Orders, Step};

/// Takes a stage's first step, and leaves the others to a controller.
pub fn run(args: &Args, mut aim: Aim) -> Result<Exit> {
    let queue = args.spool.queue();
    let options = args.submit_options()?;
    let mut orders = orders(args);
    orders.only = aim.only.clone();
    orders.is_single_step |= orders.only.is_some();
    if aim.leaves_definition {
        let stated = aim.changes.settings.extra_args.take();
        orders.arguments = stated.map(|text| text.as_os_str().into());
    }
    let search = args.inputs.search_path()?;
    let mut submission = Submission::new(&queue, &options)?;
    let store = Store::of(&aim.folder);
    if args.dry_run {
        return try_out(args, &aim, &search, &orders, &mut submission).map(|()| Exit::Success);
    }
    submission.refresh();
    // A new stage is checked before its folder is made, and again under its lock.
    if !store.has_stage() {
        let tried = try_out(args, &aim, &search, &orders, &mut submission);
        // What another command has written meanwhile can be judged only under the lock.
        if !store.has_stage() {
            tried?;
        }
        let cannot = || format!("cannot make the folder {}", shown(&aim.folder));
        fs::create_dir_all(&aim.folder).with_context(cannot)?;
    }

    let lock = store.lock_stage()?;
    let mut stage = Stage::define(&aim.folder, &aim.changes, &search)?;
    if !aim.leaves_definition {
        stage.definition.request = Some(Token::from_random(rand::random()));
    }
    // Another command may have made the spool meanwhile.
    if submission.spool().is_none() {
        submission = Submission::new(&queue, &options)?;
    }
    let defined = stage.clone();
    let step = Step::new(&defined, submission.spool(), &orders)?;
    let jobs = check(args, &queue, &stage, &step, &mut submission)?;
    if !aim.leaves_definition {
        store_definition(&stage)?;
    }
    explain::report_sources(&stage, &step);
    carry_out(args, &aim, stage, &step, &jobs, &mut submission, lock)
}

/// Checks the first step and writes nothing. A dry run also prints it.
fn try_out(
    args: &Args,
    aim: &Aim,
    search: &SearchPath,
    orders: &Orders,
    submission: &mut Submission,
) -> Result<()> {
    let stage = Stage::define(&aim.folder, &aim.changes, search)?;
    let step = Step::new(&stage, submission.spool(), orders)?;
    let jobs = check(args, &args.spool.queue(), &stage, &step, submission)?;
    if args.dry_run {
        explain::report_sources(&stage, &step);
        explain::print_dry_run(&step, &jobs.description, args.style())?;
    }
    Ok(())
}

/// Submits what is due, and waits if the command is to.
fn carry_out(
    args: &Args,
    aim: &Aim,
    mut stage: Stage,
    step: &Step,
    jobs: &Jobs,
    submission: &mut Submission,
    lock: StageLock,
) -> Result<Exit> {
    let queue = args.spool.queue();
    if let Some(spool) = submission.spool() {
        let inputs = Vec::from_iter(step.children.iter().map(|(row, _)| row.input.clone()));
        note_folders(&inputs, spool)?;
    }
    let is_foreground = !args.local.detach && !args.job.scheduling.is_held();
    let waits = is_foreground && (jobs.are_local || args.wait);
    let has_controller = step.waiting() > 0;
    if has_controller {
        // Otherwise the worker for the children runs it.
        let needs_worker = !jobs.are_local;
        let id = queue_controller(args, &queue, &mut stage, step, needs_worker)?;
        submission.step.controller = Some(id);
    }
    let mut plan = step.plan(args.choices(), true, submission)?;
    let spool = submit(args, &queue, &mut plan, submission)?;
    if !has_controller && !aim.leaves_definition {
        stage::forget_controller(&mut stage)?;
    }
    explain::print_others(step, args.style())?;
    let mut later = LaterJobs::after(&stage);
    drop(lock);

    if step.will_rerun_any() || plan.items.iter().any(is_rerun) {
        stage::wake_later_stages(&queue, &spool, vec![stage.home().into()]);
    }
    let has_waited = has_controller && waits;
    let later = has_waited.then_some(&mut later);
    let (exit, awaited) = see_through(args, &queue, &spool, &plan, submission, later)?;
    if has_controller && args.local.detach && jobs.are_local {
        submission.start_or_join_worker(&spool)?;
    }
    let mut is_settled = aim.only.is_some() || report_strangers(&stage, step, aim);
    if has_waited {
        is_settled &= is_settled_now(args, &stage, &spool)?;
    } else {
        let unsettled = plan.unsettled(Some(&spool), &awaited)?;
        super::explain::report_stale(&unsettled);
        explain::report_left(step, args.style());
        is_settled &= unsettled.is_empty() && step.count(|it| matches!(it, Action::Hold(_))) == 0;
    }
    Ok(exit.and(Exit::success_if(is_settled)))
}

fn orders(args: &Args) -> Orders {
    let choices = args.choices();
    Orders {
        force: choices.force,
        rerun: choices.rerun,
        is_single_step: choices.max_submit.is_some(),
        ..Orders::default()
    }
}

/// What the stage's jobs get, as far as that is known before there is an input.
struct Jobs {
    are_local: bool,
    description: String,
}

/// Refuses now what would otherwise be found out hours later, when the first parent has ended.
fn check(
    args: &Args,
    queue: &Queue,
    stage: &Stage,
    step: &Step,
    submission: &mut Submission,
) -> Result<Jobs> {
    step.require_sound()?;
    let ty = stage.task_type();
    if let Some(name) = &stage.definition.settings.post_var {
        ty.named_code(name)?;
    }
    if step.due() + step.waiting() == 0 {
        return Ok(Jobs {
            are_local: true,
            description: "no job is needed".into(),
        });
    }
    let (placement, needs) = stage.place(&args.job.scheduling, submission)?;
    let request = placement.queue_match().map(|matched| &matched.request);
    if request.is_none()
        && !args.no_fit_check
        && let Err(missing) = plan::require_program(&ty)
    {
        // Another host may have it.
        if !args.dry_run && !submission.has_workers_elsewhere()? {
            return Err(missing);
        }
        queue.warn(format_args!("{missing:#}"));
    }
    let place = request.map(|request| format!("{}/{}", request.profile, request.queue_name));
    Ok(Jobs {
        are_local: request.is_none(),
        description: format!(
            "unless its header states otherwise, each job gets {needs} in {}",
            place.as_deref().unwrap_or("the local queue")
        ),
    })
}

/// Stores the definition, and tells the source folders of it.
fn store_definition(stage: &Stage) -> Result<()> {
    stage.store().save_stage(&stage.definition)?;
    for source in stage.source_folders() {
        let store = Store::of(&source);
        // One that cannot be written will have no rerun of this user's.
        if store.exists() {
            let _ = store.add_next_stage(&files::way_between(&source, stage.home()));
        }
    }
    Ok(())
}

fn submit(
    args: &Args,
    queue: &Queue,
    plan: &mut TaskPlan,
    submission: &mut Submission,
) -> Result<Spool> {
    super::types::mention_folder_code(plan);
    if args.keep_script {
        plan.keep_scripts()?;
    }
    let submitted = plan.submit(submission);
    if !plan.items.is_empty() {
        super::explain::print(plan, args.style())?;
    }
    match submitted {
        Err(error) if error.is::<SchedulerRefusal>() => {
            report("run this command again to submit what the scheduler did not take");
            queue.open_own()
        }
        submitted => submitted,
    }
}

fn queue_controller(
    args: &Args,
    queue: &Queue,
    stage: &mut Stage,
    step: &Step,
    needs_worker: bool,
) -> Result<JobId> {
    let scheduling = &args.job.scheduling;
    let mut batch = scheduling.for_batch();
    batch.is_workflow = true;
    let options = SubmitOptions {
        batch,
        target: args.target.for_local_spool(),
        autostart: if needs_worker {
            Autostart::IfNeeded
        } else {
            Autostart::Never
        },
        after: scheduling.after.clone(),
        after_any: scheduling.after_any.clone(),
        ..SubmitOptions::default()
    };
    let words = std::env::args_os().collect();
    let id = stage::queue_controller(stage, queue, words, scheduling, &options)?;
    report(format_args!(
        "{} will follow as the parents end, by job {id}: see 'btrun status {}'",
        counted(step.waiting(), "input"),
        shown(stage.named())
    ));
    Ok(id)
}

fn is_rerun(item: &Item) -> bool {
    let has_run = item.status.record.is_some() || item.status.output_path.is_some();
    has_run && matches!(item.action, plan::Action::Submit(_))
}

/// Has the stages go on whose parents the plan has submitted again.
pub fn wake_after(queue: &Queue, spool: &Spool, plan: &TaskPlan) {
    let reruns = plan.items.iter().filter(|item| is_rerun(item));
    let folders: BTreeSet<PathBuf> = reruns.map(|item| item.input.home().into()).collect();
    stage::wake_later_stages(queue, spool, folders.into_iter().collect());
}

/// After a wait: names what is not done, and says whether all is done or with a scheduler.
fn is_settled_now(args: &Args, stage: &Stage, spool: &Spool) -> Result<bool> {
    let stage = Stage::open(stage.named(), &args.inputs.search_path()?)?;
    let stage = stage.context("the stage has been deleted")?;
    let step = Step::new(&stage, Some(spool), &Orders::default())?;
    explain::report_left(&step, args.style());
    let mut is_settled = true;
    for (row, action) in &step.children {
        let status = &row.status;
        match action {
            Action::Drop(_) => {}
            Action::Keep(_) if status.status == Status::Done || status.is_in_queue => {}
            Action::Keep(_) | Action::Submit(_) if !status.status.is_bad() && !row.is_coming => {
                let why = status.message.as_deref().unwrap_or("it has no job");
                let (name, word) = (shown(&row.input.shown), status.status.name());
                report(format_args!("{name} is {word}: {why}"));
                is_settled = false;
            }
            _ => is_settled = false,
        }
    }
    Ok(is_settled)
}

/// Names the inputs in the stage's folder that are not its children and have never been run. Says
/// whether the command can succeed all the same, as it can if it has stated the stage.
fn report_strangers(stage: &Stage, step: &Step, aim: &Aim) -> bool {
    let rows = step.children.iter().map(|(row, _)| &row.input.path);
    let strangers = stage.unrun_strangers(&rows.collect());
    if let Some(first) = strangers.first() {
        report(format_args!(
            "left out {}, such as {}, which the stage has not made: name a file to run it",
            counted(strangers.len(), "input"),
            shown(first)
        ));
    }
    strangers.is_empty() || !aim.changes.sources.is_empty()
}

/// Takes the children of stages out of the inputs of a command that is about more than one stage:
/// only that can bring their inputs up to date. Says whether all of them are done.
pub fn leave_out_children(args: &Args, inputs: &mut Vec<Input>) -> Result<bool> {
    let folders: HashSet<PathBuf> = inputs.iter().map(|input| input.home().into()).collect();
    let mut children = Vec::new();
    for folder in folders {
        let store = Store::of(&folder);
        if let Ok(Some((definition, _))) = store.load_stage::<Definition>() {
            children.extend(inputs.extract_if(.., |input| {
                input.home() == folder
                    && input.task_type().name == definition.type_name
                    && definition.has_input(&store, input.name())
            }));
        }
    }
    if children.is_empty() {
        return Ok(true);
    }
    let inquiry = Inquiry {
        depth: Depth::End,
        extra_args: None,
    };
    let statuses = assess(
        &children,
        args.spool.queue().open_existing()?.as_ref(),
        inquiry,
    )?;
    let stages: BTreeSet<String> = children.iter().map(|it| shown(it.shown_folder())).collect();
    for folder in stages {
        report(format_args!(
            "left out the stage {folder}: run it by itself, with 'btrun task {folder}'"
        ));
    }
    Ok(statuses.iter().all(|it| it.status == Status::Done))
}
