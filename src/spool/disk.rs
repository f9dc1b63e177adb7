//! The seam between the spool's protocol and the machine: each method is one step that can fail,
//! be lost in a power cut, or be overtaken by another process. Tests put a simulation behind it.

use std::any::Any;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use nix::fcntl::AT_FDCWD;
use nix::libc;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use rustix::fs::RawDir;
use rustix::io::Errno;

use super::shared::READABLE_MODE;
use super::{LAUNCH_FILE, SCRIPT_FILE};
use crate::os::{self, Actor, Liveness};

/// No file that the spool reads whole is larger.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
const LISTING_BYTES: usize = 32 << 10;
const PRIVATE_FILES: [&str; 2] = [SCRIPT_FILE, LAUNCH_FILE];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// By the file server's clock.
    pub modified: SystemTime,
    pub is_dir: bool,
    /// For a directory on most file systems, two more than its subdirectories.
    pub links: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Cached,
    /// The data is on its way to the disk, which shortens a later sync and promises nothing.
    Started,
    /// The data is on the disk when the call returns. The file's name may not be.
    Synced,
}

pub trait Disk: Send + Sync {
    fn make_dir(&self, path: &Path) -> io::Result<()>;
    /// Adds to the end of a file, creating it if need be.
    fn append(&self, path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// The names in a directory, fresh from the server.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn status(&self, path: &Path) -> io::Result<Status>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's data, or a directory's names, durable.
    fn sync(&self, path: &Path) -> io::Result<()>;
    /// Starts writing a file's data out. It promises nothing.
    fn start_sync(&self, _path: &Path) {}
    /// Makes the whole file system that holds `path` durable.
    fn sync_everything(&self, path: &Path) -> io::Result<()>;
    /// Sets a file's time to the server's present.
    fn touch(&self, path: &Path) -> io::Result<()>;
    /// Drops what this client has cached about a file, or about the names in a directory.
    fn refresh(&self, path: &Path) -> io::Result<()>;
    /// The lock, held until the value is dropped; `None` if someone else has it.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn Any>>>;

    fn now(&self) -> Timestamp;
    fn uptime(&self) -> Duration;
    fn pause(&self, duration: Duration);
    fn random(&self) -> u64;
    fn liveness(&self, me: &Actor, other: &Actor) -> Liveness;
}

pub struct RealDisk {
    /// The group may read what is made, except jobs' commands and environments.
    pub group_reads: bool,
}

impl RealDisk {
    pub const PRIVATE: Self = Self { group_reads: false };
}

/// NFS reports ESTALE for a file that another client replaced. A new look-up finds its successor.
fn despite_stale<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..4 {
        match step() {
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => {}
            other => return other,
        }
    }
    step()
}

/// Options under which a stray FIFO in the spool cannot block anyone.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(libc::O_NONBLOCK).mode(0o600);
    options
}

fn open(path: &Path) -> io::Result<File> {
    despite_stale(|| options().read(true).open(path))
}

fn start_writing(file: &File) {
    // SAFETY: the descriptor is open for the length of the call, which takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Not `read_dir`: musl's maps memory for each directory, and reads only 2 KiB at a time.
fn names_in(path: &Path) -> io::Result<Vec<String>> {
    let dir = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    let (mut buffer, mut names) = (Vec::with_capacity(LISTING_BYTES), Vec::new());
    let mut entries = RawDir::new(dir, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry) if [c".", c".."].contains(&entry.file_name()) => {}
            Ok(entry) => names.push(entry.file_name().to_string_lossy().into_owned()),
            // The directory has been removed since it was opened.
            Err(Errno::NOENT) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(names)
}

impl Disk for RealDisk {
    fn make_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)?;
        // Set afterwards, because the user's umask would narrow it.
        if self.group_reads { fs::set_permissions(path, Permissions::from_mode(READABLE_MODE)) } else { Ok(()) }
    }

    fn append(&self, path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()> {
        let mut file = despite_stale(|| options().append(true).create(true).open(path))?;
        if self.group_reads && !PRIVATE_FILES.iter().any(|name| path.ends_with(name)) {
            file.set_permissions(Permissions::from_mode(0o640))?;
        }
        file.write_all(bytes)?;
        match durability {
            Durability::Cached => {}
            Durability::Started => start_writing(&file),
            Durability::Synced => file.sync_all()?,
        }
        // NFS reports a full disk or quota only at close.
        Ok(nix::unistd::close(file)?)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        despite_stale(|| {
            let (mut file, mut start) = (options().read(true).open(path)?, [0; 8192]);
            let length = file.read(&mut start)?;
            let mut bytes = start[..length].to_vec();
            // A read that stops within a page has met the end of the file, and not an error.
            if length.is_multiple_of(4096) {
                file.take(MAX_FILE_BYTES - length as u64).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        })
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        despite_stale(|| names_in(path))
    }

    fn status(&self, path: &Path) -> io::Result<Status> {
        let metadata = despite_stale(|| fs::symlink_metadata(path))?;
        Ok(Status { modified: metadata.modified()?, is_dir: metadata.is_dir(), links: metadata.nlink() })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        match open(path)?.sync_all() {
            // Some file systems keep directories in step by themselves and refuse the request.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            other => other,
        }
    }

    fn start_sync(&self, path: &Path) {
        if let Ok(file) = open(path) {
            start_writing(&file);
        }
    }

    fn sync_everything(&self, path: &Path) -> io::Result<()> {
        Ok(nix::unistd::syncfs(open(path)?)?)
    }

    fn touch(&self, path: &Path) -> io::Result<()> {
        let now = TimeSpec::UTIME_NOW;
        despite_stale(|| Ok(utimensat(AT_FDCWD, path, &now, &now, UtimensatFlags::NoFollowSymlink)?))
    }

    fn refresh(&self, path: &Path) -> io::Result<()> {
        // Opening makes an NFS client ask the server; a stat or a lock does not.
        open(path).map(drop)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn Any>>> {
        // NFS locks only a regular file that is open for writing.
        // In a shared spool it exists, and may be another member's, which rules out `O_CREAT`.
        let mut options = options();
        options.custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).read(true).write(true).create(!self.group_reads);
        let file = despite_stale(|| options.open(path))?;
        match fs2::FileExt::try_lock_exclusive(&file) {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn uptime(&self) -> Duration {
        os::uptime()
    }

    fn pause(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn random(&self) -> u64 {
        // The standard library seeds this with one system call, where `rand` may open two devices.
        RandomState::new().hash_one(())
    }

    fn liveness(&self, me: &Actor, other: &Actor) -> Liveness {
        me.liveness_of(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_longer_than_its_buffer_is_whole() {
        let dir = tempfile::tempdir().unwrap();
        let names: Vec<String> = (0..3 * LISTING_BYTES / 200).map(|number| format!("{number:0200}")).collect();
        names.iter().for_each(|name| fs::write(dir.path().join(name), "").unwrap());
        let mut listed = RealDisk::PRIVATE.list(dir.path()).unwrap();
        listed.sort();
        assert_eq!(listed, names);
    }

    #[test]
    fn listing_a_fifo_fails_without_waiting() {
        let dir = tempfile::tempdir().unwrap();
        let fifo = dir.path().join("fifo");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(RealDisk::PRIVATE.list(&fifo).unwrap_err().kind(), io::ErrorKind::NotADirectory);
    }
}
