//! The target flags, and which targets they rule out.

use anyhow::{Result, bail, ensure};

use super::Backend;
use super::catalog::{Catalog, Queue};
use super::load::{Config, Profile};
use super::profile::{Preferences, SelectionMode};
use crate::os::Host;

/// The target flags.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub backend: Backend,
    pub profiles: Vec<String>,
    pub queue: Option<String>,
    pub auto_target: Option<bool>,
    pub no_local: bool,
    pub mode: Option<SelectionMode>,
}

impl Filter {
    /// Whether a flag asks for overflow. The other flags then only say where the rest goes.
    fn overflows(&self) -> bool {
        self.mode == Some(SelectionMode::Overflow)
    }

    /// Whether a flag names a kind of target, a profile or a queue.
    pub(super) fn is_narrowed(&self) -> bool {
        self.backend != Backend::Auto || !self.profiles.is_empty() || self.queue.is_some()
    }

    fn names(&self, profile: &Profile) -> bool {
        self.profiles.iter().any(|asked| profile.answers_to(asked))
    }

    /// Fails if a job might be meant for a profile that cannot be used. It must not land elsewhere.
    pub(super) fn check_faults(&self, config: &Config) -> Result<()> {
        for profile in &config.profiles {
            let is_in_question = if self.profiles.is_empty() {
                let is_near = profile.file.ssh.is_none() || self.auto_target == Some(true);
                let is_only_one = config.profiles.iter().all(|it| it.catalog.is_none());
                self.backend != Backend::Local && (is_near || self.is_narrowed() && is_only_one)
            } else {
                self.names(profile)
            };
            if let (Some(fault), true) = (&profile.fault, is_in_question) {
                bail!("{fault}; mend that, or name another target with -P or -L");
            }
        }
        Ok(())
    }

    /// Fails if it names a profile or a queue that does not exist.
    pub(super) fn check_names(&self, config: &Config) -> Result<()> {
        let names: Vec<&str> = config
            .profiles
            .iter()
            .map(|profile| &*profile.name)
            .collect();
        for asked in &self.profiles {
            ensure!(
                config.profiles.iter().any(|it| it.answers_to(asked)),
                "there is no profile {asked} (there are: {}); \
                 'btrun init --profile {asked}' makes it",
                names.join(", ")
            );
        }
        let queues: Vec<(&String, &Queue)> = config
            .profiles
            .iter()
            .flat_map(|profile| &profile.catalog)
            .flat_map(|catalog| &catalog.queues)
            .collect();
        if let Some(asked) = &self.queue
            && !queues.is_empty()
            && !queues
                .iter()
                .any(|(name, queue)| queue.answers_to(name, asked))
        {
            let known: Vec<&str> = queues.iter().map(|(name, _)| name.as_str()).collect();
            bail!(
                "there is no queue {asked} (there are: {})",
                known.join(", ")
            );
        }
        Ok(())
    }

    /// Why no job may go to any queue of this profile.
    pub(super) fn objection_to_profile(
        &self,
        profile: &Profile,
        catalog: &Catalog,
    ) -> Option<&'static str> {
        if !self.backend.admits(catalog.scheduler) {
            Some("another back end was asked for")
        } else if !self.profiles.is_empty() && !self.names(profile) {
            Some("another profile was asked for")
        } else {
            None
        }
    }

    /// Why no job may go to this queue of a profile that is in question.
    pub(super) fn objection_to_queue(
        &self,
        profile: &Profile,
        name: &str,
        queue: &Queue,
        preferences: &Preferences,
    ) -> Option<&'static str> {
        let goes_far = self.auto_target.unwrap_or(
            preferences.auto_target || profile.file.defaults.auto_target || self.overflows(),
        );
        if self
            .queue
            .as_ref()
            .is_some_and(|asked| !queue.answers_to(name, asked))
        {
            Some("another queue was asked for")
        } else if !queue.enabled {
            Some("it is disabled")
        } else if profile.file.ssh.is_some() && !self.is_narrowed() && !goes_far {
            Some("it is remote: name it with -P, or allow it with --auto-target")
        } else {
            None
        }
    }

    /// Why no job may go to the local spool. With `prefers_scheduler` it needs a profile's consent.
    pub(super) fn objection_to_local(
        &self,
        config: &Config,
        host: &Host,
        prefers_scheduler: bool,
    ) -> Option<&'static str> {
        let is_asked = self.backend == Backend::Local;
        let names_local_profile = config.profiles.iter().any(|profile| {
            self.names(profile)
                && profile.file.ssh.is_none()
                && (profile.catalog.is_none() || profile.file.local.is_some())
        });
        let local = config.local_for(host);
        let is_off = local.is_some_and(|(_, local)| !local.enabled);
        if self.no_local {
            Some("--no-local was given")
        } else if self.overflows() && !is_off {
            None
        } else if !is_asked && self.backend != Backend::Auto {
            Some("another back end was asked for")
        } else if self.queue.is_some() {
            Some("a scheduler's queue was asked for")
        } else if is_asked {
            None
        } else if !self.profiles.is_empty() && !names_local_profile {
            Some("another profile was asked for")
        } else if is_off {
            Some("local execution is off on this host; -L overrides that")
        } else if prefers_scheduler && local.is_none() {
            // A job that no queue takes must not land on a login node by accident.
            Some("a scheduler is configured; -L runs here")
        } else {
            None
        }
    }
}
