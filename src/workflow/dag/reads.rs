//! The files that a node reads, and what is in them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::submit::ControllerArgs;
use super::{Node, recipe};
use crate::job::{Digest, TextPath};
use crate::queue::{JobRequest, files_read, stream_files};
use crate::spool::archive::Item;

/// What a file is to a node. Of several roles, the last in this list counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// An argument names it, so it may be read or written.
    Mentioned,
    Data,
    /// The submit file includes it, or takes its items from it.
    Included,
    Program,
}

/// A file or folder as a node found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// Relative to the folder that the DAG was submitted from, if it lies below that.
    pub file: TextPath,
    pub role: Role,
    pub digest: Digest,
    pub at: Timestamp,
}

/// The files that a node's jobs or one of its scripts are about to use.
#[derive(Default)]
pub struct Files {
    pub read: BTreeMap<PathBuf, Role>,
    pub written: Vec<PathBuf>,
}

impl Files {
    /// Those of a node's jobs, without the DAG's file and the submit file.
    pub fn of_jobs(args: &ControllerArgs, node: &Node, requests: &[JobRequest]) -> Self {
        let mut files = Self::default();
        if node.is_subdag {
            return files;
        }
        for request in requests {
            let spec = &request.job.spec;
            let program = request.words.first().map(|word| spec.workdir.join(word));
            for file in files_read(request) {
                let role = if program.as_ref() == Some(&file) {
                    Role::Program
                } else if request.sources.contains(&file) {
                    Role::Included
                } else {
                    Role::Data
                };
                files.add(file, role);
            }
            let arguments = request.words.iter().skip(1);
            files.add_mentioned(&spec.workdir, arguments.map(|word| word.as_bytes()));
            let transfers = spec.universe_config().transfer.iter();
            let outputs = transfers.flat_map(|transfer| transfer.outputs.iter().flatten());
            let outputs = outputs.map(|name| spec.workdir.join(&**name));
            files.written.extend(outputs.chain(stream_files(spec)));
        }
        let submit_file = args.dir_of(node).join(&node.submit_file);
        // The shell comes with the system, and its update is no change to the node.
        for file in [&*args.file, &submit_file, Path::new("/bin/sh")] {
            files.read.remove(file);
        }
        files
    }

    /// Those of a script that runs in `dir`.
    pub fn of_script(program: PathBuf, arguments: &[String], dir: &Path) -> Self {
        let mut files = Self::default();
        files.add(program, Role::Program);
        files.add_mentioned(dir, arguments.iter().map(|word| word.as_bytes()));
        files
    }

    fn add(&mut self, file: PathBuf, role: Role) {
        let known = self.read.entry(file).or_insert(role);
        *known = role.max(*known);
    }

    fn add_mentioned<'a>(&mut self, dir: &Path, arguments: impl Iterator<Item = &'a [u8]>) {
        for word in arguments.flat_map(|argument| argument.fields_with(char::is_whitespace)) {
            let file = dir.join(OsStr::from_bytes(word));
            if file.is_file() {
                self.add(file, Role::Mentioned);
            }
        }
    }
}

/// The name by which the journal knows a file. It holds if the DAG's folder is moved.
pub fn journal_name(args: &ControllerArgs, file: &Path) -> TextPath {
    let name = file.strip_prefix(&*args.submit_dir).unwrap_or(file);
    PathBuf::from_iter(name.components()).into()
}

/// When a file was last written, renamed or linked. No program can set this back.
pub fn changed_at(file: &Metadata) -> Timestamp {
    Timestamp::new(file.ctime(), file.ctime_nsec() as i32).unwrap_or(Timestamp::MAX)
}

/// What is in a file or folder, and since when.
#[derive(Clone, Copy)]
pub struct Content {
    pub digest: Digest,
    pub since: Timestamp,
}

/// Takes digests. A file that many nodes share is read once, unless it changes.
#[derive(Default)]
pub struct Contents {
    /// By device, inode and time of change.
    known: HashMap<(u64, u64, Timestamp), Digest>,
}

impl Contents {
    /// What `path` holds; `None` if it is missing, unreadable or a device.
    ///
    /// `now` is by the file system's clock. A file from that same tick may change again unnoticed,
    /// so its digest is not kept.
    pub fn of(&mut self, path: &Path, role: Role, now: Timestamp) -> Option<Content> {
        let mut since = changed_at(&path.symlink_metadata().ok()?);
        let mut listing = String::new();
        for item in Item::new(path, "").expand().ok()? {
            // A folder may hold the DAG's own journal.
            let is_journal = item.source.extension() == Some("journal".as_ref());
            if item.keeps_link || is_journal && item.source != path {
                continue;
            }
            let file = File::open(&item.source).ok()?;
            let metadata = file.metadata().ok()?;
            let changed = changed_at(&metadata);
            since = since.max(changed);
            let key = (metadata.dev(), metadata.ino(), changed);
            let digest = if metadata.is_dir() {
                continue;
            } else if role == Role::Included {
                recipe::digest_of_included(path)?
            } else if let Some(digest) = self.known.get(&key) {
                *digest
            } else {
                let digest = Digest::of_stream(file).ok()?;
                if changed < now {
                    self.known.insert(key, digest);
                }
                digest
            };
            let _ = writeln!(listing, "{digest} {}", TextPath::escaped(&item.name));
        }
        let digest = Digest::of(listing.as_bytes());
        Some(Content { digest, since })
    }
}
