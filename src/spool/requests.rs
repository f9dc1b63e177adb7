//! Asking one attempt to vacate or to pause, and putting off the next run of a job that repeats.

use jiff::Timestamp;

use super::claim::attempt_file;
use super::disk::Durability;
use super::error::Optional;
use super::{Claim, Result, Spool};

const NEXT_RUN_FILE: &str = "next-run";

/// A file named after the attempt, so that it never concerns a later one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Evict,
    Suspend,
}

impl Spool {
    fn request_path(&self, claim: &Claim, request: Request) -> std::path::PathBuf {
        attempt_file(&self.claim_dir(claim), claim.token, if request == Request::Evict { "evict" } else { "suspend" })
    }

    /// `false` if the claim has moved.
    pub fn ask(&self, claim: &Claim, request: Request) -> Result<bool> {
        Ok(self.append(&self.request_path(claim, request), b"", Durability::Cached).optional()?.is_some())
    }

    pub fn take_back_request(&self, claim: &Claim, request: Request) -> Result<bool> {
        self.remove_file(&self.request_path(claim, request)).and_then(|()| self.holds(claim))
    }

    pub fn is_asked(&self, claim: &Claim, request: Request) -> Result<bool> {
        self.exists(&self.request_path(claim, request))
    }

    pub(super) fn put_off(&self, claim: &Claim, until: Timestamp) -> Result<()> {
        let dir = self.claim_dir(claim);
        self.append(&dir.join(NEXT_RUN_FILE), format!("\n{until}\n").as_bytes(), Durability::Synced)?;
        self.sync(&dir)
    }

    /// For a job that repeats, the start of its next run.
    pub fn next_run(&self, job_dir: &std::path::Path) -> Result<Option<Timestamp>> {
        let bytes = self.read(&job_dir.join(NEXT_RUN_FILE)).optional()?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).lines().filter_map(|line| line.parse().ok()).max())
    }
}
