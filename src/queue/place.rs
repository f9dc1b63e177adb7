//! Choosing where a job goes: the local spool, a queue of a catalog, or the scheduler that a
//! description names.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::pilots::PilotPlan;
use super::{SiteOptions, Submission, usage};
use crate::backend::{SchedulerRequest, StartConditions, standalone_script};
use crate::calculation::StatedTarget;
use crate::job::{NewJob, Resources, SiteLimits, Spec, Ssh};
use crate::os::Actor;
use crate::target::grid::Grid;
use crate::target::{Choice, Filter, JobNeeds, QueueMatch, Targets};
use crate::worker::fit::HostCapacities;

/// Why a job has no placement.
#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    /// No target can take this job, though one might take others.
    #[error("the job can never run: {0}")]
    Nowhere(String),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

impl PlaceError {
    /// As an error that ends the command, keeping the type of its cause.
    pub fn into_fatal(self) -> anyhow::Error {
        match self {
            Self::Other(error) => error,
            nowhere => nowhere.into(),
        }
    }
}

/// Where a job goes. Only a [`Submission`] makes one, so no front end can pass over its checks.
#[derive(Clone)]
pub struct Placement(pub(super) Option<Rc<Destination>>);

/// A scheduler's queue, and what is requested there.
pub(super) struct Destination {
    pub matched: QueueMatch,
    pub way: Way,
    pub limits: SiteLimits,
}

impl Destination {
    pub fn request(&self) -> &SchedulerRequest {
        &self.matched.request
    }
}

/// How a scheduler is reached.
pub(super) enum Way {
    /// By the profile that the request names, with that profile's SSH host.
    Profile(Option<Ssh>),
    Grid(Grid),
    /// The job stays in the spool, and these pilots go to a scheduler on this host.
    Pilots(Box<PilotPlan>),
}

impl Placement {
    /// The queue that takes the job, with the sizes that it has filled in. `None` for a local job.
    pub fn queue_match(&self) -> Option<&QueueMatch> {
        self.0.as_ref().map(|destination| &destination.matched)
    }

    pub fn is_local(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the job's files have to travel, because its scheduler shares no file system.
    pub fn copies_files(&self) -> bool {
        match self.way() {
            Some(Way::Profile(Some(ssh))) => !ssh.shared_filesystem,
            Some(Way::Grid(grid)) => grid.login.is_some() && !grid.shares_files,
            Some(Way::Profile(None) | Way::Pilots(_)) | None => false,
        }
    }

    /// Whether the job runs on the other side of an SSH connection.
    pub(super) fn is_remote(&self) -> bool {
        match self.way() {
            Some(Way::Profile(ssh)) => ssh.is_some(),
            Some(Way::Grid(grid)) => grid.login.is_some(),
            Some(Way::Pilots(_)) | None => false,
        }
    }

    fn way(&self) -> Option<&Way> {
        self.0.as_ref().map(|destination| &destination.way)
    }

    /// The job's script as users see it: for a scheduler, with its header.
    pub fn script(&self, job: &NewJob) -> Result<Vec<u8>> {
        match self.queue_match() {
            Some(matched) if !self.has_worker() => standalone_script(&matched.request, job),
            _ => Ok(job.script.clone()),
        }
    }
}

/// What a submission has chosen so far. Most of its jobs are alike, and are placed only once.
#[derive(Default)]
pub(super) struct Placements {
    chosen: HashMap<(JobNeeds, LocalNeeds), Result<Placement, String>>,
    most_memory: HashMap<Resources, u64>,
    last_grid: Option<Rc<Destination>>,
}

/// What decides whether a host of the spool can run a job, beyond its [`JobNeeds`].
#[derive(PartialEq, Eq, Hash)]
struct LocalNeeds {
    resources: Resources,
    host: Option<String>,
    nodes: Option<u32>,
    /// The job overflows, so it stays here only if no queue takes it.
    is_full: bool,
}

/// The targets that one set of flags leaves, and the choices made among them.
pub(super) struct Aim<'a> {
    targets: Targets<'a>,
    site: SiteOptions,
    placements: Placements,
}

impl<'a> Submission<'a> {
    /// Chooses a target for a job. `stated` has what the front end knows beyond `spec`: which sizes
    /// the user stated, and what kind of program it is.
    pub fn place(&mut self, spec: &Spec, stated: JobNeeds) -> Result<Placement, PlaceError> {
        let placement = self.place_anywhere(spec, stated)?;
        self.require_seen_by_nodes(&placement, spec)?;
        Ok(placement)
    }

    fn place_anywhere(&mut self, spec: &Spec, stated: JobNeeds) -> Result<Placement, PlaceError> {
        if spec.universe_config.is_some() && self.options.target.allows_schedulers() {
            return Err(PlaceError::Other(usage(
                "sandboxes, images, checkpoints, --nodes, --every, --requirements and DAGs work \
                 only in the local queue",
            )));
        }
        let mut as_local = spec.clone();
        self.restrict_to_this_host(&mut as_local);
        let needs = self.complete_needs(spec, stated);
        let placement = self.choose_once(&as_local, &needs, false)?;
        if !placement.is_local() || !self.overflows() {
            return Ok(placement);
        }
        let reserved = Resources {
            memory_mb: spec.needs.memory_mb.saturating_add(needs.overhead_mb),
            ..spec.needs
        };
        if self.room_here()?.take(&reserved, needs.array_size.max(1)) {
            return Ok(placement);
        }
        match self.choose_once(&as_local, &needs, true) {
            Err(PlaceError::Nowhere(_)) => Ok(placement),
            elsewhere => elsewhere,
        }
    }

    /// Chooses, unless that has been done for such a job.
    fn choose_once(
        &mut self,
        spec: &Spec,
        needs: &JobNeeds,
        is_full: bool,
    ) -> Result<Placement, PlaceError> {
        let local_needs = LocalNeeds {
            resources: spec.needs,
            host: spec.host.clone(),
            nodes: spec.nodes_to_gather(),
            is_full,
        };
        let key = (needs.clone(), local_needs);
        let chosen = match self.placements.chosen.get(&key) {
            Some(chosen) => chosen.clone(),
            None => {
                let chosen = self.choose(spec, needs, is_full)?;
                self.placements.chosen.insert(key, chosen.clone());
                chosen
            }
        };
        chosen.map_err(PlaceError::Nowhere)
    }

    /// Like [`Self::place`], under the target flags of an earlier command if those are others.
    pub fn place_as_stated(
        &mut self,
        spec: &Spec,
        needs: JobNeeds,
        target: Option<&StatedTarget>,
    ) -> Result<Placement, PlaceError> {
        let Some(target) =
            target.filter(|target| self.options.target.stated().as_ref() != Some(target))
        else {
            return self.place(spec, needs);
        };
        let known = self.earlier_aims.remove(target);
        let mut aim =
            known.unwrap_or_else(|| self.aim_at(target).map_err(|error| format!("{error:#}")));
        let placed = match &mut aim {
            Ok(aim) => {
                self.swap_aim(aim);
                let placed = self.place(spec, needs);
                self.swap_aim(aim);
                self.keeps_local |= placed.as_ref().is_ok_and(Placement::is_local);
                placed
            }
            Err(why) => Err(PlaceError::Nowhere(format!(
                "its last job's target cannot be used ({why}): name one, such as -L or -P"
            ))),
        };
        self.earlier_aims.insert(target.clone(), aim);
        placed
    }

    fn aim_at(&mut self, stated: &StatedTarget) -> Result<Aim<'a>> {
        fn value<T: ValueEnum>(word: &Option<String>) -> Result<Option<T>> {
            let parse = |word: &str| T::from_str(word, true).map_err(anyhow::Error::msg);
            word.as_deref().map(parse).transpose()
        }
        let stated = stated.clone();
        let filter = Filter {
            backend: value(&stated.backend)?.unwrap_or_default(),
            profiles: stated.profiles,
            queue: stated.queue,
            auto_target: stated.auto_target,
            no_local: stated.no_local,
            mode: value(&stated.selection_mode)?,
        };
        Ok(Aim {
            targets: (self.options.target).targets_within(Some(&filter), &mut self.client)?,
            site: SiteOptions {
                account: stated.account,
                qos: stated.qos,
                gpu_type: stated.gpu_type,
                gpu_memory_mb: stated.gpu_memory_mb,
                directives: stated.directives,
                pilots: stated.pilots,
            },
            placements: Placements::default(),
        })
    }

    fn swap_aim(&mut self, aim: &mut Aim<'a>) {
        std::mem::swap(&mut self.targets, &mut aim.targets);
        std::mem::swap(&mut self.site, &mut aim.site);
        std::mem::swap(&mut self.placements, &mut aim.placements);
    }

    /// The placement, or why there is none.
    fn choose(
        &mut self,
        spec: &Spec,
        needs: &JobNeeds,
        is_full: bool,
    ) -> Result<Result<Placement, String>> {
        let mut local = self.local_room(spec)?;
        if is_full {
            local = Err("it has no room for the job now".into());
        }
        let (choice, lines) = match self.pilot_flags() {
            Some(flags) => self.choose_for_pilots(flags, needs, local),
            None => self.targets.choose(needs, local),
        };
        let target = &self.options.target;
        if target.explain {
            let name = if spec.name.is_empty() {
                "this job"
            } else {
                &spec.name
            };
            self.queue.inform(format_args!(
                "targets for {name} and others like it ({}):",
                spec.needs
            ));
            for line in lines {
                self.queue.inform(format_args!("  {line}"));
            }
            if target.filter.is_none() {
                self.queue
                    .inform("  schedulers: not considered, since no flag names a target");
            }
        }
        Ok(match choice {
            Ok(Choice::Local) => Ok(Placement(None)),
            Ok(Choice::Queue(matched)) if let Some(flags) = self.pilot_flags() => {
                self.in_pilots(flags, (spec, needs), *matched)?
            }
            Ok(Choice::Queue(matched)) => {
                let mut profiles = target.config()?.profiles.iter();
                let profile = profiles.find(|profile| profile.name == matched.request.profile);
                let profile = profile.context("no such profile")?;
                let catalog = profile.catalog.as_ref().context("no catalog")?;
                let limits = catalog.limits_of(&matched.request.queue_name);
                let way = Way::Profile(profile.file.ssh.clone());
                Ok(Placement(Some(self.destination(*matched, way, limits))))
            }
            Err(why) if needs.gpu_flag.is_some() && needs.gpus.devices() == 0 => Err(why),
            Err(why) if target.filter.is_none() && target.site != SiteOptions::default() => {
                Err(format!("{why}; -P, -q, -S, -E or -B names one"))
            }
            Err(why) => Err(why),
        })
    }

    /// Adds to a match what the command says of parents and of the cap on queued jobs.
    fn destination(
        &self,
        mut matched: QueueMatch,
        way: Way,
        mut limits: SiteLimits,
    ) -> Rc<Destination> {
        if let Some(most) = self.options.target.max_queued {
            (limits.max_queued, limits.max_in_queue) = (Some(most), None);
        }
        if self.dependencies.suit(&matched.request) {
            let parents = &self.dependencies.at_scheduler;
            matched.request.conditions.after.clone_from(parents);
        }
        Rc::new(Destination {
            matched,
            way,
            limits,
        })
    }

    /// The cores of the largest host of the spool, or why none of them can run the job.
    fn local_room(&mut self, spec: &Spec) -> Result<Result<u32, String>> {
        let is_contested = self.options.target.allows_schedulers();
        // One core fits any host, so the usual submit need not read about them.
        let fits_anywhere = spec.needs == Resources::ONE_CORE
            && spec.host.is_none()
            && spec.named.is_empty()
            && spec.nodes_to_gather().is_none();
        if !self.targets.includes_local() || fits_anywhere && !is_contested {
            return Ok(Ok(0));
        }
        // So that a job which the rules forbid here can go to a scheduler.
        if is_contested && let Some(why) = self.owner_rules()?.why_forbidden(spec) {
            return Ok(Err(why));
        }
        let capacities = self.capacities_for(spec)?;
        if self.options.autostart.stated_worker().is_some() {
            let limit = self.options.limit.unwrap_or_default();
            let mut too_large = capacities.why_unrunnable(&spec.needs, None);
            if too_large.is_none() && !limit.holds(&spec.needs) {
                too_large = Some(format!(
                    "it needs {}, more than this command's {limit}",
                    spec.needs
                ));
            }
            let advised =
                |why| format!("{why}: ask for less, or raise -c, --total-memory or --gpus");
            let why = too_large
                .map(advised)
                .or_else(|| capacities.why_unrunnable_job(spec));
            return Ok(why.map_or(Ok(capacities.most_cores()), Err));
        }
        Ok(match capacities.why_unrunnable_job(spec) {
            Some(why) if self.options.check_fit => {
                Err(format!("{why}; --no-fit-check queues it anyway"))
            }
            _ => Ok(capacities.most_cores()),
        })
    }

    /// The most memory that a local job which has been placed could reserve.
    pub fn most_memory_for(&mut self, spec: &Spec) -> Result<u64> {
        if let Some(most) = self.placements.most_memory.get(&spec.needs) {
            return Ok(*most);
        }
        let of_hosts = self.capacities_for(spec)?.most_memory_for(&spec.needs);
        let of_limit = self.options.limit.and_then(|limit| limit.memory_mb);
        let most = of_hosts
            .into_iter()
            .chain(of_limit)
            .min()
            .unwrap_or(u64::MAX);
        self.placements.most_memory.insert(spec.needs, most);
        Ok(most)
    }

    /// The sizes of the hosts that might run `spec`, counting a worker that this command starts.
    pub fn capacities_for(&mut self, spec: &Spec) -> Result<HostCapacities> {
        let stated = self.options.autostart.stated_worker();
        let mut capacities = match (&self.spool, stated) {
            (None, _) => HostCapacities::default(),
            // A command with a worker of its own is not to wait for a host that has none.
            (Some(spool), Some(_)) => HostCapacities::of_workers(spool)?,
            (Some(spool), None) => HostCapacities::of_hosts(spool)?,
        };
        let would_start = self.options.autostart.applies_to(spec) && !capacities.can_run(spec);
        if stated.is_some() || would_start || self.options.target.allows_schedulers() {
            capacities.add(
                &Actor::current()?.host,
                self.worker_config()?.limits.clone(),
            );
        }
        Ok(capacities)
    }

    /// Places a job of the grid universe with the scheduler that its description names.
    pub fn place_on_grid(&mut self, spec: &Spec, grid: Grid) -> Result<Placement> {
        if self.options.target.names_local() {
            return Err(usage(
                "the grid universe cannot go with the local spool as the target",
            ));
        }
        let site = &self.options.target.site;
        if let Some(flag) = site.gpu_flag() {
            return Err(usage(format!(
                "{flag} chooses among a catalog's queues, and the grid universe has none"
            )));
        }
        let mut request = grid.request(spec, self.complete_needs(spec, JobNeeds::default()))?;
        request.account = site.account.clone().or(request.account);
        request.qos = site.qos.clone().or(request.qos);
        request.options.extend(site.directives.iter().cloned());

        let matched = QueueMatch::as_requested(request);
        let destination = self.destination(matched, Way::Grid(grid.clone()), Default::default());
        let request = destination.request();

        if let Some(last) = &self.placements.last_grid
            && last.request() == request
            && matches!(&last.way, Way::Grid(other) if *other == grid)
        {
            return Ok(Placement(Some(last.clone())));
        }
        if self.options.target.explain {
            self.queue.inform(format_args!(
                "targets for {} and others like it: {}, which its grid_resource names",
                spec.name,
                request.scheduler.family()
            ));
        }
        self.placements.last_grid = Some(destination.clone());
        Ok(Placement(Some(destination)))
    }

    /// Adds to `stated` what the job's specification and the target flags say.
    fn complete_needs(&self, spec: &Spec, stated: JobNeeds) -> JobNeeds {
        let site = self.site.clone();
        JobNeeds {
            walltime: spec.time_limit_ms.map(Duration::from_millis),
            no_requeue: !spec.requeue,
            conditions: StartConditions {
                hold: spec.hold,
                begin: spec.begin,
                priority: spec.priority,
                host: spec.host.clone(),
                named: spec.named.clone().into_iter().collect(),
                ..stated.conditions
            },
            gpu_flag: site.gpu_flag(),
            gpu_type: site.gpu_type.or(stated.gpu_type),
            gpu_memory_mb: site.gpu_memory_mb.or(stated.gpu_memory_mb),
            account: site.account,
            qos: site.qos,
            options: site.directives,
            ..stated
        }
    }

    /// Ties a local job to this host, if it needs its folder and no other host sees that.
    pub(super) fn restrict_to_this_host(&self, spec: &mut Spec) {
        if spec.host.is_some() {
            return;
        }
        if spec.universe_config().transfer.is_none() {
            spec.host = self.only_host_of(spec);
        } else if !self.dependencies.all.is_empty()
            && crate::spool::has_inputs(spec)
            && crate::os::network_file_system(&spec.workdir).is_none()
        {
            // Its parents may write its inputs, so no copy from the submit will do.
            let host = self.spool.as_ref().map(|spool| &spool.me().host);
            spec.host = host.map(|host| host.whole_node().to_string());
        }
    }

    /// This host, if the spool has others and the job's folder is on this one's own disk.
    pub(super) fn only_host_of(&self, spec: &Spec) -> Option<String> {
        let spool = self.spool.as_ref()?;
        let is_own =
            spool.is_on_network() && crate::os::network_file_system(&spec.workdir).is_none();
        is_own.then(|| spool.me().host.whole_node().to_string())
    }
}
