//! Choosing among the local spool and the catalogs' queues.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::catalog::{Catalog, PriorityPolicy, Queue};
use super::load::{Config, Profile};
use super::profile::SelectionMode;
use super::request::{JobNeeds, QueueMatch, fit, node_cores};
use super::{Filter, variables};
use crate::os::Host;

/// The `selection.priority` of the local spool, a scheduler here and one over SSH, if none is stated.
const USUAL_PRIORITIES: [i32; 3] = [30, 10, 20];

#[derive(Clone, Copy)]
enum Location<'a> {
    Local,
    Queue {
        profile: &'a Profile,
        catalog: &'a Catalog,
        name: &'a str,
        queue: &'a Queue,
    },
}

/// One place that jobs could go to.
struct Target<'a> {
    place: Location<'a>,
    /// Why no job of this command can go there.
    excluded: Option<String>,
}

/// The local spool and every queue, as one command's flags leave them.
pub struct Targets<'a> {
    all: Vec<Target<'a>>,
    mode: Option<SelectionMode>,
    /// The profile that describes this host.
    local: Option<&'a Profile>,
}

/// Where a job goes.
#[derive(Clone)]
pub enum Choice {
    Local,
    Queue(Box<QueueMatch>),
}

impl<'a> Targets<'a> {
    /// Lists the targets, and excludes those that the flags or the profiles rule out.
    pub fn new(config: &'a Config, filter: &Filter, host: &Host) -> Result<Self> {
        let filter = &filter.with_variables()?;
        filter.check_faults(config)?;
        filter.check_names(config)?;
        let named = |name: &str| config.profiles.iter().find(|it| it.name == name);
        let preferences = named("default")
            .or(config.profiles.first())
            .map(|profile| profile.file.defaults.clone())
            .unwrap_or_default();
        let mut all = Vec::new();
        for profile in &config.profiles {
            let Some(catalog) = &profile.catalog else {
                continue;
            };
            for (name, queue) in &catalog.queues {
                let objection = filter
                    .objection_to_profile(profile, catalog)
                    .or(filter.objection_to_queue(profile, name, queue, &preferences));
                all.push(Target {
                    place: Location::Queue {
                        profile,
                        catalog,
                        name,
                        queue,
                    },
                    excluded: objection.map(String::from),
                });
            }
        }
        let mode = (filter.mode.or(variables::selection_mode()?)).or(preferences.selection_mode);
        let has_scheduler = all.iter().any(|target| target.excluded.is_none());
        let objection = filter.objection_to_local(config, host, has_scheduler && mode.is_none());
        all.push(Target {
            place: Location::Local,
            excluded: objection.map(String::from),
        });
        let local = config.local_for(host).and_then(|(name, _)| named(name));
        Ok(Self { all, mode, local })
    }

    /// What the user has yet to hear about the profiles that are in question.
    pub fn take_notices(&self) -> Vec<String> {
        let in_question = self.all.iter().filter(|target| target.excluded.is_none());
        let profiles = in_question.filter_map(|target| self.profile_of(target.place));
        profiles.flat_map(Profile::take_notices).collect()
    }

    fn profile_of(&self, place: Location<'a>) -> Option<&'a Profile> {
        match place {
            Location::Local => self.local,
            Location::Queue { profile, .. } => Some(profile),
        }
    }

    /// The `selection.priority` that a target's profile states. A scheduler's says nothing of the
    /// machine that it also describes.
    fn stated_priority(&self, place: Location<'a>) -> Option<i32> {
        let profile = self.profile_of(place)?;
        if matches!(place, Location::Local) && profile.catalog.is_some() {
            return None;
        }
        profile.file.selection.priority
    }

    /// Asks each profile that is still in question once, and excludes those that do not answer.
    pub fn check_health(&mut self, mut check: impl FnMut(&Profile, &Catalog) -> Option<String>) {
        let mut checked: HashMap<&str, Option<String>> = HashMap::new();
        for target in &mut self.all {
            if let Location::Queue {
                profile, catalog, ..
            } = target.place
                && target.excluded.is_none()
            {
                let trouble = checked
                    .entry(&profile.name)
                    .or_insert_with(|| check(profile, catalog));
                target.excluded.clone_from(trouble);
            }
        }
    }

    /// Fails if the flags leave no target at all.
    pub fn require_any(&self) -> Result<()> {
        let reasons: Vec<String> = self
            .all
            .iter()
            .filter_map(|target| {
                Some(format!(
                    "{}: {}",
                    target.place.label(),
                    target.excluded.as_ref()?
                ))
            })
            .collect();
        ensure!(
            reasons.len() < self.all.len(),
            "no target is left ({}); 'btrun init' sets up a scheduler",
            reasons.join("; ")
        );
        Ok(())
    }

    /// Whether the local spool is in question.
    pub fn includes_local(&self) -> bool {
        self.all
            .iter()
            .any(|target| matches!(target.place, Location::Local) && target.excluded.is_none())
    }

    /// Whether jobs go to a scheduler only when this host is full.
    pub fn overflows(&self) -> bool {
        self.mode == Some(SelectionMode::Overflow) && self.includes_local() && self.has_queue()
    }

    /// The choice or why there is none, and a line about each target. `local` is the size of the
    /// largest local worker in cores, or why the job cannot run here.
    pub fn choose(
        &self,
        needs: &JobNeeds,
        local: Result<u32, String>,
    ) -> (Result<Choice, String>, Vec<String>) {
        let judged: Vec<Result<Choice, String>> = self
            .all
            .iter()
            .map(|target| self.judge(target, needs, &local))
            .collect();
        let local_cores = local.unwrap_or(0);
        let best = judged
            .iter()
            .enumerate()
            .filter_map(|(index, choice)| Some((index, choice.as_ref().ok()?)))
            .min_by_key(|(index, choice)| self.rank(self.all[*index].place, choice, local_cores));

        let mut lines = Vec::new();
        let mut reasons = Vec::new();
        for (index, (target, choice)) in self.all.iter().zip(&judged).enumerate() {
            let label = target.place.label();
            let verdict = match choice {
                Err(reason) => format!("rejected: {reason}"),
                Ok(_) if best.is_some_and(|(chosen, _)| chosen == index) => "selected".into(),
                Ok(Choice::Queue(fit)) if fit.is_inflated() => {
                    format!("possible, with {} cores for the memory", fit.request.cores)
                }
                Ok(_) => "possible, but ranked lower".into(),
            };
            lines.push(format!("{label}: {verdict}"));
            if let (None, Err(reason)) = (&target.excluded, choice) {
                reasons.push(format!("{label}: {reason}"));
            }
        }
        let choice = match (best, &reasons[..]) {
            (Some((_, Choice::Queue(fit))), _) if let Some(fault) = &fit.catalog_fault => {
                Err(fault.clone())
            }
            (Some((_, choice)), _) => Ok(choice.clone()),
            (None, [only]) if !self.has_queue() => Err(only.trim_start_matches("local: ").into()),
            (None, _) => Err(format!("it fits nowhere ({})", reasons.join("; "))),
        };
        (choice, lines)
    }

    /// How one target would take the job, or why it cannot.
    fn judge(
        &self,
        target: &Target,
        needs: &JobNeeds,
        local: &Result<u32, String>,
    ) -> Result<Choice, String> {
        if let Some(reason) = &target.excluded {
            return Err(reason.clone());
        }
        if let Some(flag) = needs.gpu_flag
            && needs.gpus.devices() == 0
        {
            return Err(format!(
                "{flag} needs a job that asks for a GPU, by --gpus or a task's --task-gpus"
            ));
        }
        if let Location::Queue {
            profile,
            catalog,
            name,
            queue,
        } = target.place
        {
            let fit = fit(needs, &profile.name, catalog, name, queue)?;
            return Ok(Choice::Queue(fit.into()));
        }
        if needs.account.is_some() || needs.qos.is_some() || !needs.options.is_empty() {
            return Err("--account, --qos and --scheduler-option need a scheduler".into());
        }
        if let Some(flag) = needs.gpu_flag {
            return Err(format!(
                "{flag} needs a scheduler, since btrun does not know this of the local GPUs"
            ));
        }
        if needs.gpu_type.is_some() && needs.gpus.devices() > 0 && self.has_queue() {
            return Err("the type of its GPUs is not known".into());
        }
        local.clone().map(|_| Choice::Local)
    }

    /// Whether a queue of a catalog is in question.
    pub fn has_queue(&self) -> bool {
        self.all.iter().any(|target| {
            matches!(target.place, Location::Queue { .. }) && target.excluded.is_none()
        })
    }

    /// A target's place in the order of preference, lowest first. Within one kind of place, a
    /// queue that takes the job as it is comes first.
    fn rank(&self, place: Location<'a>, choice: &Choice, local_cores: u32) -> impl Ord + use<> {
        use SelectionMode::{BestFit, FirstRunnableByPriority, LocalFirst, RemoteFirst};
        let (distance, size, is_default, priority) = match place {
            Location::Local => (0, (local_cores, 0), false, i64::MAX),
            Location::Queue {
                profile,
                catalog,
                name,
                queue,
            } => {
                let sign = if catalog.defaults.priority_policy == PriorityPolicy::LowerPriorityFirst
                {
                    1
                } else {
                    -1
                };
                let is_default = catalog
                    .defaults
                    .queue
                    .as_ref()
                    .is_some_and(|default| queue.answers_to(name, default));
                let size = (
                    node_cores(&queue.resources).unwrap_or(u32::MAX),
                    queue.resources.max_memory_mb_per_node,
                );
                (
                    1 + u8::from(profile.file.ssh.is_some()),
                    size,
                    is_default,
                    sign * i64::from(queue.priority),
                )
            }
        };
        let stated = self.stated_priority(place);
        let usual = USUAL_PRIORITIES[usize::from(distance)];
        let kind = match self.mode {
            None => stated.unwrap_or(usual),
            Some(LocalFirst | SelectionMode::Overflow) => distance.into(),
            Some(RemoteFirst) => (2 - distance).into(),
            Some(BestFit | FirstRunnableByPriority) => 0,
        };
        // A mode has its own view of distance, so here all schedulers are alike.
        let of_profile = stated.unwrap_or(USUAL_PRIORITIES[usize::from(distance.min(1))]);
        let is_inflated = matches!(choice, Choice::Queue(fit) if fit.is_inflated());
        let size = if self.mode == Some(BestFit) {
            size
        } else {
            (0, 0)
        };
        (
            kind,
            is_inflated,
            size,
            of_profile,
            !is_default || self.mode == Some(FirstRunnableByPriority),
            priority,
        )
    }
}

impl Location<'_> {
    fn label(&self) -> String {
        match self {
            Self::Local => "local".into(),
            Self::Queue {
                profile,
                catalog,
                name,
                ..
            } => {
                format!("{}/{name} ({})", profile.name, catalog.scheduler.family())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Gpus;

    fn choose_locally(gpus: Gpus, gpu_flag: Option<&'static str>) -> Result<(), String> {
        let local = Target {
            place: Location::Local,
            excluded: None,
        };
        let targets = Targets {
            all: vec![local],
            mode: None,
            local: None,
        };
        let needs = JobNeeds {
            gpus,
            gpu_memory_mb: Some(1024),
            gpu_flag,
            ..JobNeeds::default()
        };
        targets.choose(&needs, Ok(4)).0.map(drop)
    }

    #[test]
    fn a_gpu_flag_is_refused_locally_and_a_manifest_s_value_is_not() {
        let one: Gpus = "1".parse().unwrap();
        let refusal = |gpus| choose_locally(gpus, Some("--gpu-memory")).unwrap_err();
        assert!(refusal(one).starts_with("--gpu-memory needs a scheduler"));
        assert!(refusal(Gpus::default()).contains("a job that asks for a GPU"));
        assert_eq!(choose_locally(one, None), Ok(()));
    }
}
