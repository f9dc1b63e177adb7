//! Finding the nodes whose results no longer follow from their files, when a DAG is run again.
//!
//! Content says whether a file has changed. Its time only says whether the DAG itself may have
//! changed it, which outdates nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;

use super::reads::{Contents, Reading, Role};
use super::submit::ControllerArgs;
use super::{Dag, History, Journal, MAX_DEPTH, Node, NodeState, Step, cycle, recipe, subdag};
use crate::job::{JobId, TextPath};
use crate::spool::{Entry, Spool};

/// A node that has to start again.
pub struct Outdated {
    pub dag_file: PathBuf,
    pub name: String,
    /// Its jobs that may still be in the queue.
    pub jobs: Vec<JobId>,
    /// A sentence on what has changed; `None` if it only follows from another node.
    pub cause: Option<String>,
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
            if step.is_some() && !follows {
                cause = self.change_of(args, history, node, activities[index], &excuses);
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

    /// Says what has changed since the node began. A file that is gone leaves its result as it is.
    fn change_of(
        &mut self,
        args: &ControllerArgs,
        history: &History,
        node: &Node,
        activity: Activity,
        excuses: &Excuses,
    ) -> Option<String> {
        let has_changed = |reading: &&Reading| {
            let file = args.submit_dir.join(&*reading.file);
            let content = self.contents.of(&file, reading.role, Timestamp::MAX);
            content.is_some_and(|now| {
                now.digest != reading.digest && !excuses.cover(reading, now.since, activity)
            })
        };
        let file = if recipe::has_changed(args, history, node) {
            format!("its VARS or {}", node.submit_file)
        } else {
            let readings = &history.usage.get(&node.name)?.read;
            TextPath::escaped(&*readings.values().find(has_changed)?.file)
        };
        let dag_name = TextPath::escaped(args.file.file_name().unwrap_or_default());
        Some(format!(
            "node {} of {dag_name} runs again, with the nodes after it, since {file} has changed",
            node.name
        ))
    }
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
