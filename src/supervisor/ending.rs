//! What an attempt came to. Exit status 0 is not enough: a task's output has to say so too.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::libc;

use super::calculation::TaskRun;
use super::limits::Excess;
use super::start::Started;
use super::starter::{EVICT_SIGNAL, Exit};
use super::watch::{Ended, Interruption};
use crate::chem::judge::{Depth, Judge, Verdict};
use crate::chem::output::last_words::{LastWords, Weight, end_of};
use crate::chem::packed::as_left;
use crate::job::units::brief_duration;
use crate::job::{Ending, Outcome, Reason, Spec, TaskInfo, signal_name};

/// Syncs the job's outputs, and judges it. `exit` is what its starter has reported.
pub fn ending(
    spec: &Spec,
    run: Option<&mut TaskRun>,
    started: &Started,
    ended: &Ended,
    exit: Option<Exit>,
    error_log: &Path,
) -> Ending {
    let status = exit.as_ref().map_or(Some(ended.status), Exit::status);
    let finished_at = Timestamp::now();
    let task = spec.task.as_ref();
    let output = match &run {
        Some(run) => Some(run.output()),
        None => task.map(|task| task.output.to_path_buf()),
    };
    let output = output.as_deref();
    let saved = match run {
        Some(run) => run.save_products(),
        None => output.map_or(Ok(()), crate::os::files::sync_file),
    };
    let saved = started.streams.sync().and(saved);
    let outcome = match ended.interruption {
        Some(Interruption::TimedOut) => {
            let limit = brief_duration(Duration::from_millis(
                spec.time_limit_ms.unwrap_or_default(),
            ));
            Outcome::failed(
                Reason::Timeout,
                format!("it reached its time limit of {limit}"),
            )
        }
        Some(Interruption::OutOfMemory(excess)) => out_of_memory(excess, spec.needs.memory_mb),
        Some(Interruption::Evicted) => Outcome::Vacated,
        Some(_) => Outcome::Cancelled,
        None => match exit.and_then(|exit| exit.outcome) {
            Some(Outcome::Done) => judged(spec, output, ExitStatus::default(), saved, error_log),
            Some(outcome) => outcome,
            // The request came before the starter could listen for it.
            None if spec.universe_config.is_some()
                && ended.status.signal() == Some(EVICT_SIGNAL as i32) =>
            {
                Outcome::Vacated
            }
            None => judged(
                spec,
                output,
                status.unwrap_or(ended.status),
                saved,
                error_log,
            ),
        },
    };
    Ending {
        exit_code: status.and_then(|status| status.code()),
        signal: status.and_then(|status| status.signal()),
        cpu_seconds: Some((ended.usage.cpu_seconds * 1000.0).round() / 1000.0),
        peak_memory_mb: Some(ended.usage.peak_memory_kib.div_ceil(1024)),
        output: output.and_then(|path| Some((&path.metadata().ok()?).into())),
        ..Ending::without_process(outcome, finished_at)
    }
}

/// Says in the job's message what it has lost: a part of a log, as `cut` describes, or programs
/// that outlived its script. With a cut log it is not done.
pub fn add_losses(ending: &mut Ending, cut: Option<String>, ended: &Ended) {
    const MAX_NAMES: usize = 8;
    match cut {
        Some(cut) if ending.outcome == Outcome::Done => {
            ending.outcome = Outcome::failed(Reason::Output, cut);
        }
        Some(cut) => ending.remark(&cut),
        None => {}
    }
    if !ended.killed.is_empty() {
        let mut names: Vec<&str> = ended.killed.iter().map(String::as_str).collect();
        if names.len() > MAX_NAMES {
            names.splice(MAX_NAMES.., ["..."]);
        }
        ending.remark(&format!(
            "its script ended before its background programs, which were killed ({}): \
             end the script with 'wait'",
            names.join(", ")
        ));
    }
}

fn out_of_memory(excess: Excess, reserved_mb: u64) -> Outcome {
    let what = match excess {
        Excess::Measured { used_kib } => {
            format!("its processes used {} MiB,", used_kib.div_ceil(1024))
        }
        Excess::StoppedByKernel => "its cgroup needed".into(),
    };
    let limit = match reserved_mb {
        0 => "its cores' share of the host's memory: reserve more with -m".into(),
        _ => format!("the {reserved_mb} MiB that it reserved: raise -m"),
    };
    Outcome::failed(Reason::OutOfMemory, format!("{what} more than {limit}"))
}

/// The outcome of a job that ended by itself. `output` leads to a task's output, and `saved`
/// says whether the job's files are on disk.
pub fn judged(
    spec: &Spec,
    output: Option<&Path>,
    status: ExitStatus,
    saved: Result<()>,
    error_log: &Path,
) -> Outcome {
    let task = spec.task.as_ref();
    let verdict = saved.and_then(|()| match task.zip(output) {
        Some((task, output)) => verdict_on(task, output),
        None => Ok(Verdict::Done),
    });
    let last_words = || match task {
        Some(_) => last_words(error_log, output),
        None => None,
    };
    outcome(status, verdict, last_words)
}

/// The telling line of a task's standard error, or else an error that has gone into its output.
fn last_words(error_log: &Path, output: Option<&Path>) -> Option<LastWords> {
    let errors = end_of(error_log).unwrap_or_default();
    // btrun's own last word, which both the script and its rescue may say, never hides the
    // program's.
    if let Some(start) = errors.find("btrun: not all") {
        let mut own = LastWords::in_text(&errors[start..])?;
        if let Some(program) = LastWords::in_text(&errors[..start]) {
            own.line = format!("{}; {}", program.line, own.line);
        }
        return Some(own);
    }
    LastWords::in_text(&errors).or_else(|| {
        let words = LastWords::in_text(&end_of(output?).ok()?)?;
        (words.weight >= Weight::Error).then_some(words)
    })
}

fn verdict_on(task: &TaskInfo, output: &Path) -> Result<Verdict> {
    let judge = Judge::new(&task.rules)?;
    // Only a job with a run record has set an earlier gzipped output aside.
    let output = &match task.folder {
        Some(_) => as_left(output),
        None => output.into(),
    };
    if judge.written(output).is_none() {
        anyhow::ensure!(
            task.output_is_optional,
            "it exited with 0 but wrote no {}",
            task.output.display()
        );
        return Ok(Verdict::Done);
    }
    judge
        .judge(output, Depth::Whole)
        .map(|judgement| judgement.verdict)
        .with_context(|| format!("cannot read {}", task.output.display()))
}

fn outcome(
    status: ExitStatus,
    verdict: Result<Verdict>,
    last_words: impl FnOnce() -> Option<LastWords>,
) -> Outcome {
    match (exit_failure(status), verdict) {
        (_, Ok(Verdict::Unconverged(line))) => Outcome::failed(Reason::Unconverged, line),
        (Some((reason, how)), Ok(Verdict::Failed(line))) => {
            let line = joined(line, last_words(), Weight::Root);
            Outcome::failed(reason, format!("{how}: {line}"))
        }
        (Some((reason, how)), verdict) => {
            let line = match (last_words(), verdict) {
                (Some(words), _) if words.weight > Weight::Notice => words.line,
                (words, Ok(Verdict::Truncated(line))) => joined(line, words, Weight::Notice),
                (Some(words), _) => words.line,
                (None, _) => return Outcome::failed(reason, how),
            };
            Outcome::failed(reason, format!("{how}: {line}"))
        }
        (None, Ok(Verdict::Done)) => Outcome::Done,
        // ORCA, and many a site's wrapper, exit with 0 after their launcher has failed.
        (None, Ok(Verdict::Failed(line))) => {
            Outcome::failed(Reason::Output, joined(line, last_words(), Weight::Root))
        }
        (None, Ok(Verdict::Truncated(line))) => {
            let line = joined(line, last_words(), Weight::Error);
            Outcome::failed(Reason::Output, format!("truncated: {line}"))
        }
        (None, Err(error)) => Outcome::failed(Reason::Output, format!("{error:#}")),
    }
}

/// The output's `line`, and after it last words that weigh at `least` so much and are new.
fn joined(line: String, words: Option<LastWords>, least: Weight) -> String {
    match words {
        Some(words) if words.weight >= least && !line.contains(&words.line) => {
            format!("{line}; {}", words.line)
        }
        _ => line,
    }
}

fn exit_failure(status: ExitStatus) -> Option<(Reason, String)> {
    let explained = |signal: i32| {
        let hint = match signal {
            libc::SIGSEGV => ", often a stack overflow: raise 'ulimit -s' and OMP_STACKSIZE",
            libc::SIGKILL => ", perhaps for lack of memory",
            libc::SIGILL => ", so the program may be built for a newer processor",
            _ => "",
        };
        format!("{}{hint}", signal_name(signal))
    };
    Some(match status.code() {
        Some(0) => return None,
        Some(127) => (Reason::Exit, "exit code 127 (command not found)".into()),
        Some(code @ 129..=159) => (
            Reason::Exit,
            format!("exit code {code} ({})", explained(code - 128)),
        ),
        Some(code) => (Reason::Exit, format!("exit code {code}")),
        None => (
            Reason::Signal,
            format!(
                "killed by {}",
                explained(status.signal().unwrap_or_default())
            ),
        ),
    })
}
