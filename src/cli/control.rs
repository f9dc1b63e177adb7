//! The flags that `btrun-submit` and `btrun task` share for when and how long a job runs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::place::SpoolArg;
use super::queue::resolve;
use crate::job::units::parse_duration;
use crate::job::{Dependency, Spec};
use crate::spool::Entry;
use crate::target::Demand;

const MAX_PRIORITY: i64 = 1_000_000;
const MAX_RETRIES: i64 = 1000;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Control {
    /// End the job after this long, by TERM and 10 seconds later KILL
    #[arg(long, value_name = "DURATION", value_parser = parse_time_limit)]
    time: Option<Duration>,
    /// Higher starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-MAX_PRIORITY..=MAX_PRIORITY))]
    priority: Option<i32>,
    /// Start only after these jobs are done; fail if one of them is not
    #[arg(long, value_name = "JOB,...", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    after: Vec<String>,
    /// Start only after these jobs have ended, in any way
    #[arg(long, value_name = "JOB,...", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    after_any: Vec<String>,
    /// Start only after 'btrun-q release'
    #[arg(long)]
    pub hold: bool,
    /// Run again after a failure, up to this many times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=MAX_RETRIES))]
    retries: Option<u32>,
    #[arg(skip)]
    dependencies: Vec<Dependency>,
}

fn parse_time_limit(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|limit| limit.as_millis() > 0)
        .ok_or("a time limit cannot be 0; leave it out for none".into())
}

impl Control {
    /// These settings, with `weaker` filling in what they leave open.
    pub fn or(self, weaker: Self) -> Self {
        Self {
            time: self.time.or(weaker.time),
            priority: self.priority.or(weaker.priority),
            after: [weaker.after, self.after].concat(),
            after_any: [weaker.after_any, self.after_any].concat(),
            hold: self.hold || weaker.hold,
            retries: self.retries.or(weaker.retries),
            dependencies: Vec::new(),
        }
    }

    /// Finds the jobs that `--after` and `--after-any` name.
    pub fn resolve(&mut self, place: &SpoolArg) -> Result<()> {
        for (names, needs_success) in [(&self.after, true), (&self.after_any, false)] {
            let Some(first) = names.first() else { continue };
            let spool = place.open_existing()?.with_context(|| format!("there is no job {first}"))?;
            for parent in resolve(&spool, names)? {
                // Workers do not ask schedulers, so its end could go unnoticed for ever.
                ensure!(
                    !matches!(parent, Entry::Sent(_)),
                    "job {} is with a scheduler: use 'btrun-q wait' for it",
                    parent.id()
                );
                self.dependencies.push(Dependency { id: parent.id(), needs_success });
            }
        }
        Ok(())
    }

    pub fn demand(&self, demand: Demand) -> Demand {
        let local_flags = [
            (self.priority.unwrap_or(0) != 0, "--priority"),
            (!self.dependencies.is_empty(), "--after"),
            (self.hold, "--hold"),
            (self.retries.unwrap_or(0) > 0, "--retries"),
        ];
        let local_only = local_flags.iter().find(|(is_given, _)| *is_given).map(|(_, flag)| *flag);
        Demand { walltime: self.time, local_only, ..demand }
    }

    pub fn apply(&self, spec: Spec) -> Spec {
        Spec {
            time_limit_ms: self.time.map(|limit| limit.as_millis() as u64),
            priority: self.priority.unwrap_or(0),
            after: self.dependencies.clone(),
            hold: self.hold,
            retries: self.retries.unwrap_or(0),
            ..spec
        }
    }
}
