//! `btrun-submit FILE.dag [--force | --keep-done]`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::{Args, carry_out, with_script_hint};
use crate::cli::Exit;
use crate::cli::output::Output;
use crate::frontend::FileKind;
use crate::frontend::command::{CommandJobs, Source};
use crate::job::{excerpt, printable};
use crate::queue::{Autostart, Queue, Submission, SubmitOptions, usage};
use crate::workflow::dag::{self, ControllerArgs, Dag};

const KEEP_DONE: &str = "--keep-done";

/// Submits the controller of the DAG in `file`. `words` are those after its name.
pub fn run(
    args: &Args,
    queue: &Queue,
    file: &Path,
    words: &[OsString],
    text: &[u8],
) -> Result<Exit> {
    let is_force = |word: &OsString| word == "--force" || word == "-f";
    let is_known = |word: &OsString| is_force(word) || word == KEEP_DONE;
    if let Some(word) = words.iter().find(|word| !is_known(word)) {
        let word = excerpt(word.as_encoded_bytes());
        return Err(usage(format!(
            "only --force or {KEEP_DONE} can follow a DAG: put {word} before {}",
            file.display()
        )));
    }
    let force = words.iter().any(is_force);
    let keeps_done = words.iter().any(|word| word == KEEP_DONE);
    if keeps_done && force {
        return Err(usage(format!("{KEEP_DONE} cannot go with --force")));
    }
    let job_options = args.job.clone().for_dag(force)?;
    let dag = Dag::read(file, Path::new("."))
        .map_err(|error| with_script_hint(error, FileKind::Dag, text))?;

    // The worker that is started for the controller will run the nodes too.
    let node_options = SubmitOptions {
        target: args.target.for_local_spool(),
        autostart: Autostart::IfNeeded,
        check_fit: !args.no_fit_check,
        ..SubmitOptions::default()
    };
    let controller_args = ControllerArgs {
        keeps_done,
        priority: job_options.scheduling.priority.unwrap_or(0),
        checks_mentions: !args.no_fit_check,
        ..ControllerArgs::new(file, queue, force)?
    };
    let files = dag::check(&dag, file, &controller_args, queue, &node_options)?;

    let mut options = args.submit_options(&job_options);
    options.batch.is_workflow = true;
    let mut submission = Submission::new(queue, &options)?;
    let source = Source::Controller {
        file: file.into(),
        words: controller_args.command()?,
        files,
    };
    let controller = CommandJobs::new(source, &job_options, &mut submission)?;
    let plan = submission.plan(&controller)?;
    if args.dry_run {
        show(&dag)?;
        return Ok(Exit::Success);
    }
    carry_out(args, &mut submission, &plan)
}

/// Lists each node, with what it waits for.
fn show(dag: &Dag) -> Result<()> {
    let mut out = Output::new();
    for node in &dag.nodes {
        let file = Path::new(&node.dir).join(&node.submit_file);
        let mut line = format!(
            "{}: {}",
            node.name,
            file.strip_prefix(".").unwrap_or(&file).display()
        );
        if !node.parents.is_empty() {
            let parents: Vec<&str> = node
                .parents
                .iter()
                .map(|it| &*dag.nodes[*it].name)
                .collect();
            line += &format!(", after {}", parents.join(" "));
        }
        out.line(printable(&line))?;
    }
    out.flush()
}
