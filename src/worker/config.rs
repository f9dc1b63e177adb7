//! A worker's size and options.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gpus::MigSlices;
use super::owner_rules::Unstated;
use crate::job::{Attributes, Capacity, Deadline};

pub const DEFAULT_POLL: Duration = Duration::from_secs(5);
pub const DEFAULT_LEASE: Duration = Duration::from_secs(600);

/// A worker's size and options.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerConfig {
    /// The host as it is, which the spool remembers.
    pub host: Capacity,
    /// This worker claims only while the whole host's use stays within these.
    pub limits: Capacity,
    pub poll: Duration,
    pub lease: Duration,
    /// Exit once nothing has run on this host, and nothing could start, for this long.
    pub idle_exit: Option<Duration>,
    pub pin: bool,
    pub enforce_memory: bool,
    /// The host's stated attributes, which beat what is detected.
    pub attributes: Attributes,
    #[serde(default)]
    pub mig_slices: MigSlices,
    #[serde(default)]
    pub deadline: Option<Deadline>,
    /// It runs in an allocation whose scheduler has not told its time.
    #[serde(default)]
    pub is_end_unknown: bool,
    /// Its allocation ends with it, so it requeues its jobs when it is stopped.
    #[serde(default)]
    pub takes_jobs_along: bool,
    /// On a shared spool, these limits are those of its owner.
    #[serde(default)]
    pub unstated: Unstated,
}

impl WorkerConfig {
    /// A worker that runs only the jobs which reserve nothing, such as a workflow's controller.
    pub fn without_cores(self) -> Self {
        let limits = Capacity {
            cores: 0,
            memory_mb: 0,
            gpu_ids: Default::default(),
            named: Default::default(),
        };
        Self {
            limits,
            unstated: Unstated::default(),
            ..self
        }
    }
}
