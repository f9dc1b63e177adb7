//! One command's way into the queue, up to the point where every check has passed.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::SiteOptions;
use super::check::{EarlierFiles, InputChecker, OutputChecker, OutputRules, Writers};
use super::dependencies::Dependencies;
use super::overflow::LocalRoom;
use super::pilots::SeenPaths;
use super::place::{Aim, Destination, Placements};
use super::{Autostart, BatchOptions, Queue, Requests, TargetOptions, require_owner};
use crate::backend::SchedulerClient;
use crate::calculation::StatedTarget;
use crate::job::units::counted;
use crate::job::{Attributes, JobId, Limit, OwnerRules, Spec};
use crate::os::files::numbered_names;
use crate::spool::Spool;
use crate::target::Targets;
use crate::worker::WorkerConfig;
use crate::worker::fit::HostCapacities;

/// What holds for all jobs of one submit.
#[derive(Default)]
pub struct SubmitOptions {
    pub target: TargetOptions,
    pub autostart: Autostart,
    /// What the local jobs may use together. Even an unbounded one lets a later command state
    /// another.
    pub limit: Option<Limit>,
    /// The jobs that have to be done first, as the user named them.
    pub after: Vec<String>,
    /// The jobs that have to end first, in any way.
    pub after_any: Vec<String>,
    pub batch: BatchOptions,
    /// Refuse a job that no known host can run, whose program or inputs are missing, or whose
    /// output only may be in use.
    pub check_fit: bool,
}

/// What a workflow knows about the jobs of one of its steps, and the spool does not.
#[derive(Default)]
pub struct WorkflowStep {
    /// The job that runs the workflow. The step's jobs are under the rules of its batch.
    pub controller: Option<JobId>,
    /// The workflow's jobs from before. Their outputs are no obstacle.
    pub own_jobs: HashSet<JobId>,
    /// Other steps run first, and may make files.
    pub has_parents: bool,
    /// Some of the step's jobs are in the spool, and the files that they share are theirs.
    pub is_half_submitted: bool,
    /// Refuse an output that a job names, also without [`SubmitOptions::check_fit`].
    pub checks_mentions: bool,
}

/// One submit: [`place`](Self::place) each job, [`plan`](Self::plan) all of them, and then
/// [`submit`](Self::submit) the plan. A dry run stops before the last step, and has changed
/// nothing.
pub struct Submission<'a> {
    /// Left as it is, except by a workflow.
    pub step: WorkflowStep,
    pub(super) queue: &'a Queue,
    pub(super) options: &'a SubmitOptions,
    /// `None` until the spool is made.
    pub(super) spool: Option<Spool>,
    pub(super) client: SchedulerClient,
    pub(super) targets: Targets<'a>,
    pub(super) site: SiteOptions,
    /// The targets of earlier commands, for the jobs that keep theirs.
    pub(super) earlier_aims: HashMap<StatedTarget, Result<Aim<'a>, String>>,
    /// Such a job has been placed in the local spool.
    pub(super) keeps_local: bool,
    pub(super) dependencies: Dependencies,
    pub(super) placements: Placements,
    pub(super) seen_paths: SeenPaths,
    /// What is left of this host, once jobs overflow from it.
    pub(super) room_here: Option<LocalRoom>,
    /// That of the worker which this command would start, once it has been needed.
    pub(super) worker_config: Option<WorkerConfig>,
    /// What such a worker would advertise, likewise.
    pub(super) own_attributes: Option<Attributes>,
    /// Set once a profile has forbidden to start a worker here.
    pub(super) may_not_start_worker: bool,
    /// Those of a shared spool, as the last plan found them.
    pub(super) rules: OwnerRules,
    writers: Writers,
    /// How many earlier files the user has heard of.
    earlier_files: usize,
}

/// Requests that have passed every check.
pub struct Plan<'r> {
    pub(super) requests: &'r dyn Requests,
    pub(super) job_count: usize,
    pub(super) destinations: Vec<Rc<Destination>>,
    /// One local job for each kind of worker that the jobs need.
    pub(super) local_kinds: Vec<Spec>,
    /// The files that are set aside once, for all jobs that share their names.
    pub(super) shared_outputs: Vec<PathBuf>,
}

impl Plan<'_> {
    pub fn requests(&self) -> &dyn Requests {
        self.requests
    }

    pub fn has_local_jobs(&self) -> bool {
        !self.local_kinds.is_empty()
    }
}

impl<'a> Submission<'a> {
    pub fn new(queue: &'a Queue, options: &'a SubmitOptions) -> Result<Self> {
        let mut client = SchedulerClient::default();
        let mut dependencies = Dependencies::default();
        dependencies.add_named(queue, &mut client, &options.after, true)?;
        dependencies.add_named(queue, &mut client, &options.after_any, false)?;
        let targets = options.target.targets(&mut client)?;
        for notice in targets.take_notices() {
            queue.inform(notice);
        }
        Ok(Self {
            queue,
            options,
            spool: queue.open_existing()?,
            targets,
            client,
            site: options.target.site.clone(),
            earlier_aims: HashMap::new(),
            keeps_local: false,
            dependencies,
            placements: Placements::default(),
            seen_paths: SeenPaths::default(),
            room_here: None,
            worker_config: None,
            own_attributes: None,
            may_not_start_worker: false,
            step: WorkflowStep::default(),
            rules: OwnerRules::default(),
            writers: Writers::default(),
            earlier_files: 0,
        })
    }

    /// The spool, if it has been made.
    pub fn spool(&self) -> Option<&Spool> {
        self.spool.as_ref()
    }

    /// The rules that bind the local jobs, which are none in a private spool.
    pub fn owner_rules(&self) -> Result<OwnerRules> {
        let rules = self.spool.as_ref().map(Spool::owner_rules).transpose()?;
        Ok(rules.unwrap_or_default())
    }

    /// Whether the flags and profiles let jobs run in the local spool.
    pub fn allows_local(&self) -> bool {
        self.targets.includes_local() || self.keeps_local
    }

    /// The cores and memory of a local task that states none, as far as this host has them.
    pub fn local_defaults(&mut self) -> Result<(Option<u32>, Option<u64>)> {
        let host = crate::os::Actor::current()?.host;
        let local = self.options.target.config()?.local_for(&host);
        let of_profile = local.and_then(|(_, local)| local.default_cores);
        let cores = crate::target::variables::default_cores()?.or(of_profile);
        let memory_mb = local.and_then(|(_, local)| local.default_memory_mb);
        if cores.is_none() && memory_mb.is_none() {
            return Ok((None, None));
        }
        let limits = &self.worker_config()?.limits;
        Ok((
            cores.map(|cores| cores.min(limits.cores).max(1)),
            memory_mb.map(|mib| mib.min(limits.memory_mb)),
        ))
    }

    /// Globs for the files that the profile of this name keeps from travelling.
    pub fn unsent_by(&self, name: &str) -> Result<Vec<String>> {
        let mut profiles = self.options.target.config()?.profiles.iter();
        let profile = profiles.find(|profile| profile.name == name);
        Ok(profile.map(|it| it.unsent.clone()).unwrap_or_default())
    }

    /// Whether a worker lives on another host, which may have programs that this one lacks.
    pub fn has_workers_elsewhere(&self) -> Result<bool> {
        let Some(spool) = &self.spool else {
            return Ok(false);
        };
        Ok(HostCapacities::of_workers(spool)?.has_other_than(&spool.me().host))
    }

    /// Puts unfinished jobs of earlier commands under this command's limit. They keep their own
    /// where this one states none.
    pub fn adopt(&mut self, ids: &[JobId]) -> Result<()> {
        let Some(limit) = self.options.limit else {
            return Ok(());
        };
        if ids.is_empty() || !self.allows_local() {
            return Ok(());
        }
        let adopted = self.open_spool()?.state_limit_for_jobs(ids, limit)?;
        if let Some(kept) = adopted.kept {
            self.queue.inform(format_args!(
                "the jobs that are queued already stay within {kept}: state another total to \
                 change that"
            ));
        }
        if let Some(job) = adopted.too_large.first() {
            self.queue.warn(format_args!(
                "job {} is queued with {}, more than this command's {limit}: raise -c, or \
                 cancel it",
                job.id, job.needs
            ));
        }
        Ok(())
    }

    /// Collects what the schedulers have finished, over the connections that the submit will use.
    pub fn refresh(&mut self) {
        if let Some(spool) = &self.spool {
            self.queue.refresh(&mut self.client, spool);
        }
    }

    /// Runs every check that needs no change to the spool or to a remote host.
    pub fn plan<'r>(&mut self, requests: &'r dyn Requests) -> Result<Plan<'r>> {
        self.rules = self.owner_rules()?;
        let may_come_later = !self.options.check_fit;
        let mut inputs = InputChecker::new(!self.dependencies.all.is_empty());
        let mut writers = std::mem::take(&mut self.writers);
        let mut outputs = OutputChecker::new(self.output_rules(), requests, &mut writers);
        let mut has_inputs = Ok(());
        let mut job_count = 0;
        let mut destinations = HashMap::new();
        let mut local_kinds = Vec::new();
        let mut seen_kinds = HashSet::new();
        for request in requests.requests() {
            outputs.check(&request)?;
            has_inputs = has_inputs.and_then(|()| inputs.check(&request, may_come_later));
            job_count += request.job_count();

            let spec = &request.job.spec;
            if request.placement.has_worker()
                && let Some(why) = self.rules.why_forbidden(spec)
            {
                bail!("job {} is refused: {why}; see 'btrun-q rules'", spec.name);
            }
            if let Some(destination) = &request.placement.0 {
                destination
                    .request()
                    .render(&spec.name, &spec.workdir, None)?;
                destinations.insert(Rc::as_ptr(destination), destination.clone());
                continue;
            }
            let mut spec = spec.clone();
            self.restrict_to_this_host(&mut spec);
            let starts_worker = self.options.autostart.applies_to(&spec);
            let kind = (
                spec.needs,
                spec.named.clone(),
                spec.host.clone(),
                spec.universe_config().all_requirements(),
                starts_worker,
            );
            if seen_kinds.insert(kind) {
                local_kinds.push(spec);
            }
        }
        let earlier = outputs.finish()?;
        self.writers = writers;
        // Last, since a workflow excuses a missing file, and must not miss another refusal by that.
        has_inputs?;
        for spec in &local_kinds {
            self.prepare_worker(spec)?;
        }
        let is_only_local = destinations.is_empty() && !self.targets.has_queue();
        if self.options.target.max_queued.is_some() && is_only_local && !local_kinds.is_empty() {
            return Err(super::usage(
                "--max-queued needs a scheduler, and these jobs go to the local queue",
            ));
        }
        self.mention_unused_batch_flags(job_count);
        self.mention_unused_profiles(&local_kinds);
        let mut shared_outputs = Vec::new();
        if !self.step.is_half_submitted {
            self.mention_earlier_files(&earlier);
            shared_outputs.extend(earlier.shared);
        }
        let destinations = destinations.into_values().collect();
        Ok(Plan {
            requests,
            job_count,
            destinations,
            local_kinds,
            shared_outputs,
        })
    }

    fn output_rules(&self) -> OutputRules<'_> {
        OutputRules {
            spool: self.spool.as_ref(),
            parents: &self.dependencies.all,
            own_jobs: &self.step.own_jobs,
            has_earlier_steps: self.step.has_parents || !self.dependencies.all.is_empty(),
            is_strict: self.options.check_fit,
            checks_mentions: self.options.check_fit || self.step.checks_mentions,
        }
    }

    /// Says which files will be set aside, since no check can find every job that reads its own.
    fn mention_earlier_files(&mut self, earlier: &EarlierFiles) {
        let Some(room) = EarlierFiles::MAX_EXAMPLES.checked_sub(self.earlier_files) else {
            return;
        };
        self.earlier_files += earlier.count;
        let here = std::env::current_dir().unwrap_or_default();
        for file in earlier.examples.iter().take(room) {
            let target = file.canonicalize().unwrap_or_else(|_| file.clone());
            let kept = numbered_names(&target).find(|name| name.symlink_metadata().is_err());
            let [file, kept] = [file, &kept.unwrap_or_default()].map(|path| {
                path.strip_prefix(&here)
                    .unwrap_or(path)
                    .display()
                    .to_string()
            });
            self.queue
                .inform(format_args!("{file} exists and will be kept as {kept}"));
        }
        if earlier.count > room {
            let more = counted(earlier.count - room, "more file");
            self.queue
                .inform(format_args!("at least {more} will be kept likewise"));
        }
    }

    /// Says so if the profiles of `-D` choose no target and configure no worker.
    fn mention_unused_profiles(&self, local_kinds: &[Spec]) {
        let SubmitOptions {
            target, autostart, ..
        } = self.options;
        let is_used =
            target.filter.is_some() || local_kinds.iter().any(|it| autostart.applies_to(it));
        if target.profile_dir.is_some() && !is_used && !local_kinds.is_empty() {
            self.queue
                .warn("-D has no effect without a flag that names a target, --detach or --wait");
        }
    }

    /// The spool, which is made now if need be.
    pub(super) fn open_spool(&mut self) -> Result<Spool> {
        let spool = match self.spool.take() {
            Some(spool) => spool,
            None => self.queue.open_or_make()?,
        };
        self.spool = Some(spool.clone());
        require_owner(&spool)?;
        Ok(spool)
    }
}
