//! Pilots on the real schedulers. `BTRUN_TEST_SHARE=10` runs a tenth of the many jobs.

use std::time::{Duration, Instant};

use super::*;
use crate::common::{gated, starts};

fn scaled(count: usize) -> usize {
    let share = std::env::var("BTRUN_TEST_SHARE").ok();
    count / share.map_or(1, |share| share.parse().unwrap())
}

/// Like `eventually`, for what takes minutes.
fn await_long(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(900);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn await_no_allocation(site: &Site) {
    await_long("no allocation is left", || {
        site.ok(site.kind.list()).out.is_empty()
    });
}

/// Has each call of `sbatch` add a line to the file `submissions`.
fn count_submissions(site: &Site) {
    let real = site.ok("sh -c 'command -v sbatch'").out;
    let file = site.dir.join("submissions");
    let script = format!("echo >>{}; exec {} \"$@\"", file.display(), real.trim());
    site.stand_in("sbatch", &script);
}

fn kill_driver(site: &Site) {
    eventually("the driver is gone", || {
        let drivers = site.drivers();
        drivers.iter().for_each(|pid| signal(*pid, Signal::SIGKILL));
        drivers.is_empty()
    });
}

fn assert_all_done(site: &Site, count: usize) -> Vec<Value> {
    let jobs = site.jobs();
    assert_eq!(column(&jobs, "state"), vec!["done"; count]);
    jobs
}

#[test]
#[ignore = "needs the Slurm rig, xtb, and some minutes"]
fn slow_two_thousand_inputs_take_a_few_submissions() {
    let site = Site::new(Kind::Slurm);
    count_submissions(&site);
    let count = scaled(2000);
    for number in 0..count {
        let length = 0.6 + number as f64 / 10_000.0;
        site.write(
            format!("h2/{number}.xyz"),
            format!("2\n\nH 0 0 0\nH 0 0 {length}\n"),
        );
    }
    let began = Instant::now();
    let line = "btrun task -t xtb h2 -n 1 -x=--sp --pilots 2 --pilot-cores 2 --pilot-time 2h";
    site.ok(line);
    await_long("all have ended", || {
        std::thread::sleep(Duration::from_secs(5));
        site.ok("btrun-q ls --ids").out.is_empty()
    });
    let took = began.elapsed();
    site.ok("btrun status --check h2");
    let jobs = assert_all_done(&site, count);
    assert!(jobs.iter().all(|job| job["attempts"] == 1));
    await_no_allocation(&site);
    let submissions = site.read("submissions").lines().count();
    println!("{count} inputs took {took:.1?} and {submissions} submissions");
    assert!((1..=10).contains(&submissions));
}

#[test]
#[ignore = "needs the Slurm rig, and some minutes"]
fn slow_a_thousand_short_jobs_run_in_pilots_and_as_an_array() {
    let site = Site::new(Kind::Slurm);
    let count = scaled(1000);
    // Either way they may have the whole node.
    let times = ["--pilots 1 --pilot-time 5m", ""].map(|flags| {
        await_no_allocation(&site);
        let began = Instant::now();
        site.ok(&format!(
            "btrun-submit -S {flags} --array 1-{count} -- true"
        ));
        let mut wait = site.line("btrun-q wait").spawn().unwrap();
        await_long("all have ended", || wait.try_wait().unwrap().is_some());
        began.elapsed()
    });
    assert_all_done(&site, 2 * count);
    let [pilots, array] = times;
    let ratio = array.div_duration_f64(pilots);
    println!("{count} jobs: {pilots:.1?} in pilots, {array:.1?} as an array, ratio {ratio:.1}");
}

#[test]
#[ignore = "needs the Slurm rig, and some minutes"]
fn slow_work_outlasts_the_login_node_and_a_cancelled_pilot() {
    let site = Site::new(Kind::Slurm);
    count_submissions(&site);
    // Two minutes of work for both pilots.
    let flags = "--pilots 2 --pilot-cores 2 --pilot-time 1m --array 1-48";
    site.submit(
        flags,
        "echo >>starts; sleep 10; echo $BTRUN_ARRAY_INDEX >>ends",
    );
    kill_driver(&site);
    let running = || site.ok("squeue -h -t R -o %i").lines();
    eventually("both pilots work", || starts(&site).len() >= 4);
    site.ok(&format!("scancel {}", running()[0]));
    await_long("no allocation is left", || {
        assert!(running().len() <= 2);
        site.ok("squeue -h").out.is_empty()
    });
    assert!(site.drivers().is_empty());
    let ends = site.read("ends");
    assert!((1..=48).all(|index| ends.lines().any(|line| line == index.to_string())));
    assert_all_done(&site, 48);
    let [starts, submissions] = ["starts", "submissions"].map(|it| site.read(it).lines().count());
    println!("48 jobs took {starts} starts and {submissions} submissions");
}

#[test]
#[ignore = "needs the scheduler rigs, and a minute"]
fn slow_a_successor_takes_over_from_the_only_pilot() {
    for kind in [Kind::Slurm, Kind::Sge] {
        let site = Site::new(kind);
        let flags = "--pilots 1 --pilot-cores 2 --pilot-time 3m";
        let id = site.submit(flags, &gated("a"));
        eventually("it has started", || starts(&site) == ["a"]);
        let hosts = site.ok("btrun-q hosts --json").json();
        let pilot = hosts.iter().find(|host| host["jobs"] == 1).unwrap();
        kill_driver(&site);
        site.ok(&format!("{} {}", kind.cancel(), text(pilot, "pilot")));
        await_long("it has started again", || starts(&site) == ["a", "a"]);
        site.write("a.go", "");
        await_no_allocation(&site);
        assert_eq!(site.job(&id)["state"], "done");
    }
}
