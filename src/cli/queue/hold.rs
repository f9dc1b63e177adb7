//! `btrun-q hold` and `btrun-q release`.

use anyhow::Result;

use super::select::{Scope, Selection};
use crate::cli::output::{Output, despite_closed_pipe, report, usage};
use crate::cli::waiting::Pace;
use crate::spool::{Area, Entry, Spool};

/// A job that only passes through `cur/` is back within this many looks.
const MAX_LOOKS: u32 = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Every waiting job
    #[arg(short, long, conflicts_with = "jobs")]
    all: bool,
}

/// Prints the id of each job that is now as asked. Filters pass over jobs that no longer wait.
pub fn run(spool: &Spool, args: &Args, to_hold: bool) -> Result<bool> {
    if args.selection.is_empty() && !args.all {
        return Err(usage("name a job, give a filter, or take every waiting job with --all"));
    }
    let (mut out, mut all_changed) = (Output::new(), true);
    for entry in args.selection.some_entries(spool, Scope::Unfinished)? {
        let id = entry.id();
        match change(spool, entry, to_hold)? {
            None => despite_closed_pipe(out.line(id))?,
            Some(obstacle) if args.selection.names_jobs() => {
                report(format_args!("job {id} {obstacle}"));
                all_changed = false;
            }
            Some(_) => {}
        }
    }
    despite_closed_pipe(out.flush()).map(|()| all_changed)
}

/// What stands in the way, if anything.
fn change(spool: &Spool, entry: Entry, to_hold: bool) -> Result<Option<&'static str>> {
    let (id, mut seen, pace) = (entry.id(), Some(entry), Pace::new(spool));
    let refile = if to_hold { Spool::hold } else { Spool::release_hold };
    for _ in 0..MAX_LOOKS {
        match &seen {
            Some(Entry::Waiting(job)) if (job.bucket.area == Area::Held) == to_hold => return Ok(None),
            Some(Entry::Waiting(job)) if refile(spool, job)? => return Ok(None),
            Some(Entry::Claimed(claim)) if claim.running_on().is_some() => return Ok(Some("has already started")),
            Some(Entry::Sent(_)) => return Ok(Some("is with a scheduler: use that scheduler's own command")),
            Some(Entry::Finished(_)) | None => return Ok(Some("has already ended")),
            Some(_) => pace.pause(),
        }
        seen = spool.locate(&[id])?.remove(&id);
    }
    Ok(Some("is being recovered: try again"))
}
