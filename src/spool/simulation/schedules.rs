//! Seeded random schedules: several hosts at once, with kills, outages, errors and power cuts.

use super::actors::{self, SubmitPlan};
use super::promises::{check_one_job_per_output, settle_and_judge};
use super::world::{self, Conditions, HOSTS, Running, Sabotage, below, chance, world};
use crate::spool::FormatFile;

const PROCESSES: usize = 18;
const AT_ONCE: usize = 4;

/// Whether the spool exists. No program looks into a spool before its format file is there, so no
/// client caches that a top folder is absent.
fn is_made() -> bool {
    world::inspect(|spool| {
        spool
            .format()
            .is_ok_and(|format| format != FormatFile::Missing)
    })
}

fn start_process(hosts: usize, is_first: bool) -> Running {
    let host = below(hosts);
    match if is_first { 0 } else { below(15) } {
        0..3 => {
            let plan = |_| SubmitPlan {
                no_requeue: chance(0.4),
                output: chance(0.5).then(|| below(2)),
                after: chance(0.2).then(|| below(3)),
                hold: chance(0.1),
            };
            let plans: Vec<SubmitPlan> = (0..=below(3)).map(plan).collect();
            Running::start(host, move |spool| actors::submit(spool, &plans))
        }
        3 => Running::start(host, |spool| drop(actors::cancel(spool, below(3)))),
        4 if chance(0.5) => Running::start(host, |spool| drop(actors::hold(spool, below(3)))),
        4 => Running::start(host, |spool| {
            if is_made() {
                let _ = actors::release_all(spool);
            }
        }),
        5 => Running::start(host, |spool| drop(actors::raise(spool, below(3)))),
        6 => Running::start(host, |spool| drop(actors::retry(spool, below(2)))),
        7 => Running::start(host, |spool| {
            if is_made() {
                let _ = actors::prune(spool);
            }
        }),
        _ => Running::start(host, |spool| {
            drop(
                actors::recover(spool)
                    .and_then(|()| actors::unblock(spool))
                    .and_then(|()| actors::work(spool)),
            );
        }),
    }
}

/// Runs one schedule, and returns the promises that it broke.
fn run(seed: u64, sabotage: Option<Sabotage>) -> Vec<String> {
    let network = seed % 2 == 1;
    let is_calm = seed % 10 < 2;
    let rate = |rate: f64| if is_calm { 0.0 } else { rate };
    let error_rate = rate(if seed.is_multiple_of(3) { 0.01 } else { 0.0 });
    let lost_reply_rate = rate(if network { 0.05 } else { 0.0 });
    world::begin(
        seed,
        Conditions {
            network,
            error_rate,
            lost_reply_rate,
            sabotage,
            real_root: None,
        },
    );
    let hosts = if network { HOSTS } else { 1 };

    let mut running: Vec<Running> = Vec::new();
    let mut started = 0;
    while started < PROCESSES || !running.is_empty() {
        let reachable: Vec<usize> = (0..running.len())
            .filter(|index| !world(|world| world.silent[running[*index].host]))
            .collect();
        if started < PROCESSES
            && (reachable.is_empty() || reachable.len() < AT_ONCE && chance(0.15))
        {
            running.push(start_process(hosts, started == 0));
            started += 1;
        } else if reachable.is_empty() {
            world(|world| world.silent = [false; HOSTS]);
        } else {
            // Bursts of any length, so that both close races and long stalls occur.
            let index = reachable[below(reachable.len())];
            let burst = 1 << below(5);
            if !(0..burst).all(|_| running[index].step()) || chance(rate(0.015)) {
                running.remove(index);
            }
        }

        let host = below(hosts);
        if chance(rate(0.01)) {
            running.clear();
            world(|world| world.cut_power());
            check_one_job_per_output();
        } else if chance(rate(0.003)) {
            running.retain(|process| process.host != host);
            world(|world| world.reboot(host));
        } else if network && chance(rate(0.03)) {
            // A partition that outlasts the lease, or its end.
            let is_cut_off = chance(0.5);
            world(|world| world.silent[host] = is_cut_off);
        }
    }
    if chance(rate(0.5)) {
        world(|world| world.cut_power());
    }
    settle_and_judge(is_calm)
}

fn expect_promises_kept(seeds: std::ops::Range<u64>) {
    let outcomes = seeds.clone().map(|seed| (seed, run(seed, None)));
    let broken: Vec<_> = outcomes
        .filter(|(_, broken)| !broken.is_empty())
        .take(10)
        .collect();
    assert!(broken.is_empty(), "by seed: {broken:#?}");
    println!("{} schedules kept every promise", seeds.count());
}

#[test]
fn a_sample_of_schedules_keeps_every_promise() {
    expect_promises_kept(0..250);
}

#[test]
fn a_chain_of_killed_recoverers_and_power_cuts_starts_no_finished_job_again() {
    expect_promises_kept(26_524..26_525);
}

#[test]
#[ignore = "takes minutes, even in a release build"]
fn a_hundred_thousand_schedules_keep_every_promise() {
    expect_promises_kept(0..100_000);
}

fn expect_caught(what: &str, sabotage: Sabotage) {
    // Stale look-ups rarely matter, so that search starts near a seed where they do.
    let first = if matches!(sabotage, Sabotage::NoRefresh) {
        680
    } else {
        0
    };
    let caught = (first..20_000).find_map(|seed| Some((seed, run(seed, Some(sabotage)).pop()?)));
    let (seed, broken) = caught.unwrap_or_else(|| panic!("nothing was noticed without {what}"));
    println!("without {what}, seed {seed}: {broken}");
}

#[test]
fn a_missing_sync_is_noticed() {
    fn is_in(path: &str, folder: &str, depth: usize) -> bool {
        path.strip_prefix("/home/spool/")
            .is_some_and(|rest| rest.starts_with(folder) && rest.matches('/').count() == depth)
    }
    let syncs: [(&str, world::PathFilter); 7] = [
        ("the sync of a draft's files", |path| is_in(path, "tmp", 2)),
        ("the sync of a draft's directory", |path| {
            is_in(path, "tmp", 1)
        }),
        ("the sync of a bucket", |path| is_in(path, "new", 1)),
        ("the sync of keys", |path| {
            is_in(path, "keys", 0) || is_in(path, "keys", 1)
        }),
        ("the sync of cur/", |path| is_in(path, "cur", 0)),
        ("the sync of a claim's directory", |path| {
            is_in(path, "cur", 1)
        }),
        ("the sync of a record", |path| is_in(path, "cur", 2)),
    ];
    for (what, matches) in syncs {
        expect_caught(what, Sabotage::SkipSync(matches));
    }
}

#[test]
fn a_missing_token_lock_or_refresh_is_noticed() {
    expect_caught("tokens", Sabotage::NoTokens);
    expect_caught("the host's lock", Sabotage::NoLock);
    expect_caught("fresh look-ups", Sabotage::NoRefresh);
}
