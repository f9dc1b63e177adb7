//! `btrun-q hosts`.

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::cli::output::{Output, report};
use crate::cli::place::SpoolArg;
use crate::cli::table::Table;
use crate::job::Capacity;
use crate::job::units::{brief_duration, counted};
use crate::os::Host;
use crate::spool::{Claim, Spool};
use crate::worker::Ledger;

#[derive(clap::Args)]
pub struct Args {
    /// Forget a retired host, so that it no longer counts when a job's size is checked
    #[arg(long, value_name = "HOST", conflicts_with_all = ["json", "no_header"])]
    forget: Option<String>,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    /// Leave out the line of headings
    #[arg(long)]
    no_header: bool,
}

#[derive(Serialize)]
struct Line {
    host: String,
    /// `working`, `idle` (a worker and no job), `absent` (neither) or `silent` (jobs and no heartbeat).
    state: &'static str,
    cores: u32,
    memory_mb: u64,
    gpus: u32,
    used_cores: u64,
    used_memory_mb: u64,
    used_gpus: f64,
    jobs: usize,
    workers: usize,
    last_seen_seconds: Option<u64>,
}

pub fn run(place: &SpoolArg, args: &Args) -> Result<()> {
    if let Some(name) = &args.forget {
        return forget(&place.open_own()?, name);
    }
    let spool = place.open()?;
    let (hosts, claims) = (spool.hosts()?, spool.claims()?);
    let (mut out, mut table) = (Output::new(), Table::default());
    if !args.no_header {
        table.push(["HOST", "STATE", "CORES", "MEMORY_MB", "GPUS", "JOBS", "WORKERS", "LAST_SEEN"]);
    }
    for host in &hosts {
        let has_namesake = hosts.iter().any(|other| other != host && other.name() == host.name());
        let line = describe(&spool, host, if has_namesake { host.to_string() } else { host.name().into() }, &claims)?;
        if args.json {
            out.json(&line)?;
            continue;
        }
        let seen = line
            .last_seen_seconds
            .map(|seconds| format!("{} ago", brief_duration(std::time::Duration::from_secs(seconds))));
        table.push([
            line.host,
            line.state.into(),
            format!("{}/{}", line.used_cores, line.cores),
            format!("{}/{}", line.used_memory_mb, line.memory_mb),
            format!("{}/{}", line.used_gpus, line.gpus),
            line.jobs.to_string(),
            line.workers.to_string(),
            seen.unwrap_or_default(),
        ]);
    }
    if !args.json {
        table.print(&mut out)?;
    }
    out.flush()
}

fn describe(spool: &Spool, host: &Host, label: String, claims: &[Claim]) -> Result<Line> {
    let report = spool.host_report(host)?;
    let running: Vec<&Claim> =
        claims.iter().filter(|claim| claim.owner.host == *host && claim.running_on().is_some()).collect();
    let used = Ledger::of(running.iter().copied());
    // What its workers offer now, or else what it has.
    let offered = report.workers.iter().map(|(_, worker)| worker.limits).max_by_key(|limits| limits.cores);
    let size: Capacity = offered.or(report.capacity).unwrap_or_default();
    let state = match running.first() {
        Some(claim) if spool.silence(claim)?.is_some() => "silent",
        Some(_) => "working",
        None if report.workers.is_empty() => "absent",
        None => "idle",
    };
    Ok(Line {
        host: label,
        state,
        cores: size.cores,
        memory_mb: size.memory_mb,
        gpus: size.gpu_ids.count(),
        used_cores: used.cores,
        used_memory_mb: used.memory_mb,
        used_gpus: used.gpus_in_use(),
        jobs: running.len(),
        workers: report.workers.len(),
        last_seen_seconds: report.last_seen_ago.map(|age| age.as_secs()),
    })
}

fn forget(spool: &Spool, name: &str) -> Result<()> {
    let mut hosts = spool.hosts()?;
    hosts.retain(|host| host.name() == name || host.to_string() == name);
    ensure!(!hosts.is_empty(), "the spool knows no host {name}: see 'btrun-q hosts'");
    let claims = spool.claims()?;
    for host in &hosts {
        let jobs = claims.iter().filter(|claim| claim.owner.host == *host).count();
        ensure!(
            jobs == 0,
            "{name} still holds {}, which a worker takes over when their lease runs out",
            counted(jobs, "job")
        );
        ensure!(spool.live_workers(host)?.is_empty(), "{name} has a live worker: stop it first");
    }
    hosts.iter().try_for_each(|host| spool.forget_host(host))?;
    report(format_args!("forgot {name}"));
    Ok(())
}
