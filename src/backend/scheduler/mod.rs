//! What differs between schedulers: their headers, their commands, and how to read the answers.
//!
//! Each scheduler is named only in its own module. A new one needs that module, a variant of
//! [`Scheduler`] and a line in [`dialect`]. Nothing here has a default, so the compiler asks for
//! all of it.

mod condor;
mod grant;
mod listed;
mod pbs;
mod script;
mod sge;
mod slurm;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
pub use grant::{Grant, GrantedTime};
pub use listed::{Extent, Listed, Phase};
pub use script::Script;

use super::discover::Site;
use super::header::quote_on_one_line;
use super::shell::{Answer, Shell};
use super::{Parent, SchedulerRequest};
use crate::job::script::quote;
use crate::job::{Schedd, Scheduler};

/// The registry of schedulers.
pub fn dialect(scheduler: Scheduler) -> &'static dyn Dialect {
    match scheduler {
        Scheduler::Slurm => &slurm::Slurm,
        Scheduler::Sge => &sge::Sge,
        Scheduler::Pbs => &pbs::Pbs::Open,
        Scheduler::Torque => &pbs::Pbs::Torque,
        Scheduler::Condor => &condor::Condor,
    }
}

/// All that btrun has to know of one scheduler. Only the last three methods run commands.
pub trait Dialect {
    fn properties(&self) -> &'static Properties;

    /// The header that `btrun init` writes, and that a queue without one gets. `style` is one of
    /// [`Properties::header_styles`].
    fn usual_header(&self, style: Option<&str>) -> Vec<String>;
    /// The header for a request that comes from no catalog.
    fn grid_header(&self, request: &SchedulerRequest) -> Vec<String>;
    /// The directives for what the header leaves out. `lacks` says whether the header has no
    /// placeholder of a name.
    fn directives(
        &self,
        request: &SchedulerRequest,
        lacks: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>>;
    /// The directive for a priority other than 0, or why there is none.
    fn priority_directive(&self, priority: i32) -> Result<String, &'static str>;
    /// The directive for the node that the request names, if it needs one.
    fn placement_directive(&self, request: &SchedulerRequest) -> Result<Option<String>>;
    /// The directive for one or more named resources, or why there is none.
    fn resource_directive(&self, named: &[(String, u32)]) -> Result<String, &'static str>;
    /// Why a job cannot wait for this one of the same profile.
    fn objection_to_parent(&self, parent: &Parent) -> Option<String>;
    /// The directives to wait for one or more parents, to which it has no objection.
    fn dependency_directives(&self, parents: &[Parent]) -> Vec<String>;
    /// The directive for an array, of which `limit` jobs run at once, if it needs one.
    fn array_directive(&self, size: usize, limit: Option<u32>) -> Option<String>;
    /// What follows the header: it runs each job's wrapper with `tag` as the argument.
    fn start_wrappers(&self, elements: &[Element], tag: &str) -> String;

    /// The command that submits `script`, which it gets on its standard input.
    fn submit(
        &self,
        request: &SchedulerRequest,
        script: &Script,
        tag: &str,
        environment: Environment,
    ) -> String;
    /// What a line of that command's output says of the submission.
    fn receipt_in(&self, line: &str) -> Option<Receipt>;
    /// What kind of refusal this is, if it is a known one. `said` is in lower case.
    fn refusal_kind(&self, said: &str) -> Option<RefusalKind>;
    /// The command that gives a submitted array's elements their own names, if it needs one.
    fn name_elements(&self, submission: &str, elements: &[Element]) -> Option<String>;
    /// The id by which its commands know a job, or the element `index` of an array, from 0.
    fn native_id(&self, submission: &str, index: Option<usize>) -> String;
    /// The command that lists at least these submissions; if there are none, all of this user's,
    /// with their tags.
    fn query(&self, submissions: &[&str]) -> String;
    /// The jobs in that command's answer. One that cannot be read is an error, not an empty queue.
    fn parse_query(&self, answer: &Answer) -> Result<Vec<Listed>>;

    /// Whether the answer to [`Properties::detect`] comes from this scheduler.
    fn is_detected(&self, answer: &Answer) -> bool;
    /// Asks the site for its queues.
    fn discover(&self, shell: &Shell) -> Result<Site>;
    /// Completes a request that comes from no catalog with what only the site can tell.
    fn adapt_to_site(&self, request: &mut SchedulerRequest, shell: &Shell) -> Result<()>;
    /// Puts a request's header into the site's own terms, just before it is submitted.
    fn adapt_header(
        &self,
        header: String,
        request: &SchedulerRequest,
        shell: &Shell,
    ) -> Result<String>;
}

/// The plain facts about a scheduler.
pub struct Properties {
    /// Its word in catalogs and flags.
    pub name: &'static str,
    /// The word for it and its close relatives, in listings and for `--backend`.
    pub family: &'static str,
    /// Its name in messages.
    pub title: &'static str,

    /// What starts a directive line.
    pub prefix: &'static str,
    /// Whether its header starts a script. Otherwise it is a submit description.
    pub header_is_script: bool,
    /// The ways in which its usual header can ask for cores, the default first, if it has several.
    pub header_styles: &'static [&'static str],
    /// Whether it obeys a directive that comes after a command.
    pub reads_late_directives: bool,
    pub longest_job_name: usize,
    /// The directive that submits a job held.
    pub hold_directive: &'static str,

    /// The program that submits, whose absence shows that `PATH` is not set up.
    pub submit_program: &'static str,
    /// A command that tells whether it is installed, without a daemon and without side effects.
    pub detect: &'static str,
    /// A cheap command that succeeds if its daemon answers.
    pub ping: &'static str,
    /// A command that prints one line, which tells the answering cluster from any other.
    pub identify: &'static str,
    /// Bash that drops the user's settings which would change what its commands do.
    pub reset: &'static str,
    /// How it passes jobs on to other clusters, if it can.
    pub forwarding: Option<Forwarding>,
    /// Makes the command that prints a submission's script, if others may replace its tag.
    pub show_script: Option<fn(&str) -> String>,
    /// The command that removes the jobs whose native ids follow.
    pub cancel: &'static str,
    /// The command that holds the job whose native id follows.
    pub hold: &'static str,
    /// The command that releases the job whose native id follows.
    pub release: &'static str,
    /// Makes the bash that sends its commands to a queue on another host, if it has such queues.
    pub aim_at_schedd: Option<fn(&Schedd) -> Vec<u8>>,
    /// What its submit command says while it waits for room in a full queue and tries again.
    pub retry_notice: Option<&'static str>,

    /// What it takes to run pilots there, if btrun can.
    pub pilots: Option<PilotSupport>,

    /// Whether it can limit how many jobs of an array run at once.
    pub limits_arrays: bool,
    /// Whether it can hold and release single jobs of an array.
    pub holds_array_elements: bool,
    /// Whether it lists a job that waits for another as held.
    pub holds_dependants: bool,
    /// Whether it is an error to hold a held job, or to release a free one.
    pub refuses_needless_hold: bool,
    /// Whether its TERM reaches the wrapper alone, which then has to pass it on.
    pub signals_only_wrapper: bool,
    /// Whether it sends KILL at the time limit, with no TERM before it.
    pub kills_at_limit: bool,
    /// The exit codes that it gives a meaning of its own, which the wrapper must not pass on.
    pub reserved_exit_codes: &'static [u8],
}

/// What a scheduler needs for pilots.
pub struct PilotSupport {
    /// A command that prints the host name of each node on a line.
    pub list_nodes: &'static str,
    /// What a pilot requests beyond any other job.
    pub directives: &'static [&'static str],
}

/// The means to address another cluster than a host's own.
pub struct Forwarding {
    /// The options of a directive that names one or more.
    pub options: &'static [&'static str],
    /// The variable that sends commands there.
    pub variable: &'static str,
    /// The name that stands for all clusters.
    pub all: &'static str,
}

/// One job of a submission.
pub struct Element {
    pub wrapper: PathBuf,
    /// A plain word to show for it, if the submission's name is not its own.
    pub name: Option<String>,
}

/// What a submit command says of a submission that was taken.
pub struct Receipt {
    pub submission: String,
    pub forwarded_to: Option<String>,
}

impl From<String> for Receipt {
    fn from(submission: String) -> Self {
        Self {
            submission,
            forwarded_to: None,
        }
    }
}

/// Whether, and how, jobs that were refused may be taken after all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    /// The site caps the queued jobs: fewer may be taken now, and the rest later.
    Cap,
    /// Fewer at once may be taken.
    ArraySize,
    /// The scheduler or its host cannot be reached.
    Unreachable,
    Other,
}

/// Whether a submission gets the submitter's environment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Environment {
    Inherited,
    Clean,
}

impl Scheduler {
    /// Every scheduler, in the order in which they are looked for.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn properties(self) -> &'static Properties {
        dialect(self).properties()
    }

    /// Its word in catalogs and flags.
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    /// The `backend` field of listings.
    pub fn family(self) -> &'static str {
        self.properties().family
    }

    /// The header that `btrun init` writes, and that a queue without one gets.
    pub fn usual_header(self, style: Option<&str>) -> Vec<String> {
        dialect(self).usual_header(style)
    }
}

/// A scheduler's name in messages.
pub fn title(scheduler: Scheduler) -> &'static str {
    scheduler.properties().title
}

/// The programs that submit to any of the schedulers.
pub fn submit_programs() -> Vec<&'static str> {
    let mut programs = Vec::new();
    for scheduler in Scheduler::all() {
        let program = scheduler.properties().submit_program;
        if !programs.contains(&program) {
            programs.push(program);
        }
    }
    programs
}

/// Bash that runs `setup`, and leaves the user no setting that changes what a scheduler's commands
/// do. Only `setup` may choose a cluster.
pub fn with_clean_settings(setup: &str) -> String {
    let mut lines = Vec::new();
    let all = || Scheduler::all().map(Scheduler::properties);
    for forwarding in all().filter_map(|properties| properties.forwarding.as_ref()) {
        lines.push(format!("unset {}", forwarding.variable));
    }
    lines.push(setup.into());
    lines.extend(all().map(|properties| properties.reset.into()));
    lines.dedup();
    lines.join("\n")
}

/// Whether the text holds one of the signs.
pub fn says_any(text: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| text.contains(sign))
}

/// The first kind of refusal of which `said` holds a sign.
fn kind_by_signs(said: &str, kinds: &[(RefusalKind, &[&str])]) -> Option<RefusalKind> {
    let found = kinds.iter().find(|(_, signs)| says_any(said, signs));
    found.map(|(kind, _)| *kind)
}

/// A bash word for text that came from a script, and so holds no NUL.
fn word(text: &str) -> String {
    String::from_utf8_lossy(&quote(text)).into_owned()
}

/// The usual header of a script, around a scheduler's own directives.
fn script_header(directives: &[&str]) -> Vec<String> {
    let commands = [
        "{{array_directive}}",
        "export CORES={{cores}}",
        "export BTRUN_QUEUE={{queue_name}}",
        "cd {{workdir_quoted}} || exit 97",
    ];
    let lines = [&["#!/bin/bash"], directives, &commands].concat();
    lines.into_iter().map(String::from).collect()
}

/// The end of a script that runs its job's wrapper. `place` is a shell expression for the job's
/// place in an array, from 0.
fn exec_wrapper(elements: &[Element], tag: &str, place: &str) -> String {
    let quoted: Vec<String> = elements
        .iter()
        .map(|element| quote_on_one_line(&element.wrapper))
        .collect();
    match &quoted[..] {
        [only] => format!("exec bash {only} {tag}\n"),
        _ => format!(
            "btrun_jobs=(\n{}\n)\nexec bash \"${{btrun_jobs[{place}]}}\" {tag}\n",
            quoted.join("\n")
        ),
    }
}

/// The option that delays a job's start, or nothing. The time is a local one in `date`'s `format`,
/// and only the scheduler's host knows its zone.
fn begin_option(request: &SchedulerRequest, option: &str, format: &str) -> String {
    match request.conditions.begin_second() {
        Some(second) => format!(" {option}\"$(date -d @{second} +{format})\""),
        None => String::new(),
    }
}

/// The options that POSIX gives every `qsub`, for the environment, the logs and the start time.
fn posix_qsub_options(request: &SchedulerRequest, environment: Environment) -> String {
    let mut options = String::new();
    if environment == Environment::Inherited {
        options += " -V";
    }
    if !request.has_option(&["-o"]) {
        options += " -o /dev/null -e /dev/null";
    }
    options + &begin_option(request, "-a ", "%Y%m%d%H%M.%S")
}

/// A list such as `afterok:1:2,afterany:3`.
fn dependency_list(parents: &[Parent]) -> String {
    let mut clauses = Vec::new();
    for (kind, needs_success) in [("afterok", true), ("afterany", false)] {
        let ids: Vec<&str> = parents
            .iter()
            .filter(|parent| parent.needs_success == needs_success)
            .map(|parent| &*parent.native_id)
            .collect();
        if !ids.is_empty() {
            clauses.push(format!("{kind}:{}", ids.join(":")));
        }
    }
    clauses.join(",")
}

/// A list such as `a=1,b=2`, with `sign` between a name and its amount.
fn resource_list(named: &[(String, u32)], sign: char) -> String {
    let pairs: Vec<String> = named
        .iter()
        .map(|(name, amount)| format!("{name}{sign}{amount}"))
        .collect();
    pairs.join(",")
}

/// The `%LIMIT` that may follow an array's range.
fn percent(limit: Option<u32>) -> String {
    limit.map(|limit| format!("%{limit}")).unwrap_or_default()
}

/// The text, if it is a number.
fn digits(text: &str) -> Option<String> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.into())
}

/// `directive` for a stated value, unless the header has a placeholder of that name for it.
fn unless_placed(
    lacks: &dyn Fn(&str) -> bool,
    name: &str,
    value: Option<impl ToString>,
    directive: &str,
) -> Option<String> {
    if !lacks(name) {
        return None;
    }
    Some(directive.replace("{}", &value?.to_string()))
}

#[cfg(test)]
fn answer(code: i32, out: &str, err: &str) -> Answer {
    Answer {
        code,
        out: out.into(),
        err: err.into(),
    }
}

/// The native id, tag and phase of each job in an answer to a query.
#[cfg(test)]
fn phases(
    scheduler: Scheduler,
    code: i32,
    out: &str,
    err: &str,
) -> Result<Vec<(String, Option<String>, Phase)>> {
    let dialect = dialect(scheduler);
    let listed = dialect.parse_query(&answer(code, out, err))?;
    let own = listed.into_iter().filter(|job| job.extent == Extent::Own);
    let summary = |job: Listed| {
        let id = dialect.native_id(&job.submission, job.index);
        (id, job.tag, job.phase)
    };
    Ok(own.map(summary).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheduler_s_name_is_the_one_that_is_stored() {
        for scheduler in Scheduler::all() {
            assert_eq!(serde_json::json!(scheduler), scheduler.name());
        }
    }

    #[test]
    fn the_qstats_are_told_apart() {
        let usage = "SGE 8.1.9\nusage: qstat\ninvalid option argument \"--version\"";
        let cases: [(_, _, _, &[&str]); 5] = [
            (0, "pbs_version = 23.06.06\n", "", &["pbs"]),
            (0, "", "Version: 6.1.3\nCommit: 1a2b", &["torque"]),
            (1, "", usage, &["sge"]),
            (2, "", "Unknown option: version", &[]),
            (1, "", "bash: type: qsub: not found", &[]),
        ];
        for (code, out, err, expected) in cases {
            let detected: Vec<&str> = Scheduler::all()
                .filter(|scheduler| scheduler.properties().submit_program == "qsub")
                .filter(|scheduler| dialect(*scheduler).is_detected(&answer(code, out, err)))
                .map(Scheduler::name)
                .collect();
            assert_eq!(detected, expected, "{out}{err}");
        }
    }
}
