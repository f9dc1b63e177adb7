//! Results that wait in a job's directory, because their worker could not reach the job's folder.

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::archive::{ChooseTarget, STREAMS, UnpackTarget, Unpacker, WORK};
use super::inputs::{ORIGIN_FILE, Origin, base_name, takes_inputs_at_start, transfer_of};
use crate::job::{JobId, Spec, StoredSpec, Stream};
use crate::os;
use crate::spool::{ArchiveStore, Entry, Finished, Spool};

/// A marker that a job has while its only results are in its directory, in a form that only a retry
/// can deliver.
pub const UNDELIVERED_FILE: &str = "undelivered";

/// Where the result of this name in an attempt's archive belongs.
pub fn home_of(stored: &StoredSpec, name: &Path) -> Option<UnpackTarget> {
    let spec = &stored.spec;
    if let Ok(name) = name.strip_prefix(WORK) {
        let mut remaps = transfer_of(spec)?.remaps.iter();
        let remapped = remaps.find_map(|(from, to)| {
            match name.strip_prefix(from.strip_prefix(".").unwrap_or(from)) {
                Ok(rest) if !rest.as_os_str().is_empty() => Some(to.join(rest)),
                Ok(_) if to.as_os_str().as_bytes().ends_with(b"/") => {
                    Some(to.join(base_name(name)))
                }
                Ok(_) => Some(to.to_path_buf()),
                Err(_) => None,
            }
        });
        return Some(UnpackTarget::KeepEarlier(
            spec.workdir.join(remapped.as_deref().unwrap_or(name)),
        ));
    }
    let is_folder_of = |stream: &Stream| name.starts_with(STREAMS[*stream as usize]);
    let stream = Stream::BOTH.into_iter().find(is_folder_of)?;
    let path = spec.stream_paths(stored.id)[stream as usize].take()?;
    let path = path.with_file_name(name.file_name()?);
    if spec.streams.is_shared(stream) {
        return Some(UnpackTarget::Append(path));
    }
    Some(UnpackTarget::KeepEarlier(path))
}

/// Where results are to go.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// The job's folder, if this host is known to have it.
    HomeIfHere,
    /// The folder of that name on this host.
    Home,
    /// Another folder, without remaps.
    Into(&'a Path),
}

/// What came of fetching a job's results.
#[derive(Debug, PartialEq)]
pub enum Fetched {
    Nothing,
    Into(PathBuf),
    /// They belong into a folder in this file-system domain.
    NotHere(String),
}

impl Spool {
    /// The attempts whose results wait, oldest first. A superseded attempt has no ending, and
    /// delivers nothing.
    fn waiting_results(&self, job_dir: &Path) -> Result<Vec<u32>> {
        let mut numbers = ArchiveStore::results(job_dir).numbers()?;
        if !numbers.is_empty() {
            let records = self.own_records(job_dir)?;
            let last = records
                .last()
                .and_then(|record| record.attempt.as_ref())
                .map(|attempt| attempt.number);
            let has_ended = |number: &u32| {
                let mut ended = records.iter().filter(|record| record.ending.is_some());
                ended.any(|record| {
                    record
                        .attempt
                        .as_ref()
                        .is_some_and(|attempt| attempt.number == *number)
                })
            };
            numbers.retain(|number| has_ended(number) || last.is_none_or(|last| *number >= last));
        }
        Ok(numbers)
    }

    /// Whether deleting the job could destroy results.
    pub fn has_undelivered(&self, job: &Finished) -> crate::spool::Result<bool> {
        let dir = self.finished_dir(job);
        Ok(self.exists(&dir.join(UNDELIVERED_FILE))?
            || self.exists(&dir.join(ORIGIN_FILE))?
                && !self.waiting_results(&dir).is_ok_and(|left| left.is_empty()))
    }

    /// Delivers the results of the attempts before `next`, oldest first.
    /// Each archive is removed once its files are on disk.
    pub fn deliver(&self, job_dir: &Path, next: u32, choose_target: ChooseTarget) -> Result<()> {
        let store = ArchiveStore::results(job_dir);
        let mut numbers = self.waiting_results(job_dir)?;
        numbers.retain(|number| *number < next);
        for number in numbers {
            // The lock has to last until the archive is removed.
            let locked = store.lock(number)?;
            if let Some(archive) = &locked {
                let packed_at = archive.metadata()?.modified()?;
                Unpacker::belated(choose_target, packed_at).unpack(archive)?;
            }
            store.remove(..=number)?;
        }
        Ok(())
    }

    /// Whether the job has file transfer, or has just moved, so that this cannot be told.
    pub fn may_have_transfer(&self, entry: &Entry) -> crate::spool::Result<bool> {
        let dir = self.entry_dir(entry);
        Ok(self.exists(&dir.join(ORIGIN_FILE))? || !self.exists(&dir)?)
    }

    /// Delivers what the jobs that `spec` has waited for left in the spool, if this host has their
    /// folders. Otherwise the job would read the files from before they ran.
    pub fn fetch_parents(&self, spec: &Spec) -> Result<()> {
        self.fetch_ancestors(spec, &mut HashSet::new())
    }

    fn fetch_ancestors(&self, spec: &Spec, seen: &mut HashSet<JobId>) -> Result<()> {
        let parents = spec.after.iter().filter(|parent| parent.has_transfer);
        let ids = Vec::from_iter(parents.map(|parent| parent.id));
        if ids.is_empty() {
            return Ok(());
        }
        let found = self.locate(&ids)?;
        for entry in ids.iter().filter_map(|id| found.get(id)) {
            if !seen.insert(entry.id()) {
                continue;
            }
            // A parent that ran here, or in its folder, has done this for its own parents.
            if let Some(job) = self.job(entry)?
                && let Some(parent) = job.spec()
                && !job.attempt().is_some_and(|attempt| {
                    attempt.host == self.me.host.name() || takes_inputs_at_start(parent)
                })
            {
                self.fetch_ancestors(parent, seen)?;
            }
            self.fetch(entry, Destination::HomeIfHere)
                .with_context(|| format!("cannot deliver the results of job {}", entry.id()))?;
        }
        Ok(())
    }

    /// Delivers the results that wait in a job's directory.
    pub fn fetch(&self, entry: &Entry, destination: Destination) -> Result<Fetched> {
        let named = self.entry_dir(entry);
        if !self.exists(&named.join(ORIGIN_FILE))? {
            return Ok(Fetched::Nothing);
        }
        // A job that repeats, or is retried, may move meanwhile.
        let held = File::open(&named).context("it has just moved")?;
        let dir = PathBuf::from(format!("/proc/self/fd/{}/.", held.as_raw_fd()));
        // A running attempt may yet be superseded.
        let next = entry
            .header()
            .map_or(u32::MAX, |header| header.attempts + 1);
        if !self
            .waiting_results(&dir)?
            .iter()
            .any(|number| *number < next)
        {
            return Ok(Fetched::Nothing);
        }
        let stored = self.load_spec(&dir, entry.id())?;
        let folder = match destination {
            Destination::Into(folder) => {
                let place = |name: &Path| {
                    Some(UnpackTarget::KeepEarlier(
                        folder.join(name.iter().skip(1).collect::<PathBuf>()),
                    ))
                };
                return self
                    .deliver(&dir, next, &place)
                    .map(|()| Fetched::Into(folder.into()));
            }
            Destination::HomeIfHere => {
                let origin = Origin::of_job(&dir).context("its file origin is damaged")?;
                if !origin.is_here(&stored.spec.workdir, &os::file_system_domain(&self.me.host)) {
                    return Ok(Fetched::NotHere(origin.domain));
                }
                &stored.spec.workdir
            }
            Destination::Home => &stored.spec.workdir,
        };
        ensure!(
            folder.is_dir(),
            "its folder {} does not exist on this host",
            folder.display()
        );
        self.deliver(&dir, next, &|name| home_of(&stored, name))
            .map(|()| Fetched::Into(folder.to_path_buf()))
    }
}
