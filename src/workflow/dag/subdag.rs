//! `SUBDAG EXTERNAL`: a node whose job is the controller of another DAG, with a journal of its own.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::submit::ControllerArgs;
use super::{History, Node, journal};
use crate::frontend::submit_file::{DescribedJob, Description};
use crate::job::{JobEnvironment, NewJob, Spec, Start, Universe, UniverseConfig, script};
use crate::os::Actor;

/// The arguments for the controller of the node's DAG. `outer` is the journal of the node's own.
///
/// As in DAGMan, a try that follows a failed one skips the finished nodes. Any other starts over,
/// so nothing counts that another node or an earlier start of the outer DAG has left.
pub fn controller_args(
    args: &ControllerArgs,
    outer: &History,
    node: &Node,
) -> Result<ControllerArgs> {
    let dir = args.dir_of(node);
    let file = file_of(args, node)?;
    ensure!(
        *file != *args.file,
        "{} cannot run itself as a SUBDAG",
        node.submit_file
    );
    let inner = History::of(&file)?;
    let owner = outer.owner_for(node);
    let priority = args.priority.saturating_add(node.priority.unwrap_or(0));
    Ok(ControllerArgs {
        file: file.into(),
        submit_dir: dir.canonicalize()?.into(),
        spool: args.spool.clone(),
        force: inner.is_complete || !inner.belongs_to(owner.as_deref()),
        keeps_done: args.keeps_done,
        priority: priority.clamp(-Spec::MAX_PRIORITY, Spec::MAX_PRIORITY),
        checks_mentions: args.checks_mentions,
        owner,
    })
}

/// The node's DAG file, by the name that its journal goes by.
fn file_of(args: &ControllerArgs, node: &Node) -> Result<PathBuf> {
    let file = args.dir_of(node).join(&node.submit_file);
    file.canonicalize()
        .with_context(|| format!("cannot read {}", file.display()))
}

/// The journal that the node's job writes, if the node is a sub-DAG whose file exists.
pub fn journal_of(args: &ControllerArgs, node: &Node) -> Option<PathBuf> {
    if !node.is_subdag || node.is_noop {
        return None;
    }
    Some(journal::path_for(&file_of(args, node).ok()?))
}

/// The controller with these arguments, as a job of the local universe.
pub fn describe(inner: &ControllerArgs, submitter: &JobEnvironment) -> Result<Description> {
    let config = UniverseConfig {
        universe: Universe::Local,
        ..UniverseConfig::default()
    };
    let spec = Spec {
        start: Start::Words,
        ..Spec::new(String::new(), String::new(), inner.submit_dir.clone())
    };
    let job = NewJob {
        spec: spec.with_universe_config(config, &Actor::current()?.host.whole_node().to_string()),
        script: script::from_words(&inner.command()?),
    };
    Ok(Description {
        jobs: vec![DescribedJob {
            job,
            environment: submitter.clone(),
            grid: None,
        }],
        warnings: Vec::new(),
        sources: vec![inner.file.to_path_buf()],
    })
}
