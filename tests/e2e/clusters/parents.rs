//! A dependant believes its parents' own status files, and not its scheduler.

use super::pbs::{await_forgotten, cluster};
use super::*;

#[test]
fn a_dependant_runs_nothing_if_its_scheduler_starts_it_after_a_cancel() {
    let lab = cluster("pbs");
    let parent = lab.submit("-B --hold", "true");
    let child = lab.submit(&format!("-B --after {parent}"), "touch ran");
    // The stand-in now takes the parent for a success, however that ends.
    lab.write("pbs/0.ok", "");
    lab.ok("qdel 0");
    await_forgotten(&lab);
    // So that the poll need not look twice for it.
    lab.run(&format!("btrun-q cancel {parent}"));
    assert_eq!(lab.await_state(&child, "failed")["reason"], "dependency");
    assert!(!lab.has("ran"));
}

#[test]
fn a_collected_parents_status_is_kept_for_its_dependants() {
    let lab = cluster("pbs");
    let folder = "it's \n odd";
    lab.write(format!("{folder}/file"), "");
    let parent = lab.submit(&format!("-B --hold -C \"{folder}\""), "true");
    let child = lab.submit(&format!("-B --hold --after {parent}"), "touch ran");
    assert_eq!(lab.job(&child)["native_id"], "1.pbshost");
    for id in [&parent, &child] {
        lab.ok(&format!("btrun-q release {id}"));
        lab.await_state(id, "done");
    }
    assert!(lab.has("ran"));
    eventually("btrun's files are gone", || {
        lab.ok("btrun-q ls");
        lab.ok("find . -name '.btrun-*'").out.is_empty()
    });
}
