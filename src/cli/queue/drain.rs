//! `btrun-q drain` and `btrun-q resume`.

use anyhow::{Result, ensure};

use crate::cli::output::report;
use crate::cli::place::SpoolArg;
use crate::cli::waiting::Pace;
use crate::job::units::counted;
use crate::os::Host;
use crate::spool::Spool;
use crate::worker::fit::Offers;

#[derive(clap::Args)]
pub struct Hosts {
    /// [default: every host]
    #[arg(value_name = "HOST", value_delimiter = ',', value_parser = Host::parse_name)]
    hosts: Vec<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hosts: Hosts,
    /// Return only when no job runs there any more
    #[arg(long)]
    wait: bool,
}

impl Hosts {
    fn each(&self) -> Vec<Option<&str>> {
        if self.hosts.is_empty() { vec![None] } else { self.hosts.iter().map(|name| Some(name.as_str())).collect() }
    }

    fn include(&self, host: &Host) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|name| host.answers_to(name))
    }

    fn label(&self) -> String {
        if self.hosts.is_empty() { "every host".into() } else { self.hosts.join(", ") }
    }
}

pub fn drain(place: &SpoolArg, Args { hosts, wait }: &Args) -> Result<()> {
    let spool = place.open_own()?;
    let members = if spool.is_run_by_me()? { spool.with_others()? } else { vec![spool.clone()] };
    let mut known = vec![spool.me().host.clone()];
    members.iter().try_for_each(|member| member.hosts().map(|hosts| known.extend(hosts)))?;
    for name in &hosts.hosts {
        ensure!(known.iter().any(|host| host.answers_to(name)), "the spool knows no host {name}: see 'btrun-q hosts'");
    }
    hosts.each().into_iter().try_for_each(|host| spool.drain(host))?;
    let running = || -> Result<usize> {
        let count = |member: &Spool| {
            let is_stale = |owner| member.liveness(owner) == crate::os::Liveness::Rebooted;
            let claims = member.claims()?;
            let live = claims.iter().filter(|claim| claim.running_on().is_some() && !is_stale(&claim.owner));
            Ok(live.filter(|claim| hosts.include(&claim.owner.host)).count())
        };
        members.iter().map(count).sum()
    };
    let whose = if spool.is_run_by_me()? { "" } else { " of yours" };
    report(format_args!(
        "drained {}: no job{whose} starts until 'btrun-q resume{}'; {} still running",
        hosts.label(),
        place.as_flag(),
        counted(running()?, "job")
    ));
    let pace = Pace::new(&spool);
    while *wait && running()? > 0 {
        pace.pause();
    }
    Ok(())
}

pub fn resume(place: &SpoolArg, hosts: &Hosts) -> Result<()> {
    let spool = place.open_own()?;
    hosts.each().into_iter().try_for_each(|host| spool.resume(host))?;
    let by_owner = if spool.is_run_by_me()? { "" } else { ", unless it was the spool's owner who drained" };
    ensure!(
        !spool.is_drained_by(|name| hosts.hosts.iter().any(|host| host == name))?,
        "{} stays drained with all the others: 'btrun-q resume' without a host undoes that{by_owner}",
        hosts.label()
    );
    report(format_args!("resumed {}", hosts.label()));
    if Offers::of_workers(&spool)?.is_empty() {
        report(format_args!("no worker is running: start one with 'btrun-worker --detach{}'", place.as_flag()));
    }
    Ok(())
}
