//! A command looks at a stage without its lock, so the children may move on at any point of that.

use super::*;
use crate::common::json::text;

/// How far the children of `opt` have got.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    /// Their parents run, and the stage's controller waits.
    Unwritten,
    Queued,
    Running,
    Done,
}

const MOVES: [(Moment, Moment); 5] = [
    (Moment::Unwritten, Moment::Running),
    (Moment::Unwritten, Moment::Done),
    (Moment::Queued, Moment::Running),
    (Moment::Queued, Moment::Done),
    (Moment::Running, Moment::Done),
];

/// A system call, and the only file on which it counts.
type Point = (&'static str, Option<&'static str>);

/// Each listing of a folder or of the spool, and each look at the output of a child or its parent.
const POINTS: [Point; 3] = [
    ("getdents64", None),
    (STAT, Some("opt/a.out")),
    (STAT, Some("pre/a.out")),
];

const STATUS: &str = "btrun status --json opt";

// The calls that look at a file and that open one, which differ with the C library.
const STAT: &str = "statx,?stat";
const OPEN: &str = "?open,openat";

fn marks(stage: &str) -> [String; 3] {
    ["a", "b", "c"].map(|name| format!("{stage}.{name}.wait"))
}

/// Lets the programs of a stage end.
fn unblock(lab: &Lab, stage: &str) {
    let there = marks(stage).into_iter().filter(|mark| lab.has(mark));
    there.for_each(|mark| remove(lab, &mark));
}

fn await_running(lab: &Lab) {
    eventually("the children run", || runs(lab, "opt") == 3);
}

fn lab_at(moment: Moment) -> Lab {
    let lab = lab();
    marks("opt").iter().for_each(|mark| lab.write(mark, ""));
    if moment == Moment::Unwritten {
        marks("pre").iter().for_each(|mark| lab.write(mark, ""));
        lab.ok(&format!("{PRE} --detach"));
    } else {
        lab.ok(PRE);
    }
    let is_held = moment == Moment::Queued;
    let flag = if is_held { "--hold" } else { "--detach" };
    lab.ok(&format!("{OPT} {flag}"));
    if moment == Moment::Running {
        await_running(&lab);
    }
    lab
}

/// Stops `command` after each `call` in turn, while the children go `from` one moment `to` another.
/// It must succeed, and `check` gets what it has printed.
fn sweep(
    command: &str,
    (call, file): Point,
    (from, to): (Moment, Moment),
    check: impl Fn(&Lab, &str),
) {
    for nth in 1.. {
        let lab = lab_at(from);
        let Some(paused) = lab.pause(command, call, file, nth) else {
            assert!(nth > 1, "it makes no {call}");
            return;
        };
        let _worker = (from == Moment::Queued).then(|| lab.worker("btrun-worker -c 4"));
        if from == Moment::Queued {
            lab.ok("btrun-q release --all");
        }
        unblock(&lab, "pre");
        await_running(&lab);
        if to == Moment::Done {
            unblock(&lab, "opt");
            eventually("they and their controller have ended", || {
                lab.ok("btrun-q ls --json --dir opt").out.is_empty()
            });
        }
        println!("from {from:?} to {to:?}, after {call} number {nth} on {file:?}");
        let printed = paused.finish();
        unblock(&lab, "opt");
        check(&lab, &printed);
    }
}

fn next_stage_finishes(lab: &Lab, _: &str) {
    await_statuses(lab, "sp", &["done"; 3]);
    assert_final_results(lab);
    assert_eq!(runs(lab, ""), 9);
}

fn each_child_is_shown_once_and_sound(_: &Lab, printed: &str) {
    let mut rows = Vec::new();
    for line in printed.lines().filter(|line| line.starts_with('{')) {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        let is_sound = match text(&row, "status") {
            // Its parent was seen before it ended, and the child after its own end.
            "stale" => text(&row, "message").ends_with("which is to run again"),
            status => matches!(status, "queued" | "running" | "done"),
        };
        assert!(is_sound, "{line}");
        rows.push(text(&row, "input").to_owned());
    }
    assert_eq!(rows, ["opt/a.in", "opt/b.in", "opt/c.in"]);
}

#[test]
#[ignore = "needs strace"]
fn quick_the_next_stage_follows_parents_that_end_during_its_look() {
    let command = format!("{SP} --detach");
    for from in [Moment::Queued, Moment::Running] {
        let point = (STAT, Some("opt/b.out"));
        sweep(&command, point, (from, Moment::Done), next_stage_finishes);
    }
}

#[test]
#[ignore = "needs strace"]
fn quick_the_status_has_the_inputs_of_outputs_that_appear_during_its_scan() {
    let (point, moved) = (("getdents64", Some("opt")), MOVES[0]);
    sweep(STATUS, point, moved, each_child_is_shown_once_and_sound);
}

#[test]
#[ignore = "needs strace, and takes minutes"]
fn slow_the_next_stage_follows_wherever_its_parents_move_on() {
    let command = format!("{SP} --detach");
    for moved in MOVES {
        for point in POINTS {
            sweep(&command, point, moved, next_stage_finishes);
        }
    }
}

#[test]
#[ignore = "needs strace, and takes minutes"]
fn slow_the_status_is_sound_wherever_the_children_move_on() {
    for moved in MOVES {
        for point in POINTS {
            sweep(STATUS, point, moved, each_child_is_shown_once_and_sound);
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn quick_a_stage_waits_for_parents_that_a_second_command_is_about_to_submit() {
    let lab = lab();
    lab.write("pre.b.wait", "");
    lab.ok(&format!("{PRE} --detach"));
    await_statuses(&lab, "pre", &["done", "running", "done"]);
    // The controller is held, so the second command has to submit `opt/b.in`.
    lab.ok(&format!("{OPT} --hold"));
    unblock(&lab, "pre");
    await_statuses(&lab, "pre", &["done"; 3]);
    // Its first sync of this folder comes when it has stored the stage's new definition.
    let folder = Some("opt/.btrun/stage");
    let second = lab.pause(&format!("{OPT} --detach"), "fsync", folder, 1);
    lab.ok(&format!("{SP} --detach"));
    second.unwrap().finish();
    let _worker = lab.worker("btrun-worker");
    lab.ok("btrun-q release --all");
    next_stage_finishes(&lab, "");
}

#[test]
fn an_input_that_is_written_and_not_yet_submitted_has_its_stage_s_type() {
    let lab = lab();
    // The default type has this suffix too, and another for its outputs.
    lab.define_type("SUFFIX=gjf\nOUTPUT_SUFFIX=out", "true");
    let from = "--from pre/a.xyz --set charge=0 --set multiplicity=2";
    lab.ok(&format!(
        "btrun task -t t {from} --template opt.in opt --hold"
    ));
    remove(&lab, "opt/.btrun/a.out.json");
    assert_eq!(
        rows(&lab, "opt", &["input", "type", "status"]),
        ["opt/a.gjf t queued"]
    );
}

#[test]
#[ignore = "needs strace"]
fn quick_a_new_stage_is_not_refused_for_what_a_second_command_writes_meanwhile() {
    let lab = lab();
    marks("pre").iter().for_each(|mark| lab.write(mark, ""));
    lab.ok(&format!("{PRE} --detach"));
    // At its second look for the note of `b.in`, it is about to see whether that input is there.
    let note = Some("opt/.btrun/stage/b.out.json");
    let first = lab.pause(&format!("{OPT} --detach"), OPEN, note, 2);
    unblock(&lab, "pre");
    lab.ok(OPT);
    first.unwrap().finish();
    lab.ok(SP);
    next_stage_finishes(&lab, "");
}

#[test]
#[ignore = "needs strace, and takes a minute"]
fn slow_a_child_follows_a_parent_whose_rerun_starts_during_the_look() {
    let command = format!("{OPT} --detach");
    for nth in 1.. {
        let lab = lab();
        lab.ok(PRE);
        let Some(paused) = lab.pause(&command, STAT, Some("pre/a.out"), nth) else {
            assert!(nth > 1, "it never looks at the parent's output");
            return;
        };
        lab.write("pre.a.wait", "");
        lab.write("pre/a.xyz", hydroxyl("", 4.0));
        let _worker = lab.worker("btrun-worker -c 4");
        // In the background, since it waits if the paused command has the stage's lock.
        let mut rerun = lab.spawn("btrun task pre --rerun stale --detach", "rerun.log");
        eventually("the parent runs again", || runs(&lab, "pre/a") == 2);
        let printed = paused.finish();
        println!("after look number {nth}: {printed}");
        assert_eq!(rerun.wait(), Some(0));
        unblock(&lab, "pre");
        await_idle(&lab);
        // A child that was made from the earlier result must not count as done.
        if printed.contains("3 submitted") {
            assert_eq!(lab.statuses("opt"), ["stale", "done", "done"]);
            lab.ok("btrun task opt --rerun stale");
        }
        assert_eq!(
            rows(&lab, "opt", &["status", "energy"]),
            ["done -4.2", "done -2.2", "done -3.2"]
        );
    }
}
