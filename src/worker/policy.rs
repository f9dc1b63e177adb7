//! Which waiting jobs start. Pure: the caller offers jobs in queue order and acts on the answers.
//!
//! A job that fits starts. One that does not may be passed, until as many jobs have passed it as
//! the host has cores. From then on, what it needs is reserved, and later jobs get only the rest.
//! A job that waits for a GPU reserves GPUs and nothing else.

use super::ledger::Ledger;
use crate::job::{Capacity, GpuSet, JobId, Resources};

/// Passes are counted for this many of the first jobs that wait for room.
const MAX_COUNTED: usize = 64;

pub struct Round<'a> {
    limits: Capacity,
    neighbours: &'a [Capacity],
    /// The host's use, and the reservations made so far in this round.
    taken: Ledger,
    gpus_reserved: bool,
    earlier_passes: &'a [(JobId, u32)],
    blocked: Vec<Blocked>,
    started: bool,
}

struct Blocked {
    id: JobId,
    needs: Resources,
    waits_for_gpu: bool,
    passes: u32,
    /// The passes that it has to bear.
    patience: u32,
}

impl<'a> Round<'a> {
    /// `neighbours` are the limits of all workers on the host: jobs that only they can run count too.
    pub fn new(limits: Capacity, neighbours: &'a [Capacity], in_use: Ledger, passes: &'a [(JobId, u32)]) -> Self {
        Self {
            limits,
            neighbours,
            taken: in_use,
            gpus_reserved: false,
            earlier_passes: passes,
            blocked: Vec::new(),
            started: false,
        }
    }

    /// Whether any further job could start.
    pub fn is_open(&self) -> bool {
        self.taken.cores < u64::from(self.limits.cores)
    }

    /// The GPUs that a job with these needs would get, if it may start now.
    pub fn grant(&self, needs: &Resources) -> Option<GpuSet> {
        let allowed = self.taken.has_room(needs, &self.limits) && !(self.gpus_reserved && needs.gpus.devices() > 0);
        self.taken.pick_gpus(needs.gpus, &self.limits).filter(|_| allowed)
    }

    /// Whether offering a job with these needs could change anything.
    pub fn cares_about(&self, needs: &Resources) -> bool {
        self.grant(needs).is_some() || self.blocked.len() < MAX_COUNTED && self.widest_for(needs).is_some()
    }

    fn widest_for(&self, needs: &Resources) -> Option<&'a Capacity> {
        self.neighbours.iter().filter(|limits| limits.holds(needs)).max_by_key(|limits| limits.cores)
    }

    /// Records that a job was offered and got no grant.
    pub fn leave_waiting(&mut self, id: JobId, needs: Resources) {
        let Some(limits) = self.widest_for(&needs).filter(|_| self.blocked.len() < MAX_COUNTED) else { return };
        let waits_for_gpu =
            needs.gpus.devices() > 0 && (self.gpus_reserved || self.taken.pick_gpus(needs.gpus, limits).is_none());
        let passes = self.earlier_passes.iter().find(|(passed, _)| *passed == id).map_or(0, |(_, passes)| *passes);
        self.blocked.push(Blocked { id, needs, waits_for_gpu, passes, patience: limits.cores });
        if passes >= limits.cores {
            self.reserve(self.blocked.len() - 1);
        }
    }

    /// Records that a job has started, passing those that were left waiting.
    pub fn start(&mut self, needs: &Resources, gpu_ids: GpuSet) {
        self.started = true;
        self.taken.add(needs, gpu_ids);
        for index in 0..self.blocked.len() {
            let blocked = &mut self.blocked[index];
            let competes = !blocked.waits_for_gpu || needs.gpus.devices() > 0;
            if competes && blocked.passes < blocked.patience {
                blocked.passes += 1;
                if blocked.passes == blocked.patience {
                    self.reserve(index);
                }
            }
        }
    }

    fn reserve(&mut self, index: usize) {
        let blocked = &self.blocked[index];
        self.gpus_reserved |= blocked.needs.gpus.devices() > 0;
        if !blocked.waits_for_gpu {
            self.taken.add(&blocked.needs, GpuSet::default());
        }
    }

    /// The counts for the next round, if they have changed.
    pub fn passes(&self) -> Option<Vec<(JobId, u32)>> {
        if !self.started || self.blocked.is_empty() {
            return None;
        }
        let counted = self.blocked.iter().filter(|job| job.passes > 0).map(|job| (job.id, job.passes));
        // Jobs that this round did not reach keep their counts. Those that have started drop off the end.
        let unseen = self.earlier_passes.iter().filter(|(id, _)| self.blocked.iter().all(|job| job.id != *id));
        let passes: Vec<_> = counted.chain(unseen.copied()).take(2 * MAX_COUNTED).collect();
        (passes != self.earlier_passes).then_some(passes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn needs(cores: u32, memory_mb: u64, gpus: &str) -> Resources {
        Resources { cores, memory_mb, gpus: gpus.parse().unwrap() }
    }

    /// A host that runs rounds over a queue, and remembers the order of the starts.
    struct Host {
        limits: Capacity,
        queue: Vec<(usize, Resources)>,
        running: Vec<(Resources, GpuSet)>,
        passes: Vec<(JobId, u32)>,
        started: Vec<usize>,
    }

    impl Host {
        fn new(cores: u32, memory_mb: u64, gpu_ids: &str, queue: &[Resources]) -> Self {
            let limits = Capacity { cores, memory_mb, gpu_ids: gpu_ids.parse().unwrap() };
            Self {
                limits,
                queue: queue.iter().copied().enumerate().collect(),
                running: vec![],
                passes: vec![],
                started: vec![],
            }
        }

        fn round(&mut self) {
            let mut in_use = Ledger::default();
            self.running.iter().for_each(|(needs, gpu_ids)| in_use.add(needs, *gpu_ids));
            let neighbours = [self.limits];
            let mut round = Round::new(self.limits, &neighbours, in_use, &self.passes);
            self.queue.retain(|(index, needs)| {
                if !round.is_open() {
                    return true;
                }
                let Some(gpu_ids) = round.grant(needs) else {
                    round.leave_waiting("260101-000000_00000000".parse::<JobId>().unwrap().offset(*index), *needs);
                    return true;
                };
                round.start(needs, gpu_ids);
                self.running.push((*needs, gpu_ids));
                self.started.push(*index);
                false
            });
            self.passes = round.passes().unwrap_or(self.passes.clone());
        }
    }

    #[test]
    fn a_wide_job_is_passed_by_no_more_jobs_than_there_are_cores() {
        let mut queue = vec![needs(1, 0, "0"); 14];
        queue[1].cores = 2;
        let mut host = Host::new(2, 100, "", &queue);
        while !host.queue.is_empty() {
            host.round();
            host.running.remove(0);
        }
        assert_eq!(host.started[..5], [0, 2, 3, 1, 4]);
    }

    #[test]
    fn jobs_that_wait_for_gpus_hold_up_no_cores() {
        let queue = [vec![needs(4, 0, "1"); 20], vec![needs(1, 0, "0"); 200]].concat();
        let mut host = Host::new(64, 100, "0,1,2,3", &queue);
        for _ in 0..100 {
            host.round();
            assert_eq!(host.running.len(), 4 + 48);
            host.running.pop();
        }
    }

    #[test]
    fn a_job_that_waits_for_memory_holds_up_only_its_own_cores() {
        let queue = [vec![needs(1, 100, "0"); 2], vec![needs(1, 0, "0"); 50]].concat();
        let mut host = Host::new(8, 100, "", &queue);
        for _ in 0..20 {
            host.round();
            assert!(host.running.len() >= 7);
            host.running.pop();
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn nothing_is_overbooked_or_starved(
            shapes in prop::collection::vec((1..=6u32, 0..=10u64, prop::sample::select(&["0", "0", "0.5", "1", "2"][..])), 1..60),
            endings in prop::collection::vec(any::<prop::sample::Index>(), 60),
        ) {
            let queue: Vec<Resources> = shapes.iter().map(|(cores, memory, gpus)| needs(*cores, *memory, gpus)).collect();
            let mut host = Host::new(6, 10, "2,5", &queue);
            for ending in endings.iter().take(queue.len()) {
                host.round();
                prop_assert!(host.running.iter().map(|(needs, _)| needs.cores).sum::<u32>() <= 6);
                prop_assert!(host.running.iter().map(|(needs, _)| needs.memory_mb).sum::<u64>() <= 10);
                for id in 0..8 {
                    let on_it = host.running.iter().filter(|(_, ids)| ids.ids().any(|given| given == id));
                    let share: u32 = on_it.map(|(needs, _)| needs.gpus.share_of_each()).sum();
                    let offered = if id == 2 || id == 5 { 1000 } else { 0 };
                    prop_assert!(share <= offered);
                }
                prop_assert!(!host.running.is_empty(), "an idle host left a job waiting");
                host.running.remove(ending.index(host.running.len()));
            }
            prop_assert!(host.queue.is_empty());
            for (place, wide) in host.started.iter().enumerate().filter(|(_, job)| queue[**job] == needs(6, queue[**job].memory_mb, "0")) {
                prop_assert!(host.started[..place].iter().filter(|earlier| *earlier > wide).count() <= 6);
            }
        }
    }
}
