//! Bringing a job's results back from a host that shares no files. None replaces a different file.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::bash::{Script, random_mark};
use super::shell::{Shell, last_error_line, script_input};
use super::transfer::TRANSFER_LIMIT;
use super::wrapper::{SUFFIXES, file_name, inner_folder, own_remote_folder};
use crate::calculation::travel::Returns;
use crate::job::{Digest, JobId, Spec, Stream};
use crate::os::files::{keep_aside, numbered_names, sync_file};
use crate::os::run_within;

/// A tar archive of a job's new and changed files.
pub struct Results(BufReader<File>);

/// Fetches the archive. Nothing in the job's folder here is changed yet.
pub fn download(shell: &Shell, id: JobId, spec: &Spec) -> Result<Results> {
    fs::create_dir_all(&*spec.workdir)?;
    let mut received = tempfile::tempfile_in(&*spec.workdir)?;
    let mark = random_mark();
    let script = Script::default()
        .variable("btrun_mark", &mark)
        .variable(
            "btrun_root",
            own_remote_folder(id, spec).unwrap_or_default(),
        )
        .variable(
            "btrun_sent",
            inner_folder(spec).join(file_name(id, spec, "sent")),
        )
        .body(include_str!("pack_results.sh"));
    let mut command = shell.command(b"bash -s");
    command
        .stdin(script_input(&script)?)
        .stdout(received.try_clone()?);
    let output = run_within(&mut command, TRANSFER_LIMIT)?;
    ensure!(output.status.success(), last_error_line(&output.stderr));
    received.rewind()?;
    let mut archive = BufReader::new(received);
    // A login banner may come first.
    let mut lines = archive.by_ref().split(b'\n').map_while(io::Result::ok);
    ensure!(
        lines.any(|line| line == mark.as_bytes()),
        "the other host sent no archive"
    );
    Ok(Results(archive))
}

impl Results {
    /// Puts the files into the job's folder, and returns their places in it.
    pub fn unpack(self, id: JobId, spec: &Spec, returns: &Returns) -> Result<BTreeSet<PathBuf>> {
        let streams = spec.streams.paths(&spec.workdir, id, spec.element);
        let inner = inner_folder(spec);
        let draft_name = file_name(id, spec, "part");
        let mut sent = HashSet::new();
        let mut returned = BTreeSet::new();
        let mut links: Vec<PathBuf> = Vec::new();
        let mut streamed = Vec::new();
        let mut archive = tar::Archive::new(self.0);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let kind = entry.header().entry_type();
            let Some(name) = seen_from(inner, &entry.path()?) else {
                continue;
            };
            // Nothing is written through a link that the other host has made.
            if !(kind.is_file() || kind.is_symlink())
                || links.iter().any(|link| name.starts_with(link))
            {
                continue;
            }
            let path = spec.workdir.join(&name);
            if name == Path::new(&file_name(id, spec, "sent")) {
                sent = names_in_list(&mut entry, inner)?;
            } else if SUFFIXES
                .iter()
                .any(|own| name == Path::new(&file_name(id, spec, own)))
            {
                if kind.is_file() {
                    entry.unpack(&path)?;
                }
            } else if kind.is_file()
                && let Some(index) = streams.iter().position(|it| it.as_ref() == Some(&path))
            {
                let mut content = tempfile::tempfile_in(&*spec.workdir)?;
                io::copy(&mut entry, &mut content)?;
                streamed.push((content, path, Stream::BOTH[index]));
            } else {
                // A scratch folder that was left, and its note, are found only where they were.
                let is_in_place = name.as_os_str().as_bytes().starts_with(b".btrun");
                let place = if is_in_place {
                    name.clone()
                } else {
                    returns.place(&name, sent.contains(&name))
                };
                let path = spec.workdir.join(&place);
                receive(&mut entry, &path, &draft_name)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                if kind.is_symlink() {
                    links.push(name);
                }
                returned.insert(place);
            }
        }
        let notes = spec.workdir.join(file_name(id, spec, "appended"));
        for (mut content, path, stream) in streamed {
            receive_stream(
                &mut content,
                &path,
                (stream, spec.streams.is_shared(stream)),
                &notes,
            )
            .with_context(|| format!("cannot write {}", path.display()))?;
            sync_file(&path)?;
        }
        Ok(returned)
    }
}

/// A path below the job's own folder there, as the job in `inner` would name it.
fn seen_from(inner: &Path, path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let path: PathBuf = parts.collect();
    if !path
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return None;
    }
    let (levels, rest) = (inner.ancestors().enumerate())
        .find_map(|(levels, above)| Some((levels, path.strip_prefix(above).ok()?)))?;
    let up: PathBuf = std::iter::repeat_n("..", levels).collect();
    rest.file_name().map(|_| up.join(rest))
}

/// The names in the list that `own_copy.sh` makes.
fn names_in_list(list: &mut impl Read, inner: &Path) -> io::Result<HashSet<PathBuf>> {
    let mut text = Vec::new();
    list.read_to_end(&mut text)?;
    let paths = text
        .split_str("\0")
        .filter_map(|entry| entry.splitn_str(5, " ").nth(4));
    Ok(paths
        .filter_map(|path| seen_from(inner, OsStr::from_bytes(path).as_ref()))
        .collect())
}

/// Writes one result. A different file that is in its way is kept under a number.
///
/// The draft's name is the job's own, so the try that follows a killed one clears its draft away.
fn receive(entry: &mut tar::Entry<impl Read>, path: &Path, draft_name: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let draft = tempfile::TempPath::try_from_path(folder.join(draft_name))?;
    entry.set_preserve_mtime(false);
    entry.unpack(&draft)?;
    if !draft.is_symlink() {
        sync_file(&draft)?;
    }
    if path.symlink_metadata().is_ok() {
        if have_same_content(&draft, path) {
            return Ok(());
        }
        let mut kept = numbered_names(path).take_while(|name| name.symlink_metadata().is_ok());
        if !kept.any(|name| have_same_content(&name, path)) {
            let free = numbered_names(path).find(|name| name.symlink_metadata().is_err());
            if path.is_file() {
                keep_aside(path)?;
            } else {
                fs::rename(path, free.context("no number is free")?)?;
            }
        }
    }
    fs::rename(&draft, path)?;
    crate::os::files::sync_folder(folder)
}

fn have_same_content(one: &Path, other: &Path) -> bool {
    if let Ok(target) = one.read_link() {
        return other.read_link().is_ok_and(|other| other == target);
    }
    let size = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|file| file.is_file())
            .map(|file| file.len())
    };
    let digest = |path: &Path| File::open(path).and_then(Digest::of_stream).ok();
    size(one).is_some()
        && size(one) == size(other)
        && digest(one).is_some_and(|own| Some(own) == digest(other))
}

/// Writes the job's `-o` or `-e` file as the wrapper would have here: after what other jobs wrote
/// if they share it, and else in place of an earlier file, which gets a number unless it is empty.
///
/// Where it starts is added to `notes` first, so that a try that is repeated writes nothing twice.
fn receive_stream(
    content: &mut File,
    path: &Path,
    (stream, is_shared): (Stream, bool),
    notes: &Path,
) -> Result<()> {
    let key = format!("{stream:?} ");
    let noted = fs::read_to_string(notes).unwrap_or_default();
    let start = (noted.lines().rev()).find_map(|line| line.strip_prefix(&key)?.parse().ok());
    let written = start.and_then(|start| already_written(content, path, start).ok()?);
    if written.is_none() && !is_shared && path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
        keep_aside(path)?;
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let append_to = |path| File::options().append(true).create(true).open(path);
    let mut file = append_to(path)?;
    if written.is_none() {
        append_to(notes)?.write_all(format!("{key}{}\n", file.metadata()?.len()).as_bytes())?;
    }
    content.seek(SeekFrom::Start(written.unwrap_or(0)))?;
    io::copy(content, &mut file)?;
    Ok(())
}

/// How much of `content` lies in `path` from `start` on. `None` if something else does.
fn already_written(content: &mut File, path: &Path, start: u64) -> io::Result<Option<u64>> {
    let mut file = File::open(path)?;
    let Some(rest) = file.metadata()?.len().checked_sub(start) else {
        return Ok(None);
    };
    let length = rest.min(content.metadata()?.len());
    file.seek(SeekFrom::Start(start))?;
    content.rewind()?;
    let is_same = Digest::of_stream(file.take(length))? == Digest::of_stream(content.take(length))?;
    Ok(is_same.then_some(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_received_again_is_completed_and_not_doubled() {
        for (is_shared, whole) in [(true, "earlier\nresult\n"), (false, "result\n")] {
            let folder = tempfile::tempdir().unwrap();
            let [path, notes] = ["out", "notes"].map(|name| folder.path().join(name));
            fs::write(&path, "earlier\n").unwrap();
            let mut content = tempfile::tempfile().unwrap();
            content.write_all(b"result\n").unwrap();
            for lost in [0, 3, 7, 0] {
                receive_stream(&mut content, &path, (Stream::Out, is_shared), &notes).unwrap();
                assert_eq!(fs::read_to_string(&path).unwrap(), whole);
                fs::write(&path, &whole[..whole.len() - lost]).unwrap();
            }
            let files = fs::read_dir(folder.path()).unwrap().count();
            assert_eq!(files, if is_shared { 2 } else { 3 });
        }
    }
}
