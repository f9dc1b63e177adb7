//! Schedulers: submit, query and cancel, here or over SSH.
//!
//! A job is in the spool before its scheduler hears of it, and is never sent twice. Its own status
//! file says how it ended, because schedulers forget. A query that fails changes nothing.

mod bash;
mod calculation;
mod cluster;
mod collect;
mod conditions;
pub mod discover;
mod dispatch;
mod give_up;
mod hand_over;
mod header;
mod hold;
mod listing;
mod litter;
mod live;
mod max_fails;
mod outgoing;
mod poll;
mod refresh;
mod removal;
mod results;
mod room;
mod scheduler;
mod send;
pub mod shell;
mod socket_dir;
mod survey;
mod transfer;
mod usage;
mod wrapper;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bash::Script;
pub use conditions::{Parent, StartConditions, refusal};
pub use dispatch::{Delivery, Occasion};
pub use header::{SchedulerRequest, check_placeholders};
pub use live::LiveFile;
use outgoing::Outgoing;
pub use refresh::recover_transfers;
pub use room::RoomExplainer;
pub use scheduler::{Grant, GrantedTime, submit_programs, title};
use shell::Shell;
pub use wrapper::{live_logs, standalone_script, status_file};

use crate::job::{Cluster, Digest, JobId, Route, Schedd, Scheduler, Ssh, TextPath};
use crate::os::Actor;

const DEFAULT_REMOTE_DIR: &str = ".btrun/jobs";

/// Talks to schedulers, over one connection for each host.
#[derive(Default)]
pub struct SchedulerClient {
    /// The jobs whose scheduler has failed the last poll.
    unheard: HashSet<JobId>,
    shells: HashMap<(Option<Ssh>, Option<Schedd>), Shell>,
    census: room::Census,
    /// The clusters that this host belongs to, as far as they have been asked.
    own_clusters: HashMap<Scheduler, Cluster>,
    /// The warnings that the user has had.
    pub told: std::collections::HashSet<String>,
}

/// The part of a route that says which scheduler gets the commands.
#[derive(PartialEq, Eq, Hash)]
struct Endpoint {
    scheduler: Scheduler,
    ssh: Option<Ssh>,
    schedd: Option<Schedd>,
    /// The name of the submitting host's own cluster.
    cluster: Option<String>,
}

impl Endpoint {
    fn of(route: &Route) -> Self {
        Self {
            scheduler: route.scheduler,
            ssh: route.ssh.clone(),
            schedd: route.schedd.clone(),
            cluster: route.cluster.as_ref().and_then(|own| own.name.clone()),
        }
    }

    /// Stands for it in the spool.
    fn digest(&self) -> Digest {
        let text = serde_json::to_vec(&(self.scheduler, &self.ssh, &self.schedd, &self.cluster));
        Digest::of(&text.unwrap_or_default())
    }
}

impl SchedulerClient {
    /// The shell on this host, or on the one that `ssh` leads to.
    pub fn shell(&mut self, ssh: Option<&Ssh>) -> &Shell {
        self.shells
            .entry((ssh.cloned(), None))
            .or_insert_with(|| Shell::new(ssh))
    }

    fn shell_to(&mut self, endpoint: &Endpoint) -> &Shell {
        let ssh = endpoint.ssh.as_ref();
        let aim = endpoint.scheduler.properties().aim_at_schedd;
        let (Some(aim), Some(schedd)) = (aim, &endpoint.schedd) else {
            return self.shell(ssh);
        };
        self.shells
            .entry((ssh.cloned(), Some(schedd.clone())))
            .or_insert_with(|| Shell::new(ssh).with_prelude(aim(schedd)))
    }

    /// The cluster that a job for this host's own scheduler is meant for. `None` if the job's route
    /// leads elsewhere, and so says it all.
    pub fn own_cluster(
        &mut self,
        scheduler: Scheduler,
        ssh: Option<&Ssh>,
        schedd: Option<&Schedd>,
        me: &Actor,
    ) -> Option<Cluster> {
        if ssh.is_some() || schedd.is_some() {
            return None;
        }
        let known = self.own_clusters.entry(scheduler);
        let asked =
            known.or_insert_with(|| cluster::current(&Shell::new(None), None, scheduler, me));
        Some(asked.clone())
    }

    /// Fails unless the scheduler answers a query.
    pub fn check_health(&mut self, scheduler: Scheduler, ssh: Option<&Ssh>) -> Result<()> {
        check_health(scheduler, self.shell(ssh))
    }

    /// Makes the folder for jobs on a host that shares no file system, and returns its full path.
    pub fn remote_root(&mut self, ssh: &Ssh) -> Result<TextPath> {
        let stated = ssh.remote_dir.as_deref().unwrap_or(DEFAULT_REMOTE_DIR);
        let script = Script::default()
            .arguments(&[stated.strip_prefix("~/").unwrap_or(stated)])
            .body(r#"cd && mkdir -p -- "$1" && cd -- "$1" && printf %s "$PWD""#);
        let answer = self.shell(Some(ssh)).ask(script)?;
        let path = answer
            .success()
            .with_context(|| format!("cannot make {stated} on {}", ssh.host))?;
        Ok(PathBuf::from(path).into())
    }
}

fn check_health(scheduler: Scheduler, shell: &Shell) -> Result<()> {
    let dialect = scheduler::dialect(scheduler);
    dialect.parse_query(&shell.ask(dialect.query(&[]))?)?;
    Ok(())
}
