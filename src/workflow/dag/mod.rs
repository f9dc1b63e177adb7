//! DAGMan files: what they say, the controller that runs them, and the journal of what was done.

mod check;
mod controller;
mod cycle;
mod jobs;
mod journal;
mod outdated;
mod parse;
mod progress;
mod reads;
mod recipe;
mod script;
mod scripts;
mod serve;
mod splice;
mod subdag;
mod submit;
#[cfg(test)]
mod tests;
mod turns;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
pub use check::check;
pub use controller::DagEnd;
pub use jobs::awaited_by_dags;
use journal::{History, Journal, Run};
use progress::{Action, NodeState, Progress, Step, StepResult};
use script::Script;
pub use serve::serve;
pub use submit::{CONTROLLER_FLAG, ControllerArgs, node_jobs};

use crate::os::text_file::{self, MIB};

const MAX_FILE_BYTES: u64 = 16 * MIB;
/// How deep splices, or sub-DAGs, may lie in each other.
const MAX_DEPTH: usize = 32;
/// How many warnings a submit shows.
const MAX_WARNINGS: usize = 20;

/// A graph of nodes. It has at least one, and no cycle.
#[derive(Debug, Default, PartialEq)]
pub struct Dag {
    pub nodes: Vec<Node>,
    /// For a category, how many of its nodes may have jobs in the queue at once.
    pub max_jobs: HashMap<Rc<str>, usize>,
    pub warnings: Vec<String>,
    /// The files of its splices.
    pub spliced: Vec<PathBuf>,
}

/// One step of a DAG. What `ALL_NODES` can set is shared among nodes, not copied.
#[derive(Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    /// The file that defines it, as messages name that, and the number of the line.
    pub file: Rc<str>,
    pub line: usize,
    /// Relative to `dir`.
    pub submit_file: String,
    /// Its `submit_file` is a DAG.
    pub is_subdag: bool,
    /// Relative to the folder that the DAG was submitted from.
    pub dir: String,
    /// Only its scripts run.
    pub is_noop: bool,
    pub is_done: bool,
    pub parents: Vec<usize>,
    pub children: Vec<usize>,
    /// Its `VARS`, with their names in lower case.
    pub vars: BTreeMap<Rc<str>, Rc<str>>,
    pub retries: u32,
    pub unless_exit: Option<i32>,
    pub pre: Option<Rc<Script>>,
    pub post: Option<Rc<Script>>,
    pub priority: Option<i32>,
    pub category: Option<Rc<str>>,
}

impl Dag {
    /// Reads and parses a DAG file, whose splices are relative to `submit_dir`.
    pub fn read(path: &Path, submit_dir: &Path) -> Result<Self> {
        parse::parse(
            &path.display().to_string(),
            &text_file::read(path, MAX_FILE_BYTES)?,
            submit_dir,
        )
    }
}

impl Node {
    /// The macros that its submit file starts with.
    pub fn macros(&self, retry: u32) -> Vec<(String, String)> {
        let given = [
            ("job".into(), self.name.clone()),
            ("retry".into(), retry.to_string()),
        ];
        let given = given
            .into_iter()
            .filter(|(name, _): &(String, _)| !self.vars.contains_key(name.as_str()));
        given
            .chain(
                self.vars
                    .iter()
                    .map(|(name, value)| (name.to_string(), value.to_string())),
            )
            .collect()
    }
}
