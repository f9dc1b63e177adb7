//! The spool: the only code that moves a job, or knows where jobs lie. `docs/spool.md` is its
//! contract.
//!
//! A job is a directory, and whoever renames it into `cur/` owns it. Every destination is unique to
//! the mover, and losing a race is an ordinary result, returned as a value.
//!
//! The holder of a job is given its directory, and supervisors and universes keep files of their
//! own there. Those, and the archives of `transfer`, are written without the `Disk` trait, so the
//! simulation does not cover them.

mod allocations;
mod amend;
mod batches;
mod buckets;
mod check;
mod claim;
mod conditions;
mod debris;
mod disk;
mod drain;
mod error;
mod event_log;
mod files;
mod finish;
mod glance;
mod hooks;
mod hosts;
mod keys;
mod limits;
mod litter;
mod loans;
mod max_fails;
mod move_lock;
mod names;
mod numbers;
mod orders;
mod outbound;
mod owner_rules;
mod parents;
mod park;
mod past;
mod pilots;
mod pool;
mod privacy;
mod probe;
mod prune;
mod pulse;
mod read;
mod recover;
mod reopen;
mod requests;
mod reserve;
mod sent;
mod shared;
#[cfg(test)]
mod simulation;
mod submit;
mod supervision;
mod track;
mod transfer;
mod usage;
mod usage_ledger;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

pub use allocations::AllocationRecord;
pub use amend::Amendment;
pub use batches::{BatchDuty, BatchRules, EndedBatch};
pub use buckets::{AreaStamp, listing_life};
pub use claim::{Begin, Runnable, attempt_file, script_file};
pub use conditions::{Conditions, JobEnd, Settled};
use disk::{Disk, Durability, RealDisk};
use error::{At, Optional};
pub use error::{Result, SpoolError};
pub use event_log::takes_events;
pub use files::Race;
pub use finish::Ended;
pub use glance::Glance;
pub use hosts::{Note, WorkerInfo};
pub use limits::StatedLimit;
pub use litter::Sending;
pub use loans::Loan;
pub use names::{Area, Bucket, Claim, Finished, JobHeader, Purpose, Waiting};
pub use orders::Order;
pub use outbound::Holdup;
pub use pilots::{PilotFailures, PilotReport, PilotTurn};
pub use pool::{Pool, nodes_within};
pub use privacy::CANCELLED_BY_OWNER;
pub use probe::{Probe, Replacing};
pub use pulse::Bell;
pub use read::{Entry, Job};
pub use recover::{Cancellation, Recovered};
pub use reopen::Reopened;
pub use requests::AttemptRequest;
pub use sent::SchedulerStatus;
pub use submit::{Admission, Batch};
pub use track::Tracker;
pub use transfer::archive;
pub use transfer::inputs::{
    Origin, arrival_name, base_name, copied_files, has_inputs, is_device, open_inputs,
    present_inputs, program_travels, takes_inputs_at_start, transfer_of,
};
pub use transfer::results::{Destination, Fetched, UNDELIVERED_FILE, home_of};
pub use transfer::store::ArchiveStore;

use crate::job::Token;
use crate::os::{self, Actor};

const FORMAT_VERSION: u32 = 1;
const FORMAT_FILE: &str = "FORMAT";
const FOLDERS: [&str; 10] = [
    "tmp", "new", "cur", "done", "failed", "hosts", "keys", "hooks", "drain", "pruned",
];
/// Made only when something has to be set aside.
const DAMAGED_FOLDER: &str = "damaged";
/// Made when the first limit is stated.
const LIMITS_FOLDER: &str = "limits";
/// Made by the first submit that has rules for all its jobs together.
const BATCHES_FOLDER: &str = "batches";
/// Made when the first job is sent to a scheduler.
const LITTER_FOLDER: &str = "litter";

/// Made when the first job is queued for a scheduler.
const SCHEDULERS_FOLDER: &str = "schedulers";
/// Made when the first job is queued for pilots.
const PILOTS_FOLDER: &str = "pilots";
/// Made when the first job number is given out.
const NUMBERS_FOLDER: &str = "numbers";
/// Made when a member of a shared spool first carries out an order of its owner.
const OBEYED_FOLDER: &str = "obeyed";

/// Made by the first prune.
const USAGE_FOLDER: &str = "usage";

const SPEC_FILE: &str = "job.json";
const SCRIPT_FILE: &str = "job.btq";
const LAUNCH_FILE: &str = "launch";
const CANCEL_FILE: &str = "cancel";

/// The state of the file that makes a folder a spool.
#[derive(Clone, Copy, Debug, PartialEq)]
enum FormatFile {
    /// The spool is not made yet.
    Missing,
    /// It names no version, which must not stop the queue.
    Damaged,
    Intact,
}

/// What a process remembers so as not to read it again. The clones of a handle share it.
#[derive(Default)]
struct Hints {
    buckets: buckets::OpenBuckets,
    parents: parents::ParentsCache,
}

/// One process's handle on a spool.
#[derive(Clone)]
pub struct Spool {
    root: PathBuf,
    disk: Arc<dyn Disk>,
    me: Actor,
    network: bool,
    /// Two racing renames of one directory can both succeed on its file system.
    locks_moves: bool,
    hint: Arc<Hints>,
    owner_name: OnceLock<String>,
    /// Set for one member's part of a shared spool.
    member: Option<shared::Member>,
}

impl Spool {
    /// Opens the spool at `root`, making it on first use. Of a shared spool, it opens this user's
    /// part.
    pub fn open(root: &Path, me: Actor) -> Result<Self> {
        if let Some(spool) = Self::open_existing(root, me.clone())? {
            return Ok(spool);
        }
        let spool = Self::at(root, me)?;
        spool.create()?;
        // The folder may have been there already, open to others.
        fs::set_permissions(root, fs::Permissions::from_mode(0o700)).at("protect", root)?;
        spool.keep_reserve();
        // Its file system can be told only now that it exists.
        Self::at(root, spool.me)
    }

    /// Opens the spool if there is one. It writes nothing, unless this user is new to a shared
    /// spool.
    pub fn open_existing(root: &Path, me: Actor) -> Result<Option<Self>> {
        let spool = Self::at(root, me)?;
        let format = spool.format_text()?;
        if let Some(own_part) = spool.own_part(format.as_deref())? {
            return Ok(Some(own_part));
        }
        Ok(format.is_some().then_some(spool))
    }

    fn at(root: &Path, me: Actor) -> Result<Self> {
        let root = std::path::absolute(root).at("find", root)?;
        let network = os::network_file_system(&root);
        Ok(Self {
            network: network.is_some(),
            locks_moves: network == Some("BeeGFS"),
            root,
            disk: Arc::new(RealDisk::PRIVATE),
            me,
            member: None,
            hint: Default::default(),
            owner_name: OnceLock::new(),
        })
    }

    /// The top folder of this spool, or of one member's part of a shared one.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The host and process that this handle acts as.
    pub fn me(&self) -> &Actor {
        &self.me
    }

    pub fn is_on_network(&self) -> bool {
        self.network
    }

    /// Whether the whole spool is gone for good. One on a network may only be unmounted.
    pub fn is_deleted(&self) -> bool {
        !self.network && self.exists(&self.root).is_ok_and(|exists| !exists)
    }

    /// The uid that owns the spool, if it is not this process's. Jobs run as whoever runs the
    /// worker.
    pub fn foreign_owner(&self) -> Result<Option<u32>> {
        const SQUASHED: [u32; 2] = [65_534, u32::MAX - 1];
        let owner = fs::metadata(&self.root).at("examine", &self.root)?.uid();
        let mine =
            owner == nix::unistd::geteuid().as_raw() || self.network && SQUASHED.contains(&owner);
        Ok((!mine).then_some(owner))
    }

    fn owner_name(&self) -> &str {
        self.owner_name.get_or_init(|| {
            self.foreign_owner()
                .ok()
                .flatten()
                .map_or_else(os::user_name, os::name_of_user)
        })
    }

    /// Every job that enters the queue, and every claim that ends, is renamed out of one of these.
    pub fn busy_dirs(&self) -> [PathBuf; 2] {
        [self.tmp_dir(), self.cur_dir()]
    }

    fn format(&self) -> Result<FormatFile> {
        Ok(match self.format_text()? {
            None => FormatFile::Missing,
            Some(text) if text.trim_ascii() == FORMAT_VERSION.to_string().as_bytes() => {
                FormatFile::Intact
            }
            Some(_) => FormatFile::Damaged,
        })
    }

    /// Reads the format file, if there is one. A format that is too new is an error.
    fn format_text(&self) -> Result<Option<Vec<u8>>> {
        let Some(bytes) = self.read(&self.root.join(FORMAT_FILE)).optional()? else {
            return Ok(None);
        };
        match String::from_utf8_lossy(&bytes)
            .split_whitespace()
            .next()
            .map(str::parse)
        {
            Some(Ok(found)) if found > FORMAT_VERSION => Err(SpoolError::NewerFormat {
                root: self.root.clone(),
                found,
            }),
            _ => Ok(Some(bytes)),
        }
    }

    /// Makes this host's workers look at the spool, after a change that moved no job.
    fn wake_workers(&self) -> Result<()> {
        let draft = self.draft_path(&self.new_token().to_string());
        self.ensure_dir(&draft)?;
        self.withdraw(&draft).map(drop)
    }

    /// Returns an error if a spool may not be made at `root`, because other files are there.
    pub fn check_vacant(root: &Path, me: Actor) -> Result<()> {
        Self::at(root, me)?.refuse_other_files()
    }

    fn refuse_other_files(&self) -> Result<()> {
        let names = self.list_if_there(&self.root)?;
        let was_spool = FOLDERS
            .iter()
            .all(|folder| names.iter().any(|name| name == folder));
        if !was_spool && !names.iter().all(|name| is_root_name(name)) {
            return Err(SpoolError::NotASpool {
                root: self.root.clone(),
            });
        }
        Ok(())
    }

    /// Makes the spool. It is safe to run in any number of processes at once, and again after a
    /// crash.
    fn create(&self) -> Result<()> {
        self.refuse_other_files()?;
        self.ensure_dirs(&self.root)?;
        self.restore_folders()?;
        // Whoever sees the format file relies on the whole path to the spool surviving a power cut.
        for ancestor in self.root.ancestors().skip(1) {
            use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
            match self.sync(ancestor) {
                Err(error)
                    if matches!(error.io_kind(), Some(PermissionDenied | ReadOnlyFilesystem)) => {}
                other => other?,
            }
        }
        self.write_format()
    }

    fn write_format(&self) -> Result<()> {
        self.replace(
            &self.root.join(FORMAT_FILE),
            format!("{FORMAT_VERSION}\n").as_bytes(),
            Durability::Synced,
        )?;
        self.sync(&self.root)
    }

    /// Makes any of the top folders that is missing.
    pub fn restore_folders(&self) -> Result<()> {
        for folder in FOLDERS {
            self.ensure_dir(&self.root.join(folder))?;
        }
        self.sync(&self.root)
    }

    fn ensure_dirs(&self, path: &Path) -> Result<()> {
        match (self.ensure_dir(path), path.parent()) {
            (Err(error), Some(parent)) if error.is_not_found() => {
                self.ensure_dirs(parent)?;
                self.ensure_dir(path)
            }
            (result, _) => result,
        }
    }

    fn new_token(&self) -> Token {
        Token::from_random(self.disk.random())
    }

    fn tmp_dir(&self) -> PathBuf {
        self.root.join("tmp")
    }

    fn cur_dir(&self) -> PathBuf {
        self.root.join("cur")
    }

    /// The directory of a claimed job.
    pub fn claim_dir(&self, claim: &Claim) -> PathBuf {
        self.cur_dir().join(claim.to_string())
    }
}

fn is_root_name(name: &str) -> bool {
    FOLDERS.contains(&name)
        || [
            FORMAT_FILE,
            DAMAGED_FOLDER,
            LIMITS_FOLDER,
            SCHEDULERS_FOLDER,
            PILOTS_FOLDER,
            NUMBERS_FOLDER,
            BATCHES_FOLDER,
            LITTER_FOLDER,
            USAGE_FOLDER,
            OBEYED_FOLDER,
            "lost+found",
        ]
        .contains(&name)
}
