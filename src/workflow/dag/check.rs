//! Checking a DAG at submit, while the user is still there to mend it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};

use super::outdated::Outdated;
use super::submit::ControllerArgs;
use super::{
    Dag, History, MAX_DEPTH, MAX_WARNINGS, Node, Progress, Step, jobs, journal, outdated, recipe,
    scripts, subdag,
};
use crate::job::JobEnvironment;
use crate::queue::{
    Missing, Queue, Submission, SubmitOptions, files_read, own_environment, stream_files,
};

/// Checks the journal, and each node that has yet to run. `path` is the file as the user named it.
/// The nodes' jobs are checked as a submit with `options` would check them.
///
/// Returns the files that the DAG reads or writes, which are no place for the controller's output.
pub fn check(
    dag: &Dag,
    path: &Path,
    args: &ControllerArgs,
    queue: &Queue,
    options: &SubmitOptions,
) -> Result<Vec<PathBuf>> {
    let mut history = usable_history(path, args, queue)?;
    let mut checker = NodeChecker {
        queue,
        submission: Submission::new(queue, options)?,
        is_lenient: !options.check_fit,
        submitter: own_environment(),
        writers: HashMap::new(),
        warned: HashSet::new(),
        files: BTreeSet::new(),
        open_dags: Vec::new(),
        checked_dags: HashSet::new(),
    };
    checker.forget_if_starting_over(args, &mut history)?;
    if !args.keeps_done
        && let Some(name) = recipe::first_changed(dag, args, &history, 0)?
    {
        bail!(
            "node {name} is done, but its VARS or its submit file have changed since: \
             '{0} --force' starts over, and '{0} --keep-done' keeps the earlier result",
            path.display()
        );
    }
    let outdated = outdated::find(dag, args, &history, checker.submission.spool())?;
    for node in outdated.iter().filter(|node| node.dag_file == *args.file) {
        history.nodes.remove(&node.name);
    }
    checker.check_dag(dag, args, &history, false)?;
    let causes = outdated.iter().filter_map(Outdated::notice);
    for cause in causes.take(MAX_WARNINGS) {
        queue.inform(cause);
    }

    let has_run = |node: &&Node| {
        history
            .nodes
            .get(&node.name)
            .is_some_and(|it| it.step == Step::Done)
    };
    if let count @ 1.. = dag.nodes.iter().filter(has_run).count() {
        queue.inform(format_args!(
            "{count} of {} nodes are done and will be skipped; '{} --force' starts over",
            dag.nodes.len(),
            path.display()
        ));
    }
    let outputs = checker.writers.into_keys();
    Ok(checker.files.into_iter().chain(outputs).collect())
}

/// What the journal says. An error if the DAG is running, or could keep no journal.
fn usable_history(path: &Path, args: &ControllerArgs, queue: &Queue) -> Result<History> {
    let history = History::of(&args.file)?;
    if let Some(run) = &history.last_run
        && let Some(spool) = queue.open_existing()?
        && run.file == args.file
        && spool
            .locate(&[run.job])?
            .values()
            .any(|entry| !entry.is_finished())
    {
        bail!(
            "job {} is running {} already: wait for it, or cancel it",
            run.job,
            path.display()
        );
    }
    if history.last_run.is_none() {
        let folder = args.file.parent().unwrap_or(&args.file);
        access(folder, AccessFlags::W_OK)
            .with_context(|| format!("cannot keep a journal in {}", folder.display()))?;
    }
    Ok(history)
}

struct NodeChecker<'a> {
    queue: &'a Queue,
    submission: Submission<'a>,
    /// Any missing file may still be made.
    is_lenient: bool,
    submitter: JobEnvironment,
    /// The last node that writes each file, by the file of its DAG and its name.
    writers: HashMap<PathBuf, (PathBuf, String)>,
    warned: HashSet<String>,
    /// The files that the controller or the nodes need.
    files: BTreeSet<PathBuf>,
    /// The DAG that is being checked, after those that it is a sub-DAG of.
    open_dags: Vec<PathBuf>,
    /// The files and folders of the sub-DAGs so far.
    checked_dags: HashSet<(PathBuf, PathBuf)>,
}

impl NodeChecker<'_> {
    /// Notes the jobs that an earlier run has left, and drops its nodes if they will not count.
    fn forget_if_starting_over(
        &mut self,
        args: &ControllerArgs,
        history: &mut History,
    ) -> Result<()> {
        self.submission.step.own_jobs.extend(history.open_jobs());
        if args.replaces_foreign(history)? || args.force {
            *history = History::default();
        }
        Ok(())
    }

    /// `comes_later` says that other steps will run before this DAG.
    fn check_dag(
        &mut self,
        dag: &Dag,
        args: &ControllerArgs,
        history: &History,
        comes_later: bool,
    ) -> Result<()> {
        self.files.insert(journal::path_for(&args.file));
        self.files.extend(dag.spliced.iter().cloned());
        for warning in &dag.warnings {
            self.warn(warning.clone());
        }
        let progress = Progress::new(dag, &history.nodes);
        let is_done = |index: &usize| progress.states()[*index].step == Step::Done;
        self.open_dags.push(args.file.to_path_buf());
        let checked = dag.nodes.iter().enumerate().try_for_each(|(index, node)| {
            self.note_files_of(args, node);
            if is_done(&index) {
                return Ok(());
            }
            let has_parents = comes_later || !node.parents.iter().all(is_done);
            self.check(args, history, node, has_parents)
                .with_context(|| format!("{}:{}: node {}", node.file, node.line, node.name))
        });
        self.open_dags.pop();
        checked
    }

    /// Notes the files that a node's lines name. Even a finished node needs them after `--force`.
    fn note_files_of(&mut self, args: &ControllerArgs, node: &Node) {
        let dir = args.dir_of(node);
        let scripts = node.pre.iter().chain(&node.post).map(|it| &it.program);
        let names = scripts.chain([&node.submit_file]);
        self.files.extend(names.map(|name| dir.join(name)));
    }

    /// `has_parents` says that other nodes will run before this one.
    fn check(
        &mut self,
        args: &ControllerArgs,
        history: &History,
        node: &Node,
        has_parents: bool,
    ) -> Result<()> {
        let dir = args.dir_of(node);
        for (script, comes_later) in [(&node.pre, has_parents), (&node.post, true)] {
            if let Some(script) = script {
                let found = scripts::find(script, &dir).map(drop);
                self.excuse_missing(found, node, comes_later)?;
            }
        }
        let has_earlier_steps = has_parents || node.pre.is_some();
        self.submission.step.has_parents = has_earlier_steps;
        let checked = if node.is_subdag && !node.is_noop {
            self.check_subdag(args, history, node, has_earlier_steps)
        } else {
            self.check_jobs(args, history, node)
        };
        self.excuse_missing(checked, node, has_earlier_steps)
    }

    fn check_subdag(
        &mut self,
        args: &ControllerArgs,
        history: &History,
        node: &Node,
        comes_later: bool,
    ) -> Result<()> {
        let inner = subdag::controller_args(args, history, node)?;
        let file = inner.file.to_path_buf();
        ensure!(
            !self.open_dags.contains(&file),
            "{} would be a sub-DAG of itself",
            node.submit_file
        );
        ensure!(
            self.open_dags.len() <= MAX_DEPTH,
            "sub-DAGs nest at most {MAX_DEPTH} deep"
        );
        let place = (file, inner.submit_dir.to_path_buf());
        if !self.checked_dags.insert(place) {
            return Ok(());
        }
        let dag = Dag::read(&inner.file, &inner.submit_dir)?;
        let mut history = History::of(&inner.file)?;
        self.forget_if_starting_over(&inner, &mut history)?;
        self.check_dag(&dag, &inner, &history, comes_later)
    }

    fn check_jobs(&mut self, args: &ControllerArgs, history: &History, node: &Node) -> Result<()> {
        let described = jobs::describe(
            args,
            history,
            node,
            0,
            &self.submitter,
            &mut self.submission,
        )?;
        for warning in described.warnings {
            self.warn(warning);
        }
        self.files
            .extend(described.requests.iter().flat_map(files_read));
        for file in described
            .requests
            .iter()
            .flat_map(|request| stream_files(&request.job.spec))
        {
            let writer = (args.file.to_path_buf(), node.name.clone());
            if let Some((dag, other)) = self.writers.insert(file.clone(), writer)
                && *dag == *args.file
                && other != node.name
            {
                self.warn(format!(
                    "nodes {other} and {} both write {}, so they run one after the other: put \
                     $(JOB) into its name",
                    node.name,
                    file.display()
                ));
            }
        }
        let plan = self.submission.plan(&described.requests)?;
        if let Some(unmet) = self.submission.unmet_requirement(&plan)? {
            self.warn(format!("{} {unmet}", node.submit_file));
        }
        Ok(())
    }

    /// Turns the error for a missing file into a warning, if an earlier step may make the file.
    fn excuse_missing(
        &mut self,
        checked: Result<()>,
        node: &Node,
        comes_later: bool,
    ) -> Result<()> {
        match checked {
            Err(error) if (comes_later || self.is_lenient) && is_about_a_missing_file(&error) => {
                self.warn(format!(
                    "node {} will fail unless an earlier step makes this: {error:#}",
                    node.name
                ));
                Ok(())
            }
            other => other,
        }
    }

    /// Gives each warning once, and no more than a screenful.
    fn warn(&mut self, warning: String) {
        if self.warned.len() > MAX_WARNINGS || !self.warned.insert(warning.clone()) {
            return;
        }
        if self.warned.len() > MAX_WARNINGS {
            self.queue.warn("there are more warnings");
        } else {
            self.queue.warn(warning);
        }
    }
}

fn is_about_a_missing_file(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    error.is::<Missing>() || causes.any(|cause| cause.kind() == io::ErrorKind::NotFound)
}
