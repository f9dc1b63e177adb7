//! Removing btrun's own files of collected jobs, here and on other hosts, whoever has collected them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::transfer::remove_remote_folders;
use super::wrapper::{SUFFIXES, file_name, own_remote_folder};
use super::{Delivery, Outgoing, SchedulerClient};
use crate::job::{JobId, Spec, Ssh, TextPath};
use crate::spool::{Entry, Sending, Spool};

/// A host that could not be cleaned up is left alone for this long, since each try delays a command.
const RETRY_PAUSE: Duration = Duration::from_secs(600);
/// After this, the host is taken to be gone for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30 * 86_400);

/// What one sending of a job has left.
#[derive(Serialize, Deserialize)]
struct Litter {
    /// The path of its dot files here, less their suffixes.
    stem: TextPath,
    /// Its folder on a host that shares no files.
    remote: Option<(Ssh, TextPath)>,
    noted_at: Timestamp,
    failed_at: Option<Timestamp>,
}

/// Notes a job's files, to be removed once the job is neither claimed nor with its scheduler.
pub(super) fn note(spool: &Spool, id: JobId, spec: &Spec) -> Result<()> {
    let ssh = spec.route.as_ref().and_then(|route| route.ssh.clone());
    let litter = Litter {
        stem: spec.workdir.join(file_name(id, spec, "")).into(),
        remote: ssh.zip(own_remote_folder(id, spec).map(Into::into)),
        noted_at: Timestamp::now(),
        failed_at: None,
    };
    Ok(spool.note_litter(Sending::of(id, spec), &litter)?)
}

/// Notes the files that are about to be put in place, in case their jobs never get further.
pub(super) fn note_staging(spool: &Spool, jobs: &[&Outgoing]) -> Result<Vec<Sending>> {
    let note_one = |it: &&Outgoing| {
        note(spool, it.id, &it.job.spec).map(|()| Sending::of(it.id, &it.job.spec))
    };
    jobs.iter().map(note_one).collect()
}

/// Drops those notes for the jobs that a scheduler may have. Only a collection may remove their files.
pub(super) fn forget_sent(spool: &Spool, staged: Vec<Sending>, sent: &HashMap<JobId, Delivery>) {
    for sending in staged.into_iter().filter(|it| sent.contains_key(&it.id)) {
        // A note that stays is replaced when the job is collected.
        let _ = spool.forget_litter(sending);
    }
}

fn is_older_than(time: Timestamp, age: Duration) -> bool {
    Timestamp::now().duration_since(time).unsigned_abs() > age
}

/// The jobs whose success a scheduler waits for. Their dependants will read their status files.
fn awaited(spool: &Spool) -> Result<HashSet<JobId>> {
    let mut awaited = HashSet::new();
    for entry in spool.sent()? {
        if entry.header.is_blocked
            && let Some(job) = spool.job(&Entry::Sent(entry))?
            && let Some(spec) = job.spec()
        {
            let needed = spec.after.iter().filter(|on| on.needs_success);
            awaited.extend(needed.map(|on| on.id));
        }
    }
    Ok(awaited)
}

impl SchedulerClient {
    /// Removes the files of the jobs that have been collected, as far as their hosts answer.
    pub(super) fn remove_litter(&mut self, spool: &Spool) -> Result<()> {
        let mut by_host: HashMap<Ssh, Vec<(Sending, Litter)>> = HashMap::new();
        let mut due = spool.due_litter::<Litter>()?;
        if !due.is_empty() {
            // Read second: a dependant that is sent later sees that its parent has been collected.
            let awaited = awaited(spool)?;
            due.retain(|(sending, _)| !awaited.contains(&sending.id));
        }
        for (sending, litter) in due {
            if (litter.failed_at).is_some_and(|at| !is_older_than(at, RETRY_PAUSE)) {
                continue;
            }
            for suffix in SUFFIXES {
                let mut path = litter.stem.as_os_str().to_owned();
                path.push(suffix);
                let _ = fs::remove_file(path);
            }
            match litter.remote.clone() {
                Some((ssh, _)) => by_host.entry(ssh).or_default().push((sending, litter)),
                None => spool.forget_litter(sending)?,
            }
        }
        for (ssh, notes) in by_host {
            let remotes = notes.iter().filter_map(|(_, it)| it.remote.as_ref());
            let folders: Vec<_> = remotes.map(|(_, folder)| folder.to_path_buf()).collect();
            let removed = remove_remote_folders(self.shell(Some(&ssh)), &folders);
            for (sending, mut litter) in notes {
                if removed.is_ok() || is_older_than(litter.noted_at, GIVE_UP_AFTER) {
                    spool.forget_litter(sending)?;
                } else {
                    litter.failed_at = Some(Timestamp::now());
                    spool.note_litter(sending, &litter)?;
                }
            }
        }
        Ok(())
    }
}
