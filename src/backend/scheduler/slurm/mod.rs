//! Slurm. It needs no accounting database.

pub(super) mod grant;
mod site;

use anyhow::{Result, ensure};

use super::{
    Dialect, Element, Environment, Extent, Forwarding, Listed, Phase, Properties, Receipt,
    RefusalKind, Script, begin_option, dependency_list, digits, exec_wrapper, kind_by_signs,
    percent, resource_list, says_any, script_header, unless_placed, word,
};
use crate::backend::discover::Site;
use crate::backend::shell::{Answer, Shell};
use crate::backend::{Parent, SchedulerRequest};
use crate::job::{Reason, is_plain_word};

const NTASKS_PER_NODE: &str = "ntasks_per_node";
const NTASKS: &str = "ntasks";
const CPUS_PER_TASK: &str = "cpus_per_task";

/// The variables that sites set for a default, each with the options that state the same. They beat
/// a directive, as does every other `SBATCH_` variable.
const SITE_DEFAULTS: [(&str, &[&str]); 6] = [
    ("SBATCH_ACCOUNT", &["-A", "--account"]),
    ("SBATCH_QOS", &["-q", "--qos"]),
    ("SBATCH_TIMELIMIT", &["-t", "--time"]),
    ("SBATCH_CONSTRAINT", &["-C", "--constraint"]),
    ("SBATCH_RESERVATION", &["--reservation"]),
    ("SBATCH_WCKEY", &["--wckey"]),
];
/// How many elements of an array get their names at submit, at a request to the controller each.
/// The others name themselves when they start.
const NAMED_AT_SUBMIT: usize = 100;
/// What starts the lines of one cluster in a listing of several.
const CLUSTER_TITLE: &str = "CLUSTER: ";

const PROPERTIES: Properties = Properties {
    name: "slurm",
    family: "slurm",
    title: "Slurm",
    prefix: "#SBATCH ",
    header_is_script: true,
    header_styles: &[NTASKS_PER_NODE, NTASKS, CPUS_PER_TASK],
    reads_late_directives: false,
    longest_job_name: 64,
    hold_directive: "--hold",
    submit_program: "sbatch",
    detect: "type sbatch",
    ping: "sinfo -h -o %R",
    // Many clusters keep the name from the manual's example, so the controller counts too.
    identify: r#"scontrol show config | awk '$1 == "ClusterName" { name = $3 }
        $1 == "SlurmctldHost[0]" || $1 == "ControlMachine" { host = $3; sub(/[(].*/, "", host) }
        $1 == "SlurmctldPort" { port = $3; sub(/-.*/, "", port) }
        END { if (name) print name (host ? " at " host ":" port : "") }'"#,
    reset: include_str!("reset.sh"),
    forwarding: Some(Forwarding {
        options: &["-M", "--clusters", "--cluster"],
        variable: "SLURM_CLUSTERS",
        all: "all",
    }),
    show_script: Some(|id| format!("scontrol write batch_script '{id}' -")),
    cancel: "scancel",
    hold: "scontrol uhold",
    release: "scontrol release",
    aim_at_schedd: None,
    retry_notice: Some("temporarily unable to accept"),
    pilots: Some(super::PilotSupport {
        list_nodes: "sinfo -h -N -o %n",
        directives: &[],
    }),
    limits_arrays: true,
    holds_array_elements: true,
    holds_dependants: false,
    refuses_needless_hold: false,
    signals_only_wrapper: false,
    kills_at_limit: false,
    reserved_exit_codes: &[],
};

pub struct Slurm;

impl Dialect for Slurm {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn usual_header(&self, style: Option<&str>) -> Vec<String> {
        let mut directives = vec![
            "#SBATCH -J {{job_name}}",
            "#SBATCH -p {{scheduler_queue_name}}",
            "#SBATCH -N {{nodes}}",
        ];
        if style == Some(NTASKS) {
            directives.push("#SBATCH --ntasks={{cores}}");
        } else if style == Some(CPUS_PER_TASK) {
            directives.push("#SBATCH --ntasks={{tasks}}");
            directives.push("#SBATCH --cpus-per-task={{cpus_per_task}}");
        } else {
            directives.push("#SBATCH --ntasks-per-node={{cores_per_node}}");
        }
        directives.push("#SBATCH --mem={{memory_mb_per_node}}M");
        script_header(&directives)
    }

    fn grid_header(&self, _: &SchedulerRequest) -> Vec<String> {
        self.usual_header(Some(CPUS_PER_TASK))
    }

    fn directives(
        &self,
        request: &SchedulerRequest,
        lacks: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let gpus = match &request.gpu_type {
            _ if request.gpus == 0 => None,
            Some(kind) => Some(format!("{kind}:{}", request.gpus_per_node())),
            None => Some(request.gpus_per_node().to_string()),
        };
        let stated = [
            unless_placed(lacks, "walltime", request.clock(), "--time={}"),
            unless_placed(lacks, "account", request.account.as_ref(), "--account={}"),
            unless_placed(lacks, "qos", request.qos.as_ref(), "--qos={}"),
            unless_placed(lacks, "gpus", gpus, "--gres=gpu:{}"),
        ];
        let mut directives: Vec<String> = stated.into_iter().flatten().collect();
        if !request.requeue {
            directives.push("--no-requeue".into());
        }
        Ok(directives)
    }

    fn priority_directive(&self, priority: i32) -> Result<String, &'static str> {
        if priority > 0 {
            return Err("users can only lower a job's, with a number below 0");
        }
        Ok(format!("--nice={}", priority.unsigned_abs()))
    }

    fn placement_directive(&self, request: &SchedulerRequest) -> Result<Option<String>> {
        let host = request.conditions.host.as_ref();
        Ok(host.map(|host| format!("--nodelist={host}")))
    }

    fn resource_directive(&self, named: &[(String, u32)]) -> Result<String, &'static str> {
        Ok(format!("--licenses={}", resource_list(named, ':')))
    }

    fn objection_to_parent(&self, _: &Parent) -> Option<String> {
        None
    }

    fn dependency_directives(&self, parents: &[Parent]) -> Vec<String> {
        vec![
            format!("--dependency={}", dependency_list(parents)),
            // By default it would stay pending for ever after a failure.
            "--kill-on-invalid-dep=yes".into(),
        ]
    }

    fn array_directive(&self, size: usize, limit: Option<u32>) -> Option<String> {
        Some(format!("--array=0-{}{}", size - 1, percent(limit)))
    }

    fn start_wrappers(&self, elements: &[Element], tag: &str) -> String {
        // After --export=NONE, a step under srun would get nothing of the job's environment.
        let mut text = String::from("export SLURM_EXPORT_ENV=ALL\n");
        let names: Vec<&str> = names(elements).collect();
        if names.len() > NAMED_AT_SUBMIT {
            text += &format!(
                "btrun_names=({})\n((SLURM_ARRAY_TASK_ID < {NAMED_AT_SUBMIT})) || \
                 timeout 10 scontrol update \
                 \"JobId=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID\" \
                 \"JobName=${{btrun_names[SLURM_ARRAY_TASK_ID]}}\" >/dev/null 2>&1 || true\n",
                names.join(" ")
            );
        }
        text + &exec_wrapper(elements, tag, "$SLURM_ARRAY_TASK_ID")
    }

    fn submit(
        &self,
        request: &SchedulerRequest,
        script: &Script,
        tag: &str,
        environment: Environment,
    ) -> String {
        let kept: String = SITE_DEFAULTS
            .iter()
            .filter(|(_, options)| script.values(options).is_empty())
            .map(|(name, _)| format!(" {name}"))
            .collect();
        let mut command = format!(
            "for btrun_name in \"${{!SBATCH_@}}\"; do \
             [[ '{kept} ' == *\" $btrun_name \"* ]] || unset \"$btrun_name\"; done"
        );
        // The command line beats the script, so it has to repeat the user's own comment.
        let comment = match script.values(&["--comment"]).pop() {
            Some(own) => word(&format!("{own} {tag}")),
            None => tag.into(),
        };
        command += &format!("\nsbatch --parsable --comment={comment}");
        if !request.has_option(&["-o", "--output"]) {
            command += " --output=/dev/null";
        }
        if environment == Environment::Clean {
            command += " --export=NONE";
        }
        command + &begin_option(request, "--begin=", "%Y-%m-%dT%H:%M:%S")
    }

    /// The line is `ID`, or `ID;CLUSTER` for a job that was forwarded.
    fn receipt_in(&self, line: &str) -> Option<Receipt> {
        let line = line.trim_start_matches("Submitted batch job ");
        let parts = line.split_once(';').or(line.split_once(" on cluster "));
        let (id, cluster) = parts.unwrap_or((line, ""));
        Some(Receipt {
            submission: digits(id)?,
            forwarded_to: cluster_name(cluster),
        })
    }

    fn refusal_kind(&self, said: &str) -> Option<RefusalKind> {
        kind_by_signs(
            said,
            &[
                (RefusalKind::Unreachable, &["(connect failure)"]),
                (RefusalKind::Cap, &["maxsubmit", "grpsubmit", "temporarily"]),
                (RefusalKind::ArraySize, &["job array"]),
                // The line before the next sign names the limit, unless Slurm is old.
                (RefusalKind::Other, &["error: qos", "error: assoc"]),
                (RefusalKind::Cap, &["job submit limit"]),
                (RefusalKind::Other, &["time limit"]),
            ],
        )
    }

    fn name_elements(&self, submission: &str, elements: &[Element]) -> Option<String> {
        let updates: String = names(elements)
            .take(NAMED_AT_SUBMIT)
            .enumerate()
            .map(|(index, name)| format!("update JobId={submission}_{index} JobName={name}\n"))
            .collect();
        (!updates.is_empty()).then(|| format!("timeout 10 scontrol <<<{}", word(&updates)))
    }

    fn native_id(&self, submission: &str, index: Option<usize>) -> String {
        index.map_or(submission.into(), |index| format!("{submission}_{index}"))
    }

    /// Asks by user, since `-j` fails for an id that Slurm has forgotten. Only a listing with
    /// titles names its clusters.
    fn query(&self, _: &[&str]) -> String {
        r#"if [[ $SLURM_CLUSTERS ]]; then set -- -M "$SLURM_CLUSTERS"; else set -- -h; fi
           squeue "$@" -a -r -t all -u "$UID" -o '%F|%K|%T|%r|%k'"#
            .into()
    }

    fn parse_query(&self, answer: &Answer) -> Result<Vec<Listed>> {
        let text = answer.success()?;
        ensure!(
            !answer.err.contains("slurm_load_jobs error"),
            "{}",
            answer.complaint()
        );
        let mut jobs = Vec::new();
        let mut cluster = None;
        let mut has_strange_lines = false;
        for line in text.lines().map(str::trim) {
            if let Some(name) = line.strip_prefix(CLUSTER_TITLE) {
                cluster = cluster_name(name);
            } else if let Some(mut job) = listed(line) {
                job.forwarded_to.clone_from(&cluster);
                jobs.push(job);
            } else {
                has_strange_lines |= !line.is_empty() && !line.starts_with("ARRAY_JOB_ID|");
            }
        }
        // Among jobs, such a line is the rest of a comment that holds a line end.
        ensure!(
            !jobs.is_empty() || !has_strange_lines,
            "squeue's answer cannot be read"
        );
        Ok(jobs)
    }

    fn is_detected(&self, answer: &Answer) -> bool {
        answer.code == 0
    }

    fn discover(&self, shell: &Shell) -> Result<Site> {
        site::discover(shell)
    }

    fn adapt_to_site(&self, _: &mut SchedulerRequest, _: &Shell) -> Result<()> {
        Ok(())
    }

    fn adapt_header(&self, header: String, _: &SchedulerRequest, _: &Shell) -> Result<String> {
        Ok(header)
    }
}

fn names(elements: &[Element]) -> impl Iterator<Item = &str> {
    elements
        .iter()
        .filter_map(|element| element.name.as_deref())
}

fn cluster_name(text: &str) -> Option<String> {
    (!text.is_empty() && is_plain_word(text, "._-")).then(|| text.into())
}

/// Reads one line of `squeue`.
fn listed(line: &str) -> Option<Listed> {
    let [id, index, state, reason, tag] = line.trim().splitn(5, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let phase = match state {
        "PENDING" if says_any(&reason.to_lowercase(), &["held", "hold"]) => Phase::Held,
        "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => Phase::Held,
        "RUNNING" | "COMPLETING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "STAGE_OUT" => {
            Phase::Running
        }
        "COMPLETED" | "FAILED" => Phase::Ended,
        "CANCELLED" => Phase::Cancelled,
        "TIMEOUT" | "DEADLINE" => Phase::Killed(Reason::Timeout),
        "OUT_OF_MEMORY" => Phase::Killed(Reason::OutOfMemory),
        "NODE_FAIL" | "BOOT_FAIL" | "PREEMPTED" => Phase::Killed(Reason::Lost),
        _ => Phase::Queued,
    };
    // A site's own squeue may leave waiting elements in one line, such as `3-5%2`.
    let extent = if index == "N/A" || digits(index).is_some() {
        Extent::Own
    } else {
        Extent::Hidden
    };
    Some(Listed {
        extent,
        index: index.parse().ok(),
        tag: Some(tag.into()),
        state: state.into(),
        phase,
        remark: (reason != "None").then(|| reason.into()),
        ..Listed::new(digits(id)?)
    })
}

#[cfg(test)]
mod tests {
    use super::super::phases;
    use super::*;
    use crate::job::Scheduler;

    #[test]
    fn a_queue_is_read_and_a_failure_is_not_an_empty_queue() {
        let listed = phases(
            Scheduler::Slurm,
            0,
            "7|N/A|PENDING|JobHeldUser|t|x\n8|2|TIMEOUT|TimeLimit|u\n9|N/A|NEW_STATE|None|v\n",
            "",
        )
        .unwrap();
        let expected = [
            ("7", "t|x", Phase::Held),
            ("8_2", "u", Phase::Killed(Reason::Timeout)),
            ("9", "v", Phase::Queued),
        ];
        assert_eq!(
            listed,
            expected.map(|(id, tag, phase)| (id.into(), Some(tag.into()), phase))
        );
        assert!(
            phases(
                Scheduler::Slurm,
                1,
                "",
                "Unable to contact slurm controller"
            )
            .is_err()
        );
        assert!(phases(Scheduler::Slurm, 0, "maintenance", "").is_err());
    }
}
