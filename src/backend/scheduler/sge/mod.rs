//! Grid Engine. A finished job leaves `qstat` at once.

mod complexes;
pub(super) mod grant;
mod listing;
mod site;

use anyhow::{Context, Result, ensure};
use complexes::Complexes;

use super::{
    Dialect, Element, Environment, Listed, Properties, Receipt, RefusalKind, Script, digits,
    exec_wrapper, kind_by_signs, posix_qsub_options, resource_list, script_header, unless_placed,
};
use crate::backend::discover::{self, Site};
use crate::backend::shell::{Answer, Shell};
use crate::backend::{Parent, SchedulerRequest};

/// What starts the directive for a parallel environment.
const PARALLEL: &str = "#$ -pe";
/// How its descendants start their usage text.
const PRODUCTS: [&str; 7] = ["SGE ", "GE ", "UGE ", "AGE ", "OGS/GE ", "OCS ", "GCS "];

const PROPERTIES: Properties = Properties {
    name: "sge",
    family: "sge",
    title: "Grid Engine",
    prefix: "#$ ",
    header_is_script: true,
    header_styles: &[],
    reads_late_directives: true,
    longest_job_name: 64,
    hold_directive: "-h",
    submit_program: "qsub",
    // Never `qsub -help`: another scheduler's `qsub` may read that as options and submit a job.
    detect: "type qsub >/dev/null && qstat --version",
    ping: "qconf -sql",
    // Not by the active master, since a shadow master may take over from it.
    identify: r#"cell=$(realpath "${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}")
        host=$(cat "$cell"/common/{shadow_masters,act_qmaster} 2>/dev/null | head -n 1)
        [[ $host ]] && echo "$host:$cell""#,
    reset: "",
    forwarding: None,
    show_script: None,
    cancel: "qdel",
    hold: "qhold",
    release: "qrls",
    aim_at_schedd: None,
    retry_notice: None,
    pilots: Some(super::PilotSupport {
        list_nodes: "qconf -sel",
        // Without notice, a pilot is killed before it can requeue its jobs.
        directives: &["-notify"],
    }),
    limits_arrays: true,
    holds_array_elements: true,
    holds_dependants: true,
    refuses_needless_hold: false,
    signals_only_wrapper: false,
    kills_at_limit: true,
    // It reruns a job that exits with 99, and parks one that exits with 100.
    reserved_exit_codes: &[99, 100],
};

pub struct Sge;

/// The usual header, which asks for cores only if there is a parallel environment.
fn header(parallel_environment: Option<&str>) -> Vec<String> {
    let cores = parallel_environment.map(|name| format!("{PARALLEL} {name} {{{{cores}}}}"));
    let mut directives = vec!["#$ -N {{job_name}}", "#$ -q {{scheduler_queue_name}}"];
    directives.extend(cores.as_deref());
    directives.push("#$ -l h_vmem={{memory_mb_per_core}}M");
    script_header(&directives)
}

impl Dialect for Sge {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn usual_header(&self, _: Option<&str>) -> Vec<String> {
        header(Some("smp"))
    }

    fn grid_header(&self, request: &SchedulerRequest) -> Vec<String> {
        if request.cores == 1 {
            header(None)
        } else {
            self.usual_header(None)
        }
    }

    fn directives(
        &self,
        request: &SchedulerRequest,
        lacks: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        ensure!(
            request.qos.is_none() || !lacks("qos"),
            "Grid Engine has no QOS: put {{{{qos}}}} into the header, or use --scheduler-option"
        );
        let stated = [
            unless_placed(lacks, "walltime", request.clock(), "-l h_rt={}"),
            unless_placed(lacks, "account", request.account.as_ref(), "-A {}"),
            unless_placed(lacks, "gpus", request.stated_gpus(), "-l gpu={}"),
        ];
        let mut directives: Vec<String> = stated.into_iter().flatten().collect();
        if !request.requeue {
            directives.push("-r n".into());
        }
        Ok(directives)
    }

    fn priority_directive(&self, priority: i32) -> Result<String, &'static str> {
        if !(-1023..0).contains(&priority) {
            return Err("users can only lower a job's, with -1023 to -1");
        }
        Ok(format!("-p {priority}"))
    }

    fn placement_directive(&self, request: &SchedulerRequest) -> Result<Option<String>> {
        let host = request.conditions.host.as_ref();
        Ok(host.map(|host| format!("-l hostname={host}")))
    }

    fn resource_directive(&self, named: &[(String, u32)]) -> Result<String, &'static str> {
        Ok(format!("-l {}", resource_list(named, '=')))
    }

    fn objection_to_parent(&self, parent: &Parent) -> Option<String> {
        let why = "it starts a job even after a failure, as --after-any does";
        parent.needs_success.then(|| why.into())
    }

    /// It waits only for whole arrays.
    fn dependency_directives(&self, parents: &[Parent]) -> Vec<String> {
        let mut ids: Vec<&str> = parents.iter().map(|parent| &*parent.submission).collect();
        ids.dedup();
        vec![format!("-hold_jid {}", ids.join(","))]
    }

    fn array_directive(&self, size: usize, limit: Option<u32>) -> Option<String> {
        Some(match limit {
            Some(limit) => format!("-t 1-{size} -tc {limit}"),
            None => format!("-t 1-{size}"),
        })
    }

    fn start_wrappers(&self, elements: &[Element], tag: &str) -> String {
        exec_wrapper(elements, tag, "$((SGE_TASK_ID - 1))")
    }

    fn submit(
        &self,
        request: &SchedulerRequest,
        script: &Script,
        tag: &str,
        environment: Environment,
    ) -> String {
        let mut options = posix_qsub_options(request, environment);
        // A file of default options may state the opposite of these.
        for name in ["-b", "-now"] {
            if script.values(&[name]).is_empty() {
                options += &format!(" {name} n");
            }
        }
        // Without -S, a queue may ignore the script's first line.
        let check = include_str!("check_defaults.sh");
        format!("{check}qsub -terse -C '#$' -S /bin/bash -ac btrun={tag}{options}")
    }

    fn receipt_in(&self, line: &str) -> Option<Receipt> {
        digits(line.split('.').next()?).map(Receipt::from)
    }

    fn refusal_kind(&self, said: &str) -> Option<RefusalKind> {
        let unreachable = ["unable to contact qmaster", "connection refused"];
        kind_by_signs(
            said,
            &[
                (RefusalKind::Unreachable, &unreachable),
                (RefusalKind::Cap, &["jobs are allowed"]),
                (RefusalKind::ArraySize, &["a job with more than"]),
            ],
        )
    }

    /// There is none, since an array has one name.
    fn name_elements(&self, _: &str, _: &[Element]) -> Option<String> {
        None
    }

    fn native_id(&self, submission: &str, index: Option<usize>) -> String {
        index.map_or(submission.into(), |index| {
            format!("{submission}.{}", index + 1)
        })
    }

    fn query(&self, submissions: &[&str]) -> String {
        let ids: String = submissions.iter().map(|id| format!(" '{id}'")).collect();
        format!("set --{ids}\n{}", include_str!("query.sh"))
    }

    fn parse_query(&self, answer: &Answer) -> Result<Vec<Listed>> {
        listing::parse(answer.success()?)
    }

    fn is_detected(&self, answer: &Answer) -> bool {
        // Without its environment or its qmaster, it complains before it reads the option.
        let complains = |text: &str| text.contains("SGE_ROOT") || text.contains("qmaster");
        answer.starts_a_line_with(&PRODUCTS) || complains(&answer.out) || complains(&answer.err)
    }

    fn discover(&self, shell: &Shell) -> Result<Site> {
        site::discover(shell)
    }

    /// Finds out what the site calls its parallel environment.
    fn adapt_to_site(&self, request: &mut SchedulerRequest, shell: &Shell) -> Result<()> {
        if request.cores == 1 {
            return Ok(());
        }
        let asked = &request.scheduler_queue_name;
        let header = discover::site(shell, request.scheduler)?
            .queues
            .into_iter()
            .filter(|queue| asked.is_empty() || queue.name == *asked)
            .map(|queue| queue.header_lines)
            .find(|header| header.iter().any(|line| line.starts_with(PARALLEL)))
            .context(
                "for more than one core, Grid Engine needs a queue with a parallel environment",
            )?;
        request.set_header(header);
        Ok(())
    }

    /// Restates the directives for GPUs and named resources, which are amounts for the whole job.
    fn adapt_header(
        &self,
        mut header: String,
        request: &SchedulerRequest,
        shell: &Shell,
    ) -> Result<String> {
        let named = &request.conditions.named;
        if request.gpus == 0 && named.is_empty() {
            return Ok(header);
        }
        let listing = discover::optional(shell, "qconf -sc")?;
        let complexes = Complexes(&listing);
        let script = Script::new(header.clone(), "", &PROPERTIES);
        let slots = match script.values(&["-pe"])[..] {
            [] => 1,
            _ => request.cores,
        };
        let mut restate = |plain: String, own: String| {
            header = header.replace(&format!("\n#$ -l {plain}\n"), &format!("\n#$ -l {own}\n"));
        };
        restate(
            format!("gpu={}", request.gpus),
            complexes.request(complexes.gpu_name(), request.gpus, slots),
        );
        let own: Vec<String> = named
            .iter()
            .map(|(name, amount)| complexes.request(name, *amount, slots))
            .collect();
        restate(resource_list(named, '='), own.join(","));
        Ok(header)
    }
}
