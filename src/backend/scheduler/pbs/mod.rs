//! OpenPBS, PBS Pro and Torque, through the plain `qstat -f` that they share.

pub(super) mod grant;
mod site;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};

use super::{
    Dialect, Element, Environment, Extent, Listed, Phase, Properties, Receipt, RefusalKind, Script,
    dependency_list, digits, exec_wrapper, kind_by_signs, percent, posix_qsub_options,
    resource_list, says_any, script_header, unless_placed, word,
};
use crate::backend::discover::{self, Site};
use crate::backend::shell::{Answer, Shell};
use crate::backend::{Parent, SchedulerRequest, refusal};
use crate::job::{Reason, is_plain_word};

const TAG_VARIABLE: &str = "BTRUN_TAG";

/// What `qstat` says of a job that has left, and the exit codes that go with it.
const GONE: [&str; 3] = ["Job has finished", "Unknown Job Id", "Unknown Array ID"];
const GONE_CODES: [i32; 3] = [35, 153, 234];

const OPEN_PBS: Properties = Properties {
    name: "pbs",
    family: "pbs",
    title: "PBS",
    prefix: "#PBS ",
    header_is_script: true,
    header_styles: &[],
    reads_late_directives: false,
    longest_job_name: 64,
    hold_directive: "-h",
    submit_program: "qsub",
    // Never `qsub -help`: PBS reads that as options and submits a job.
    detect: "type qsub >/dev/null && qstat --version",
    ping: "qstat -Q",
    // Torque does not state the server's host.
    identify: r#"qstat -Bf | awk '$1 == "Server:" || $1 == "server_host" { name = $NF }
        END { print name }'"#,
    // With another prefix, qsub would pass over all directives. The tag is an enclosing job's.
    reset: r#"unset PBS_DPREFIX "${!PBS_QSTAT_@}" BTRUN_TAG"#,
    forwarding: None,
    show_script: None,
    cancel: "qdel",
    hold: "qhold",
    release: "qrls",
    aim_at_schedd: None,
    retry_notice: None,
    pilots: Some(super::PilotSupport {
        list_nodes: r"pbsnodes -a | sed -n 's/^\([^[:space:][]\+\).*/\1/p'",
        directives: &[],
    }),
    limits_arrays: true,
    holds_array_elements: false,
    holds_dependants: true,
    refuses_needless_hold: false,
    signals_only_wrapper: false,
    kills_at_limit: false,
    reserved_exit_codes: &[],
};

const TORQUE: Properties = Properties {
    name: "torque",
    title: "Torque",
    // Old versions take no longer name.
    longest_job_name: 15,
    ..OPEN_PBS
};

#[derive(Clone, Copy, PartialEq)]
pub enum Pbs {
    /// OpenPBS and PBS Pro.
    Open,
    Torque,
}

impl Dialect for Pbs {
    fn properties(&self) -> &'static Properties {
        match self {
            Self::Open => &OPEN_PBS,
            Self::Torque => &TORQUE,
        }
    }

    fn usual_header(&self, _: Option<&str>) -> Vec<String> {
        let mut directives = vec!["#PBS -N {{job_name}}", "#PBS -q {{scheduler_queue_name}}"];
        match self {
            Self::Open => directives.push("#PBS -l select={{select}}"),
            Self::Torque => directives.extend([
                "#PBS -l nodes={{nodes}}:ppn={{cores_per_node}}",
                "#PBS -l mem={{memory_mb}}mb",
            ]),
        }
        script_header(&directives)
    }

    fn grid_header(&self, _: &SchedulerRequest) -> Vec<String> {
        self.usual_header(None)
    }

    fn directives(
        &self,
        request: &SchedulerRequest,
        lacks: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        ensure!(
            request.qos.is_none() || !lacks("qos") || *self == Self::Torque,
            "PBS has no QOS: put {{{{qos}}}} into the header, or use --scheduler-option"
        );
        // They are part of the one directive that asks for nodes.
        ensure!(
            request.gpus == 0 || !lacks("gpus") || !lacks("select"),
            "the header asks for no GPUs: put {{{{gpus_per_node}}}} into its line for nodes"
        );
        let directives = [
            unless_placed(lacks, "walltime", request.clock(), "-l walltime={}"),
            unless_placed(lacks, "account", request.account.as_ref(), "-A {}"),
            unless_placed(lacks, "qos", request.qos.as_ref(), "-l qos={}"),
        ];
        Ok(directives.into_iter().flatten().collect())
    }

    fn priority_directive(&self, priority: i32) -> Result<String, &'static str> {
        if !(-1024..=1023).contains(&priority) {
            return Err("it takes -1024 to 1023");
        }
        Ok(format!("-p {priority}"))
    }

    fn placement_directive(&self, request: &SchedulerRequest) -> Result<Option<String>> {
        if request.conditions.host.is_some() {
            let why = "name the host in the header's line for nodes";
            bail!(refusal("--host", request.scheduler, why));
        }
        Ok(None)
    }

    fn resource_directive(&self, named: &[(String, u32)]) -> Result<String, &'static str> {
        match self {
            Self::Open => Ok(format!("-l {}", resource_list(named, '='))),
            Self::Torque => Err("pass your site's own request with --scheduler-option"),
        }
    }

    fn objection_to_parent(&self, parent: &Parent) -> Option<String> {
        let why = || format!("job {} is part of a native array", parent.id);
        parent.is_in_array.then(why)
    }

    fn dependency_directives(&self, parents: &[Parent]) -> Vec<String> {
        vec![format!("-W depend={}", dependency_list(parents))]
    }

    fn array_directive(&self, size: usize, limit: Option<u32>) -> Option<String> {
        let option = match self {
            Self::Open => "-J",
            Self::Torque => "-t",
        };
        Some(format!("{option} 1-{size}{}", percent(limit)))
    }

    fn start_wrappers(&self, elements: &[Element], tag: &str) -> String {
        let place = match self {
            Self::Open => "$((PBS_ARRAY_INDEX - 1))",
            Self::Torque => "$((PBS_ARRAYID - 1))",
        };
        exec_wrapper(elements, tag, place)
    }

    fn submit(
        &self,
        request: &SchedulerRequest,
        script: &Script,
        tag: &str,
        environment: Environment,
    ) -> String {
        let options = posix_qsub_options(request, environment);
        let rerun = if request.requeue { "" } else { " -r n" };
        // OpenPBS passes over a directive whose option is on the command line.
        let mut variables = script.values(&["-v"]);
        variables.push(format!("{TAG_VARIABLE}={tag}"));
        format!("qsub -v {}{options}{rerun}", word(&variables.join(",")))
    }

    /// An id looks like `7.server`, or `7[].server` for an array.
    fn receipt_in(&self, line: &str) -> Option<Receipt> {
        digits(line.split(['.', '[']).next()?)?;
        is_plain_word(line, ".-_[]").then(|| line.to_owned().into())
    }

    fn refusal_kind(&self, said: &str) -> Option<RefusalKind> {
        kind_by_signs(
            said,
            &[
                (RefusalKind::Unreachable, &["cannot connect to"]),
                (RefusalKind::Cap, &["would exceed", "number of jobs"]),
                (RefusalKind::ArraySize, &["array"]),
                (RefusalKind::Other, &["resource limits"]),
            ],
        )
    }

    /// There is none, since an array has one name.
    fn name_elements(&self, _: &str, _: &[Element]) -> Option<String> {
        None
    }

    fn native_id(&self, submission: &str, index: Option<usize>) -> String {
        index.map_or(submission.into(), |index| {
            submission.replace("[]", &format!("[{}]", index + 1))
        })
    }

    /// Asks without `-x`, which lists nothing at all where history is off.
    fn query(&self, submissions: &[&str]) -> String {
        if submissions.is_empty() {
            return include_str!("own_jobs.sh").into();
        }
        let ids: String = submissions.iter().map(|id| format!(" '{id}'")).collect();
        format!("qstat -f -t{ids}")
    }

    fn parse_query(&self, answer: &Answer) -> Result<Vec<Listed>> {
        let says_gone = |line: &str| says_any(line, &GONE);
        let are_only_gone = GONE_CODES.contains(&answer.code)
            && !answer.err.is_empty()
            && answer.err.lines().all(says_gone);
        if !are_only_gone {
            answer.success()?;
        }
        // A line that starts with a tab continues the one before.
        let text = answer.out.replace("\n\t", "");
        ensure!(
            text.trim().is_empty() || text.contains("Job Id:"),
            "qstat's answer cannot be read"
        );
        let mut jobs: Vec<Listed> = format!("\n{text}")
            .split("\nJob Id:")
            .skip(1)
            .filter_map(|block| listed(*self, block))
            .collect();
        if *self == Self::Torque {
            jobs.extend(uncreated(&jobs));
        }
        Ok(jobs)
    }

    fn is_detected(&self, answer: &Answer) -> bool {
        let signs: &[&str] = match self {
            Self::Open => &["pbs_version"],
            Self::Torque => &["Version:", "version:"],
        };
        answer.code == 0 && answer.starts_a_line_with(signs)
    }

    fn discover(&self, shell: &Shell) -> Result<Site> {
        site::discover(shell, *self)
    }

    /// People call both of them PBS, but they take different headers.
    fn adapt_to_site(&self, request: &mut SchedulerRequest, shell: &Shell) -> Result<()> {
        request.scheduler = discover::meant_by(request.scheduler, &discover::installed(shell)?);
        request.set_grid_header();
        Ok(())
    }

    fn adapt_header(&self, header: String, _: &SchedulerRequest, _: &Shell) -> Result<String> {
        Ok(header)
    }
}

/// A line for each array, for the elements past its last listed one. Torque creates only 300
/// waiting ones at a time, in their order.
fn uncreated(jobs: &[Listed]) -> Vec<Listed> {
    let mut next: BTreeMap<&str, usize> = BTreeMap::new();
    for job in jobs {
        if let Some(index) = job.index {
            let from = next.entry(&job.submission).or_default();
            *from = index.saturating_add(1).max(*from);
        }
    }
    let line = |(submission, from): (&str, usize)| Listed {
        extent: Extent::Uncreated { from },
        ..Listed::new(submission.into())
    };
    next.into_iter().map(line).collect()
}

/// The limit for which the scheduler has ended a job with this exit status.
fn limit_reached(flavour: Pbs, exit_status: i32) -> Option<Reason> {
    match (flavour, exit_status) {
        (Pbs::Open, -29 | -28) | (Pbs::Torque, -11 | -12) => Some(Reason::Timeout),
        (Pbs::Open, -27 | -26) | (Pbs::Torque, -10) => Some(Reason::OutOfMemory),
        _ => None,
    }
}

/// Reads one job's block of `qstat -f`.
fn listed(flavour: Pbs, block: &str) -> Option<Listed> {
    let id = block.lines().next()?.trim();
    let fields: HashMap<String, &str> = block
        .lines()
        .filter_map(|line| line.split_once(" = "))
        .map(|(key, value)| (key.trim().to_lowercase(), value.trim()))
        .collect();
    let state = *fields.get("job_state").unwrap_or(&"?");
    let limit = fields
        .get("exit_status")
        .and_then(|status| limit_reached(flavour, status.parse().ok()?));
    // Torque also holds the elements past an array's limit, and releases them by itself.
    let holds = fields.get("hold_types");
    let needs_release = holds.is_none_or(|kinds| kinds.contains(['u', 'o', 's', 'p']));
    let phase = match state {
        "R" | "E" | "S" | "U" => Phase::Running,
        "H" if needs_release => Phase::Held,
        "F" | "C" | "X" => limit.map_or(Phase::Ended, Phase::Killed),
        _ => Phase::Queued,
    };
    let task = id
        .split_once('[')
        .and_then(|(number, rest)| Some((number, rest.split_once(']')?)));
    let submission = task.map_or(id.into(), |(number, (_, server))| {
        format!("{number}[]{server}")
    });
    let tags = |variables: &&str| -> String {
        let pairs = variables.split(',');
        pairs
            .filter_map(|pair| pair.strip_prefix(TAG_VARIABLE)?.strip_prefix('='))
            .collect()
    };
    Some(Listed {
        index: task.and_then(|(_, (index, _))| index.parse::<usize>().ok()?.checked_sub(1)),
        tag: fields.get("variable_list").map(tags),
        state: state.into(),
        phase,
        remark: fields.get("comment").map(|comment| comment.to_string()),
        ..Listed::new(submission)
    })
}

#[cfg(test)]
mod tests {
    use super::super::phases;
    use super::*;
    use crate::job::Scheduler;

    #[test]
    fn an_unknown_job_is_gone_but_a_dead_server_is_an_error() {
        let out = "Job Id: 5[2].s\n    job_state = R\n    \
                   Variable_List = A=1,BTRUN_\n\tTAG=t,B=2\n\n\
                   Job Id: 0.s\n    job_state = C\n    exit_status = -11\n";
        let expected = [
            ("5[2].s".into(), Some("t".into()), Phase::Running),
            ("0.s".into(), None, Phase::Killed(Reason::Timeout)),
        ];
        assert_eq!(
            phases(Scheduler::Torque, 153, out, "qstat: Unknown Job Id 9.s").unwrap(),
            expected
        );
        assert!(
            phases(
                Scheduler::Pbs,
                255,
                "",
                "qstat: cannot connect to server s (errno=15010)"
            )
            .is_err()
        );
        assert!(
            phases(
                Scheduler::Pbs,
                153,
                "",
                "Connection refused\nqstat: Unknown Job Id 9.s"
            )
            .is_err()
        );
    }
}
