//! A stage looks at its parents without their lock, so they may move on at any point of its look.

use super::*;

#[test]
#[ignore = "needs strace"]
fn quick_a_stage_waits_for_parents_that_a_second_command_is_about_to_submit() {
    for nth in 1.. {
        let lab = lab();
        lab.write("pre.b.wait", "");
        lab.ok(&format!("{PRE} --detach"));
        await_statuses(&lab, "pre", &["done", "running", "done"]);
        // The controller is held, so the second command has to submit what it was to submit.
        lab.ok(&format!("{OPT} --hold"));
        remove(&lab, "pre.b.wait");
        await_statuses(&lab, "pre", &["done"; 3]);
        let Some(second) = lab.pause(&format!("{OPT} --detach"), "fsync", None, nth) else {
            assert!(nth > 2, "the command has synced too little to be paused");
            return;
        };
        lab.ok(&format!("{SP} --detach"));
        second.finish();
        let _worker = lab.worker("btrun-worker");
        lab.ok("btrun-q release --all");
        await_statuses(&lab, "sp", &["done"; 3]);
        assert_final_results(&lab);
        assert_eq!(runs(&lab, ""), 9);
    }
}

#[test]
#[ignore = "needs strace"]
fn quick_a_parent_that_runs_and_ends_during_a_look_is_not_taken_for_unrun() {
    for nth in 1.. {
        let lab = lab();
        lab.ok(PRE);
        lab.ok(&format!("{OPT} --hold"));
        let command = format!("{SP} --detach");
        let Some(looking) = lab.pause(&command, "statx", Some("opt/b.out"), nth) else {
            assert!(nth > 1, "the command has not looked at the output");
            return;
        };
        let _worker = lab.worker("btrun-worker");
        lab.ok("btrun-q release --all");
        await_statuses(&lab, "opt", &["done"; 3]);
        looking.finish();
        await_statuses(&lab, "sp", &["done"; 3]);
        assert_final_results(&lab);
    }
}
