//! What runs on a compute node, which has no btrun: `wrapper.sh`, and dot files beside the job.
//!
//! | `.btrun-ID.` | Written | Content |
//! |---|---|---|
//! | `btq`, `sh` | at submit | the job's script, and the wrapper that runs it |
//! | `sent` | at the start | on a host that shares no files, those that were sent |
//! | `edited` | at the start | what a task reads that has changed since the submit |
//! | `repair` | at the start | the code that has a task run its repaired input |
//! | `stopped` | at the end | what came of asking a task to stop before its time limit |
//! | `returned` | at the end | what a task has brought back from scratch |
//! | `claim` | at the start | the submission's tag, the time and the node |
//! | `out`, `err` | meanwhile | the logs |
//! | `usage` | meanwhile | the time, the deadline, the CPU time and the peak memory |
//! | `status` | at the end | the exit status, the time, and whether the scheduler sent TERM |
//!
//! The status is `unmet` if the job was started although a parent had not succeeded.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;

use super::bash::Script;
use super::calculation::prepare_wrapper;
use super::usage::Usage;
use super::{Outgoing, SchedulerRequest};
use crate::calculation::Sending;
use crate::job::script;
use crate::job::{JobEnvironment, JobId, NewJob, Spec, Stream, TaskInfo};
use crate::supervisor::emulation::variables_at_scheduler;
use crate::supervisor::{MPI_BINDING, THREAD_COUNTS};

/// The suffixes of a job's dot files.
pub const SUFFIXES: &[&str] = &[
    "sh",
    "btq",
    "sent",
    "sent.part",
    "edited",
    "returned",
    "repair",
    "stopped",
    "claim",
    "out",
    "err",
    "usage",
    "appended",
    "status",
    "status.part",
];

/// What names a job's files at its scheduler. Each sending has its own, so that nothing of an
/// earlier attempt is taken for this one's, or removed in its place.
pub fn sending_name(id: JobId, spec: &Spec) -> String {
    match spec.route.as_ref().map_or(0, |route| route.round) {
        0 => id.to_string(),
        round => format!("{id}-{round}"),
    }
}

/// The name of one of a job's dot files.
pub fn file_name(id: JobId, spec: &Spec, suffix: &str) -> String {
    format!(".btrun-{}.{suffix}", sending_name(id, spec))
}

/// The folder that the job runs in, as the compute node sees it.
pub fn run_dir(id: JobId, spec: &Spec) -> PathBuf {
    match own_remote_folder(id, spec) {
        Some(own) => own.join(inner_folder(spec)).components().collect(),
        None => spec.workdir.to_path_buf(),
    }
}

/// The job's own folder on a host that shares no files.
pub fn own_remote_folder(id: JobId, spec: &Spec) -> Option<PathBuf> {
    let root = spec.route.as_ref()?.remote_root.as_ref()?;
    Some(root.join(sending_name(id, spec)))
}

/// Where the job runs, below that folder.
pub fn inner_folder(spec: &Spec) -> &Path {
    let inner = spec
        .route
        .as_ref()
        .and_then(|route| route.inner_folder.as_deref());
    inner.unwrap_or("".as_ref())
}

/// Where an unfinished job's logs can be read, if its folder is shared.
pub fn live_logs(id: JobId, spec: &Spec) -> [PathBuf; 2] {
    ["out", "err"].map(|suffix| spec.workdir.join(file_name(id, spec, suffix)))
}

/// Where the job's wrapper writes how it has ended, as the compute nodes see it.
pub fn status_file(id: JobId, spec: &Spec) -> PathBuf {
    run_dir(id, spec).join(file_name(id, spec, "status"))
}

/// Exports a job's sizes. This comes after the header, which may have set `CORES` to the larger
/// number that is requested.
fn exports(spec: &Spec) -> String {
    let threads: String = THREAD_COUNTS
        .iter()
        .map(|name| format!(" {name}={}", spec.needs.cores))
        .collect();
    let binding: String = MPI_BINDING
        .iter()
        .map(|name| format!(" {name}=${{{name}:-none}}"))
        .collect();
    let index = spec
        .element
        .map(|element| format!(" BTRUN_ARRAY_INDEX={}", element.index))
        .unwrap_or_default();
    format!(
        "export CORES={} MEMORY={}{index}\nexport{threads}{binding}\n",
        spec.needs.cores, spec.needs.memory_mb
    )
}

/// The script that runs one job on its node, and records its start and end. A task has
/// its `sending`.
pub fn wrapper(
    outgoing: &Outgoing,
    sending: Option<Sending>,
    environment: &JobEnvironment,
) -> Vec<u8> {
    let Outgoing {
        id, job, request, ..
    } = outgoing;
    let spec = &job.spec;
    let properties = request.scheduler.properties();
    let dir = run_dir(*id, spec);
    let own = |suffix| dir.join(file_name(*id, spec, suffix));
    let [out, err] = spec.streams.paths(&dir, *id, spec.element);
    let is_own = |stream| !spec.streams.is_shared(stream) && !spec.streams.appends;
    let output = spec.task.as_ref().and_then(|task| task.output.file_name());
    let reserved_codes: Vec<String> = properties
        .reserved_exit_codes
        .iter()
        .map(u8::to_string)
        .collect();

    let mut command: Vec<OsString> = Vec::new();
    for (name, value) in variables_at_scheduler(spec, &dir)
        .iter()
        .chain(&environment.stated)
    {
        command.push(
            [name.as_os_str(), "=".as_ref(), value]
                .into_iter()
                .collect(),
        );
    }
    command.extend(script::interpreter(&job.script).unwrap_or_else(|| vec!["bash".into()]));
    command.push(own("btq").into());
    command.extend(environment.args.iter().cloned());

    let limit = request.walltime.map_or(0, |limit| limit.as_secs().max(1));
    let own_folder = own_remote_folder(*id, spec);
    let mut script = Script::default();
    if let Some(sending) = sending {
        script = prepare_wrapper(script, *id, spec, sending, own_folder.is_some());
    }
    if let Some(own_folder) = &own_folder {
        script = script
            .variable("btrun_root", own_folder)
            .variable("btrun_sent", own("sent"))
            .code(include_str!("own_copy.sh"));
    }
    script
        .flag("btrun_has_copy", own_folder.is_some())
        .variable("btrun_returned_variable", TaskInfo::RETURNED_VARIABLE)
        .variable("btrun_returned", own("returned"))
        .code(format!(
            "{}export BTRUN_JOB_ID={id} BTRUN_ATTEMPT={}",
            exports(spec),
            outgoing.attempt
        ))
        .variable("btrun_dir", &dir)
        .variable("btrun_folder_variable", TaskInfo::FOLDER_VARIABLE)
        .variable("btrun_umask", format!("{:03o}", environment.umask))
        .variable("btrun_claim", own("claim"))
        .variable("btrun_status", file_name(*id, spec, "status"))
        .variable("btrun_usage", file_name(*id, spec, "usage"))
        .variable("btrun_limit", limit.to_string())
        .flag("btrun_is_killed_at_limit", properties.kills_at_limit)
        .flag("btrun_is_alone", request.nodes == 1)
        .code(include_str!("usage.sh"))
        .variable("btrun_log", own("err"))
        .flag("btrun_keeps_out", out.is_some() && is_own(Stream::Out))
        .flag("btrun_keeps_err", err.is_some() && is_own(Stream::Err))
        .variable("btrun_out", out.unwrap_or(own("out")))
        .variable("btrun_err", err.unwrap_or(own("err")))
        .variable("btrun_output", output.unwrap_or_default())
        .flag("btrun_is_element", spec.element.is_some())
        .flag("btrun_may_restart", spec.requeue)
        .flag("btrun_passes_term", properties.signals_only_wrapper)
        .variable("btrun_reserved_codes", reserved_codes.join(" "))
        .arguments(&command)
        .body(include_str!("wrapper.sh"))
}

/// The header and the job's script as one text, for dry runs and `--keep-script`.
pub fn standalone_script(request: &SchedulerRequest, job: &NewJob) -> Result<Vec<u8>> {
    let properties = request.scheduler.properties();
    let directive = properties.prefix.trim_end().as_bytes();
    let header = request.render(&job.spec.name, &job.spec.workdir, None)?;
    let mut text = (header + &exports(&job.spec)).into_bytes();
    let lines = job.script.split_inclusive(|byte| *byte == b'\n');
    for line in lines.skip_while(|line| line.starts_with(b"#!")) {
        // Indented, it is a mere comment.
        if properties.reads_late_directives && line.starts_with(directive) {
            text.push(b' ');
        }
        text.extend(line);
    }
    Ok(text)
}

/// What the wrapper has written so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WrapperStatus {
    /// On which node the job started, and when.
    pub started: Option<(String, Timestamp)>,
    pub ended: Option<WrapperExit>,
    pub usage: Option<Usage>,
    /// It has not run the job, since a parent's status did not show success.
    pub is_unmet: bool,
}

/// How the job's command ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrapperExit {
    pub code: u8,
    pub at: Timestamp,
    pub was_termed: bool,
}

impl WrapperStatus {
    /// Reads the three files. One that is absent or incomplete says nothing.
    pub fn parse(claim: &str, status: &str, usage: &str) -> Self {
        let time = |text: &str| Timestamp::from_second(text.parse().ok()?).ok();
        let started = match claim.split_whitespace().collect::<Vec<_>>()[..] {
            [_, at, node] => time(at).map(|at| (node.into(), at)),
            _ => None,
        };
        let ended = match status.split_whitespace().collect::<Vec<_>>()[..] {
            [code, at, termed] => code
                .parse()
                .ok()
                .zip(time(at))
                .map(|(code, at)| WrapperExit {
                    code,
                    at,
                    was_termed: termed == "1",
                }),
            _ => None,
        };
        Self {
            started,
            ended,
            usage: Usage::parse(usage),
            is_unmet: status.trim() == "unmet",
        }
    }
}
