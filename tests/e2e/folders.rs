//! `btrun-q folders`.

use std::fs;

use serde_json::json;

use crate::common::optimisations::{XTB_START, xtb_output};
use crate::common::tasks::COPY;
use crate::common::{Lab, eventually, until_exists};

/// The lines of the table, with single spaces and with folders from the lab's on.
#[track_caller]
fn table(lab: &Lab, options: &str) -> Vec<String> {
    let ran = lab.ok(&format!("btrun-q folders --no-header {options}"));
    let tidy = |line: &String| {
        let line = line.replace(lab.dir.to_str().unwrap(), ".");
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    ran.lines().iter().map(tidy).collect()
}

#[test]
fn each_calculation_counts_once_by_its_present_status() {
    let lab = Lab::with_type("READER=xtb", COPY, &[]);
    let done = xtb_output(&[-1.0], 0.7);
    let no_scf = format!("{XTB_START}#ERROR! SCF not converged\n");
    for name in ["done", "edited", "deleted"] {
        lab.write(format!("opt/{name}.in"), &done);
    }
    for name in ["mended", "scf1", "scf2"] {
        lab.write(format!("opt/{name}.in"), &no_scf);
    }
    lab.write("opt/cut.in", XTB_START);
    lab.run("btrun task -t t opt").exits(1);
    assert_eq!(table(&lab, ""), ["./opt t 3 0 0 0 4 3 scf, 1 truncated"]);

    lab.write("opt/mended.in", &done);
    lab.ok("btrun task -t t opt/mended.in");
    lab.write("opt/edited.in", "another molecule\n");
    fs::remove_file(lab.dir.join("opt/deleted.log")).unwrap();
    let expected = json!({"folder": lab.dir.join("opt"), "type": "t", "done": 2, "running": 0,
        "waiting": 0, "stale": 1, "bad": 4, "causes": {"scf": 2, "truncated": 1, "missing": 1},
        "gone": false});
    assert_eq!(lab.ok("btrun-q folders --json").json(), [expected]);
}

#[test]
fn unfinished_work_counts_however_old_it_is() {
    let command = format!("{COPY}; {}", until_exists("go"));
    let lab = Lab::with_type(
        "",
        &command,
        &["old/a.in", "old/go", "new/a.in", "new/b.in"],
    );
    lab.ok("btrun-q folders").says("no job is unfinished");
    lab.ok("btrun task -t t old");
    lab.ok("btrun task -t t -c 1 --detach new");
    lab.await_file("new/a.log");
    let unfinished = "./new t 0 1 1 0 0 -";
    assert_eq!(table(&lab, ""), [unfinished, "./old t 1 0 0 0 0 -"]);
    eventually("the old job is too old", || {
        table(&lab, "--since 1s") == [unfinished]
    });

    lab.ok("btrun-q cancel --all");
    eventually("both are cancelled", || {
        table(&lab, "")[0] == "./new t 0 0 0 0 2 2 cancelled"
    });
    lab.run("btrun-q folders --since 12").exits(2);
}

#[test]
fn a_renamed_folder_is_followed_and_a_deleted_one_is_marked() {
    let lab = Lab::with_type("", COPY, &["a/1.in", "a/2.in", "b/1.in"]);
    lab.ok("btrun task -t t a b");
    fs::rename(lab.dir.join("a"), lab.dir.join("c")).unwrap();
    fs::remove_dir_all(lab.dir.join("b")).unwrap();
    lab.write("c/2.in", "edited\n");
    let gone = "./b (gone) t 1 0 0 0 0 -";
    assert_eq!(table(&lab, ""), [gone, "./c t 1 0 0 1 0 -"]);
    lab.ok("btrun task -t t c --rerun stale");
    assert_eq!(table(&lab, ""), [gone, "./c t 2 0 0 0 0 -"]);
}

#[test]
fn a_command_that_was_submitted_again_replaces_its_failure() {
    let lab = Lab::new();
    let _worker = lab.worker("btrun-worker --cores 1");
    for script in ["test -e mended", "false"] {
        lab.await_state(&lab.submit("", script), "failed");
    }
    assert_eq!(table(&lab, ""), [". - 0 0 0 0 2 2 failed"]);
    lab.write("mended", "");
    lab.await_state(&lab.submit("", "test -e mended"), "done");
    assert_eq!(table(&lab, ""), [". - 1 0 0 0 1 1 failed"]);
}

#[test]
fn a_long_stretch_of_recent_history_is_counted_whole() {
    let lab = Lab::new();
    lab.submit("--array 1-600", "true");
    lab.ok("btrun-q cancel --all");
    assert_eq!(table(&lab, ""), [". - 0 0 0 0 600 600 cancelled"]);
}

#[test]
fn without_a_run_record_a_failed_job_s_whole_output_is_not_done() {
    let lab = Lab::with_type("READER=xtb", &format!("{COPY}; exit 3"), &[]);
    lab.write("opt/a.in", xtb_output(&[-1.0], 0.7));
    lab.run("btrun task -t t opt").exits(1);
    lab.ok("rm -r opt/.btrun");
    assert_eq!(table(&lab, ""), ["./opt t 0 0 0 0 1 1 failed"]);
}
