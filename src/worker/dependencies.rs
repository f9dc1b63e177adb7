//! Moving blocked jobs into the queue when the jobs that they wait for have ended.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;

use crate::job::{Dependency, JobId};
use crate::spool::{Area, Entry, Result, Spool, Tracker};

#[derive(Clone, Copy, PartialEq)]
enum End {
    Done,
    Failed,
    Gone,
}

/// What was read of the blocked jobs. It is only a cache.
#[derive(Default)]
pub struct Dependencies {
    of_job: HashMap<JobId, Vec<Dependency>>,
    ended: HashMap<JobId, End>,
    parents: Tracker,
}

impl Dependencies {
    /// Repeats while jobs fail, since their own dependants fail with them.
    pub fn settle(&mut self, spool: &Spool) -> Result<()> {
        while self.settle_once(spool)? {}
        Ok(())
    }

    fn settle_once(&mut self, spool: &Spool) -> Result<bool> {
        let blocked = spool.all_in(Area::Blocked)?;
        if blocked.is_empty() {
            *self = Self::default();
            return Ok(false);
        }
        for job in &blocked {
            if let Slot::Vacant(slot) = self.of_job.entry(job.ticket.id)
                && let Some(after) = spool.dependencies(job)?
            {
                self.parents.add(slot.insert(after).iter().map(|on| on.id).filter(|id| !self.ended.contains_key(id)));
            }
        }
        for (id, entry) in self.parents.poll(spool)? {
            let is_done = matches!(&entry, Some(Entry::Finished(finished)) if finished.bucket.area == Area::Done);
            self.ended.insert(id, entry.map_or(End::Gone, |_| if is_done { End::Done } else { End::Failed }));
        }

        let mut any_failed = false;
        for job in &blocked {
            let Some(after) = self.of_job.get(&job.ticket.id) else { continue };
            let end = |on: &Dependency| self.ended.get(&on.id).copied();
            if let Some(unmet) = after.iter().find(|on| on.needs_success && end(on).is_some_and(|end| end != End::Done))
            {
                let how = if end(unmet) == Some(End::Gone) { "is no longer in the spool" } else { "did not succeed" };
                any_failed |= spool.fail_blocked(job, format!("job {}, which it waited for, {how}", unmet.id))?;
            } else if after.iter().all(|on| end(on).is_some()) {
                spool.unblock(job)?;
            }
        }
        Ok(any_failed)
    }
}
