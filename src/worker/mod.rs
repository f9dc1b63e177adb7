//! The worker: it recovers lost jobs, claims what fits and hands it to supervisors. It holds no
//! state that matters, so any number can run on a host and any can be killed.

mod allocation;
mod backlog;
mod batch_usage;
pub mod capacity;
mod clock;
mod config;
mod configure;
pub mod detach;
pub mod driver;
mod event;
mod fair_share;
pub mod fit;
mod global_usage;
mod gpus;
mod host_attributes;
pub mod host_summary;
mod lease;
mod ledger;
pub mod lending;
pub mod matching;
mod owner_rules;
mod patrol;
pub mod pilots;
mod policy;
mod polls;
mod queue_watcher;
mod recent_use;
mod recovery;
mod schedule;
pub mod service;
mod supervisors;
mod survey;
pub mod topology;
pub mod why;

use std::collections::HashSet;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub use allocation::{usable_time, why_too_long};
use anyhow::Result;
use backlog::Backlog;
use clock::ClockWatch;
pub use config::{DEFAULT_LEASE, DEFAULT_POLL, WorkerConfig};
pub use configure::{WorkerOverrides, require_local_execution};
pub use event::Event;
use fair_share::FairShare;
use global_usage::ConstraintsCache;
pub use ledger::Ledger;
use matching::Matcher;
use nix::sys::signal::Signal;
use owner_rules::{Obedience, Unstated};
use polls::Polls;
use queue_watcher::QueueWatcher;
use recovery::Recovery;
use supervisors::{Supervisors, Woken};
use survey::StartTimes;
use topology::Topology;

use crate::job::{Capacity, JobId};
use crate::os::{Waker, Wakeup, stop_signals};
use crate::spool::{Conditions, Entry, JobHeader, Settled, Spool, WorkerInfo};
use crate::supervisor::hook;

const CHECK_IN_INTERVAL: Duration = Duration::from_secs(30);
/// Finding the batches that are over takes a listing of the whole queue, so it is done seldom.
const CLEAR_LIMITS_INTERVAL: Duration = Duration::from_secs(600);
const HOOK_POLL: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Whether there is work that should keep a worker from exiting as idle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Idle,
    Busy,
}

impl Activity {
    fn busy_if(condition: bool) -> Self {
        if condition { Self::Busy } else { Self::Idle }
    }
}

/// Stops a worker from a signal handler or another thread. Its jobs go on.
#[derive(Clone)]
pub struct Stopper {
    stop: Arc<AtomicBool>,
    waker: Waker,
}

impl Stopper {
    pub fn stop(&self) {
        self.stop.store(true, SeqCst);
        self.waker.wake();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(SeqCst)
    }
}

/// A worker, with its caches of the spool and its supervisors.
pub struct Worker {
    spool: Spool,
    config: WorkerConfig,
    wakeup: Wakeup,
    stop: Arc<AtomicBool>,
    backlog: Backlog,
    conditions: Conditions,
    clock: ClockWatch,
    constraints_cache: ConstraintsCache,
    matcher: Matcher,
    start_times: StartTimes,
    fair_share: FairShare,
    obedience: Obedience,
    queue_watcher: QueueWatcher,
    /// The host's CPUs, if jobs are pinned.
    topology: Option<Topology>,
    hook_runner: Option<Child>,
    supervisors: Supervisors,
    recovery: Recovery,
    polls: Polls,
    /// The limits of all live workers on this host, and once more this one's.
    local_workers: Vec<Capacity>,
    /// An older worker on this host has the same limits.
    defers_to_older_worker: bool,
    /// At the last round, a running job here was waiting for jobs that could start.
    has_borrowers: bool,
    next_sweep: Instant,
    next_check_in: Instant,
    next_clearing_of_limits: Instant,
    idle_since: Option<Instant>,
}

impl Worker {
    /// Makes a worker. From here on, SIGTERM, SIGINT and SIGHUP stop the worker and leave this
    /// process running.
    pub fn new(spool: Spool, config: WorkerConfig) -> Result<Self> {
        let config = config.for_spool(&spool)?;
        let wakeup = Wakeup::new()?;
        let stop = if config.takes_jobs_along {
            // By these, schedulers give notice of an allocation's end.
            let notices = vec![Signal::SIGUSR1, Signal::SIGUSR2];
            wakeup.catch(&[stop_signals()?, notices].concat())?
        } else {
            wakeup.catch_stop_signals()?
        };
        let now = Instant::now();
        Ok(Self {
            supervisors: Supervisors::new(&spool, config.takes_jobs_along),
            obedience: Obedience::new(&config),
            local_workers: vec![config.limits.clone()],
            topology: config.pin.then(Topology::detect),
            spool,
            config,
            wakeup,
            stop,
            backlog: Backlog::default(),
            conditions: Conditions::default(),
            clock: ClockWatch::default(),
            constraints_cache: ConstraintsCache::default(),
            matcher: Matcher::default(),
            start_times: StartTimes::default(),
            fair_share: FairShare::default(),
            queue_watcher: QueueWatcher::default(),
            hook_runner: None,
            recovery: Recovery::default(),
            polls: Polls::default(),
            defers_to_older_worker: false,
            has_borrowers: false,
            next_sweep: now,
            next_check_in: now,
            next_clearing_of_limits: now + CLEAR_LIMITS_INTERVAL,
            idle_since: None,
        })
    }

    pub fn stopper(&self) -> Stopper {
        Stopper {
            stop: self.stop.clone(),
            waker: self.wakeup.waker(),
        }
    }

    /// Works until it is stopped or idle. Only a failure at the very start is an error.
    pub fn run(mut self, tell: &mut dyn FnMut(Event)) -> Result<()> {
        // A spool that cannot be written or locked at all is an error now, not a warning for ever.
        match self
            .spool
            .restore_folders()
            .and_then(|()| self.spool.lock_host())
        {
            Err(error) if !error.is_transient() => return Err(error.into()),
            _ => {}
        }
        match QueueWatcher::start(&self.spool, self.wakeup.waker()) {
            Ok(queue_watcher) => self.queue_watcher = queue_watcher,
            Err(error) => tell(Event::Trouble(format!(
                "new jobs are noticed only by polling: {error}"
            ))),
        }
        if let Err(error) = self.check_in() {
            tell(Event::Trouble(error.to_string()));
        }
        tell(Event::Ready);
        if self.config.is_end_unknown && self.config.deadline.is_none() {
            tell(Event::Trouble(
                "the scheduler does not say when this allocation ends, so jobs are not stopped \
                 before that: give btrun-worker --time"
                    .into(),
            ));
        }

        let mut last_trouble = String::new();
        while !self.stop.load(SeqCst) && !self.is_out_of_time() {
            let pause = match self.step(tell) {
                Ok(None) => break,
                Ok(Some(pause)) => {
                    last_trouble.clear();
                    pause
                }
                Err(error) => {
                    anyhow::ensure!(
                        !self.spool.is_deleted(),
                        "the spool {} was removed",
                        self.spool.root().display()
                    );
                    let trouble = format!("{error:#}");
                    if trouble != last_trouble {
                        tell(Event::Trouble(format!("{trouble}; trying again")));
                        last_trouble = trouble;
                    }
                    self.next_sweep = Instant::now();
                    RETRY_PAUSE.min(self.config.poll)
                }
            };
            self.sleep(pause, tell);
        }
        let _ = self.spool.check_out();
        self.see_jobs_off(tell);
        if let Err(error) = self.leave_allocation() {
            tell(Event::Trouble(error.to_string()));
        }
        if let Err(error) = self.spool.clear_spent_limits() {
            tell(Event::Trouble(error.to_string()));
        }
        Ok(())
    }

    fn sleep(&mut self, pause: Duration, tell: &mut dyn FnMut(Event)) {
        let until = Instant::now() + pause;
        loop {
            let glance_at = self.polls.due.filter(|due| *due < until);
            let left = (glance_at.unwrap_or(until)).saturating_duration_since(Instant::now());
            match self.supervisors.wait(&self.wakeup, left, tell) {
                Woken::ByTimeout if glance_at.is_some() => {
                    if self.finds_news() {
                        return;
                    }
                }
                // The end of its job wakes the worker too, and one round is enough.
                Woken::ByReply if self.queue_watcher.is_listening() => {}
                Woken::ByDeath => {
                    self.next_sweep = Instant::now();
                    return;
                }
                _ => return,
            }
        }
    }

    /// One round of work, and how long to sleep after it; `None` to exit.
    fn step(&mut self, tell: &mut dyn FnMut(Event)) -> Result<Option<Duration>> {
        self.spool.require_genuine()?;
        self.queue_watcher.unmute_if_due();
        let _ = self.queue_watcher.watch(&self.spool);
        self.follow_owner()?;
        // Trouble with one lost job must not keep the others from starting.
        let sweeps = Instant::now() >= self.next_sweep;
        let swept = if sweeps { self.sweep(tell) } else { Ok(()) };
        // The times of repeating jobs were read by the clock as it was.
        if self.clock.has_gone_back() {
            self.conditions = Conditions::default();
        }
        let settled = self.conditions.settle(&self.spool);
        let mut activity = self.schedule(tell)?;
        if activity == Activity::Idle && self.expects_work()? {
            activity = Activity::Busy;
        }
        if self.defers_to_older_worker {
            self.queue_watcher.count_round();
        }
        swept?;
        let may_leave = activity == Activity::Idle && self.idle_exit().is_some();
        if settled? == Settled::SomeFailed || sweeps || self.hook_runner.is_some() || may_leave {
            activity = activity.max(self.tend_hooks()?);
        }
        let mut pause = self.time_to_next_duty();
        if activity == Activity::Busy {
            self.idle_since = None;
        } else if let Some(timeout) = self.idle_exit() {
            let left =
                timeout.saturating_sub(self.idle_since.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return self.try_to_leave(tell);
            }
            pause = pause.min(left);
        }
        Ok(Some(pause))
    }

    /// How long the worker may sleep if nothing wakes it.
    fn time_to_next_duty(&mut self) -> Duration {
        let mut pause = self.next_sweep.saturating_duration_since(Instant::now());
        if let Some(begin) = self.conditions.next_begin() {
            let left = begin.duration_since(jiff::Timestamp::now());
            pause = pause.min(left.try_into().unwrap_or_default());
        }
        let timers = [
            self.queue_watcher.muted_for(),
            self.conditions.next_listing(),
            self.backlog.take_next_listing(),
            self.time_to_deadline(),
        ];
        pause = timers.into_iter().flatten().fold(pause, Duration::min);
        if self.hook_runner.is_some() {
            pause = pause.min(HOOK_POLL);
        }
        pause
    }

    /// Checks out, and returns `None` unless a last look finds work.
    ///
    /// A submitter publishes and then looks for a worker; a worker checks out and then looks for
    /// jobs. So at least one of the two sees the other.
    fn try_to_leave(&mut self, tell: &mut dyn FnMut(Event)) -> Result<Option<Duration>> {
        self.spool.check_out()?;
        self.next_check_in = Instant::now();
        self.backlog = Backlog::default();
        self.conditions = Conditions::default();
        self.conditions.settle(&self.spool)?;
        if self.schedule(tell)? == Activity::Idle
            && !self.expects_work()?
            && self.tend_hooks()? == Activity::Idle
        {
            return Ok(None);
        }
        self.idle_since = None;
        self.check_in()?;
        Ok(Some(Duration::ZERO))
    }

    /// Whether a job that could run here waits for a time, or on a scheduler. No submit would
    /// start a worker for it later.
    fn expects_work(&self) -> Result<bool> {
        // A pilot is too dear to wait, and another is sent for once there is work.
        if self.spool.me().host.pool().is_some() || !self.config.has_time_for(None) {
            return Ok(false);
        }
        let could_run = |job: &JobHeader| {
            !job.is_routed()
                && job.may_run_on(&self.spool.me().host)
                && self.config.limits.holds(&job.needs)
        };
        if self.conditions.any_timed(could_run) {
            return Ok(true);
        }
        let may_leave = self.config.idle_exit.is_some();
        if !may_leave || !self.conditions.any_dependant(|job, _| could_run(job)) {
            return Ok(false);
        }
        let mut routed = self.spool.bound_for_schedulers()?;
        routed.retain(Entry::is_routed);
        let routed: HashSet<JobId> = routed.iter().map(Entry::id).collect();
        Ok(!routed.is_empty()
            && self.conditions.any_dependant(|job, parents| {
                could_run(job) && parents.ids().any(|id| routed.contains(&id))
            }))
    }

    /// Starts the `--on-finish` commands that no supervisor has started, and says whether any is
    /// running.
    fn tend_hooks(&mut self) -> Result<Activity> {
        self.hook_runner
            .take_if(|runner| !matches!(runner.try_wait(), Ok(None)));
        if self.hook_runner.is_none() {
            self.hook_runner = hook::start_due(&self.spool)?;
        }
        let is_running = self.hook_runner.is_some() || self.spool.hooks_running_here()? > 0;
        Ok(Activity::busy_if(is_running))
    }

    /// The periodic duties: recovering lost jobs, checking in, and doubting what is cached.
    fn sweep(&mut self, tell: &mut dyn FnMut(Event)) -> Result<()> {
        self.next_sweep = Instant::now() + self.config.poll;
        self.backlog.invalidate();
        self.fair_share.invalidate();
        self.supervisors.retire_spares();
        let interval = self.sweep_interval();
        let again_in = self.recovery.sweep(&self.spool, interval, tell)?;
        self.plan_glance();
        self.next_sweep = Instant::now() + again_in;
        let workers = self.spool.live_workers(&self.spool.me().host)?;
        let age = |process: &crate::os::Process| (process.start, process.pid);
        self.defers_to_older_worker = workers.iter().any(|(other, worker)| {
            worker.limits == self.config.limits && age(other) < age(&self.spool.me().process)
        });
        self.local_workers = workers
            .into_iter()
            .map(|(_, worker)| worker.limits)
            .chain([self.config.limits.clone()])
            .collect();
        if Instant::now() >= self.next_check_in {
            self.check_in()?;
        }
        if Instant::now() >= self.next_clearing_of_limits {
            self.next_clearing_of_limits = Instant::now() + CLEAR_LIMITS_INTERVAL;
            self.spool.clear_spent_limits()?;
            self.spool.forget_ended_allocations()?;
        }
        // Only here is it known that the schedulers can be reached.
        if self.spool.has_had_driver()? {
            driver::start_if_needed(&self.spool)?;
        }
        Ok(())
    }

    fn check_in(&mut self) -> crate::spool::Result<()> {
        let interval = CHECK_IN_INTERVAL.max(self.config.poll);
        self.spool.check_in(&WorkerInfo {
            limits: self.config.limits.clone(),
            check_in_seconds: interval.as_secs(),
            attributes: self.matcher.attributes().cloned(),
            deadline: self.config.deadline,
        })?;
        self.enter_allocation()?;
        self.spool.store_capacity(&self.config.host)?;
        self.next_check_in = Instant::now() + interval;
        self.spool.keep_reserve();
        self.spool.tidy_own_host()?;
        self.spool.clear_debris()
    }
}
