//! What a waiting job waits for, worked out from the same facts that a scheduling round uses.

mod ahead;
mod condition;
mod owner_rules;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use ahead::WideJobs;
use condition::ParentStates;

use super::Ledger;
use super::allocation::lack_of_time;
use super::batch_usage::BatchUsage;
use super::fit::HostCapacities;
use super::global_usage::{ConstraintsCache, GlobalUsage};
use super::matching::{has_vm_room, unmet};
use super::pilots::PilotExplainer;
use crate::backend::RoomExplainer;
use crate::job::units::counted;
use crate::job::{Capacity, Constraints, JobId, Resources, Spec, StoredSpec, Usage};
use crate::os::Host;
use crate::spool::{
    Area, Claim, JobHeader, Order, Result, Spool, Waiting, WorkerInfo, takes_inputs_at_start,
};

/// A sentence names this many jobs.
const MAX_NAMED: usize = 3;

/// A claim that runs a job.
struct RunningClaim {
    claim: Claim,
    member: Option<u32>,
    constraints: std::sync::Arc<Constraints>,
}

impl RunningClaim {
    fn cores(&self) -> u32 {
        self.claim.header.needs.cores
    }

    /// The job as its user knows it.
    fn job(&self) -> JobId {
        self.constraints.node_job_of.unwrap_or(self.claim.header.id)
    }
}

/// The state of the whole spool, read once for any number of jobs.
pub struct WaitExplainer<'a> {
    members: &'a [Spool],
    running: Vec<RunningClaim>,
    global_usage: GlobalUsage,
    /// By the root of each member's part.
    parents: RefCell<HashMap<PathBuf, ParentStates>>,
    wide_jobs: RefCell<HashMap<(PathBuf, Host), WideJobs>>,
    room: RefCell<RoomExplainer>,
    pilots: RefCell<PilotExplainer>,
}

impl<'a> WaitExplainer<'a> {
    /// Reads the running jobs of all members.
    pub fn new(members: &'a [Spool]) -> Result<Self> {
        let mut constraints_cache = ConstraintsCache::default();
        let mut running = Vec::new();
        let mut global_usage = GlobalUsage::default();
        for spool in members {
            for claim in spool.claims()? {
                let Some(constraints) = constraints_cache.of_running(spool, &claim)? else {
                    continue;
                };
                global_usage.add_claim(spool, &claim, &constraints)?;
                running.push(RunningClaim {
                    claim,
                    member: spool.member_uid(),
                    constraints,
                });
            }
        }
        running.sort_by_key(|held| held.claim.header.order);
        Ok(Self {
            members,
            running,
            global_usage,
            parents: RefCell::default(),
            wide_jobs: RefCell::default(),
            room: RefCell::default(),
            pilots: RefCell::default(),
        })
    }

    /// Says why a job waits, as the rest of a sentence that starts with the job.
    pub fn why(&self, spool: &Spool, job: &Waiting, stored: &StoredSpec) -> Result<String> {
        let spec = &stored.spec;
        if let Some(obstacle) = owner_rules::obstacle(spool, job, spec)? {
            return Ok(obstacle);
        }
        if let Some(stop) = spool.stop_of(spec)? {
            return Ok(format!("is held, since {stop}"));
        }
        if job.header.is_held && spool.order_for(&job.header)? != Some(Order::Release) {
            return Ok(format!(
                "is held: 'btrun-q release {}' lets it start",
                stored.id
            ));
        }
        if job.header.is_blocked {
            let mut of_members = self.parents.borrow_mut();
            let parents = of_members.entry(spool.root().into()).or_default();
            if let Some(condition) = parents.condition(spool, job, spec)? {
                return Ok(condition);
            }
        }
        if let Some(why) = self.room.borrow_mut().why(spool, job, stored) {
            return Ok(why);
        }
        if let Some(at_limit) = self.user_limit(spool, job)? {
            return Ok(at_limit);
        }
        if let Some(why) = self.pilots.borrow_mut().why(spool, spec) {
            return Ok(why);
        }
        let constraints = Constraints::of(spec, stored.batch);
        let mut batches = self.global_usage.batches.clone();
        if let Some(batch) = constraints.limited_batch {
            batches.read_limits(spool, batch)?;
        }
        let mut workers = Vec::new();
        let mut mismatch = None;
        for host in spool.hosts()? {
            if !job.header.may_run_on(&host) {
                continue;
            }
            for (_, worker) in spool.live_workers(&host)? {
                match self.mismatch(&constraints, &host, &worker) {
                    Some(reason) => mismatch = Some(reason),
                    None => workers.push((host.clone(), worker.limits)),
                }
            }
        }
        if workers.is_empty() {
            return mismatch.map_or_else(|| without_worker(spool, spec, 0), Ok);
        }
        if let Some(obstacle) = self.obstacle_to_gathering(spool, job, spec, &constraints)? {
            return Ok(obstacle);
        }
        let mut able = Vec::new();
        for (host, limits) in &workers {
            if limits.suits(&spec.needs, &spec.named) {
                let at_limit = self.batch_limit(&batches, &constraints, &spec.needs, host);
                able.push((spool.is_drained(host)?, at_limit, host, limits));
            }
        }
        // The host with the most free cores is where it is likeliest to start.
        let likeliest = able
            .into_iter()
            .max_by_key(|(is_drained, at_limit, host, limits)| {
                let free = i64::from(limits.cores) - self.used_on(host).cores as i64;
                (!is_drained, at_limit.is_none(), free)
            });
        match likeliest {
            None => without_worker(spool, spec, workers.len()),
            Some((true, _, host, _)) => Ok(format!(
                "waits for 'btrun-q resume', since {} is drained",
                host.name()
            )),
            Some((false, Some(at_limit), ..)) => Ok(at_limit),
            Some((false, None, host, limits)) => self
                .shortage(stored, host, limits)
                .map_or_else(|| self.turn(spool, job, host), Ok),
        }
    }

    /// Why a worker's host does not meet the job's requirements, if that is known.
    fn mismatch(
        &self,
        constraints: &Constraints,
        host: &Host,
        worker: &WorkerInfo,
    ) -> Option<String> {
        let lack_of_time = |end| lack_of_time(end, constraints.time_limit_ms, host);
        if let Some(reason) = worker.deadline.and_then(lack_of_time) {
            return Some(reason);
        }
        let attributes = worker.attributes.as_ref()?;
        let name = host.name();
        if let Some(part) = unmet(constraints, attributes) {
            return Some(format!("waits for a host with {part}, which {name} lacks"));
        }
        let vms: Vec<u64> = self
            .running
            .iter()
            .filter(|held| held.claim.owner.host == *host)
            .filter_map(|held| held.constraints.vm_memory_mb)
            .collect();
        if has_vm_room(constraints, attributes, &vms) {
            return None;
        }
        let running = counted(vms.len(), "VM");
        Some(format!(
            "waits for the caps on VMs of {name}, which runs {running}"
        ))
    }

    /// How the limit of the job's batch keeps it from starting on `host`, if it does.
    fn batch_limit(
        &self,
        batches: &BatchUsage,
        constraints: &Constraints,
        needs: &Resources,
        host: &Host,
    ) -> Option<String> {
        let batch = constraints.limited_batch?;
        if let Some(limit) = batches.exceeded(batch, host, needs) {
            return Some(format!(
                "cannot start: it needs {needs}, more than the limit of {limit} that 'btrun task' \
                 was given; run that again with a higher limit"
            ));
        }
        let limit = batches.reached(batch, host, needs, Usage::default())?;
        let holders = self.holders(|held| {
            let counts = |other| batches.counts_against(batch, other, &held.claim.owner.host);
            held.constraints.limited_batch.is_some_and(counts)
        });
        Some(format!(
            "waits for its batch's limit of {limit}, taken by {holders}"
        ))
    }

    fn obstacle_to_gathering(
        &self,
        spool: &Spool,
        job: &Waiting,
        spec: &Spec,
        constraints: &Constraints,
    ) -> Result<Option<String>> {
        let Some(nodes) = constraints.nodes else {
            return Ok(None);
        };
        if let Some(why_unrunnable) = HostCapacities::of_hosts(spool)?.why_unrunnable_job(spec) {
            return Ok(Some(format!("cannot start: {why_unrunnable}")));
        }
        let room = spool.pool()?.room_for(&job.header, constraints, &[]);
        if room < nodes.into() {
            return Ok(Some(format!(
                "waits for more workers: it needs {nodes} nodes of {} at once, and those \
                 that may run it hold {room}",
                spec.needs
            )));
        }
        Ok(self
            .global_usage
            .gatherer
            .map(|other| format!("waits until job {other} has gathered its nodes")))
    }

    /// Like `why`, for a job that has its first node and waits for others.
    pub fn gathering(&self, id: JobId) -> Option<String> {
        let first = self
            .running
            .iter()
            .find(|held| held.claim.header.id == id && self.global_usage.gatherer == Some(id))?;
        let nodes = first.constraints.nodes?;
        let needs = first.claim.header.needs;
        let held = 1 + self
            .running
            .iter()
            .filter(|held| held.constraints.node_job_of == Some(id))
            .count();
        Some(format!(
            "holds {held} of its {nodes} nodes of {needs}, and starts when it has them all"
        ))
    }

    fn used_on(&self, host: &Host) -> Ledger {
        Ledger::of(
            self.running
                .iter()
                .map(|held| &held.claim)
                .filter(|claim| claim.owner.host == *host),
        )
    }

    /// Names the running jobs that pass `test`.
    fn holders(&self, test: impl Fn(&RunningClaim) -> bool) -> String {
        let mut seen = std::collections::HashSet::new();
        jobs(
            &self
                .running
                .iter()
                .filter(|held| test(held))
                .map(RunningClaim::job)
                .filter(|id| seen.insert(*id))
                .collect::<Vec<_>>(),
        )
    }

    /// What the job lacks in order to start on a host, and who has it.
    fn shortage(&self, stored: &StoredSpec, host: &Host, limits: &Capacity) -> Option<String> {
        let constraints = Constraints::of(&stored.spec, stored.batch);
        let needs = stored.spec.needs;
        let used = self.used_on(host);
        if let Some((_, limit)) = constraints.array_limit
            && self.global_usage.is_array_full(&constraints)
        {
            let holders =
                self.holders(|held| held.constraints.array_limit == constraints.array_limit);
            return Some(format!(
                "waits for its array's limit of {limit} at once, taken by {holders}"
            ));
        }
        if let Some(name) = self.global_usage.lacks(&constraints, limits) {
            let holders = self.holders(|held| held.constraints.named.contains_key(name));
            return Some(format!(
                "waits for {name}={} of {}, held by {holders}",
                constraints.named[name], limits.named[name]
            ));
        }
        let here = |uses: fn(&Claim) -> bool| {
            self.holders(|held| held.claim.owner.host == *host && uses(&held.claim))
        };
        let (what, taken, holders) = if used.pick_gpus(needs.gpus, limits).is_none() {
            let taken = format!("{} of {}", used.gpus_in_use(), limits.gpu_ids.count());
            (
                counted(needs.gpus, "GPU"),
                taken,
                here(|claim| claim.header.needs.gpus.devices() > 0),
            )
        } else if used.cores + u64::from(needs.cores) > u64::from(limits.cores) {
            (
                counted(needs.cores, "core"),
                format!("{} of {}", used.cores, limits.cores),
                here(|_| true),
            )
        } else if !used.has_room(&needs, limits) {
            let taken = format!("{} of {} MiB", used.memory_mb, limits.memory_mb);
            (
                format!("{} MiB of memory", needs.memory_mb),
                taken,
                here(|claim| claim.header.needs.memory_mb > 0),
            )
        } else {
            return None;
        };
        Some(format!(
            "waits for {what} on {}, with {taken} held by {holders}",
            host.name()
        ))
    }

    /// Explains the wait of a job that would fit: room is being kept for another.
    fn turn(&self, spool: &Spool, job: &Waiting, host: &Host) -> Result<String> {
        let fits = format!("fits on {}", host.name());
        let able = spool.live_workers(host)?;
        let used = self.used_on(host);
        let lacks_room = |other: &Waiting| {
            let mut limits = able
                .iter()
                .map(|(_, worker)| &worker.limits)
                .filter(|it| it.holds(&other.header.needs))
                .peekable();
            other.header.may_run_on(host)
                && limits.peek().is_some()
                && !limits.any(|it| used.has_room(&other.header.needs, it))
        };
        let mut of_hosts = self.wide_jobs.borrow_mut();
        let wide_jobs = match of_hosts.entry((spool.root().into(), host.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(WideJobs::new(spool)?),
        };
        if let Some(JobHeader { id, needs, .. }) = wide_jobs.ahead_of(spool, job, lacks_room)? {
            return Ok(format!(
                "{fits}, but room is being kept for job {id}, which is ahead of it and \
                 needs {needs}"
            ));
        }
        for other in self
            .members
            .iter()
            .filter(|other| other.member_uid() != spool.member_uid())
        {
            let buckets = other.buckets(Area::New)?;
            let has_jobs = buckets
                .into_iter()
                .any(|bucket| other.waiting_in(bucket).is_ok_and(|jobs| !jobs.is_empty()));
            if has_jobs && !other.live_workers(host)?.is_empty() {
                let user = other
                    .member_name()
                    .map_or_else(crate::os::user_name, Into::into);
                return Ok(format!(
                    "{fits}, but by fair share it is the turn of {user}"
                ));
            }
        }
        Ok(format!(
            "{fits}, and starts once the jobs ahead of it have had their turn"
        ))
    }
}

/// Explains the wait of a job that no live worker can run.
fn without_worker(spool: &Spool, spec: &Spec, live_workers: usize) -> Result<String> {
    if let Some(why_unrunnable) = HostCapacities::of_hosts(spool)?.why_unrunnable_job(spec) {
        return Ok(format!("cannot start: {why_unrunnable}"));
    }
    let whose = spool
        .member_name()
        .map(|name| format!(" of {name}"))
        .unwrap_or_default();
    let mut place = spec
        .host
        .as_ref()
        .map(|host| format!(" on {}", host.split('@').next().unwrap_or(host)))
        .unwrap_or_default();
    if spec.host.is_some() && takes_inputs_at_start(spec) {
        place += " (it needs its inputs as the jobs before it have left them in its folder)";
    }
    if live_workers == 0 {
        return Ok(format!(
            "waits because no worker{whose} is running{place}: 'btrun-worker --detach' starts one"
        ));
    }
    let named: String = spec
        .named
        .iter()
        .map(|(name, amount)| format!(", {name}={amount}"))
        .collect();
    Ok(format!(
        "waits because no running worker{whose}{place} offers {}{named}",
        spec.needs
    ))
}

fn jobs(ids: &[JobId]) -> String {
    let named: Vec<String> = ids.iter().take(MAX_NAMED).map(JobId::to_string).collect();
    let more = if ids.len() > MAX_NAMED {
        format!(" and {} more", ids.len() - MAX_NAMED)
    } else {
        String::new()
    };
    format!(
        "job{} {}{more}",
        if ids.len() == 1 { "" } else { "s" },
        named.join(", ")
    )
}
