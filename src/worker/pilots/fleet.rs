//! The pilots that are with a scheduler, and which of them waits for which.

use anyhow::Result;
use jiff::Timestamp;

use super::demand::Demand;
use super::packing::Room;
use crate::backend::Parent;
use crate::job::{JobId, Pilots};
use crate::spool::{Entry, PilotReport, SchedulerStatus, Spool};

/// A pilot that has not been seen to end.
#[derive(Clone)]
pub struct Pilot {
    pub entry: Entry,
    /// As it was stated when this one was sent.
    pub pilots: Pilots,
    pub status: SchedulerStatus,
    /// `None` until its worker is up.
    pub report: Option<PilotReport>,
    /// The pilot at whose end the scheduler starts it.
    pub follows: Option<JobId>,
    pub is_cancelled: bool,
}

/// The pilots in `queue`, which is the pilots' spool of `spool`, oldest first.
pub fn read(spool: &Spool, queue: &Spool) -> Result<Vec<Pilot>> {
    let mut all = Vec::new();
    for sent in queue.sent()? {
        let is_cancelled = queue.is_cancelled(&sent)?;
        let Some(job) = queue.job(&Entry::Sent(sent))? else {
            continue;
        };
        let (Ok(stored), Some(status)) = (job.stored, job.scheduler_status) else {
            continue;
        };
        let follows = stored.spec.after.ids().next();
        let Some(pilots) = stored.spec.pilots else {
            continue;
        };
        all.push(Pilot {
            report: spool.pilot_report(stored.id)?,
            entry: job.entry,
            pilots: *pilots,
            status,
            follows,
            is_cancelled,
        });
    }
    all.sort_by_key(|pilot| pilot.status.sent_at);
    Ok(all)
}

impl Pilot {
    pub fn id(&self) -> JobId {
        self.entry.id()
    }

    /// Its id at the scheduler, or else its own.
    pub fn name(&self) -> String {
        let native_id = self.status.native_id.clone();
        native_id.unwrap_or_else(|| self.id().to_string())
    }

    pub fn is_working(&self) -> bool {
        self.report.as_ref().is_some_and(|report| !report.has_left)
    }

    pub(super) fn has_left(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.has_left)
    }

    /// How another pilot names it to the scheduler, once that has confirmed it.
    pub(super) fn as_parent(&self) -> Option<Parent> {
        Some(Parent {
            id: self.id(),
            needs_success: false,
            profile: self.pilots.route.profile.clone(),
            scheduler: self.pilots.route.scheduler,
            submission: self.status.submission.clone()?,
            native_id: self.status.native_id.clone()?,
            is_in_array: false,
            is_judged: false,
            // Only the end of it is waited for.
            status_file: Default::default(),
        })
    }
}

/// Pilots of which each waits for the end of the one before, so that only one runs at a time.
pub struct Line(Vec<Pilot>);

/// The lines of one pool's pilots.
pub fn lines(pilots: &[Pilot], pool: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let own = pilots.iter().filter(|it| it.pilots.pool == pool);
    for pilot in own.filter(|it| !it.is_cancelled) {
        // One that has started waits for nothing, whatever is known of the one before.
        let is_behind =
            |line: &&mut Line| pilot.report.is_none() && pilot.follows == Some(line.last().id());
        match lines.iter_mut().find(is_behind) {
            Some(line) => line.0.push(pilot.clone()),
            None => lines.push(Line(vec![pilot.clone()])),
        }
    }
    lines
}

impl Line {
    pub fn first(&self) -> &Pilot {
        &self.0[0]
    }

    pub fn last(&self) -> &Pilot {
        &self.0[self.0.len() - 1]
    }

    /// The number of pilots behind the one that runs, or that is to run next.
    pub fn successors(&self) -> usize {
        (self.0.len() - 1).saturating_sub(self.first().has_left().into())
    }

    /// Whether its only pilot is about to end.
    pub fn is_vacant(&self) -> bool {
        self.last().has_left()
    }

    /// What it has for further jobs, now or once its next pilot starts.
    pub fn room(&self, demand: &Demand) -> Room {
        let first = self.first();
        let mut room = Room::whole(&first.pilots.size);
        if let Some(report) = first.report.as_ref().filter(|report| !report.has_left) {
            let left = report.usable_until.duration_since(Timestamp::now());
            room.time_ms = left.as_millis().try_into().unwrap_or(0);
            for claim in demand.claims() {
                if claim.owner.host.to_string() == report.host {
                    room.take(&claim.header.needs, 1);
                }
            }
        }
        room
    }
}
