//! What is checked at submit, while the user is still there to mend it.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access};

use super::{Orders, jobs, scripts};
use crate::cli::enqueue::own_launch;
use crate::cli::output::report;
use crate::cli::place::SpoolArg;
use crate::dag::{Dag, History, Progress, Step};
use crate::job::{NewJob, Universe, script};

const MAX_WARNINGS: usize = 20;

/// `path` is the file as the user named it.
pub fn check(dag: &Dag, path: &Path, orders: &Orders, place: &SpoolArg) -> Result<()> {
    let mut history = History::of(&orders.file)?;
    if let Some((run, spool)) = history.last_run.as_ref().zip(place.open_existing()?)
        && spool.locate(&[run.job])?.values().any(|entry| !entry.is_finished())
    {
        bail!("job {} is running {} already: wait for it, or cancel it", run.job, path.display());
    }
    if history.last_run.is_none() {
        let folder = orders.file.parent().unwrap_or(&orders.file);
        access(folder, AccessFlags::W_OK).with_context(|| format!("cannot keep a journal in {}", folder.display()))?;
    }
    if orders.force {
        history.nodes.clear();
    }

    let (progress, launch, mut warned) = (Progress::new(dag, &history.nodes), own_launch(), HashSet::new());
    let mut warn = |warning: String| match warned.len() {
        ..MAX_WARNINGS if warned.insert(warning.clone()) => report(format_args!("warning: {warning}")),
        MAX_WARNINGS if warned.insert(warning) => report("warning: there are more warnings"),
        _ => {}
    };
    dag.warnings.iter().cloned().for_each(&mut warn);
    let is_done = |index: &usize| progress.standings()[*index].step == Step::Done;
    for node in (0..dag.nodes.len()).filter(|index| !is_done(index)).map(|index| &dag.nodes[index]) {
        let (dir, has_parents) = (orders.dir_of(node), !node.parents.iter().all(is_done));
        let mut judge = |checked: Result<()>, comes_later: bool| match checked {
            Err(error) if comes_later && is_about_a_missing_file(&error) => {
                warn(format!("node {} will fail unless an earlier step makes this: {error:#}", node.name));
                Ok(())
            }
            other => other.with_context(|| format!("{}:{}: node {}", path.display(), node.line, node.name)),
        };
        for (script, comes_later) in [(&node.pre, has_parents), (&node.post, true)] {
            judge(script.as_ref().map_or(Ok(()), |script| scripts::find(script, &dir).map(drop)), comes_later)?;
        }
        let mut warnings = Vec::new();
        let described = jobs::describe(orders, node, 0, &launch).and_then(|description| {
            warnings = description.warnings;
            description.jobs.iter().try_for_each(|described| require_executable(&described.job))
        });
        judge(described, has_parents || node.pre.is_some())?;
        warnings.into_iter().for_each(&mut warn);
    }

    let finished = dag.nodes.iter().filter(|node| history.nodes.get(&node.name).is_some_and(|s| s.step == Step::Done));
    if let count @ 1.. = finished.count() {
        let (all, path) = (dag.nodes.len(), path.display());
        report(format_args!("{count} of {all} nodes are done and will be skipped; '{path} --force' starts over"));
    }
    Ok(())
}

/// Unless it belongs to an image or to the worker's host.
fn require_executable(job: &NewJob) -> Result<()> {
    let (setting, words) = (job.spec.setting(), script::to_words(&job.script).unwrap_or_default());
    let is_here = !matches!(setting.universe, Universe::Container(_))
        && setting.transfer.as_ref().is_none_or(|transfer| transfer.executable);
    let Some(file) = words.first().map(Path::new).filter(|file| is_here && file.is_absolute()) else { return Ok(()) };
    file.metadata().map(drop).with_context(|| format!("cannot use the executable {}", file.display()))
}

/// That includes an `initialdir`, and a `queue` statement whose items are files.
fn is_about_a_missing_file(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound)
            || ["there is no folder", "queues no job"].iter().any(|text| cause.to_string().contains(text))
    })
}
