//! `btrun task`.

mod plan;
mod progress;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use plan::Plan;

use super::enqueue::{BACKGROUND_IDLE_EXIT, own_launch};
use super::output::report;
use super::place::SpoolArg;
use super::worker::RunnerArgs;
use crate::job::units::{counted, parse_cores, parse_memory};
use crate::os::{self, Actor};
use crate::spool::Spool;
use crate::task::{self, Request, SearchPath};
use crate::worker::fit::Offers;
use crate::worker::{Settings, detach};

/// Run every unfinished input in a folder
///
/// The task type says which files are inputs and how to run them. An input is skipped if its output
/// exists or it already has an unfinished job. The command shows progress until all jobs have ended;
/// Ctrl-C kills nothing, and running it again resumes.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Input files, or folders to scan [default: this folder]
    #[arg(value_name = "FILE|DIR")]
    inputs: Vec<PathBuf>,
    /// The task type, from TYPE.conf or built in
    #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "gaussian", help_heading = "Task")]
    type_name: String,
    /// A folder to scan
    #[arg(short, long, value_name = "DIR", help_heading = "Task")]
    path: Vec<PathBuf>,
    /// Scan subfolders too
    #[arg(short = 'a', long, help_heading = "Task")]
    recursive: bool,
    /// Submit even if the output exists; the old one is kept under a numbered name
    #[arg(short, long, help_heading = "Task")]
    force: bool,
    /// Cores for each job [default: --cores, else the type's]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_cores, help_heading = "Task")]
    task_cores: Option<u32>,
    /// Memory for each job, in MiB or with a unit
    #[arg(short, long, value_name = "SIZE", value_parser = parse_memory, help_heading = "Task")]
    memory: Option<u64>,
    /// The value of EXTRA_ARGS in the type's command
    #[arg(short = 'x', long, value_name = "ARGS", allow_hyphen_values = true, help_heading = "Task")]
    extra_args: Option<OsString>,
    /// Look here first for TYPE.conf
    #[arg(long, value_name = "DIR", help_heading = "Task")]
    config_dir: Option<PathBuf>,
    /// Say what would be done, and submit nothing
    #[arg(short, long)]
    dry_run: bool,
    /// Print one JSON object for each input
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spool: SpoolArg,
    /// Run through the local spool
    #[arg(short = 'L', long, help_heading = "Local queue")]
    local: bool,
    /// Cores that all jobs may use together [default: the physical cores]
    #[arg(short, long, value_name = "N", value_parser = parse_cores, help_heading = "Local queue")]
    cores: Option<u32>,
    /// Memory that all jobs may reserve together [default: all]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, help_heading = "Local queue")]
    total_memory: Option<u64>,
    #[command(flatten, next_help_heading = "Local queue")]
    runner: RunnerArgs,
    /// Print the jobs' output as it comes
    #[arg(short = 'F', long, conflicts_with_all = ["detach", "json"], help_heading = "Local queue")]
    follow: bool,
    /// Start or join a background worker, and return at once
    #[arg(long, help_heading = "Local queue")]
    detach: bool,
}

const EXAMPLES: &str = "Examples:
  btrun task -t xtb
  btrun task -t g16 -c 64 -n 32
  btrun task -t mopac -a -p ./cases --detach";

pub fn run(args: Args) -> Result<bool> {
    let launch = own_launch();
    let task_type = SearchPath::new(args.config_dir.as_deref())?.load(&args.type_name)?;
    task_type.notes.iter().for_each(report);
    let request = args.request();
    let inputs = task::scan(&task_type, &request)?;
    if inputs.is_empty() {
        report(format_args!(
            "found no input of type {}{}",
            task_type.name,
            if args.recursive { "" } else { "; -a scans subfolders too" }
        ));
        return Ok(true);
    }

    let settings = args.runner.settings(args.cores, args.total_memory)?;
    let known = args.spool.open_existing()?;
    let mut offers = known.as_ref().map(Offers::of_workers).transpose()?.unwrap_or_default();
    offers.add(&Actor::current()?.host, settings.limits);
    let mut plan = Plan::new(&task_type, &request, inputs, args.force, known.as_ref(), &offers)?;
    if args.dry_run || !plan.has_work() {
        plan.print(args.json, args.dry_run)?;
        return Ok(!plan.has_rejects());
    }

    let spool = args.spool.own(known)?;
    let submitted = plan.submit(&spool, &launch);
    plan.print(args.json, false)?;
    submitted?;
    let awaited = plan.awaited();
    if args.detach {
        start_or_join(&spool, &args, settings, &plan)?;
        report(format_args!(
            "{} in the background: see 'btrun-q ls{}'",
            counted(awaited.len(), "job"),
            args.spool.as_flag()
        ));
        return Ok(!plan.has_rejects());
    }
    let all_done = progress::run(&spool, settings, awaited, args.follow, &args.spool.as_flag())?;
    Ok(all_done && !plan.has_rejects())
}

impl Args {
    fn request(&self) -> Request {
        let paths = [&self.inputs[..], &self.path].concat();
        Request {
            paths: if paths.is_empty() { vec![".".into()] } else { paths },
            recursive: self.recursive,
            task_cores: self.task_cores,
            runner_cores: self.cores,
            memory_mb: self.memory,
            extra_args: self.extra_args.clone(),
            user: os::user_name(),
        }
    }
}

fn start_or_join(spool: &Spool, args: &Args, settings: Settings, plan: &Plan) -> Result<()> {
    let local = Offers::of_local_workers(spool)?;
    let states_limits = args.cores.is_some() || args.total_memory.is_some() || args.runner.states_gpus();
    let can_join = local.includes(&settings.limits)
        || !states_limits && plan.specs().all(|spec| local.can_run(spec)) && !local.is_empty();
    if !can_join {
        detach::start(spool, &Settings { idle_exit: Some(BACKGROUND_IDLE_EXIT), ..settings })?;
    }
    Ok(())
}
