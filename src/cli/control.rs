//! The flags that `btrun-submit` and `btrun task` share for when and how long a job runs.

use std::time::Duration;

use crate::job::Spec;
use crate::job::units::parse_duration;
use crate::target::Demand;

const MAX_PRIORITY: i64 = 1_000_000;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Control {
    /// End the job after this long, by TERM and 10 seconds later KILL
    #[arg(long, value_name = "DURATION", value_parser = parse_time_limit)]
    time: Option<Duration>,
    /// Higher starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-MAX_PRIORITY..=MAX_PRIORITY))]
    priority: Option<i32>,
}

fn parse_time_limit(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|limit| limit.as_millis() > 0)
        .ok_or("a time limit cannot be 0; leave it out for none".into())
}

impl Control {
    /// These settings, with `weaker` filling in what they leave open.
    pub fn or(self, weaker: Self) -> Self {
        Self { time: self.time.or(weaker.time), priority: self.priority.or(weaker.priority) }
    }

    pub fn demand(&self, demand: Demand) -> Demand {
        Demand { walltime: self.time, priority: self.priority.unwrap_or(0), ..demand }
    }

    pub fn apply(&self, spec: Spec) -> Spec {
        Spec {
            time_limit_ms: self.time.map(|limit| limit.as_millis() as u64),
            priority: self.priority.unwrap_or(0),
            ..spec
        }
    }
}
