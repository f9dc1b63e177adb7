//! When and where a job may start. A job waits in the spool for a parent that its scheduler cannot
//! wait for. Whatever else a scheduler has no equal for is refused.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;

use super::SchedulerRequest;
use super::header::quote_on_one_line;
use super::scheduler::{Script, dialect, title};
use crate::job::{JobId, Scheduler, is_plain_word};

/// What has to hold before a scheduler starts a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StartConditions {
    pub hold: bool,
    pub begin: Option<Timestamp>,
    pub priority: i32,
    pub host: Option<String>,
    pub named: Vec<(String, u32)>,
    /// The unfinished jobs to wait for.
    pub after: Vec<Parent>,
    /// How many of an array may run at once, if that is fewer than all.
    pub array_limit: Option<u32>,
}

/// An unfinished job at a scheduler, which another waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parent {
    pub id: JobId,
    pub needs_success: bool,
    pub profile: String,
    pub scheduler: Scheduler,
    pub submission: String,
    pub native_id: String,
    pub is_in_array: bool,
    /// It can exit with 0, and still fail by its output.
    pub is_judged: bool,
    /// Where its wrapper writes how it has ended.
    pub status_file: PathBuf,
}

/// The message for a flag that a scheduler cannot honour.
pub fn refusal(flag: &str, scheduler: Scheduler, why: impl Display) -> String {
    format!("{flag} cannot be used with {}: {why}", title(scheduler))
}

impl StartConditions {
    /// The start time in seconds since the epoch, rounded up.
    pub(super) fn begin_second(&self) -> Option<i64> {
        let begin = self.begin?;
        Some(begin.as_second() + i64::from(begin.subsec_nanosecond() > 0))
    }

    /// The parents that have to succeed.
    pub(super) fn needed(&self) -> impl Iterator<Item = &Parent> {
        self.after.iter().filter(|parent| parent.needs_success)
    }

    /// The bash by which a node sees for itself that they have, or nothing if there are none.
    pub(super) fn parents_check(&self) -> String {
        let line = |parent: &Parent| quote_on_one_line(&parent.status_file) + "\n";
        let files: String = self.needed().map(line).collect();
        if files.is_empty() {
            return files;
        }
        format!("btrun_parents=(\n{files})\n{}", include_str!("parents.sh"))
    }
}

impl SchedulerRequest {
    /// The directives for its start conditions. A start time may go to the submit command instead.
    pub(super) fn condition_directives(&self) -> Result<Vec<String>> {
        let dialect = dialect(self.scheduler);
        let conditions = &self.conditions;
        let refuse = |flag: &str, why| anyhow!(refusal(flag, self.scheduler, why));
        let mut directives = Vec::new();
        if conditions.hold {
            directives.push(dialect.properties().hold_directive.into());
        }
        if conditions.priority != 0 {
            let flag = format!("--priority {}", conditions.priority);
            let directive = dialect.priority_directive(conditions.priority);
            directives.push(directive.map_err(|why| refuse(&flag, why))?);
        }
        self.check_host()?;
        directives.extend(dialect.placement_directive(self)?);
        if !conditions.named.is_empty() {
            let directive = dialect.resource_directive(&conditions.named);
            directives.push(directive.map_err(|why| refuse("--resource", why))?);
        }
        if !conditions.after.is_empty() {
            directives.extend(dialect.dependency_directives(&conditions.after));
        }
        Ok(directives)
    }

    fn check_host(&self) -> Result<()> {
        let Some(host) = &self.conditions.host else {
            return Ok(());
        };
        let refuse = |why| refusal("--host", self.scheduler, why);
        ensure!(
            is_plain_word(host, "._-"),
            refuse("a node's name has letters, digits and . _ -")
        );
        ensure!(self.nodes == 1, refuse("the job spans nodes"));
        Ok(())
    }

    /// Whether its scheduler, which has `parent`, can wait for that by itself.
    pub fn can_wait_for(&self, parent: &Parent) -> bool {
        let objection = dialect(self.scheduler).objection_to_parent(parent);
        parent.profile == self.profile
            && parent.scheduler == self.scheduler
            && objection.is_none()
            && !self.is_forwarded()
            && !(parent.needs_success && parent.is_judged)
    }

    /// Whether its directives send it to another cluster, where a parent's id means another job.
    fn is_forwarded(&self) -> bool {
        let properties = self.scheduler.properties();
        let Some(forwarding) = &properties.forwarding else {
            return false;
        };
        let own = self
            .options
            .iter()
            .map(|option| format!("{}{option}", properties.prefix));
        let lines: Vec<String> = own.chain(self.header_lines.iter().cloned()).collect();
        let script = Script::new(lines.join("\n"), "", properties);
        !script.values(forwarding.options).is_empty()
    }

    /// Settles how large its native arrays may be, for `size` jobs in all.
    pub fn fit_arrays(&mut self, size: usize) -> Result<(), String> {
        let properties = self.scheduler.properties();
        let goes_singly = self.conditions.hold && !properties.holds_array_elements;
        if goes_singly {
            self.max_array_size = 1;
        }
        if self.conditions.array_limit.is_none() {
            return Ok(());
        }
        let why = if !properties.limits_arrays {
            "it has no such limit for queued jobs".into()
        } else if goes_singly {
            "with --hold the jobs go one by one".into()
        } else if size > self.max_array_size {
            format!(
                "the limit holds within one native array, and max_array_size is {}",
                self.max_array_size
            )
        } else {
            return Ok(());
        };
        Err(refusal("--array with %LIMIT", self.scheduler, why))
    }
}
