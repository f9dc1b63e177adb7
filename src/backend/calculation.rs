//! A task's run record on its way through a scheduler: what the wrapper is told, and what it tells.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::bash::Script;
use super::wrapper::file_name;
use crate::calculation::{
    Answer, Calculation, Listings, MAX_STOP_MARGIN, Running, STOP_SHARE, Seen, Sending,
    folders_left, note_start,
};
use crate::job::{Ending, JobId, Outcome, Spec, TaskInfo};

/// Why the wrapper did not start a task.
pub const EDITED: &str = "its input was edited while it waited, after its resources and files \
                          had been requested: run 'btrun task' again to submit it as it is now";

/// Adds `calculation.sh` to a wrapper, with what it is to do.
///
/// A job with a copy of the folder has no earlier run's files there, and nobody edits its own.
pub fn prepare_wrapper(
    script: Script,
    id: JobId,
    spec: &Spec,
    mut sending: Sending,
    has_copy: bool,
) -> Script {
    let home = &spec.workdir;
    if has_copy {
        sending.fixed_input = None;
        // What a restart sets aside there comes back under a number that is free here.
        let earlier = std::mem::take(&mut sending.set_aside);
        sending.set_aside.number = earlier.number + u32::from(!earlier.is_empty());
    }
    let stamps: Vec<String> = sending
        .reads
        .iter()
        .map(|path| stamp(&home.join(path)))
        .collect();
    let input = sending.fixed_input.unwrap_or_default();
    let sum = if input.as_os_str().is_empty() {
        String::new()
    } else {
        sum_of(&home.join(&input))
    };
    let output = spec.task.as_ref().and_then(|task| task.output.file_name());
    let mut moves = sending.set_aside.moves.clone();
    moves.retain(|path| Some(path.as_os_str()) != output);
    let (stop_file, stop_text) = (sending.stop)
        .map(|stop| (stop.name, stop.content))
        .unwrap_or_default();
    let note = (spec.task.as_ref()).map_or(String::new(), |task| note_start(task.key()));
    let repair_code = sending.repair_code.unwrap_or_default();
    let has_scratch = spec.task.as_ref().is_some_and(|task| task.has_scratch);
    script
        .flag("btrun_has_scratch", has_scratch || !repair_code.is_empty())
        .variable("btrun_edited", file_name(id, spec, "edited"))
        .variable("btrun_number", sending.set_aside.number.max(1).to_string())
        .array("btrun_moves", &moves)
        .array("btrun_copies", &sending.set_aside.copies)
        .array("btrun_reads", &sending.reads)
        .array("btrun_stamps", &stamps)
        .variable("btrun_fixed_input", input)
        .variable("btrun_fixed_sum", sum)
        .array("btrun_wanted", &sending.wanted)
        .array("btrun_leftovers", &sending.leftovers)
        .array("btrun_longer_stems", &sending.longer_stems)
        .variable("btrun_repair", OsStr::from_bytes(&repair_code))
        .variable("btrun_repair_file", file_name(id, spec, "repair"))
        .variable("btrun_repair_variable", TaskInfo::REPAIR_VARIABLE)
        .variable("btrun_rescue_variable", TaskInfo::RESCUE_VARIABLE)
        .variable("btrun_stop_file", stop_file)
        .variable("btrun_stop_text", stop_text)
        .variable("btrun_stopped", file_name(id, spec, "stopped"))
        .variable("btrun_stop_share", STOP_SHARE.to_string())
        .variable("btrun_max_margin", MAX_STOP_MARGIN.as_secs().to_string())
        .variable("btrun_note_start", note)
        .variable("btrun_stem", sending.stem)
        .flag("btrun_hands_back", sending.is_handed_back)
        .code(include_str!("calculation.sh"))
}

/// As `stat` prints it in the wrapper.
fn stamp(path: &Path) -> String {
    let Ok(file) = path.metadata() else {
        return String::new();
    };
    let (size, written, changed) = (file.len(), file.mtime(), file.ctime());
    let (written_ns, changed_ns) = (file.mtime_nsec(), file.ctime_nsec());
    format!("{size} {written}.{written_ns:09} {changed}.{changed_ns:09}")
}

/// As `sha256sum`, which a compute node has, prints it. `-` for a file that cannot be read.
fn sum_of(path: &Path) -> String {
    let mut hasher = Sha256::new();
    if !path.is_file() {
        return "-".into();
    }
    let read = |mut file: File| -> io::Result<()> {
        let mut block = vec![0; 1 << 16];
        loop {
            match io::Read::read(&mut file, &mut block)? {
                0 => return Ok(()),
                length => hasher.update(&block[..length]),
            }
        }
    };
    match File::open(path).and_then(read) {
        Ok(()) => format!("{:x}", hasher.finalize()),
        Err(_) => "-".into(),
    }
}

/// Whether the wrapper has refused to start the task, in a folder that it shares.
pub fn was_refused(id: JobId, spec: &Spec) -> bool {
    fs::read(spec.workdir.join(file_name(id, spec, "edited")))
        .is_ok_and(|note| note == b"refused\n")
}

/// Corrects a task's outcome if the wrapper has asked it to stop, or has handed it back.
pub fn weigh_stop(running: &Running, id: JobId, spec: &Spec, outcome: &mut Outcome) {
    let Ok(note) = fs::read(spec.workdir.join(file_name(id, spec, "stopped"))) else {
        return;
    };
    // The wrapper may have been killed before it could.
    running.remove_stop_file();
    match note.trim_ascii() {
        b"restarted" if *outcome == Outcome::Cancelled => {}
        b"restarted" => *outcome = Outcome::Vacated,
        b"obeyed" => running.weigh_stop(Answer::Obeyed, outcome),
        _ => running.weigh_stop(Answer::Unknown, outcome),
    }
}

/// Adds to a task's ending where its files are, if it was killed before it could bring them back.
pub fn tell_of_scratch(id: JobId, spec: &Spec, task: &TaskInfo, ending: &mut Ending) {
    for folder in folders_left(&spec.workdir, task.key(), id) {
        // A script that has failed to bring them back says so itself.
        if !ending.outcome.to_string().contains(&folder) {
            ending.remark(&format!("its scratch files were left in {folder}"));
        }
    }
}

/// Takes up a task that has run in its own folder. The inner error is the run's own: its products
/// are not safely on disk.
pub fn take_up(
    calculation: Calculation,
    id: JobId,
    spec: &Spec,
    started_at: Timestamp,
    listings: &mut Listings,
) -> Result<(Running, Result<()>)> {
    let own = |suffix| spec.workdir.join(file_name(id, spec, suffix));
    let read = |suffix| match fs::read(own(suffix)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {}", own(suffix).display())),
    };
    let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    let notes = read("edited")?;
    let notes = notes
        .split_str("\0")
        .filter_map(|note| note.split_once_str(" "));
    let edited: HashMap<PathBuf, &[u8]> = notes.map(|(sum, file)| (path(file), sum)).collect();
    let returned: BTreeSet<PathBuf> = crate::calculation::travel::returned_in(&read("returned")?);
    let seen = |file: &Path| match edited.get(file) {
        None => Seen::Unknown,
        Some(sum) if sum_of(&spec.workdir.join(file)).as_bytes() == *sum => Seen::AsNow,
        Some(_) => Seen::Otherwise,
    };
    let mut running = calculation.take_up(id, started_at, listings)?;
    let saved = running.save_products(&returned, &seen, listings);
    if let Ok(status) = own("status").metadata() {
        running.doubt_products_after(&status);
    }
    Ok((running, saved))
}
