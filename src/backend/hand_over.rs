//! One submit command: its script, and what its answer means.
//!
//! A submit that fails may have succeeded. Only a clear refusal is taken for one: in any doubt the
//! jobs are looked for by their tag.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::bash::random_mark;
use super::header::{array_name, safe_name};
use super::scheduler::{Dialect, Element, Environment, RefusalKind, Script, dialect, says_any};
use super::shell::{Answer, NotConnected, Shell, command_limit};
use super::wrapper::{file_name, run_dir};
use super::{SchedulerRequest, cluster};
use crate::job::script::quote;
use crate::job::{Cluster, JobEnvironment, JobId, Spec};
use crate::spool::SchedulerStatus;

const SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// Signs, in lower case, that the request may have got through.
const DOUBTS: [&str; 9] = [
    "timed out",
    "timeout",
    "zero bytes",
    "connection reset",
    "failed receiving",
    "receive failure",
    "send failure",
    "end of file",
    "communication",
];
/// How sites' own filters speak of a cap on queued jobs.
const CAPS: [&str; 2] = ["too many jobs", "maximum number of jobs"];
/// Signs, in a refusal that is not known, that fewer jobs at once may be taken.
const SIZE_LIMITS: [&str; 5] = ["array", "limit", "exceed", "too many", "maximum"];

/// Jobs with equal requests on their way to a scheduler, as one submission.
pub struct HandOver<'a> {
    shell: &'a Shell,
    /// Whose variables the job inherits, unless it is to have none.
    submitter: Option<&'a JobEnvironment>,
    request: &'a SchedulerRequest,
    dialect: &'static dyn Dialect,
    cluster: Cluster,
    tag: String,
    script: Script,
    elements: Vec<Element>,
    submission: Option<String>,
}

/// What came of a submit command that was not clearly refused.
pub enum Submission {
    Known,
    /// The command failed in this way, and may have got through.
    InDoubt(String),
}

/// Why nothing was submitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub why: String,
    pub kind: RefusalKind,
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let kind = if error.is::<NotConnected>() {
            RefusalKind::Unreachable
        } else {
            RefusalKind::Other
        };
        Self {
            why: format!("{error:#}"),
            kind,
        }
    }
}

impl<'a> HandOver<'a> {
    /// Writes the script for one job, or for an array of several.
    pub fn new(
        shell: &'a Shell,
        submitter: Option<&'a JobEnvironment>,
        request: &'a SchedulerRequest,
        mut cluster: Cluster,
        jobs: &[(JobId, &Spec)],
    ) -> Result<Self, Refusal> {
        let dialect = dialect(request.scheduler);
        let properties = dialect.properties();
        let (first_id, first) = jobs[0];
        let names_differ = jobs.iter().any(|(_, spec)| spec.name != first.name);
        let name = if names_differ {
            array_name(&first.name, jobs.len() - 1, properties.longest_job_name)
        } else {
            first.name.clone()
        };
        let array_size = (jobs.len() > 1).then_some(jobs.len());
        // The first job's own folder there goes when it is collected, maybe before the others start.
        let root = first.route.as_ref().and_then(|it| it.remote_root.as_ref());
        let folder = match (root, array_size) {
            (Some(root), Some(_)) => root.to_path_buf(),
            _ => run_dir(first_id, first),
        };
        let header = request.render(&name, &folder, array_size)?;
        let header = dialect.adapt_header(header, request, shell)?;

        let has_own_names = names_differ && request.shows_job_name();
        let elements: Vec<Element> = jobs
            .iter()
            .map(|(id, spec)| Element {
                wrapper: run_dir(*id, spec).join(file_name(*id, spec, "sh")),
                name: has_own_names.then(|| safe_name(&spec.name, properties.longest_job_name)),
            })
            .collect();
        let tag = random_mark();
        let start = request.conditions.parents_check() + &dialect.start_wrappers(&elements, &tag);
        let script = Script::new(header, &start, properties);
        let forwarding = properties.forwarding.as_ref();
        cluster.forwarded_to = forwarding.and_then(|how| script.values(how.options).pop());
        Ok(Self {
            shell,
            submitter,
            request,
            dialect,
            cluster,
            tag,
            script,
            elements,
            submission: None,
        })
    }

    /// The status of the job in this place. It has to be on disk before the submit, and has the
    /// native id afterwards.
    pub fn status(&self, place: usize) -> SchedulerStatus {
        let index = (self.elements.len() > 1).then_some(place);
        let native_id = |submission: &String| self.dialect.native_id(submission, index);
        SchedulerStatus {
            tag: self.tag.clone(),
            cluster: Some(self.cluster.clone()),
            index,
            sent_at: Timestamp::now(),
            native_id: self.submission.as_ref().map(native_id),
            submission: self.submission.clone(),
            is_held: self.request.conditions.hold,
            ..SchedulerStatus::default()
        }
    }

    /// Runs the submit command, and in doubt looks for the tag.
    pub fn submit(&mut self) -> Result<Submission, Refusal> {
        // The scheduler passes on the environment of the submit command.
        let environment = match self.submitter {
            Some(_) => Environment::Inherited,
            None => Environment::Clean,
        };
        let submit = self
            .dialect
            .submit(self.request, &self.script, &self.tag, environment);
        let text = quote(self.script.text().trim_end());
        let doubt = match self
            .shell
            .ask_as(self.submitter, [submit.as_bytes(), b" <<<", &text].concat())
        {
            Ok(answer) if self.take_id(&answer) => {
                self.name_elements();
                return Ok(Submission::Known);
            }
            Ok(answer) => {
                let refusal = Refusal {
                    why: answer.complaint(),
                    kind: refusal_kind(self.dialect, &answer),
                };
                if is_refusal(&answer) {
                    return Err(refusal);
                }
                // The queue was full until the time limit, but a last try may have got through.
                let notice = self.dialect.properties().retry_notice;
                if notice.is_some_and(|notice| answer.err.contains(notice)) {
                    match self.find() {
                        Ok(Search::Found) => return Ok(Submission::Known),
                        Ok(Search::Absent) => return Err(refusal),
                        Err(_) => {}
                    }
                }
                refusal.why
            }
            Err(error) if error.is::<NotConnected>() => return Err(error.into()),
            Err(error) => format!("{error:#}"),
        };
        let deadline = Instant::now() + command_limit() / 2;
        while !matches!(self.find(), Ok(Search::Found)) {
            if Instant::now() > deadline {
                return Ok(Submission::InDoubt(doubt));
            }
            std::thread::sleep(SEARCH_PAUSE);
        }
        Ok(Submission::Known)
    }

    /// Takes the submission's id from the submit command's answer, and says whether it has one.
    fn take_id(&mut self, answer: &Answer) -> bool {
        let mut lines = answer.success().unwrap_or_default().lines().rev();
        let Some(receipt) = lines.find_map(|line| self.dialect.receipt_in(line.trim())) else {
            return false;
        };
        self.accept(receipt.submission, receipt.forwarded_to);
        true
    }

    fn accept(&mut self, submission: String, forwarded_to: Option<String>) {
        self.submission = Some(submission);
        if forwarded_to.is_some() {
            self.cluster.forwarded_to = forwarded_to;
        }
    }

    /// Asks whether the scheduler lists a job with the tag, and takes its id.
    fn find(&mut self) -> Result<Search> {
        let answer = self.ask_cluster(&self.dialect.query(&[]))?;
        let listed = self.dialect.parse_query(&answer)?;
        let Some(job) = listed.into_iter().find(|job| job.has_tag(&self.tag)) else {
            return Ok(Search::Absent);
        };
        self.accept(job.submission, job.forwarded_to);
        Ok(Search::Found)
    }

    fn name_elements(&self) {
        if let Some(submission) = &self.submission
            && !cluster::is_undecided(self.dialect, self.cluster.forwarded_to.as_deref())
            && let Some(command) = self.dialect.name_elements(submission, &self.elements)
        {
            // If this fails, the elements keep the array's name.
            let _ = self.ask_cluster(&command);
        }
    }

    fn ask_cluster(&self, command: &str) -> Result<Answer> {
        let forwarded_to = self.cluster.forwarded_to.as_deref();
        self.shell.ask_as(
            self.submitter,
            cluster::aimed(self.dialect, forwarded_to, command).into(),
        )
    }
}

/// What a scheduler that answers says of a tag.
enum Search {
    Found,
    Absent,
}

fn said(answer: &Answer) -> String {
    format!("{}\n{}", answer.err, answer.out).to_lowercase()
}

/// Whether a submit command has surely submitted nothing.
fn is_refusal(answer: &Answer) -> bool {
    !matches!(answer.code, 0 | 124 | 129..=143) && !says_any(&said(answer), &DOUBTS)
}

fn refusal_kind(dialect: &dyn Dialect, answer: &Answer) -> RefusalKind {
    let said = said(answer);
    match dialect.refusal_kind(&said) {
        Some(kind) => kind,
        None if says_any(&said, &CAPS) => RefusalKind::Cap,
        None if says_any(&said, &SIZE_LIMITS) => RefusalKind::ArraySize,
        None => RefusalKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Scheduler::{Condor, Pbs, Sge, Slurm, Torque};
    use RefusalKind::{ArraySize, Cap, Other, Unreachable};

    fn failure(err: &str) -> Answer {
        Answer {
            code: 1,
            out: String::new(),
            err: err.into(),
        }
    }

    #[test]
    fn a_cap_is_told_from_a_request_that_will_never_be_taken() {
        let policy = |reason: &str| {
            format!(
                "{reason}\nsbatch: error: Batch job submission failed: Job violates \
                 accounting/QOS policy (job submit limit, user's size and/or time limits)"
            )
        };
        #[rustfmt::skip]
        let cases = [
            (Slurm, &*policy("sbatch: error: QOSMaxSubmitJobPerUserLimit"), Cap),
            (Slurm, &policy("sbatch: error: AssocGrpSubmitJobsLimit"), Cap),
            (Slurm, &policy(""), Cap),
            (Slurm, &policy("sbatch: error: QOSMaxWallDurationPerJobLimit"), Other),
            (Slurm, "failed: Resource temporarily unavailable", Cap),
            (Slurm, "failed: Invalid job array specification", ArraySize),
            (Slurm, "failed: Requested time limit is invalid (exceeds some limit)", Other),
            (Slurm, "Unable to contact slurm controller (connect failure)", Unreachable),
            (Slurm, "sbatch: error: too many jobs in the queue", Cap),
            (Sge, "job rejected: only 2 jobs are allowed per user (current job count: 2)", Cap),
            (Sge, "you tried to submit a job with more than 5 tasks", ArraySize),
            (Sge, "Unable to run job: unknown resource \"gpu\"", Other),
            (Pbs, "qsub: would exceed complex's per-user limit of jobs in 'Q' state", Cap),
            (Pbs, "qsub: Array job exceeds server or queue size limit", ArraySize),
            (Pbs, "qsub: Job violates queue and/or server resource limits", Other),
            (Pbs, "qsub: cannot connect to server s (errno=15010)", Unreachable),
            (Torque, "qsub: submit error (Maximum number of jobs already in queue)", Cap),
            (Condor, "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER", Cap),
            (Condor, "Number of submitted jobs would exceed MAX_JOBS_PER_SUBMISSION", ArraySize),
            (Condor, "ERROR: Can't find address of local schedd", Unreachable),
        ];
        for (scheduler, err, kind) in cases {
            assert!(is_refusal(&failure(err)), "{err}");
            assert_eq!(
                refusal_kind(dialect(scheduler), &failure(err)),
                kind,
                "{err}"
            );
        }
    }

    #[test]
    fn a_failure_after_the_request_was_sent_is_no_refusal() {
        for err in [
            "Unable to contact slurm controller (receive failure)",
            "Socket timed out on send/recv operation",
        ] {
            assert!(!is_refusal(&failure(err)), "{err}");
        }
    }
}
