//! Submitting a DAG. It becomes a job of the local universe, whose command is the DAG's controller.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{History, Node};
use crate::job::{JobId, TextPath, script};
use crate::queue::Queue;
use crate::spool::{Entry, Spool};

/// As a program's first argument, it makes the process a DAG's controller.
pub const CONTROLLER_FLAG: &str = "--internal-dag";

/// What a submit tells the controller. It is stored with the job, and its paths are absolute.
#[derive(Serialize, Deserialize)]
pub struct ControllerArgs {
    pub file: TextPath,
    /// What paths in the DAG are relative to.
    pub submit_dir: TextPath,
    pub spool: TextPath,
    /// Start over, whatever the journal says.
    pub force: bool,
    /// Skip the finished nodes, even if their files have changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_done: bool,
    /// What is added to the priority of every node's jobs.
    #[serde(default)]
    pub priority: i32,
    /// Fail a node whose job names the file that its output would replace.
    #[serde(default)]
    pub checks_mentions: bool,
    /// For a sub-DAG, the mark of the node that it runs for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl ControllerArgs {
    /// The arguments for running the DAG at `path` from this folder.
    pub fn new(path: &Path, queue: &Queue, force: bool) -> Result<Self> {
        // So that every name of the file leads to one journal.
        let file = path
            .canonicalize()
            .with_context(|| format!("cannot find {}", path.display()))?;
        let submit_dir = std::env::current_dir().context("cannot use this folder")?;
        Ok(Self {
            file: file.into(),
            submit_dir: submit_dir.into(),
            spool: std::path::absolute(queue.path()?)?.into(),
            force,
            keeps_done: false,
            priority: 0,
            checks_mentions: true,
            owner: None,
        })
    }

    /// The controller's command.
    pub fn command(&self) -> Result<Vec<OsString>> {
        Ok(vec![
            "/proc/self/exe".into(),
            CONTROLLER_FLAG.into(),
            serde_json::to_string(self)?.into(),
        ])
    }

    /// Whether the journal tells of a run in another folder. That is an error without `--force`.
    pub(super) fn replaces_foreign(&self, history: &History) -> Result<bool> {
        match history.other_folder(&self.file, &self.submit_dir) {
            Some(dir) if !self.force => bail!(
                "the journal of {} is that of a run in {}: submit it there, or start over \
                 here with --force after its name",
                self.file.display(),
                dir.display()
            ),
            other => Ok(other.is_some()),
        }
    }

    /// The folder that a node's scripts and submit file are relative to.
    pub fn dir_of(&self, node: &Node) -> PathBuf {
        self.submit_dir.join(&node.dir).components().collect()
    }
}

/// The unfinished jobs of the nodes of the DAG that `entry` runs or ran; none for any other job.
pub fn node_jobs(spool: &Spool, entry: &Entry) -> Result<Vec<JobId>> {
    let Some(args) = controller_args(spool, entry)? else {
        return Ok(Vec::new());
    };
    let history = History::of(&args.file)?;
    // Otherwise they are another controller's.
    if history
        .last_run
        .as_ref()
        .is_none_or(|run| run.job != entry.id())
    {
        return Ok(Vec::new());
    }
    let entries = spool.locate(&history.open_jobs())?.into_values();
    Ok(entries
        .filter(|entry| !entry.is_finished())
        .map(|entry| entry.id())
        .collect())
}

fn controller_args(spool: &Spool, entry: &Entry) -> Result<Option<ControllerArgs>> {
    let Some(job) = spool.job(entry)? else {
        return Ok(None);
    };
    let stored = job.stored.map_err(anyhow::Error::msg)?;
    // A controller reserves nothing, which saves reading other jobs' scripts.
    if stored.spec.needs.cores > 0 {
        return Ok(None);
    }
    let words = script::to_words(&spool.load_script(&job.dir, &stored)?).unwrap_or_default();
    Ok(match &words[..] {
        [_, flag, args] if flag == CONTROLLER_FLAG => {
            Some(serde_json::from_slice(args.as_encoded_bytes())?)
        }
        _ => None,
    })
}
