//! The jobs that are for pilots, and which of them could start now.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::packing::Alike;
use crate::job::{Constraints, ConstraintsTag, JobEnvironment, JobId, Pilots, Resources, Spec};
use crate::spool::{Area, Claim, Entry, Spool};

const MAX_LISTINGS: usize = 3;

/// The unfinished jobs of one pool.
pub struct Demand {
    /// As the newest of them states it.
    pub pilots: Pilots,
    /// Oldest first.
    pub jobs: Vec<Entry>,
    /// Read once, since the first pilot may take the jobs before its successors are sent.
    environment: OnceCell<JobEnvironment>,
}

/// The jobs that would start now in a pilot with room.
#[derive(Default)]
pub struct Ready {
    pub groups: Vec<Alike>,
    pub oldest: Option<JobId>,
}

/// Each pool that has jobs, by its name. It reads one job for each.
pub fn read(spool: &Spool) -> Result<BTreeMap<String, Demand>> {
    let mut pools = BTreeMap::new();
    // A pool whose jobs have all moved since the listing must not pass for one without work.
    for _ in 0..MAX_LISTINGS {
        let mut is_complete = true;
        for jobs in by_host(spool)? {
            match newest_spec(spool, &jobs)?.map(|spec| spec.pilots) {
                Some(Some(pilots)) => {
                    let demand = Demand {
                        pilots: *pilots,
                        jobs,
                        environment: OnceCell::new(),
                    };
                    pools.insert(demand.pilots.pool.clone(), demand);
                }
                Some(None) => {}
                None => is_complete = false,
            }
        }
        if is_complete {
            break;
        }
    }
    Ok(pools)
}

/// The unfinished jobs that are tied to a host or a pool, grouped by that, and oldest first.
fn by_host(spool: &Spool) -> Result<Vec<Vec<Entry>>> {
    let mut tied = spool.unfinished()?;
    tied.retain(|job| job.header().is_some_and(|header| header.only_on.is_some()));
    tied.sort_by_key(|job| job.header().map(|header| header.order));
    let mut groups: HashMap<Option<u32>, Vec<Entry>> = HashMap::new();
    for job in tied {
        let host = job.header().and_then(|header| header.only_on);
        groups.entry(host).or_default().push(job);
    }
    Ok(groups.into_values().collect())
}

fn newest_spec(spool: &Spool, jobs: &[Entry]) -> Result<Option<Spec>> {
    for entry in jobs.iter().rev() {
        if let Some(stored) = spool.job(entry)?.and_then(|job| job.stored.ok()) {
            return Ok(Some(stored.spec));
        }
    }
    Ok(None)
}

impl Demand {
    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.jobs.iter().filter_map(|job| match job {
            Entry::Claimed(claim) if claim.running_on().is_some() => Some(claim),
            _ => None,
        })
    }

    /// Whether a job runs or could start. One that is being recovered is on its way from the one
    /// to the other, and that is just when a successor is needed.
    pub fn has_work(&self, spool: &Spool) -> Result<bool> {
        let is_claimed = |job: &Entry| matches!(job, Entry::Claimed(_));
        Ok(self.jobs.iter().any(is_claimed) || self.ready(spool)?.oldest.is_some())
    }

    pub fn has_blocked_jobs(&self) -> bool {
        (self.jobs.iter()).any(|job| is_in(job, Area::Blocked))
    }

    /// Leaves out those that are held, blocked, too large, or beyond their array's limit or the
    /// owner's rules.
    pub fn ready(&self, spool: &Spool) -> Result<Ready> {
        let mut ready = Ready::default();
        let own_name = self.pilots.host();
        if spool.is_drained_by(|name| name == own_name)? {
            return Ok(ready);
        }
        let mut shapes: HashMap<(Resources, Option<ConstraintsTag>), Vec<&Entry>> = HashMap::new();
        for job in self.jobs.iter().filter(|job| is_in(job, Area::New)) {
            if let Some(header) = job.header() {
                let shape = (header.needs, header.constraints);
                shapes.entry(shape).or_default().push(job);
            }
        }
        let rules = spool.owner_rules()?;
        let in_use = self.claims().map(|it| u64::from(it.header.needs.cores));
        let cores_left = rules.cores_left(in_use.sum());
        for ((needs, tag), jobs) in shapes {
            let constraints = constraints_of(spool, &jobs)?;
            let time_limit_ms = constraints.time_limit_ms;
            if !rules.allow(&needs, &constraints) {
                continue;
            }
            let allowed = cores_left / u64::from(needs.cores.max(1));
            let mut count = jobs.len().min(allowed.try_into().unwrap_or(usize::MAX));
            if let Some((_, limit)) = constraints.array_limit {
                let running = self.claims().filter(|it| it.header.constraints == tag);
                count = count.min((limit as usize).saturating_sub(running.count()));
            }
            let size = &self.pilots.size;
            if count == 0 || size.why_too_small(&needs, time_limit_ms).is_some() {
                continue;
            }
            ready.oldest = ready.oldest.into_iter().chain([jobs[0].id()]).min();
            ready.groups.push(Alike {
                needs,
                time_limit_ms,
                count: count as u64,
            });
        }
        Ok(ready)
    }

    /// The variables of the newest job's submitter, which lead to the scheduler.
    pub fn environment(&self, spool: &Spool) -> Result<Option<&JobEnvironment>> {
        if let Some(known) = self.environment.get() {
            return Ok(Some(known));
        }
        for entry in self.jobs.iter().rev() {
            let Some(job) = spool.job(entry)? else {
                continue;
            };
            if let Ok(loaded) = spool.load(&job.dir, entry.id()) {
                return Ok(Some(self.environment.get_or_init(|| JobEnvironment {
                    umask: loaded.environment.umask,
                    inherited: loaded.environment.inherited,
                    ..JobEnvironment::default()
                })));
            }
        }
        Ok(None)
    }
}

fn is_in(job: &Entry, area: Area) -> bool {
    matches!(job, Entry::Waiting(waiting) if waiting.bucket.area == area)
}

/// What the jobs have in common. If none can be read they count as plain, and a worker fails them.
fn constraints_of(spool: &Spool, jobs: &[&Entry]) -> Result<Constraints> {
    for job in jobs.iter().rev() {
        if let Some(Ok(constraints)) = spool.constraints(job)? {
            return Ok(constraints);
        }
    }
    Ok(Constraints::default())
}
