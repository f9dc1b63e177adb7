//! A run's private folder, as seen from outside. `scratch.sh` makes it, and notes it at home.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::store::read_small;
use crate::job::{Digest, JobId, TextPath};

/// The shell code that makes a private folder, and brings the results back from it.
pub const SCRATCH_CODE: &str = include_str!("scratch.sh");
const MAX_NOTE_BYTES: u64 = 16 << 10;

/// The start of the names of the notes for the output with this key. A host's name follows it.
pub fn note_start(key: Digest) -> String {
    format!(".btrun-scratch.{:08x}.", key.short())
}

/// The notes in the folder `home` for the output with this key.
fn notes(home: &Path, key: Digest) -> Vec<PathBuf> {
    let start = note_start(key);
    let entries = std::fs::read_dir(home).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(start.as_bytes()))
        .map(|entry| entry.path())
        .collect()
}

/// The folder that a note names and the one below it to run in, if this user's `job` wrote it.
fn read_note(note: &Path, job: JobId) -> Option<[PathBuf; 2]> {
    let (text, owner) = read_small(note, MAX_NOTE_BYTES).ok()?;
    let fields: Vec<&[u8]> = text.split(|byte| *byte == 0).collect();
    let [scratch, inner, id, ..] = fields[..] else {
        return None;
    };
    let is_own = owner == nix::unistd::geteuid().as_raw() && id == job.to_string().as_bytes();
    is_own.then(|| [scratch, inner].map(|path| OsStr::from_bytes(path).into()))
}

/// The private folders that `job` has not emptied: as `HOST:PATH`, unless they lie in `home`.
pub fn folders_left(home: &Path, key: Digest, job: JobId) -> Vec<String> {
    let start = note_start(key);
    let place = |note: PathBuf| {
        let [scratch, _] = read_note(&note, job)?;
        let host = note.file_name()?.to_str()?.strip_prefix(&start)?;
        Some(match scratch.strip_prefix(".") {
            Ok(inside) => TextPath::escaped(home.join(inside)),
            Err(_) => format!("{host}:{}", TextPath::escaped(&scratch)),
        })
    };
    notes(home, key).into_iter().filter_map(place).collect()
}

/// The private folder in which `job` runs, or was running when it was cut off, if this host sees it.
pub fn private_folder(home: &Path, key: Digest, job: JobId) -> Option<PathBuf> {
    let folder_in = |note: PathBuf| {
        let [scratch, inner] = read_note(&note, job)?;
        let scratch = home.join(scratch);
        // Only a folder that the command runs in has this list.
        let filled = scratch.join(".btrun-scratch-sent").metadata().ok()?;
        Some((filled.modified().ok(), scratch.join(inner)))
    };
    // A job that has moved between hosts may have left one on each.
    let folders = notes(home, key).into_iter().filter_map(folder_in);
    folders.max().map(|(_, folder)| folder)
}
