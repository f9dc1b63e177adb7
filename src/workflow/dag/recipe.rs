//! What a node was told to do, so that a finished node is not skipped after that has changed.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use super::submit::ControllerArgs;
use super::{Dag, History, MAX_DEPTH, MAX_FILE_BYTES, Node, Step, subdag};
use crate::job::Digest;
use crate::os::text_file;

/// The starts of the keys that say only where and when a job runs. People change those for all
/// nodes at once, when one has failed.
const SCHEDULING_KEYS: [&str; 10] = [
    "request",
    "require",
    "gpus_",
    "allowed_",
    "max_retries",
    "priority",
    "rank",
    "hold",
    "notif",
    "concurrency_limits",
];

/// A digest of the node's folder, `VARS` and submit file. `None` for a sub-DAG, and if the file
/// cannot be read.
pub fn digest(args: &ControllerArgs, node: &Node) -> Option<Digest> {
    if node.is_noop {
        return Some(Digest::of(b"NOOP"));
    }
    if node.is_subdag {
        return None;
    }
    let file = args.dir_of(node).join(&node.submit_file);
    let text = text_file::read(&file, MAX_FILE_BYTES).ok()?;
    let mut recipe = format!("{}\n", node.dir);
    let mut add = |key: &[u8], value: &[u8]| {
        let key = key.trim_ascii().to_ascii_lowercase();
        if affects_result(&key) {
            let (key, value) = (key.escape_ascii(), value.trim_ascii().escape_ascii());
            let _ = writeln!(recipe, "{key}={value}");
        }
    };
    for (name, value) in &node.vars {
        add(name.as_bytes(), value.as_bytes());
    }
    for line in text.lines() {
        let (key, value) = line.split_once_str("=").unwrap_or((line, b""));
        add(key, value);
    }
    Some(Digest::of(recipe.as_bytes()))
}

/// Whether the line with this key, in lower case, can change what a job makes.
fn affects_result(key: &[u8]) -> bool {
    let is_scheduling = |start: &&str| key.starts_with(start.as_bytes());
    !key.is_empty() && !key.starts_with(b"#") && !SCHEDULING_KEYS.iter().any(is_scheduling)
}

/// A digest of a file that a submit file includes, or takes its items from.
pub fn digest_of_included(file: &Path) -> Option<Digest> {
    let text = text_file::read(file, MAX_FILE_BYTES).ok()?;
    let counts = |line: &&[u8]| {
        let setting = line.split_once_str("=");
        setting.is_none_or(|(key, _)| affects_result(&key.trim_ascii().to_ascii_lowercase()))
    };
    Some(Digest::of(&bstr::join("\n", text.lines().filter(counts))))
}

/// Whether the node's `VARS` or submit file differ from those that it last ran with.
pub fn has_changed(args: &ControllerArgs, history: &History, node: &Node) -> bool {
    let Some(then) = history.recipes.get(&node.name) else {
        return false;
    };
    // A node that has become NOOP is not meant to run its job again.
    !node.is_noop && digest(args, node).is_some_and(|now| now != *then)
}

/// The first node, also of a sub-DAG, that has finished and has been changed since.
pub fn first_changed(
    dag: &Dag,
    args: &ControllerArgs,
    history: &History,
    depth: usize,
) -> Result<Option<String>> {
    for node in dag.nodes.iter().filter(|node| !node.is_done) {
        let Some(state) = history.nodes.get(&node.name) else {
            continue;
        };
        if state.step == Step::Done && has_changed(args, history, node) {
            return Ok(Some(node.name.clone()));
        }
        // What cannot be read is for the other checks, or the node itself, to report.
        if node.is_subdag
            && depth < MAX_DEPTH
            && let Ok(inner) = subdag::controller_args(args, history, node)
            && let Ok(inner_dag) = Dag::read(&inner.file, &inner.submit_dir)
        {
            let inner_history = History::of(&inner.file)?;
            let is_kept = state.step == Step::Done || !inner.force;
            if is_kept
                && inner_history.belongs_to(inner.owner.as_deref())
                && let Some(name) = first_changed(&inner_dag, &inner, &inner_history, depth + 1)?
            {
                return Ok(Some(format!("{name} of the sub-DAG {}", node.name)));
            }
        }
    }
    Ok(None)
}
