//! The user who runs this process. A uid need not have a passwd entry.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{User, getuid};

fn passwd_entry() -> Option<User> {
    User::from_uid(getuid()).ok().flatten()
}

pub fn user_name() -> String {
    name_of_user(getuid().as_raw())
}

pub fn name_of_user(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn home_dir() -> Option<PathBuf> {
    let stated = env::var_os("HOME").filter(|home| !home.is_empty());
    stated.map(PathBuf::from).or_else(|| Some(passwd_entry()?.dir))
}

/// `~/.bane/task`, which holds the default spool and all configuration.
pub fn bane_dir() -> Result<PathBuf> {
    Ok(home_dir().context("HOME is not set and this user has no home folder")?.join(".bane/task"))
}

/// Reading the umask changes it for a moment: call this before any thread starts.
pub fn current_umask() -> u32 {
    let mask = umask(Mode::from_bits_truncate(0o077));
    umask(mask);
    mask.bits()
}
