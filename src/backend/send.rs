//! Handing jobs to a scheduler, as native arrays where their requests are equal.
//!
//! A submit that fails may have succeeded. Only a clear refusal is taken for one: in any doubt the
//! jobs count as sent, and are looked for by their tag.

use std::collections::HashMap;

use anyhow::Result;

use super::hand_over::{HandOver, Refusal, Submission};
use super::outgoing::Parcel;
use super::scheduler::RefusalKind;
use super::shell::Shell;
use super::{Delivery, Outgoing, StartConditions, cluster, litter, transfer};
use crate::job::{Cluster, JobEnvironment, JobId, Spec};
use crate::spool::{Entry, SchedulerStatus, Spool, Waiting};

/// The means to send jobs to one scheduler.
pub struct Sender<'a> {
    pub spool: &'a Spool,
    pub shell: &'a Shell,
}

/// Why some jobs were not sent.
pub enum Stop {
    /// The scheduler has no room.
    Full(String),
    /// It has left a submit in doubt.
    Silent(String),
    /// It cannot be reached, or another cluster answers in its place.
    Unreachable(String),
    /// It may take fewer at once.
    TooMany(String),
    /// It will not take such a job.
    Refused(String),
    /// Their files could not be put in place.
    NotStaged(String),
    /// A claim was taken away, or a parent is no longer known. They can simply wait.
    Overtaken,
}

impl Sender<'_> {
    /// Sends jobs with equal requests, and notes each one's delivery. If some are left, it returns
    /// those, claimed and with no files at the scheduler, and why.
    pub fn send(
        &self,
        mut jobs: Vec<Parcel>,
        deliveries: &mut HashMap<JobId, Delivery>,
    ) -> Result<Option<(Vec<Parcel>, Stop)>> {
        let first = &jobs[0];
        let scheduler = first.outgoing.request.scheduler;
        let mut here = cluster::current(self.shell, submitter(first), scheduler, self.spool.me());
        if let Some(route) = &first.outgoing.job.spec.route {
            here = match cluster::to_send_to(route, here) {
                Ok(here) => here,
                Err(why) => return Ok(Some((jobs, Stop::Unreachable(why)))),
            };
        }
        let outgoing: Vec<&Outgoing> = jobs.iter().map(|job| &job.outgoing).collect();
        let staged = litter::note_staging(self.spool, &outgoing)?;
        let stop = match transfer::stage(self.shell, &outgoing, &jobs[0].environment) {
            Ok(()) => self.send_in_parts(&mut jobs, &here, deliveries)?,
            Err(error) => Some(Stop::NotStaged(format!("{error:#}"))),
        };
        litter::forget_sent(self.spool, staged, deliveries);
        transfer::clean(self.shell, &specs_of(&jobs));
        Ok(stop.map(|stop| (jobs, stop)))
    }

    /// Sends the jobs in arrays as large as the scheduler takes, and leaves the rest in `jobs`.
    fn send_in_parts(
        &self,
        jobs: &mut Vec<Parcel>,
        cluster: &Cluster,
        deliveries: &mut HashMap<JobId, Delivery>,
    ) -> Result<Option<Stop>> {
        let request = jobs[0].outgoing.request.clone();
        let mut size = request.max_array_size.max(1);
        // Each part would get the whole limit.
        let may_split = request.conditions.array_limit.is_none();
        let has_parents = !request.conditions.after.is_empty();
        while !jobs.is_empty() {
            let count = size.min(jobs.len());
            let mut part: Vec<Parcel> = jobs.drain(..count).collect();
            let stop = self.send_array(&mut part, cluster, deliveries)?;
            jobs.splice(..0, part);
            match stop {
                None => {}
                Some(Stop::Full(_) | Stop::TooMany(_)) if count > 1 && may_split => {
                    size = count / 2
                }
                Some(Stop::Refused(why))
                    if has_parents && why.to_lowercase().contains("dependency") =>
                {
                    return Ok(Some(Stop::Overtaken));
                }
                Some(Stop::TooMany(why)) => return Ok(Some(Stop::Refused(why))),
                Some(stop) => return Ok(Some(stop)),
            }
        }
        Ok(None)
    }

    /// Sends the jobs as one submission. Those that are still this process's stay in `jobs`.
    fn send_array(
        &self,
        jobs: &mut Vec<Parcel>,
        cluster: &Cluster,
        deliveries: &mut HashMap<JobId, Delivery>,
    ) -> Result<Option<Stop>> {
        let first = &jobs[0];
        let request = &first.outgoing.request;
        let made = HandOver::new(
            self.shell,
            submitter(first),
            request,
            cluster.clone(),
            &specs_of(jobs),
        );
        let mut hand_over = match made {
            Ok(hand_over) => hand_over,
            Err(refusal) => return Ok(Some(refusal.into())),
        };
        let status = |hand_over: &HandOver, place: usize| SchedulerStatus {
            earlier_attempts: jobs[place].claim.header.attempts,
            ..hand_over.status(place)
        };
        let noted = (0..jobs.len()).map(|place| (&jobs[place].claim, status(&hand_over, place)));
        let entries = self.spool.hand_over(&Vec::from_iter(noted))?;
        let submitted = if entries.contains(&None) || self.has_lost_parent(&request.conditions) {
            Err(Stop::Overtaken)
        } else {
            hand_over.submit().map_err(Stop::from)
        };
        match submitted {
            Ok(Submission::Known) => {}
            Ok(Submission::InDoubt(why)) => {
                let doubt = |job: Parcel| (job.outgoing.id, Delivery::InDoubt(why.clone()));
                deliveries.extend(jobs.drain(..).map(doubt));
                return Ok(Some(Stop::Silent(why)));
            }
            Err(stop) => {
                self.take_again(jobs, entries)?;
                return Ok(Some(stop));
            }
        }
        for (place, entry) in entries.into_iter().flatten().enumerate() {
            let status = status(&hand_over, place);
            // If this fails, the next query finds the job by its tag.
            let _ = self.spool.note_status(&entry, &status);
            let accepted = |native_id| (entry.header.id, Delivery::Accepted(native_id));
            deliveries.extend(status.native_id.map(accepted));
        }
        jobs.clear();
        Ok(None)
    }

    /// Whether a parent may have been collected, and its status file removed. From the moment that
    /// its dependants count as sent, that file is kept for them.
    fn has_lost_parent(&self, conditions: &StartConditions) -> bool {
        let needed = Vec::from_iter(conditions.needed().map(|parent| parent.id));
        if needed.is_empty() {
            return false;
        }
        let found = self.spool.locate(&needed).unwrap_or_default();
        let is_sent = |id| matches!(found.get(id), Some(Entry::Sent(_)));
        !needed.iter().all(is_sent)
    }

    /// Claims jobs that were surely not submitted. One that another process has is left to that.
    fn take_again(&self, jobs: &mut Vec<Parcel>, entries: Vec<Option<Waiting>>) -> Result<()> {
        for (job, entry) in std::mem::take(jobs).into_iter().zip(entries) {
            if let Some(entry) = entry
                && let Some(claim) = self.spool.take_to_send(&entry)?
            {
                jobs.push(Parcel { claim, ..job });
            }
        }
        Ok(())
    }
}

impl From<Refusal> for Stop {
    fn from(Refusal { why, kind }: Refusal) -> Self {
        match kind {
            RefusalKind::Cap => Self::Full(why),
            RefusalKind::ArraySize => Self::TooMany(why),
            RefusalKind::Unreachable => Self::Unreachable(why),
            RefusalKind::Other => Self::Refused(why),
        }
    }
}

/// The submitter whose variables a job inherits, unless it is to have none.
fn submitter(job: &Parcel) -> Option<&JobEnvironment> {
    (!job.has_clean_env()).then_some(&*job.environment)
}

fn specs_of(jobs: &[Parcel]) -> Vec<(JobId, &Spec)> {
    let outgoing = jobs.iter().map(|job| &job.outgoing);
    outgoing.map(|job| (job.id, &job.job.spec)).collect()
}
