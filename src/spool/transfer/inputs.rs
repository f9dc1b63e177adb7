//! The files that travel with a job, packed into its directory at submit.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::archive::{self, Item, WORK, stays_inside};
use crate::job::{NewJob, Spec, Start, Transfer, Universe, script};
use crate::os;
use crate::spool::Spool;
use crate::spool::disk::Durability;
use crate::spool::files::json_line;

const INPUTS_FILE: &str = "inputs.tar";
pub(in crate::spool) const ORIGIN_FILE: &str = "origin";

/// How the job's files are transferred, if a sandbox can apply to it at all.
pub fn transfer_of(spec: &Spec) -> Option<&Transfer> {
    let config = spec.universe_config.as_deref()?;
    if spec.route.is_some() || matches!(config.universe, Universe::Vm(_)) {
        return None;
    }
    config.transfer.as_ref()
}

/// Whether the first word of the job's command is a file that travels with it.
pub fn program_travels(spec: &Spec, transfer: &Transfer) -> bool {
    spec.start == Start::Words
        && (transfer.executable || matches!(spec.universe_config().universe, Universe::Java(_)))
}

/// Whether any file of the submitter's would travel to the job's sandbox.
pub fn has_inputs(spec: &Spec) -> bool {
    transfer_of(spec)
        .is_some_and(|it| program_travels(spec, it) || !listed(spec, &[], it).is_empty())
}

/// Whether the job takes its inputs from its folder when it starts, since the jobs that it waits
/// for may write them. It can run only on a host that has that folder.
pub fn takes_inputs_at_start(spec: &Spec) -> bool {
    !spec.after.is_empty() && has_inputs(spec)
}

/// Whether the path names a device, such as `/dev/null`, which is the running host's own.
pub fn is_device(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

/// The last part of a path; empty if it has none.
pub fn base_name(path: &Path) -> &Path {
    path.file_name().unwrap_or_default().as_ref()
}

/// The name under which a listed file arrives on the other side; empty for a folder's content.
pub fn arrival_name(transfer: &Transfer, listed: &Path) -> PathBuf {
    let text = listed.as_os_str().as_bytes();
    if transfer.preserve_relative_paths && stays_inside(listed) {
        listed
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect()
    } else if text.ends_with(b"/") || text.ends_with(b"/.") {
        PathBuf::new()
    } else {
        base_name(listed).into()
    }
}

/// Opens the archive of a job's inputs.
pub fn open_inputs(job_dir: &Path) -> Result<File> {
    File::open(job_dir.join(INPUTS_FILE))
        .with_context(|| format!("cannot read its file {INPUTS_FILE}"))
}

/// What tells the job's folder from another host's folder of the same name.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub domain: String,
    /// The folder's, if it is on a network file system.
    network_inode: Option<u64>,
}

fn network_inode(folder: &Path) -> Option<u64> {
    os::network_file_system(folder).and_then(|_| Some(folder.metadata().ok()?.ino()))
}

impl Origin {
    /// Reads a job's origin; `None` if it is missing or damaged.
    pub fn of_job(job_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(job_dir.join(ORIGIN_FILE)).ok()?).ok()
    }

    /// Whether `folder`, on this host of this domain, is the one that the job was submitted in.
    pub fn is_here(&self, folder: &Path, domain: &str) -> bool {
        let is_mounted =
            || self.network_inode.is_some() && self.network_inode == network_inode(folder);
        (self.domain.eq_ignore_ascii_case(domain) || is_mounted()) && folder.is_dir()
    }
}

/// The files and folders that the job names.
fn listed(spec: &Spec, script: &[u8], transfer: &Transfer) -> Vec<Item> {
    let config = spec.universe_config();
    let item =
        |path: &Path, name: &Path| Item::new(spec.workdir.join(path), Path::new(WORK).join(name));
    let mut items: Vec<Item> = transfer
        .inputs
        .iter()
        .map(|path| item(path, &arrival_name(transfer, path)))
        .collect();
    let mut single: Vec<&Path> = Vec::new();
    let words = script::to_words(script).unwrap_or_default();
    if program_travels(spec, transfer) {
        single.extend(words.first().map(Path::new));
    }
    single.extend(config.stdin.as_deref().filter(|path| !is_device(path)));
    if let Universe::Java(java) = &config.universe {
        single.extend(java.jars.iter().map(|jar| &**jar));
    }
    items.extend(single.into_iter().map(|path| item(path, base_name(path))));
    items
}

/// What a submit of this job copies into the spool, unless the job waits for others.
pub fn copied_files(job: &NewJob) -> Vec<PathBuf> {
    transfer_of(&job.spec)
        .into_iter()
        .flat_map(|transfer| listed(&job.spec, &job.script, transfer))
        .map(|item| item.source)
        .collect()
}

/// The job's inputs as they are in its folder now.
pub fn present_inputs(spec: &Spec, script: &[u8], transfer: &Transfer) -> Result<Vec<Item>> {
    expanded(&listed(spec, script, transfer))
}

/// Lists every file once. Two files for one name are an error, where HTCondor would let the later
/// win.
fn expanded(listed: &[Item]) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    let mut sources = HashMap::new();
    for item in listed
        .iter()
        .map(Item::expand)
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
    {
        let Some(other) = sources.insert(item.name.clone(), item.source.clone()) else {
            items.push(item);
            continue;
        };
        ensure!(
            other.is_dir() && item.source.is_dir()
                || other.canonicalize().ok() == item.source.canonicalize().ok(),
            "{} and {} would have the same name in the sandbox: \
             rename one, or transfer their folders",
            other.display(),
            item.source.display()
        );
    }
    Ok(items)
}

/// Packs the inputs of one submit. Jobs with the same inputs get links to one archive.
#[derive(Default)]
pub(in crate::spool) struct InputPacker {
    /// A draft in `tmp/` with a link to each archive, since the jobs move on.
    store: Option<PathBuf>,
    packed: HashMap<Vec<Item>, PathBuf>,
}

impl InputPacker {
    /// Packs the job's inputs, and returns the file that has yet to be synced.
    pub(in crate::spool) fn pack(
        &mut self,
        spool: &Spool,
        job: &NewJob,
        job_dir: &Path,
    ) -> Result<Option<PathBuf>> {
        let Some(transfer) = transfer_of(&job.spec) else {
            return Ok(None);
        };
        let listed = listed(&job.spec, &job.script, transfer);
        let archive = job_dir.join(INPUTS_FILE);
        let same = self.packed.get(&listed);
        if !takes_inputs_at_start(&job.spec)
            && same.is_none_or(|same| fs::hard_link(same, &archive).is_err())
        {
            // A link that reported failure may exist all the same.
            spool.remove_file(&archive)?;
            archive::pack(&archive, &expanded(&listed)?)?;
            self.remember(spool, listed, &archive);
        }
        let origin = Origin {
            domain: os::file_system_domain(&spool.me.host),
            network_inode: network_inode(&job.spec.workdir),
        };
        let path = job_dir.join(ORIGIN_FILE);
        spool.append(&path, &json_line(&origin, &path)?, Durability::Cached)?;
        Ok(Some(path))
    }

    /// Keeps a link to the archive. If that fails, the next job gets an archive of its own.
    fn remember(&mut self, spool: &Spool, listed: Vec<Item>, archive: &Path) {
        let store = self
            .store
            .get_or_insert_with(|| spool.draft_path(&format!("inputs.{}", spool.new_token())));
        let _ = fs::DirBuilder::new().mode(0o700).create(&store);
        let link = store.join(spool.new_token().to_string());
        if fs::hard_link(archive, &link).is_ok() {
            self.packed.insert(listed, link);
        }
    }
}

impl Drop for InputPacker {
    fn drop(&mut self) {
        if let Some(store) = &self.store {
            // What stays is cleared with the other drafts.
            let _ = fs::remove_dir_all(store);
        }
    }
}
