//! HTCondor, on a pool that shares the jobs' folders. Its header is a submit description.

use anyhow::{Result, ensure};

use super::{
    Dialect, Element, Environment, Extent, Listed, Phase, Properties, Receipt, RefusalKind, digits,
    kind_by_signs, resource_list, unless_placed,
};
use crate::backend::bash::Script;
use crate::backend::discover::{Nodes, QueueLimits, Site, SiteQueue, required};
use crate::backend::header::octal_escaped;
use crate::backend::shell::{Answer, Shell};
use crate::backend::{Parent, SchedulerRequest, refusal};
use crate::job::{Reason, Schedd};

/// Held by the user, on submit, or while input is spooled: every other hold is an error.
const BENIGN_HOLDS: [&str; 3] = ["1", "15", "16"];
/// What starts the line of a submission whose jobs are created as they are needed.
const FACTORY: &str = "factory\t";
/// A pool has no queues, and so counts as one of this name.
const POOL_QUEUE: &str = "default";

const PROPERTIES: Properties = Properties {
    name: "condor",
    family: "condor",
    title: "HTCondor",
    prefix: "",
    header_is_script: false,
    header_styles: &[],
    reads_late_directives: false,
    longest_job_name: 64,
    hold_directive: "hold = true",
    submit_program: "condor_submit",
    detect: "type condor_submit",
    ping: "condor_q -totals",
    identify: "condor_q -totals | sed -n 's/^-- Schedd: \\([^ ]*\\) .*/\\1/p'",
    reset: "",
    forwarding: None,
    show_script: None,
    cancel: "condor_rm",
    hold: "condor_hold",
    release: "condor_release",
    aim_at_schedd: Some(aim_at_schedd),
    retry_notice: None,
    pilots: None,
    limits_arrays: false,
    holds_array_elements: true,
    holds_dependants: false,
    refuses_needless_hold: true,
    // KILL reaches the others only minutes later.
    signals_only_wrapper: true,
    kills_at_limit: false,
    reserved_exit_codes: &[],
};

pub struct Condor;

impl Dialect for Condor {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn usual_header(&self, _: Option<&str>) -> Vec<String> {
        vec![
            "batch_name = {{job_name}}".into(),
            "request_cpus = {{cores}}".into(),
            "request_memory = {{memory_mb}}".into(),
        ]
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
            request.qos.is_none() || !lacks("qos"),
            "HTCondor has no QOS: put {{{{qos}}}} into the header, or use --scheduler-option"
        );
        ensure!(
            request.nodes == 1,
            "an HTCondor job of btrun runs on one node"
        );
        let seconds = request.walltime.map(|limit| limit.as_secs().max(1));
        let account = request.account.as_ref();
        let directives = [
            // Many versions overlook allowed_execute_duration for a job that starts at once.
            unless_placed(lacks, "walltime", seconds, "allowed_job_duration = {}"),
            unless_placed(lacks, "account", account, "accounting_group = {}"),
            unless_placed(lacks, "gpus", request.stated_gpus(), "request_gpus = {}"),
        ];
        Ok(directives.into_iter().flatten().collect())
    }

    fn priority_directive(&self, priority: i32) -> Result<String, &'static str> {
        Ok(format!("priority = {priority}"))
    }

    /// The start time is a requirement too, since `deferral_time` would occupy a slot meanwhile.
    fn placement_directive(&self, request: &SchedulerRequest) -> Result<Option<String>> {
        let mut constraints = Vec::new();
        let mut flag = "--begin";
        if let Some(host) = &request.conditions.host {
            flag = "--host";
            constraints.push(format!(
                r#"(Machine == "{host}" || split(Machine, ".")[0] == "{host}")"#
            ));
        }
        if let Some(second) = request.conditions.begin_second() {
            constraints.push(format!("time() >= {second}"));
        }
        if constraints.is_empty() {
            return Ok(None);
        }
        ensure!(
            !request.has_option(&["requirements", "Requirements", "REQUIREMENTS"]),
            refusal(
                flag,
                request.scheduler,
                "the header has its own requirements"
            )
        );
        Ok(Some(format!("requirements = {}", constraints.join(" && "))))
    }

    fn resource_directive(&self, named: &[(String, u32)]) -> Result<String, &'static str> {
        Ok(format!(
            "concurrency_limits = {}",
            resource_list(named, ':')
        ))
    }

    fn objection_to_parent(&self, _: &Parent) -> Option<String> {
        Some("it orders jobs only within a DAG".into())
    }

    /// There are none, since it objects to every parent.
    fn dependency_directives(&self, _: &[Parent]) -> Vec<String> {
        Vec::new()
    }

    /// There is none, since its `queue` statement makes the array.
    fn array_directive(&self, _: usize, _: Option<u32>) -> Option<String> {
        None
    }

    /// HTCondor expands `$(...)` anywhere, so the paths travel as escapes, for `printf` to undo.
    fn start_wrappers(&self, elements: &[Element], tag: &str) -> String {
        let start = format!(r#"-c 'export HOME=~; exec bash ""`printf $0`"" {tag}'"#);
        let row = |element: &Element| {
            let path = octal_escaped(&element.wrapper);
            format!("{path} {}\n", element.name.as_deref().unwrap_or("-"))
        };
        let rows: String = elements.iter().map(row).collect();
        let has_names = elements.iter().any(|element| element.name.is_some());
        let description = if has_names {
            "description = $(own_name)\n"
        } else {
            ""
        };
        format!(
            "universe = vanilla\n\
             executable = /bin/bash\n\
             transfer_executable = false\n\
             should_transfer_files = NO\n\
             arguments = \"{start} $(wrapper)\"\n\
             {description}queue wrapper, own_name from (\n{rows})\n"
        )
    }

    fn submit(
        &self,
        _: &SchedulerRequest,
        _: &super::Script,
        tag: &str,
        environment: Environment,
    ) -> String {
        format!(
            "cd / && condor_submit -terse 'MY.BtrunTag=\"{tag}\"' getenv={} -",
            environment == Environment::Inherited
        )
    }

    fn receipt_in(&self, line: &str) -> Option<Receipt> {
        digits(line.split_once('.')?.0).map(Receipt::from)
    }

    fn refusal_kind(&self, said: &str) -> Option<RefusalKind> {
        let unreachable = ["find address of", "failed to connect to"];
        kind_by_signs(
            said,
            &[
                (RefusalKind::Unreachable, &unreachable),
                (RefusalKind::ArraySize, &["max_jobs_per_submission"]),
                (RefusalKind::Cap, &["max_jobs_"]),
            ],
        )
    }

    /// There is none, since the submit description names them.
    fn name_elements(&self, _: &str, _: &[Element]) -> Option<String> {
        None
    }

    fn native_id(&self, submission: &str, index: Option<usize>) -> String {
        format!("{submission}.{}", index.unwrap_or(0))
    }

    /// Asks for the factories first, so that a job that is created meanwhile is in one answer.
    fn query(&self, _: &[&str]) -> String {
        let tagged = "-constraint 'BtrunTag =!= undefined' -af:t";
        format!(
            "condor_q -factory {tagged} '\"factory\"' ClusterId JobMaterializeNextProcId BtrunTag && \
             condor_q {tagged} ClusterId ProcId JobStatus BtrunTag HoldReasonCode HoldReason"
        )
    }

    fn parse_query(&self, answer: &Answer) -> Result<Vec<Listed>> {
        let jobs: Vec<Listed> = answer.success()?.lines().filter_map(listed).collect();
        ensure!(
            !jobs.is_empty() || answer.out.trim().is_empty(),
            "condor_q's answer cannot be read"
        );
        Ok(jobs)
    }

    fn is_detected(&self, answer: &Answer) -> bool {
        answer.code == 0
    }

    fn discover(&self, shell: &Shell) -> Result<Site> {
        let command = "condor_status -af TotalSlotCpus TotalSlotMemory TotalSlotGPUs";
        let queue = SiteQueue {
            name: POOL_QUEUE.into(),
            enabled: true,
            limits: slot_limits(&required(shell, command)?),
            header_lines: self.usual_header(None),
        };
        Ok(Site {
            queues: vec![queue],
            default_queue: Some(POOL_QUEUE.into()),
        })
    }

    fn adapt_to_site(&self, _: &mut SchedulerRequest, _: &Shell) -> Result<()> {
        Ok(())
    }

    fn adapt_header(&self, header: String, _: &SchedulerRequest, _: &Shell) -> Result<String> {
        Ok(header)
    }
}

fn aim_at_schedd(schedd: &Schedd) -> Vec<u8> {
    Script::default()
        .variable("btrun_schedd", &schedd.name)
        .variable("btrun_pool", &schedd.pool)
        .body(include_str!("condor.sh"))
}

/// Reads one line of `condor_q`.
fn listed(line: &str) -> Option<Listed> {
    if let Some(rest) = line.strip_prefix(FACTORY) {
        return factory(rest);
    }
    let fields: Vec<&str> = line.splitn(6, '\t').collect();
    let [cluster, process, status, tag, hold, reason] = fields[..] else {
        return None;
    };
    let (state, phase) = match status {
        "2" | "6" | "7" => ("running", Phase::Running),
        // Its processes may still be ending.
        "3" => ("removed", Phase::Running),
        "4" => ("completed", Phase::Ended),
        "5" if BENIGN_HOLDS.contains(&hold) => ("held", Phase::Held),
        "5" if ["46", "47"].contains(&hold) => ("held", Phase::Killed(Reason::Timeout)),
        "5" if hold == "34" => ("held", Phase::Killed(Reason::OutOfMemory)),
        "5" => ("held", Phase::Stuck),
        _ => ("idle", Phase::Queued),
    };
    Some(Listed {
        index: process.parse().ok(),
        tag: Some(tag.into()),
        state: state.into(),
        phase,
        remark: (status == "5").then(|| reason.into()),
        lingers: status == "5" && phase != Phase::Held,
        ..Listed::new(digits(cluster)?)
    })
}

/// Reads the line for the jobs that a submission has yet to create.
fn factory(line: &str) -> Option<Listed> {
    let [cluster, next, tag] = line.split('\t').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Listed {
        tag: Some(tag.into()),
        extent: Extent::Uncreated {
            from: next.parse().unwrap_or(0),
        },
        ..Listed::new(digits(cluster)?)
    })
}

/// What a pool offers, from a line for each of its slots.
fn slot_limits(slots: &str) -> QueueLimits {
    let slot = |line: &str| {
        // Any of them may be a real number, or `undefined`.
        let mut numbers = line
            .split_whitespace()
            .map(|word| word.parse::<f64>().unwrap_or(0.0));
        let mut next = || numbers.next().unwrap_or(0.0);
        Nodes {
            count: 1,
            cores: next() as u32,
            memory_mb: next() as u64,
            gpus: next() as u32,
        }
    };
    QueueLimits {
        // An ordinary job runs in one slot.
        max_nodes: 1,
        ..QueueLimits::of(slots.lines().map(slot))
    }
}

#[cfg(test)]
mod tests {
    use super::super::phases;
    use super::*;
    use crate::job::Scheduler;

    #[test]
    fn a_hold_for_an_error_is_told_from_the_users() {
        let listed = phases(
            Scheduler::Condor,
            0,
            "7\t0\t5\tt\t1\tby user\n7\t1\t5\tt\t6\tnot executable\n",
            "",
        )
        .unwrap();
        assert_eq!(
            listed,
            [
                ("7.0".into(), Some("t".into()), Phase::Held),
                ("7.1".into(), Some("t".into()), Phase::Stuck)
            ]
        );
        assert_eq!(phases(Scheduler::Condor, 0, "", "").unwrap(), []);
    }

    #[test]
    fn the_largest_slot_counts() {
        let limits = slot_limits("32.0 256000 undefined\n4 8000 2\n");
        assert_eq!(limits.max_nodes, 1);
        assert_eq!(limits.max_cores_per_node, 32);
        assert_eq!(limits.max_memory_mb_per_node, 256_000);
        assert_eq!(limits.max_gpus_per_node, 2);
    }
}
