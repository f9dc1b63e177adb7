//! `btrun-q`.

mod cancel;
mod fields;
mod fsck;
mod hold;
mod hosts;
mod list;
mod log;
mod select;
mod show;

use anyhow::Result;
use clap::Subcommand;
pub use select::resolve;
use select::{Scope, Selection};

use super::output::report;
use super::place::SpoolArg;
use super::waiting::wait_for;
use crate::spool::Entry;
use crate::worker::fit::Offers;

/// Look at, wait for and cancel jobs
///
/// A job is named by its id, by an unambiguous start of the id or of its hex part, or by filters.
#[derive(clap::Parser)]
#[command(name = "btrun-q", version, after_help = EXAMPLES)]
pub struct Args {
    /// [default: ls]
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    spool: SpoolArg,
}

const EXAMPLES: &str = "Examples:
  btrun-q ls
  btrun-q history --state failed --limit 20
  btrun-q log -f 3fa9
  btrun-q cancel --name 'ts_*'";

#[derive(Subcommand)]
enum Command {
    /// List the unfinished jobs, in the order they will run
    #[command(visible_alias = "list")]
    Ls(list::LsArgs),
    /// List the finished jobs, newest first
    History(list::HistoryArgs),
    /// Show everything about jobs, with their attempts
    Show(show::Args),
    /// Print a job's output
    Log(log::Args),
    /// Wait for jobs, by default all that are unfinished now; exit with 1 unless all are done
    Wait(Selection),
    /// Cancel jobs: a running one's processes get TERM, then KILL
    Cancel(cancel::Args),
    /// Keep waiting jobs from starting
    Hold(hold::Args),
    /// Let held jobs start
    Release(hold::Args),
    /// List the hosts that work on this spool
    Hosts(hosts::Args),
    /// Check the spool; exit with 1 if anything is damaged
    Fsck(fsck::Args),
}

pub fn run(args: Args) -> Result<bool> {
    let place = &args.spool;
    match args.command.unwrap_or(Command::Ls(list::LsArgs::default())) {
        Command::Ls(args) => list::ls(&place.open_current()?, &args).map(|()| true),
        Command::History(args) => list::history(&place.open_current()?, &args).map(|()| true),
        Command::Show(args) => show::run(&place.open_current()?, &args).map(|()| true),
        Command::Log(args) => log::run(&place.open_current()?, &args).map(|()| true),
        Command::Wait(selection) => wait(place, &selection),
        Command::Cancel(args) => cancel::run(&place.open_own()?, &args),
        Command::Hold(args) => hold::run(&place.open_own()?, &args, true),
        Command::Release(args) => hold::run(&place.open_own()?, &args, false),
        Command::Hosts(args) => hosts::run(place, &args).map(|()| true),
        Command::Fsck(args) => fsck::run(place, &args),
    }
}

fn wait(place: &SpoolArg, selection: &Selection) -> Result<bool> {
    let spool = place.open()?;
    let scope = if selection.is_empty() { Scope::Unfinished } else { Scope::Everything };
    let entries = selection.some_entries(&spool, scope)?;
    if entries.iter().any(|entry| matches!(entry, Entry::Waiting(_))) && Offers::of_workers(&spool)?.is_empty() {
        report(format_args!("no worker is running: start one with 'btrun-worker --detach{}'", place.as_flag()));
    }
    wait_for(&spool, entries.iter().map(Entry::id).collect(), |_| Ok(()))
}
