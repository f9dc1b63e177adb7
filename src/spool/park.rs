//! Jobs that wait for something other than room: a release, or other jobs.
//!
//! They lie in `new/@held/` and `new/@blocked/`, where scheduling does not have to step over them.

use super::recover::BRIEF_LEASE;
use super::{Area, Purpose, Result, Spool, Ticket, Waiting};
use crate::job::{Dependency, Outcome, Reason};

impl Ticket {
    /// Where the job waits when it is not held.
    pub(super) fn queue(&self) -> Area {
        if self.is_blocked { Area::Blocked } else { Area::New }
    }
}

impl Spool {
    /// `false` if the job moved meanwhile.
    pub fn hold(&self, job: &Waiting) -> Result<bool> {
        self.refile(job, Area::Held, job.ticket.clone())
    }

    /// The job goes to the back of the queue. `false` if it moved meanwhile.
    pub fn release_hold(&self, job: &Waiting) -> Result<bool> {
        self.refile(job, job.ticket.queue(), job.ticket.clone())
    }

    /// For a job whose dependencies are met.
    pub fn unblock(&self, job: &Waiting) -> Result<bool> {
        self.refile(job, Area::New, Ticket { is_blocked: false, ..job.ticket.clone() })
    }

    pub fn fail_blocked(&self, job: &Waiting, why: String) -> Result<bool> {
        self.close_waiting(job, self.errand(), Outcome::failed(Reason::Dependency, why))
    }

    /// A job whose specification is damaged has none, and fails when it is claimed.
    pub fn dependencies(&self, job: &Waiting) -> Result<Option<Vec<Dependency>>> {
        let dir = self.waiting_dir(job);
        match self.load_spec(&dir, job.ticket.id) {
            Ok(stored) => Ok(Some(stored.spec.after)),
            Err(error) if error.may_pass() => Err(error),
            Err(_) => Ok(self.exists(&dir)?.then(Vec::new)),
        }
    }

    /// A purpose that names no attempt, so that if its holder dies the job just goes back to its queue.
    pub(super) fn errand(&self) -> Purpose {
        Purpose::Recover { lost: self.new_token() }
    }

    fn refile(&self, job: &Waiting, area: Area, ticket: Ticket) -> Result<bool> {
        let Some(mine) = self.claim(job, self.errand(), self.me.process, BRIEF_LEASE)? else { return Ok(false) };
        let bucket = self.open_bucket(area, ticket.priority)?;
        let name = Waiting { bucket, ticket, requeued_by: Some(mine.token) }.to_string();
        let moved = self.move_into(&self.claim_dir(&mine), bucket, &name)?;
        // Without this, a power cut could start a job that was reported as held.
        self.sync_bucket(bucket)?;
        if job.bucket.area != Area::New {
            self.drop_if_empty(job.bucket);
        }
        Ok(moved)
    }
}
