//! Reports of use: what the jobs of a period add up to, by user, folder and so on.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;
use wildmatch::WildMatch;

use super::{JobFilter, Scope, require_owner};
use crate::job::{JobId, JobUsage, Period, Run, State, TextPath};
use crate::spool::{Spool, SpoolError};

const MS_PER_HOUR: f64 = 3_600_000.0;

/// What jobs are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    User,
    Type,
    Name,
    Host,
    #[value(alias = "folder", alias = "workdir")]
    Dir,
    Profile,
}

impl Grouping {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Type => "type",
            Self::Name => "name",
            Self::Host => "host",
            Self::Dir => "dir",
            Self::Profile => "profile",
        }
    }

    fn group_of(self, job: &JobUsage, run: Option<&Run>) -> Option<String> {
        let about = job.about.as_ref();
        match self {
            Self::User => Some(about?.user.clone()),
            Self::Type => about?.type_name.clone(),
            Self::Name => Some(about?.name.clone()),
            Self::Host => Some(run?.host.clone()),
            Self::Dir => Some(TextPath::escaped(&*about?.dir)),
            Self::Profile => about?.profile.clone(),
        }
    }
}

/// The totals of one group. Users' scripts rely on these names.
#[derive(Debug, Default, Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub group: BTreeMap<&'static str, Option<String>>,
    pub jobs: u64,
    pub done: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub attempts: u64,
    pub core_hours: f64,
    pub cpu_hours: Option<f64>,
    pub cpu_efficiency: Option<f64>,
    pub median_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    pub requested_memory_mb: Option<u64>,
    pub peak_memory_mb: Option<u64>,
    pub memory_efficiency: Option<f64>,
    pub gpu_hours: f64,
    /// It counts pilots, within whose hours those of their jobs lie.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pilots: bool,
}

/// What a report is asked for.
pub struct UsageQuery<'a> {
    pub filter: JobFilter<'a>,
    pub period: Period,
    pub by: &'a [Grouping],
}

/// The answer to a [`UsageQuery`].
pub struct UsageReport {
    /// With the most core hours first.
    pub lines: Vec<Totals>,
    /// The parts of the ledger that are left out, because they could not be read.
    pub faults: Vec<SpoolError>,
}

impl UsageQuery<'_> {
    /// Adds up the jobs of these spools, pruned or not, and then the allocations that they have run
    /// in: this user's pilots, and those that were started by hand.
    pub fn report(&self, members: &[Spool]) -> Result<UsageReport> {
        let matcher = Matcher::new(self.filter, members)?;
        let (mut of_jobs, mut of_pilots) = (BTreeMap::new(), BTreeMap::new());
        let mut faults = Vec::new();
        let mut add_up = |spool: &Spool, holds_pilots: bool| -> Result<()> {
            let usage = spool.usage(&self.period.range, self.period.splits_jobs)?;
            faults.extend(usage.faults);
            for job in usage.jobs.iter().filter(|job| matcher.matches(job)) {
                if !holds_pilots && !job.is_allocation {
                    self.add(job, &mut of_jobs);
                } else if !job.runs.is_empty() {
                    // Most successors are cancelled unused, and never become an allocation.
                    self.add(job, &mut of_pilots);
                }
            }
            Ok(())
        };
        for spool in members {
            add_up(spool, false)?;
            if require_owner(spool).is_ok()
                && let Some(pilots) = spool.pilot_queue()?
            {
                add_up(&pilots, true)?;
            }
        }
        let mut lines = self.lines_of(of_jobs);
        for mut line in self.lines_of(of_pilots) {
            line.pilots = true;
            lines.push(line);
        }
        Ok(UsageReport { lines, faults })
    }

    fn lines_of(&self, tallies: BTreeMap<Vec<Option<String>>, Tally>) -> Vec<Totals> {
        let finish = |(group, tally): (Vec<Option<String>>, Tally)| {
            tally.finish(self.by.iter().map(|by| by.name()).zip(group).collect())
        };
        let mut lines: Vec<Totals> = tallies.into_iter().map(finish).collect();
        lines.sort_by(|a, b| b.core_hours.total_cmp(&a.core_hours));
        lines
    }

    fn add(&self, job: &JobUsage, tallies: &mut BTreeMap<Vec<Option<String>>, Tally>) {
        let group = |run| self.by.iter().map(|by| by.group_of(job, run)).collect();
        let range = &self.period.range;
        let has_ended = job.ended.is_some_and(|ended| range.contains(&ended));
        if has_ended {
            let tally = tallies.entry(group(job.runs.last())).or_default();
            tally.add_job(job);
        }
        let counted = match (self.period.splits_jobs, has_ended) {
            (true, _) => range.clone(),
            (false, true) => i64::MIN..i64::MAX,
            (false, false) => return,
        };
        let nodes = job.about.as_ref().and_then(|about| about.nodes);
        for run in &job.runs {
            let (start, end) = (run.start.max(counted.start), run.end.min(counted.end));
            if start < end || counted.contains(&run.start) {
                let tally = tallies.entry(group(Some(run))).or_default();
                tally.add_run(run, start, end, nodes.unwrap_or(1));
            }
        }
    }
}

/// Used against reserved, summed only where both are known: a missing measurement is not a zero.
#[derive(Default)]
struct Share {
    used: u128,
    reserved: u128,
}

impl Share {
    fn add(&mut self, used: u128, reserved: u128) {
        self.used += used;
        self.reserved += reserved;
    }

    fn ratio(&self) -> Option<f64> {
        (self.reserved > 0).then(|| self.used as f64 / self.reserved as f64)
    }
}

/// The sums of one group. They are whole numbers, so that a prune, which changes the order in which
/// jobs are read, changes no digit of a report.
#[derive(Default)]
struct Tally {
    totals: Totals,
    waits_ms: Vec<u64>,
    core_ms: u128,
    gpu_us: u128,
    has_cpu_time: bool,
    cpu_ms: Share,
    memory_mb: Share,
}

/// The milliseconds between two times. They are never negative, though hosts' clocks may differ.
fn ms_between(from: i64, to: i64) -> u64 {
    to.saturating_sub(from).max(0) as u64
}

impl Tally {
    fn add_job(&mut self, job: &JobUsage) {
        self.totals.jobs += 1;
        match job.state {
            State::Done => self.totals.done += 1,
            State::Cancelled => self.totals.cancelled += 1,
            _ => self.totals.failed += 1,
        }
        let Some(about) = &job.about else { return };
        if let Some(first) = job.runs.first() {
            self.waits_ms.push(ms_between(about.submitted, first.start));
        }
        self.add_request(about.memory_mb);
    }

    fn add_request(&mut self, memory_mb: u64) {
        let requested = Some(memory_mb).filter(|mib| *mib > 0);
        self.totals.requested_memory_mb = self.totals.requested_memory_mb.max(requested);
    }

    /// Adds the part of an attempt from `start` to `end`.
    fn add_run(&mut self, run: &Run, start: i64, end: i64, nodes: u32) {
        self.totals.attempts += u64::from(start == run.start);
        let part = u128::from(ms_between(start, end));
        let core_ms = part * u128::from(run.needs.cores);
        // Another member's ledger may hold any numbers.
        self.core_ms = self.core_ms.saturating_add(core_ms * u128::from(nodes));
        let thousandths = (run.needs.gpus.as_f64() * 1000.0).round() as u128;
        let gpu_us = (part * thousandths).saturating_mul(nodes.into());
        self.gpu_us = self.gpu_us.saturating_add(gpu_us);
        if let Some(cpu_ms) = run.cpu_ms.map(u128::from) {
            // CPU time is measured on the first node, and is taken to be spread evenly.
            let whole = u128::from(ms_between(run.start, run.end));
            let cpu_ms = (cpu_ms * part).checked_div(whole).unwrap_or(cpu_ms);
            self.has_cpu_time = true;
            self.cpu_ms.add(cpu_ms, core_ms);
        }
        self.add_request(run.needs.memory_mb);
        self.totals.peak_memory_mb = self.totals.peak_memory_mb.max(run.peak_mb);
        if let Some(peak) = run.peak_mb
            && run.needs.memory_mb > 0
        {
            self.memory_mb.add(peak.into(), run.needs.memory_mb.into());
        }
    }

    fn finish(mut self, group: BTreeMap<&'static str, Option<String>>) -> Totals {
        self.waits_ms.sort_unstable();
        let count = self.waits_ms.len();
        let wait = |index: usize| self.waits_ms[index] as f64 / 1000.0;
        let cpu_hours = self.cpu_ms.used as f64 / MS_PER_HOUR;
        Totals {
            group,
            core_hours: self.core_ms as f64 / MS_PER_HOUR,
            gpu_hours: self.gpu_us as f64 / 1000.0 / MS_PER_HOUR,
            cpu_hours: self.has_cpu_time.then_some(cpu_hours),
            cpu_efficiency: self.cpu_ms.ratio(),
            median_wait_seconds: (count > 0)
                .then(|| wait((count - 1) / 2).midpoint(wait(count / 2))),
            longest_wait_seconds: count.checked_sub(1).map(wait),
            memory_efficiency: self.memory_mb.ratio(),
            ..self.totals
        }
    }
}

/// Refuses an id that is neither in a spool nor in its ledger.
fn require_known(members: &[Spool], ids: &HashSet<JobId>) -> Result<()> {
    let mut missing = Vec::from_iter(ids.iter().copied());
    for spool in members {
        let found = spool.locate(&missing)?;
        missing.retain(|id| !found.contains_key(id));
        if !missing.is_empty() {
            let all = spool.usage(&(i64::MIN..i64::MAX), false)?.jobs;
            let known: HashSet<JobId> = all.iter().map(|job| job.id).collect();
            missing.retain(|id| !known.contains(id));
        }
    }
    match missing.iter().min() {
        Some(id) => bail!("there is no job {id}, pruned or not"),
        None => Ok(()),
    }
}

/// A filter, ready to be put to jobs that may have been pruned.
struct Matcher<'a> {
    filter: JobFilter<'a>,
    ids: HashSet<JobId>,
    name: Option<WildMatch>,
    dir: Option<PathBuf>,
}

impl<'a> Matcher<'a> {
    fn new(filter: JobFilter<'a>, members: &[Spool]) -> Result<Self> {
        let mut ids = HashSet::new();
        let mut words = Vec::new();
        for word in filter.ids {
            match word.trim().to_ascii_lowercase().parse() {
                Ok(id) => drop(ids.insert(id)),
                Err(_) => words.push(word.clone()),
            }
        }
        require_known(members, &ids)?;
        if !words.is_empty() {
            let named = JobFilter {
                ids: &words,
                ..JobFilter::default()
            };
            match named.entries(members, Scope::Everything) {
                Ok(found) => ids.extend(found.iter().map(|(_, entry)| entry.id())),
                Err(error) => bail!("{error:#}; a pruned job takes its whole id, or --name"),
            }
        }
        let resolve = |dir: &Path| dir.canonicalize().or_else(|_| std::path::absolute(dir));
        Ok(Self {
            filter,
            ids,
            name: filter.name.map(WildMatch::new),
            dir: filter.dir.map(resolve).transpose()?,
        })
    }

    fn matches(&self, job: &JobUsage) -> bool {
        let (filter, about) = (self.filter, job.about.as_ref());
        let batches = || about.iter().flat_map(|about| &about.batches);
        (!filter.names_jobs() || self.ids.contains(&job.id))
            && (filter.states.is_empty() || filter.states.contains(&job.state))
            && (self.name.as_ref())
                .is_none_or(|name| about.is_some_and(|about| name.matches(&about.name)))
            && (self.dir.as_ref())
                .is_none_or(|dir| about.is_some_and(|about| about.dir.starts_with(dir)))
            && (filter.batch).is_none_or(|start| batches().any(|id| id.starts_with(start)))
            && (filter.user).is_none_or(|user| about.is_some_and(|about| about.user == user))
    }
}
