//! Holds, dependencies and retries, for `btrun-submit` and `btrun task`.

mod common;

use common::{Lab, until_exists};
use serde_json::json;

#[test]
fn a_held_job_starts_only_after_its_release() {
    let lab = Lab::new();
    let (held, other) = (lab.submit("--hold", "true"), lab.submit("", "true"));
    assert_eq!(lab.ok(&format!("btrun-q hold {other}")).lines(), [&*other]);
    lab.ok("btrun-worker --until-empty");
    assert_eq!(lab.ok("btrun-q ls --state held --ids").lines(), [&*held, &other]);

    let _worker = lab.worker("btrun-worker --poll 1000");
    lab.ok(&format!("btrun-q release {held}"));
    lab.ok(&format!("btrun-q wait {held}"));
    lab.run(&format!("btrun-q hold {held}")).exits(1).says("has already ended");
    lab.run("btrun-q release").exits(2).says("--all");
    assert_eq!(lab.ok("btrun-q cancel --all").lines(), [other]);
}

#[test]
fn dependants_wait_and_fail_with_their_parents() {
    let lab = Lab::new();
    let good = lab.submit("", &format!("{}; echo good >> order", until_exists("go")));
    let bad = lab.submit("", "exit 1");
    let child = lab.submit(&format!("--after {good}"), "echo child >> order");
    let orphan = lab.submit(&format!("--after {good},{}", &bad[14..]), "echo orphan >> order");
    let grandchild = lab.submit(&format!("--after {orphan}"), "echo grandchild >> order");
    lab.submit(&format!("--after {child} --after-any {bad}"), "echo cleanup >> order");
    let mut worker = lab.worker("btrun-worker -c 8 --poll 1000 --until-empty");
    assert_eq!(lab.await_state(&grandchild, "failed")["reason"], "dependency");
    assert_eq!(lab.job(&child)["state"], "queued");
    lab.write("go", "");
    assert_eq!(worker.wait(), Some(0));
    assert_eq!(lab.read("order"), "good\nchild\ncleanup\n");
    assert!(lab.job(&orphan)["message"].as_str().unwrap().contains(&bad));
    lab.run("btrun-submit --after zzz -- true").exits(1).says("there is no job zzz");
}

#[test]
fn a_released_job_still_waits_for_its_parent() {
    let lab = Lab::new();
    let parent = lab.submit("--hold", "true");
    let child = lab.submit(&format!("--hold --after {parent}"), "true");
    lab.ok(&format!("btrun-q release {child}"));
    lab.ok("btrun-worker --until-empty");
    assert_eq!(lab.job(&child)["state"], "queued");
    lab.ok("btrun-q release --all");
    lab.ok("btrun-worker --until-empty");
    assert_eq!(lab.job(&child)["state"], "done");
}

#[test]
fn retries_keep_every_log_and_then_give_up() {
    let lab = Lab::new();
    let flaky = "echo try $BTRUN_ATTEMPT; [ $BTRUN_ATTEMPT = 3 ]";
    let (lucky, unlucky) = (lab.submit("--retries 2", flaky), lab.submit("--retries 1", flaky));
    lab.ok("btrun-worker --until-empty");
    let summary = |id: &str| json!([lab.job(id)["state"], lab.job(id)["attempts"]]);
    assert_eq!([summary(&lucky), summary(&unlucky)], [json!(["done", 3]), json!(["failed", 2])]);
    for attempt in 1..=3 {
        assert_eq!(lab.ok(&format!("btrun-q log --attempt {attempt} {lucky}")).out, format!("try {attempt}\n"));
    }
}

#[test]
fn tasks_take_the_same_flags() {
    let lab = Lab::new();
    let conf = "SUFFIX=in\nSUCCESS_PATTERN=try 2\n[RUN_CMD_TEMPLATE]\ncat ready - <<<\"try $BTRUN_ATTEMPT\" > \"$ACTUAL_OUTPUT_FILE\"";
    lab.write(lab.home.join(".bane/task/envs/t.conf"), conf);
    lab.write("a.in", "");
    let parent = lab.submit("--hold", "echo first > ready");
    lab.ok(&format!("btrun task -t t --hold --retries 1 --after {parent}")).says("btrun-q release");
    lab.ok("btrun-q release --all");
    lab.ok("btrun task -t t").says("0 submitted").says("1 done");
    assert_eq!([lab.read("a.log.1"), lab.read("a.log")], ["first\ntry 1\n", "first\ntry 2\n"]);
}

#[test]
fn a_scheduler_refuses_them_clearly() {
    let lab = Lab::new();
    lab.write(lab.home.join(".bane/task/btrun/queues/default.yaml"), "scheduler: slurm\nqueues:\n  normal: {}\n");
    for flag in ["--hold", "--retries=1", "--priority=1"] {
        lab.run(&format!("btrun-submit -S -d {flag} -- true")).exits(1).says("works only in the local queue");
    }
}
