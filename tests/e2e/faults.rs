//! The real programs on a full, read-only or failing disk, and in a long kill storm.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::scarcity::Tmpfs;
use crate::common::{Lab, eventually, signal, storm, until_exists};

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn on_a_full_disk_a_submit_fails_cleanly_and_a_worker_waits() {
    let lab = Lab::new();
    let disk = Tmpfs::under_spool(&lab, "1m");
    let id = lab.submit("", "echo >> starts");
    disk.fill();
    assert_eq!(
        lab.run("btrun-submit -- touch refused")
            .exits(1)
            .says("free some space")
            .out,
        ""
    );
    assert_eq!(fs::read_dir(lab.spool.join("tmp")).unwrap().count(), 0);
    assert!(
        lab.run("btrun doctor")
            .exits(1)
            .out
            .contains("free some space")
    );

    let _worker = lab.worker("btrun-worker -w 0.1");
    eventually("the worker warns", || {
        lab.read("worker.log").contains("No space left")
    });
    disk.free();
    assert_eq!(lab.await_state(&id, "done")["attempts"], 1);
    assert_eq!((lab.jobs().len(), &*lab.read("starts")), (1, "\n"));
    lab.ok("btrun-q fsck");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_supervisor_keeps_its_result_until_there_is_room() {
    let lab = Lab::new();
    let disk = Tmpfs::under_spool(&lab, "1m");
    let id = lab.submit(
        "",
        &format!("echo >> starts; {}; exit 7", until_exists("go")),
    );
    let _worker = lab.worker("btrun-worker -w 0.1");
    eventually("the pid is on record", || lab.job(&id)["pid"].is_number());
    // Padded to whole pages, or the result would fit into the record's last one.
    let claim = fs::read_dir(lab.spool.join("cur"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let record = claim.path().join(format!(
        "{}.json",
        claim
            .file_name()
            .to_str()
            .unwrap()
            .split(',')
            .nth(2)
            .unwrap()
    ));
    let mut text = fs::read(&record).unwrap();
    text.resize(64 << 10, b'\n');
    fs::write(record, text).unwrap();
    disk.fill();
    lab.write("go", "");
    eventually("the supervisor waits", || {
        lab.read("worker.log").contains("is waiting for the spool")
    });
    assert_eq!(lab.job(&id)["state"], "running");
    disk.free();
    assert_eq!(lab.await_state(&id, "failed")["exit_code"], 7);
    assert_eq!(lab.read("starts"), "\n");
    lab.ok("btrun-q fsck");
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_read_only_spool_can_be_read_and_refuses_the_rest() {
    let lab = Lab::new();
    let _disk = Tmpfs::under_spool(&lab, "1m");
    let id = lab.submit("", "true");
    lab.ok("mount -o remount,ro disk");
    for line in [
        "btrun-submit -- true",
        "btrun-worker",
        "btrun-q cancel --all",
    ] {
        lab.run(line).exits(1).says("make it writable");
    }
    lab.run("btrun doctor").exits(1);
    assert_eq!(lab.job(&id)["state"], "queued");
    lab.ok("btrun-q fsck");
}

#[test]
#[ignore = "needs root, to give a spool away"]
fn another_users_spool_is_refused() {
    let lab = Lab::new();
    lab.submit("", "touch ran");
    lab.ok(&format!("chown -R 54321 {}", lab.spool.display()));
    for line in [
        "btrun-submit -- true",
        "btrun-worker --until-empty",
        "btrun-q cancel --all",
        "btrun-q fsck --repair",
    ] {
        lab.run(line).exits(1).says("belongs to another user");
    }
    assert!(
        lab.run("btrun doctor")
            .exits(1)
            .out
            .contains("belongs to another user")
    );
    assert!(!lab.has("ran"));
}

#[test]
#[ignore = "needs strace"]
fn injected_errors_lose_no_job_and_run_none_twice() {
    for error in ["EIO", "ESTALE"] {
        for calls in ["?rename,?renameat,?renameat2", "fsync", "?mkdir,?mkdirat"] {
            let lab = Lab::new();
            lab.ok("btrun-worker --until-empty");
            let traced = |when: &str, line: &str| {
                let faults =
                    format!("-e trace={calls} -e inject={calls}:error={error}:when={when}");
                lab.run(&format!("strace -f -A -o trace {faults} {line}"))
            };
            // Each call of a submit fails in turn.
            let submit = "btrun-submit -- sh -c 'echo $BTRUN_JOB_ID >> starts'";
            let submits: Vec<_> = (1..=8)
                .map(|nth| traced(&nth.to_string(), submit))
                .collect();
            assert!(
                submits
                    .iter()
                    .all(|ran| ran.code == 0 || ran.code == 1 && ran.err.contains("error: "))
            );
            assert!(lab.read("trace").contains("INJECTED"));
            lab.write("trace", "");
            traced("2+7", "btrun-worker -c 1 -w 0.05 --until-empty").exits(0);
            assert!(lab.read("trace").contains("INJECTED"));

            let mut accepted: Vec<String> = submits.iter().flat_map(|ran| ran.lines()).collect();
            let mut started: Vec<String> = lab.read("starts").lines().map(String::from).collect();
            accepted.sort();
            started.sort();
            assert_eq!(started, accepted, "{error} in {calls}: {submits:?}");
            assert!(
                lab.jobs().iter().all(|job| job["state"] == "done"),
                "{error} in {calls}: {:?}",
                lab.jobs()
            );
        }
    }
}

#[test]
#[ignore = "takes minutes"]
fn a_long_kill_storm_loses_nothing() {
    storm::rage(
        5000,
        std::env::var("BTRUN_STORM_SEED").map_or(2, |seed| seed.parse().unwrap()),
    );
}

#[test]
#[ignore = "needs strace"]
fn a_submit_does_not_count_on_a_worker_that_left_during_its_syncs() {
    let lab = Lab::new();
    let mut worker = lab.worker("btrun-worker");
    let submit = lab.pause("btrun-submit -- true", "fsync", None, 1).unwrap();
    signal(worker.pid(), Signal::SIGTERM);
    worker.wait();
    assert!(submit.finish().contains("no worker can run this now"));
}
