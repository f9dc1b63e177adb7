//! Ending a job from outside its attempt: recovery after a loss, and cancelling.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use super::claim::{describe_damage, is_damage, record_path};
use super::disk::Durability;
use super::error::Optional;
use super::{CANCEL_FILE, Claim, Entry, Purpose, Race, Result, Spool, Waiting};
use crate::job::disposition::{AttemptEnd, Disposition};
use crate::job::{Attempt, Ending, Outcome, Reason, Record, Token};

/// The lease of claims that run nothing. Taking one over early does no harm.
pub(super) const BRIEF_LEASE: Duration = Duration::from_secs(60);

/// What recovery did with a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Recovered {
    Requeued,
    Finished(Outcome),
}

impl fmt::Display for Recovered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Requeued => f.write_str("requeued"),
            Self::Finished(outcome) => outcome.fmt(f),
        }
    }
}

/// How far a request to cancel a job got.
#[derive(Clone, Debug, PartialEq)]
pub enum Cancellation {
    /// The job is in the history.
    Over,
    /// The request is on disk, and whoever holds the job or asks its scheduler will honour it.
    Requested,
    /// The job has left the queue for good. The disk is full, so recovery records its end later.
    Unrecorded,
    /// The job moved meanwhile: look it up and try again.
    Missed,
}

impl Spool {
    /// Settles a claim whose owner is gone; `cause` says how. Returns `None` if someone else did it
    /// first.
    ///
    /// On this host, the attempt's processes must have ended: this frees their resources.
    pub fn recover(&self, claim: &Claim, cause: &str) -> Result<Option<Recovered>> {
        let purpose = match claim.purpose {
            Purpose::Run { .. } => Purpose::Recover { lost: claim.token },
            // Its holder had ended the job, and may have freed its key, before a power cut undid
            // the last rename.
            Purpose::Recover { lost } if lost != claim.token && self.has_own_ending(claim)? => {
                // The new name points to that record, which must not be lost without it. A job
                // with no record counts as never started.
                let dir = self.claim_dir(claim);
                self.sync(&record_path(&dir, claim.token)).optional()?;
                self.sync(&dir).optional()?;
                Purpose::Recover { lost: claim.token }
            }
            other => other,
        };
        let lease = claim.lease.min(BRIEF_LEASE);
        let Some(mine) = self.seize(
            &self.claim_dir(claim),
            &claim.header,
            purpose,
            self.me.process,
            lease,
        )?
        else {
            return Ok(None);
        };
        self.note_loss(claim, &mine);
        if claim.owner.host != self.me.host {
            // Should that host live after all, its supervisor must learn at once that it has lost.
            self.ring(&claim.owner.host);
        }
        match purpose {
            Purpose::Recover { lost } => match self.settle(&mine, lost, cause) {
                Err(error) if is_damage(&error) => self.close(
                    &mine,
                    Outcome::failed(Reason::Damaged, describe_damage(&error)),
                ),
                other => other,
            },
            Purpose::Send if self.cancel_request(&mine)?.is_none() => {
                let requeued = self.requeue(&mine, mine.header.attempts)?;
                Ok(requeued.if_won(Recovered::Requeued))
            }
            Purpose::Collect => Ok(self.put_back(&mine)?.if_won(Recovered::Requeued)),
            _ => self.close(&mine, Outcome::Cancelled),
        }
    }

    fn has_own_ending(&self, claim: &Claim) -> Result<bool> {
        match self.read_record(&self.claim_dir(claim), claim.token) {
            Err(error) if is_damage(&error) => Ok(false),
            record => Ok(record?.is_some_and(|record| record.ending.is_some())),
        }
    }

    fn settle(&self, mine: &Claim, lost: Token, cause: &str) -> Result<Option<Recovered>> {
        let dir = self.claim_dir(mine);
        let record = self.read_record(&dir, lost)?;
        if let Some(Record {
            attempt,
            ending: Some(ending),
            ..
        }) = &record
        {
            let adopted = self.finish(mine, attempt.as_ref(), ending)?;
            return Ok(adopted.if_won(Recovered::Finished(ending.outcome.clone())));
        }
        if self.cancel_request(mine)?.is_some() {
            return self.close(mine, Outcome::Cancelled);
        }
        // Even an empty record shows that the script may have started.
        if record.is_none() {
            let requeued = self.requeue(mine, mine.header.attempts)?;
            return Ok(requeued.if_won(Recovered::Requeued));
        }
        let stored = self.load_spec(&dir, mine.header.id).optional()?;
        let spec = stored.as_ref().map(|stored| &stored.spec);
        let disposed = self.dispose(
            mine,
            spec,
            mine.header.attempts + 1,
            AttemptEnd::Lost { cause },
        )?;
        Ok(disposed.map(|disposition| match disposition {
            Disposition::Finish(outcome) => Recovered::Finished(outcome),
            _ => Recovered::Requeued,
        }))
    }

    /// Finishes a job that this holder did not run, keeping its last attempt on the final record.
    pub fn close(&self, mine: &Claim, outcome: Outcome) -> Result<Option<Recovered>> {
        let ran_before =
            mine.header.attempts > 0 || matches!(mine.purpose, Purpose::Recover { .. });
        let earlier: Vec<Attempt> = if ran_before {
            match self.attempts_in(&self.claim_dir(mine)) {
                Err(error) if is_damage(&error) => Vec::new(),
                attempts => attempts?,
            }
        } else {
            Vec::new()
        };
        let ending = Ending::without_process(outcome, self.disk.now());
        Ok(self
            .finish(mine, earlier.last(), &ending)?
            .if_won(Recovered::Finished(ending.outcome)))
    }

    /// Takes a waiting job out of the queue and into the history.
    pub(super) fn close_waiting(
        &self,
        waiting: &Waiting,
        purpose: Purpose,
        outcome: Outcome,
    ) -> Result<Race> {
        let Some(mine) = self.claim(waiting, purpose, self.me.process, BRIEF_LEASE)? else {
            return Ok(Race::Lost);
        };
        Ok(match self.close(&mine, outcome)? {
            Some(_) => Race::Won,
            None => Race::Lost,
        })
    }

    /// Cancels a waiting job, or asks for a running one to get TERM, and KILL after `grace`.
    pub fn cancel(&self, entry: &Entry, grace: Duration) -> Result<Cancellation> {
        match entry {
            Entry::Finished(_) => Ok(Cancellation::Over),
            Entry::Waiting(waiting) => self.cancel_waiting(waiting),
            Entry::Claimed(_) | Entry::Sent(_) => {
                let dir = self.entry_dir(entry);
                let marked = self.with_reserve(|| self.write_cancel_request(&dir, grace));
                if let Entry::Claimed(claim) = entry {
                    self.ring(&claim.owner.host);
                }
                Ok(match marked.optional()? {
                    Some(()) => Cancellation::Requested,
                    None => Cancellation::Missed,
                })
            }
        }
    }

    fn cancel_waiting(&self, waiting: &Waiting) -> Result<Cancellation> {
        let claim = || self.claim(waiting, Purpose::Cancel, self.me.process, BRIEF_LEASE);
        let Some(mine) = self.with_reserve(claim)? else {
            return Ok(Cancellation::Missed);
        };
        match self.close(&mine, Outcome::Cancelled) {
            Ok(Some(_)) => Ok(Cancellation::Over),
            Ok(None) => Ok(Cancellation::Missed),
            // The claim's name says what is to become of the job, and takes no space.
            Err(error) if error.is_full() => {
                self.sync(&self.cur_dir())?;
                Ok(Cancellation::Unrecorded)
            }
            Err(error) => Err(error),
        }
    }

    /// Writes the request and syncs it, so that a job whose host then crashes is not brought back
    /// by recovery.
    fn write_cancel_request(&self, job_dir: &Path, grace: Duration) -> Result<()> {
        let path = job_dir.join(CANCEL_FILE);
        let line = format!("{}\n", grace.as_millis().min(u32::MAX.into()));
        match self.append(&path, line.as_bytes(), Durability::Synced) {
            // An empty file is a request too, and the job would only eat a reserve that
            // was spent on it.
            Err(error) if error.is_full() && self.exists(&path)? => self.sync(&path)?,
            written => written?,
        }
        self.sync(job_dir)
    }
}
