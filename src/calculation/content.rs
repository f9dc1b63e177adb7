//! Telling files apart by what is in them.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::spec::compiled;
use super::store::{Store, read_small};
use crate::chem::packed::is_packed;
use crate::job::Digest;
use crate::os::text_file::{self, MIB};

/// A larger file's digest is kept in `.btrun/digests/`.
const CACHED_FROM_BYTES: u64 = MIB;
/// A larger file is compared byte for byte, line ends and all.
const MAX_TEXT_BYTES: u64 = 64 * MIB;
/// A file that changed this lately could change again within one tick of its file system's clock.
const SETTLED_AFTER_SECONDS: i64 = 2;
/// A fingerprint covers this much of each end of a file.
const END_BYTES: u64 = 8 << 10;

/// What was in a file that a run reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub bytes: u64,
    pub digest: Digest,
    /// For text, the digest without line ends and without what only states cores and memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<Digest>,
}

/// How a file compares with what was in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Same,
    /// Only line ends, cores or memory differ.
    SameMeaning,
    Different,
}

/// Identifies an output or a product by its size and its two ends, whatever its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub bytes: u64,
    ends: Digest,
}

/// Takes digests of the files that one folder's calculations read.
#[derive(Debug)]
pub struct Digester {
    home: PathBuf,
    /// The side files that have been read, since many inputs may share one.
    seen: Mutex<HashMap<PathBuf, Digest>>,
    exists: Mutex<HashMap<PathBuf, bool>>,
}

impl Fingerprint {
    /// That of an output's text, which is the same once the file has been gzipped.
    pub fn of_output(path: &Path) -> io::Result<Self> {
        if is_packed(path) {
            return Self::of_packed(path);
        }
        Self::of(path)
    }

    fn of_packed(path: &Path) -> io::Result<Self> {
        let mut text = flate2::read::MultiGzDecoder::new(open_regular(path)?.0);
        let mut ends = Vec::new();
        let mut bytes = 0;
        loop {
            let added = (&mut text).take(MIB).read_to_end(&mut ends)?;
            bytes += added as u64;
            if bytes > 2 * END_BYTES {
                ends.drain(END_BYTES as usize..ends.len() - END_BYTES as usize);
            }
            if added == 0 {
                let ends = Digest::of(&ends);
                return Ok(Self { bytes, ends });
            }
        }
    }

    /// That of the regular file at `path`.
    pub fn of(path: &Path) -> io::Result<Self> {
        let (file, metadata) = open_regular(path)?;
        let bytes = metadata.len();
        let mut ends = vec![0; bytes.min(2 * END_BYTES) as usize];
        if bytes > 2 * END_BYTES {
            let (head, tail) = ends.split_at_mut(END_BYTES as usize);
            file.read_exact_at(head, 0)?;
            file.read_exact_at(tail, bytes - END_BYTES)?;
        } else {
            file.read_exact_at(&mut ends, 0)?;
        }
        let ends = Digest::of(&ends);
        Ok(Self { bytes, ends })
    }
}

impl Content {
    pub(super) fn means_the_same_as(&self, other: &Self) -> bool {
        self.digest == other.digest || self.meaning.is_some() && self.meaning == other.meaning
    }
}

impl Digester {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.into(),
            seen: Mutex::default(),
            exists: Mutex::default(),
        }
    }

    /// Whether there is a file `name`. The answer is kept, since many inputs may ask.
    pub(super) fn exists(&self, name: &Path) -> bool {
        let mut known = self.exists.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(exists) = known.get(name) {
            return *exists;
        }
        let exists = self.home.join(name).is_file();
        known.insert(name.into(), exists);
        exists
    }

    /// What is in the regular file `name` now.
    pub(super) fn content(&self, name: &Path, resources: Option<&str>) -> io::Result<Content> {
        let (mut file, metadata) = open_regular(&self.home.join(name))?;
        let bytes = metadata.len();
        if bytes > MAX_TEXT_BYTES || bytes > CACHED_FROM_BYTES && is_binary(&file)? {
            return Ok(Content {
                bytes,
                digest: self.digest(file, &metadata)?,
                meaning: None,
            });
        }
        let mut text = Vec::with_capacity(bytes as usize);
        file.read_to_end(&mut text)?;
        Ok(Content {
            bytes: text.len() as u64,
            digest: Digest::of(&text),
            meaning: meaning(text, resources),
        })
    }

    /// Compares a calculation's own input with what was in it.
    pub(super) fn compare(
        &self,
        name: &Path,
        earlier: &Content,
        resources: Option<&str>,
    ) -> io::Result<Likeness> {
        let (file, metadata) = open_regular(&self.home.join(name))?;
        if metadata.len() == earlier.bytes && self.digest(file, &metadata)? == earlier.digest {
            return Ok(Likeness::Same);
        }
        if earlier.meaning.is_some() && self.content(name, resources)?.meaning == earlier.meaning {
            return Ok(Likeness::SameMeaning);
        }
        Ok(Likeness::Different)
    }

    /// Like [`Self::compare`], for a file that other calculations may read too.
    pub(super) fn compare_shared(
        &self,
        name: &Path,
        earlier: &Content,
        resources: Option<&str>,
    ) -> io::Result<Likeness> {
        let seen = || self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen().get(name) == Some(&earlier.digest) {
            return Ok(Likeness::Same);
        }
        let likeness = self.compare(name, earlier, resources)?;
        if likeness == Likeness::Same {
            seen().insert(name.into(), earlier.digest);
        }
        Ok(likeness)
    }

    /// The digest of a file's bytes. A large file is read again only if its inode has changed.
    fn digest(&self, file: File, metadata: &Metadata) -> io::Result<Digest> {
        if metadata.len() <= CACHED_FROM_BYTES {
            let mut bytes = vec![0; metadata.len() as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(Digest::of(&bytes));
        }
        let store = Store::of(&self.home);
        let entry = store.dir().join("digests").join(metadata.ino().to_string());
        let stamp = inode_stamp(metadata);
        if let Ok((line, _)) = read_small(&entry, 256)
            && let Some(digest) = line.strip_prefix(stamp.as_bytes())
            && digest.len() == Digest::CHARACTERS
            && let Ok(digest) = String::from_utf8_lossy(digest).parse()
        {
            return Ok(digest);
        }
        let is_settled = Timestamp::now().as_second() - metadata.ctime() >= SETTLED_AFTER_SECONDS;
        let digest = Digest::of_stream(&file)?;
        // It only saves time, so a folder that cannot be written does without.
        if is_settled
            && inode_stamp(&file.metadata()?) == stamp
            && store.dir().is_dir()
            && store.make_dir("digests").is_ok()
        {
            let _ = fs::remove_file(&entry);
            let _ = File::create_new(&entry)
                .and_then(|entry| entry.write_all_at(format!("{stamp}{digest}").as_bytes(), 0));
        }
        Ok(digest)
    }
}

/// Changes with every write, and no program can set it back.
fn inode_stamp(file: &Metadata) -> String {
    let (size, written, changed) = (file.len(), file.mtime(), file.ctime());
    let (written_ns, changed_ns) = (file.mtime_nsec(), file.ctime_nsec());
    format!("{size} {written}.{written_ns} {changed}.{changed_ns} ")
}

/// The digest of what a text means to its program; `None` if it is no text.
pub(super) fn meaning(bytes: Vec<u8>, resources: Option<&str>) -> Option<Digest> {
    let text = text_file::normalize(bytes);
    if text.contains(&0) {
        return None;
    }
    let text = match resources.and_then(compiled) {
        Some(pattern) => pattern.remove_from(&text),
        None => text,
    };
    Some(Digest::of(text.trim_ascii_end()))
}

fn is_binary(file: &File) -> io::Result<bool> {
    let mut start = [0; 4096];
    let length = file.read_at(&mut start, 0)?;
    Ok(start[..length].contains(&0))
}

/// Opens a file to read it, without waiting if it is a FIFO.
pub(super) fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let mut options = File::options();
    let file = (options.read(true).custom_flags(nix::libc::O_NONBLOCK)).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((file, metadata))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_and_resources_leave_the_meaning() {
        let home = tempfile::tempdir().unwrap();
        let (name, resources) = (Path::new("a.in"), Some(r"^%mem=.*"));
        let digester = Digester::new(home.path());
        fs::write(home.path().join(name), "%mem=1GB\nO 0 0 0\n").unwrap();
        let first = digester.content(name, resources).unwrap();
        for (text, expected) in [
            ("%mem=1GB\nO 0 0 0\n", Likeness::Same),
            ("\u{feff}%mem=1GB\r\nO 0 0 0\r\n\r\n", Likeness::SameMeaning),
            ("%mem=90GB\nO 0 0 0\n", Likeness::SameMeaning),
            ("O 0 0 0\n", Likeness::SameMeaning),
            ("%mem=1GB\nS 0 0 0\n", Likeness::Different),
            ("%mem=1GB\n\nO 0 0 0\n", Likeness::Different),
        ] {
            fs::write(home.path().join(name), text).unwrap();
            let found = digester.compare(name, &first, resources).unwrap();
            assert_eq!(found, expected, "{text:?}");
        }
    }

    #[test]
    fn a_change_in_the_middle_of_a_large_file_shows_though_its_time_is_put_back() {
        let home = tempfile::tempdir().unwrap();
        let name = Path::new("a.chk");
        let file = File::create(home.path().join(name)).unwrap();
        file.set_len(3 * MIB).unwrap();
        let digester = Digester::new(home.path());
        let first = digester.content(name, None).unwrap();
        let written = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(b"x", MIB).unwrap();
        file.set_modified(written).unwrap();
        let found = digester.compare(name, &first, None).unwrap();
        assert_eq!(found, Likeness::Different);
    }
}
