//! Finding the nodes whose results no longer follow from their files, when a DAG is run again.
//!
//! Content says whether a file has changed. Its time only says whether the DAG itself may have
//! changed it, which outdates nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use jiff::Timestamp;

use super::journal::FileUsage;
use super::reads::{Contents, Reading, Role};
use super::submit::ControllerArgs;
use super::{
    Dag, History, Journal, MAX_DEPTH, Node, NodeState, Script, Step, cycle, recipe, subdag,
};
use crate::job::{JobId, TextPath};
use crate::spool::{Entry, Spool};

/// A node that has to start again.
pub struct Outdated {
    pub dag_file: PathBuf,
    pub name: String,
    /// Its jobs that may still be in the queue.
    pub jobs: Vec<JobId>,
    /// What has changed; `None` if it only follows from another node.
    cause: Option<String>,
}

impl Outdated {
    /// What the user is told, unless it only follows from another node.
    pub fn notice(&self) -> Option<String> {
        let cause = self.cause.as_ref()?;
        let dag_name = TextPath::escaped(self.dag_file.file_name()?);
        Some(format!(
            "node {} of {dag_name} runs again, with the nodes after it, since {cause}",
            self.name
        ))
    }
}

/// Until when a node and those after it may have written files.
#[derive(Clone, Copy, Default)]
struct Activity {
    /// The end of the last job or script.
    any: Timestamp,
    /// The end of the last PRE script. Only those are expected to write programs.
    pre: Timestamp,
}

impl Activity {
    fn or_later(self, other: Self) -> Self {
        Self {
            any: self.any.max(other.any),
            pre: self.pre.max(other.pre),
        }
    }
}

/// What a sub-DAG takes over from its node.
#[derive(Clone, Copy, Default)]
struct Outer {
    depth: usize,
    activity: Activity,
    follows_outdated: bool,
}

struct Finder<'a> {
    spool: Option<&'a Spool>,
    contents: Contents,
    found: Vec<Outdated>,
}

/// The outdated nodes of a DAG and its sub-DAGs, each before those that it outdates.
pub fn find(
    dag: &Dag,
    args: &ControllerArgs,
    history: &History,
    spool: Option<&Spool>,
) -> Result<Vec<Outdated>> {
    let mut finder = Finder {
        spool,
        contents: Contents::default(),
        found: Vec::new(),
    };
    // The outermost DAG has decided for its sub-DAGs.
    if !args.keeps_done && args.owner.is_none() {
        finder.search(dag, args, history, Outer::default())?;
    }
    Ok(finder.found)
}

/// Has the nodes start again. The causes go last, so that a crash leaves them to be found again.
pub fn reset(nodes: &[Outdated], own_file: &Path, own: &mut Journal) -> Result<()> {
    for run in nodes.chunk_by(|a, b| a.dag_file == b.dag_file).rev() {
        let mut inner;
        let journal = if run[0].dag_file == own_file {
            &mut *own
        } else {
            inner = Journal::open(&run[0].dag_file)?;
            &mut inner
        };
        for node in run.iter().rev() {
            journal.note(&node.name, &NodeState::default())?;
        }
        journal.sync()?;
    }
    Ok(())
}

impl Finder<'_> {
    fn search(
        &mut self,
        dag: &Dag,
        args: &ControllerArgs,
        history: &History,
        outer: Outer,
    ) -> Result<()> {
        let order = cycle::parents_first(&dag.nodes);
        let mut activities = self.own_activities(dag, history)?;
        let excuses = Excuses::new(dag, history, &activities, outer.activity);
        for index in order.iter().rev().copied() {
            let children = dag.nodes[index].children.iter();
            let later = children.fold(outer.activity, |all, it| all.or_later(activities[*it]));
            activities[index] = activities[index].or_later(later);
        }

        let mut is_outdated = vec![false; dag.nodes.len()];
        for index in order {
            let node = &dag.nodes[index];
            if node.is_done {
                continue;
            }
            let step = history.nodes.get(&node.name).map(|state| &state.step);
            let step =
                step.filter(|it| !matches!(it, Step::Waiting | Step::Prepared | Step::Failed(_)));
            let follows = outer.follows_outdated || node.parents.iter().any(|it| is_outdated[*it]);
            let mut cause = None;
            if let Some(step) = step
                && !follows
            {
                let is_own = |reading: &Reading, at| excuses.cover(reading, at, activities[index]);
                cause = changed_statement(dag, args, history, node).or_else(|| {
                    self.changed_file(args, history.usage.get(&node.name)?, step, is_own)
                });
            }
            let count = self.found.len();
            if node.is_subdag && outer.depth < MAX_DEPTH {
                let inner = Outer {
                    depth: outer.depth + 1,
                    activity: activities[index],
                    follows_outdated: follows || cause.is_some(),
                };
                self.search_subdag(args, history, node, step.is_some(), inner)?;
            }
            is_outdated[index] = follows || cause.is_some() || self.found.len() > count;
            if is_outdated[index]
                && let Some(step) = step
            {
                self.found.push(Outdated {
                    dag_file: args.file.to_path_buf(),
                    name: node.name.clone(),
                    jobs: step.jobs().into(),
                    cause,
                });
            }
        }
        Ok(())
    }

    /// What cannot be read is for the other checks, or the node itself, to report.
    fn search_subdag(
        &mut self,
        args: &ControllerArgs,
        history: &History,
        node: &Node,
        has_begun: bool,
        outer: Outer,
    ) -> Result<()> {
        if let Ok(inner) = subdag::controller_args(args, history, node)
            && (has_begun || !inner.force)
            && let Ok(dag) = Dag::read(&inner.file, &inner.submit_dir)
        {
            let inner_history = History::of(&inner.file)?;
            if inner_history.belongs_to(inner.owner.as_deref()) {
                self.search(&dag, &inner, &inner_history, outer)?;
            }
        }
        Ok(())
    }

    /// Each node's own activity. Of the jobs that have outlived their controller, the spool tells.
    fn own_activities(&self, dag: &Dag, history: &History) -> Result<Vec<Activity>> {
        let mut ends = HashMap::new();
        if let Some(spool) = self.spool {
            for (id, entry) in spool.locate(&history.open_jobs())? {
                let end = match entry {
                    Entry::Claimed(_) | Entry::Sent(_) => Some(Timestamp::MAX),
                    _ => (spool.job(&entry)?).and_then(|job| Some(job.ending()?.finished_at)),
                };
                ends.extend(end.map(|end| (id, end)));
            }
        }
        let of_node = |node: &Node| {
            let usage = history.usage.get(&node.name);
            let ended = usage.map(|usage| usage.ended).unwrap_or_default();
            let jobs = history.nodes.get(&node.name).map(|state| state.step.jobs());
            let jobs = jobs.unwrap_or_default().iter();
            Activity {
                any: (jobs.filter_map(|id| ends.get(id).copied())).fold(ended, Ord::max),
                pre: usage.map(|usage| usage.pre_ended).unwrap_or_default(),
            }
        };
        Ok(dag.nodes.iter().map(of_node).collect())
    }

    /// The first of the node's files that has changed since it was read. One that is gone leaves
    /// the node's result as it is.
    fn changed_file(
        &mut self,
        args: &ControllerArgs,
        usage: &FileUsage,
        step: &Step,
        is_own_change: impl Fn(&Reading, Timestamp) -> bool,
    ) -> Option<String> {
        let has_changed = |reading: &&Reading| {
            // An interrupted POST script runs again in any case.
            if matches!(step, Step::Post { .. }) && reading.at >= usage.ended {
                return false;
            }
            let file = args.submit_dir.join(&*reading.file);
            let content = self.contents.of(&file, reading.role, Timestamp::MAX);
            content.is_some_and(|now| {
                now.digest != reading.digest && !is_own_change(reading, now.since)
            })
        };
        let file = &*usage.read.values().find(has_changed)?.file;
        Some(format!("{} has changed", TextPath::escaped(file)))
    }
}

/// Says what the DAG's file or the submit file now state otherwise for a node that has begun.
fn changed_statement(
    dag: &Dag,
    args: &ControllerArgs,
    history: &History,
    node: &Node,
) -> Option<String> {
    let is_done = |node: &Node| {
        let state = history.nodes.get(&node.name);
        node.is_done || state.is_some_and(|state| state.step == Step::Done)
    };
    let mut parents = node.parents.iter().map(|index| &dag.nodes[*index]);
    if let Some(parent) = parents.find(|parent| !is_done(parent)) {
        return Some(format!("its parent {} has yet to run", parent.name));
    }
    if recipe::has_changed(args, history, node) {
        return Some(format!("its VARS or {} have changed", node.submit_file));
    }
    // A node that has begun under a journal without recipes has no scripts there either.
    if !node.is_subdag && !history.recipes.contains_key(&node.name) {
        return None;
    }
    let usage = history.usage.get(&node.name)?;
    let differs = |script: &Option<Rc<Script>>, then| script.as_ref().map(|it| it.digest()) != then;
    let has_changed =
        differs(&node.pre, usage.pre) || is_done(node) && differs(&node.post, usage.post);
    has_changed.then(|| "its SCRIPT lines have changed".into())
}

/// Until when any node of the DAG, and not only a later one, may have written a file.
struct Excuses<'a> {
    /// The end of the last node of all.
    of_dag: Timestamp,
    /// For a stated output, the end of the last node that has it.
    of_outputs: HashMap<&'a TextPath, Timestamp>,
}

impl<'a> Excuses<'a> {
    fn new(dag: &Dag, history: &'a History, activities: &[Activity], outer: Activity) -> Self {
        let mut excuses = Self {
            of_dag: outer.any,
            of_outputs: HashMap::new(),
        };
        for (node, activity) in dag.nodes.iter().zip(activities) {
            excuses.of_dag = excuses.of_dag.max(activity.any);
            let usage = history.usage.get(&node.name);
            for file in usage.into_iter().flat_map(|usage| &usage.written) {
                let end = excuses.of_outputs.entry(file).or_default();
                *end = activity.any.max(*end);
            }
        }
        excuses
    }

    /// Whether the DAG may have made the change of this time. `own` is that of the reading node.
    fn cover(&self, reading: &Reading, changed: Timestamp, own: Activity) -> bool {
        let until = match reading.role {
            Role::Mentioned => self.of_dag,
            Role::Data | Role::Included => own.any,
            Role::Program => own.pre,
        };
        let as_output = self.of_outputs.get(&reading.file).copied();
        (reading.at..=until.max(as_output.unwrap_or_default())).contains(&changed)
    }
}
