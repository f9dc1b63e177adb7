//! Which finished nodes run again when a DAG's files have changed.

use std::os::unix::fs::MetadataExt;

use crate::common::{Lab, eventually};

/// A chain A, B, C, and D beside it. A node notes its start, and then runs `NAME.does`, if any.
fn chain() -> Lab {
    let lab = Lab::new();
    let node = "#!/bin/sh\necho $1 >>starts; [ ! -e $1.does ] || . ./$1.does\n";
    let jobs = ["A", "B", "C", "D"].map(|name| format!("JOB {name} {name}.sub\n"));
    let rest = "PARENT A CHILD B\nPARENT B CHILD C\nSCRIPT POST B post.sh\n";
    lab.write("x.dag", jobs.concat() + rest);
    for (name, keys) in [
        ("A", "input = stdin\ntransfer_input_files = data, folder"),
        ("B", "include : common"),
        ("C", ""),
        ("D", ""),
    ] {
        lab.write(format!("{name}.sh"), node);
        let command = format!("executable = {name}.sh\narguments = {name} {name}.arg");
        lab.write(format!("{name}.sub"), format!("{command}\n{keys}\nqueue\n"));
    }
    for name in ["stdin", "data", "folder/file", "D.arg", "common", "post.sh"] {
        lab.write(name, "#!/bin/sh\n");
    }
    lab.ok("chmod +x A.sh B.sh C.sh D.sh post.sh");
    lab
}

/// Adds a line to a file, in a later tick of the file system's clock than the DAG's last step.
fn edit(lab: &Lab, name: &str, line: &str) {
    let changed = |name: &str| {
        let file = lab.dir.join(name).metadata().ok()?;
        Some((file.ctime(), file.ctime_nsec()))
    };
    let text = format!("{}{line}\n", lab.read(name));
    eventually("the clock moves on", || {
        lab.write(name, &text);
        changed(name) > changed("x.dag.journal").max(changed("outer.dag.journal"))
    });
}

/// The nodes that have started since the last call, sorted.
fn take_starts(lab: &Lab) -> String {
    let starts = lab.read("starts");
    lab.write("starts", "");
    let mut names = Vec::from_iter(starts.lines());
    names.sort_unstable();
    names.concat()
}

#[test]
fn a_changed_file_outdates_its_node_and_those_after_it() {
    let lab = chain();
    let _worker = lab.worker("btrun-worker");
    lab.write("C.does", "false");
    lab.run("btrun-submit --wait x.dag").exits(1);
    assert_eq!(take_starts(&lab), "ABCD");
    for (file, shown, again) in [
        ("data", "data", "ABC"),
        ("stdin", "stdin", "ABC"),
        ("folder/file", "folder", "ABC"),
        ("B.sh", "B.sh", "BC"),
        ("post.sh", "post.sh", "BC"),
        ("common", "common", "BC"),
        ("D.arg", "D.arg", "CD"),
    ] {
        edit(&lab, file, "batch_name=new");
        lab.run("btrun-submit --wait x.dag")
            .exits(1)
            .says(&format!("since {shown} has changed"));
        assert_eq!(take_starts(&lab), again, "{file}");
    }
    edit(&lab, "common", "request_memory = 9");
    lab.ok("sh -c 'touch data; rm stdin'");
    lab.run("btrun-submit --wait x.dag").exits(1);
    edit(&lab, "data", "more");
    lab.run("btrun-submit --wait x.dag --keep-done").exits(1);
    assert_eq!(take_starts(&lab), "CC");
}

#[test]
fn what_the_dag_itself_rewrites_outdates_nothing_and_a_retry_sees_edits() {
    let lab = chain();
    let _worker = lab.worker("btrun-worker");
    lab.write("A.does", "echo A >>data");
    lab.write("C.does", "echo C >>stdin; echo C >folder/new; false");
    let id = lab.run("btrun-submit --wait x.dag").exits(1).out;
    let retry = || {
        lab.ok(&format!("btrun-q retry {id}"));
        lab.run(&format!("btrun-q wait {id}")).exits(1);
        take_starts(&lab)
    };
    assert_eq!(retry(), "ABCCD");
    edit(&lab, "data", "mine");
    assert_eq!(retry(), "ABC");
    let log = lab.ok(&format!("btrun-q log {id}")).out;
    assert!(log.contains("node A of x.dag runs again"), "{log}");
    edit(&lab, "D.sub", "queue");
    assert_eq!(retry(), "CDD");
}

#[test]
fn a_change_reaches_into_a_sub_dag_and_out_of_it() {
    let lab = chain();
    let _worker = lab.worker("btrun-worker");
    let dag = "JOB P P.sub\nSUBDAG EXTERNAL S x.dag\nJOB Q Q.sub\n";
    let edges = "PARENT P CHILD S\nPARENT S CHILD Q\n";
    lab.write("outer.dag", [dag, edges].concat());
    lab.write("P.sub", "shell = echo P >>starts\ninput = first\nqueue\n");
    lab.write("Q.sub", "shell = echo Q >>starts\nqueue\n");
    lab.write("first", "");
    lab.write("C.does", "false");
    lab.run("btrun-submit --wait outer.dag").exits(1);
    assert_eq!(take_starts(&lab), "ABCDP");
    lab.write("C.does", "true");
    for (file, again) in [("first", "ABCDPQ"), ("B.sh", "BCQ")] {
        edit(&lab, file, "# new");
        lab.ok("btrun-submit --wait outer.dag");
        assert_eq!(take_starts(&lab), again, "{file}");
    }
}

#[test]
fn a_stored_journal_tells_changed_files_and_statements() {
    let lab = Lab::new();
    lab.write("a.sub", "shell=cat\ninput=data\noutput=a.out\nqueue\n");
    lab.write(
        "x.dag.journal",
        include_str!("../data/journal/files.journal"),
    );
    let check = |dag: &str| {
        lab.write("x.dag", dag);
        lab.run("btrun-submit -d x.dag")
    };
    let dag = "JOB A a.sub\nSCRIPT POST A ./post 1\nJOB N a.sub NOOP\n";
    lab.write("data", "old\n");
    lab.write("post", "#!/bin/sh\n");
    lab.ok("chmod +x post");
    check(dag).exits(0).says("2 of 2 nodes are done");
    check(&dag.replace("post 1", "post 2")).says("since its SCRIPT lines have changed");
    check(&format!("{dag}JOB P a.sub\nPARENT P CHILD A\n")).says("its parent P has yet to run");
    check(&dag.replace(" NOOP", ""))
        .exits(1)
        .says("node N is done, but");
    lab.write("data", "new\n");
    check(dag).says("since data has changed");
}

#[test]
fn mending_an_interrupted_post_script_does_not_run_the_job_again() {
    let lab = chain();
    let _worker = lab.worker("btrun-worker");
    lab.write("x.dag", "JOB B B.sub\nSCRIPT POST B post.sh\n");
    // It outlasts the controller, which so never sees it fail.
    let hang = "trap '' TERM; echo >hangs; while kill -0 $PPID; do sleep 0.02; done";
    lab.write("post.sh", format!("#!/bin/sh\n{hang}\n"));
    let id = lab.ok("btrun-submit x.dag").out;
    lab.await_file("hangs");
    lab.ok(&format!("btrun-q cancel --grace 50s {id}"));
    lab.await_state(id.trim(), "cancelled");
    lab.write("post.sh", "#!/bin/sh\n");
    lab.ok("btrun-submit --wait x.dag");
    assert_eq!(take_starts(&lab), "B");
}
