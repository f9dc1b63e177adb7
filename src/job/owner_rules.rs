//! The rules that the owner of a shared spool sets for all its members.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::script::to_words;
use super::units::{brief_duration, counted};
use super::{Constraints, PilotSize, Resources, Spec};

/// The program of a workflow's controller.
const CONTROLLER_PROGRAM: &str = "/proc/self/exe";

/// What binds every member's jobs on the spool's own hosts. The default binds nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnerRules {
    /// The cores that one member's jobs may use at once, on all hosts together.
    pub max_cores_per_user: Option<u32>,
    pub default_time_ms: Option<u64>,
    pub max_time_ms: Option<u64>,
    /// Every job is pinned to its cores, and held to its memory.
    pub enforce: bool,
}

impl OwnerRules {
    /// The time limit of a job that states none.
    pub fn usual_time_ms(&self) -> Option<u64> {
        self.default_time_ms.or(self.max_time_ms)
    }

    /// That limit for a job in pilots of this size, if it runs in any. A shorter pilot ends the job
    /// sooner, and with such a limit none would ever start it.
    pub fn usual_time_in(&self, pilot: Option<&PilotSize>) -> Option<u64> {
        let fits = |usual: &u64| pilot.is_none_or(|size| size.usable_ms >= *usual);
        self.usual_time_ms().filter(fits)
    }

    /// The time limit that the job is to be given, if it lacks one. A workflow's controller only
    /// waits for other jobs, and a further node ends with its parallel job, so they get none.
    pub fn time_to_give(&self, spec: &Spec, script: &[u8]) -> Option<u64> {
        let usual = self.usual_time_in(spec.pilots.as_ref().map(|pilots| &pilots.size))?;
        let is_controller = spec.needs.cores == 0
            && to_words(script).is_some_and(|words| words[0] == CONTROLLER_PROGRAM);
        let is_exempt =
            is_controller || spec.route.is_some() || spec.universe_config().node_job.is_some();
        (spec.time_limit_ms.is_none() && !is_exempt).then_some(usual)
    }

    /// Why the job can never start under these rules. A scheduler's job is under its site's.
    pub fn why_forbidden(&self, spec: &Spec) -> Option<String> {
        if spec.route.is_some() {
            return None;
        }
        let needs = spec.needs;
        match self.breach(&needs, spec.nodes_to_gather(), spec.time_limit_ms)? {
            Breach::Cores { wanted, most } => Some(format!(
                "it needs {}, and the spool's owner allows each user {most}",
                counted(wanted, "core")
            )),
            Breach::Time { wanted, most } => Some(format!(
                "its time limit is {}, and the spool's owner allows {}",
                brief_duration(Duration::from_millis(wanted)),
                brief_duration(Duration::from_millis(most))
            )),
        }
    }

    /// Whether a job of this size and with these constraints may ever start.
    pub fn allow(&self, needs: &Resources, constraints: &Constraints) -> bool {
        self.breach(needs, constraints.nodes, constraints.time_limit_ms)
            .is_none()
    }

    /// How many more cores a member may take who has `in_use`.
    pub fn cores_left(&self, in_use: u64) -> u64 {
        self.max_cores_per_user
            .map_or(u64::MAX, |most| u64::from(most).saturating_sub(in_use))
    }

    fn breach(&self, needs: &Resources, nodes: Option<u32>, time: Option<u64>) -> Option<Breach> {
        let wanted = u64::from(needs.cores) * u64::from(nodes.unwrap_or(1));
        if let Some(most) = self.max_cores_per_user
            && wanted > most.into()
        {
            return Some(Breach::Cores { wanted, most });
        }
        let (wanted, most) = time.zip(self.max_time_ms)?;
        (wanted > most).then_some(Breach::Time { wanted, most })
    }
}

/// The first rule that a job breaks.
enum Breach {
    Cores { wanted: u64, most: u32 },
    Time { wanted: u64, most: u64 },
}
