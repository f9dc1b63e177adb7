//! Jobs in a sandbox: what travels there, and how results come back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::common::rigs::{rig, turn_on};
use crate::common::{Background, Lab, eventually, until_exists};

/// A worker with its own TMPDIR. With a `BTRUN_HOST`, it counts as sharing only the spool.
fn worker(lab: &Lab, variables: &str) -> Background {
    fs::create_dir_all(lab.home.join("tmp")).unwrap();
    lab.worker(&format!(
        "TMPDIR={}/tmp {variables} btrun-worker",
        lab.home.display()
    ))
}

fn in_spool(lab: &Lab, name: &str) -> Vec<PathBuf> {
    let paths = walkdir::WalkDir::new(&lab.spool)
        .into_iter()
        .flatten()
        .map(|entry| entry.path().to_owned());
    paths.filter(|path| path.ends_with(name)).collect()
}

fn message(lab: &Lab, id: &str) -> String {
    let job = lab.job(id);
    assert_eq!(job["reason"], "transfer", "{job}");
    job["message"].as_str().unwrap().into()
}

#[test]
fn inputs_are_copied_at_submit_and_new_or_changed_files_come_back() {
    let lab = Lab::new();
    for name in ["same", "changed", "unlisted", "whole/a", "content/b"] {
        lab.write(name, "old\n");
    }
    let script = "find . -type f | sort; cat same > new; echo more >> changed; mkdir sub; \
        touch sub/x; stat -c %a ..";
    let id = lab.submit(
        "--transfer-input same,changed,whole,content/ --stdout out",
        script,
    );
    lab.write("same", "edited\n");
    let _worker = worker(&lab, "");
    lab.ok(&format!("btrun-q wait {id}"));
    assert_eq!(lab.read("out"), "./b\n./changed\n./same\n./whole/a\n700\n");
    assert_eq!(
        ["same", "changed", "new"].map(|name| lab.read(name)),
        ["edited\n", "old\nmore\n", "old\n"]
    );
    assert_eq!(lab.read("changed.1"), "old\n");
    assert!(lab.has("sub/x") && !lab.has("b") && lab.left_in_tmp().is_empty());
}

#[test]
fn a_batch_shares_one_private_copy_and_a_script_runs_in_the_sandbox() {
    let lab = Lab::new();
    lab.write("in", "x\n");
    lab.write("job.sh", "#!/bin/sh\ncat in > out.$BTRUN_ARRAY_INDEX\n");
    lab.ok("btrun-submit --hold --array 1-40 --transfer-input in job.sh");
    let copies: Vec<_> = in_spool(&lab, "inputs.tar")
        .iter()
        .map(|path| path.metadata().unwrap())
        .collect();
    assert!(
        copies.len() == 40
            && copies
                .iter()
                .all(|copy| copy.nlink() == 40 && copy.mode() & 0o777 == 0o600)
    );
    lab.ok("btrun-submit --wait --array 7-7 --transfer-input in job.sh");
    assert_eq!(lab.read("out.7"), "x\n");
}

#[test]
fn missing_and_clashing_inputs_are_refused() {
    let lab = Lab::new();
    lab.write("a/x", "1");
    lab.write("b/x", "2");
    lab.run("btrun-submit --transfer-input gone -- true")
        .exits(1)
        .says("work/gone, which is copied at submit");
    lab.run("btrun-submit --transfer-input a/x,b/x -- true")
        .exits(1)
        .says("the same name in the sandbox");
    assert!(
        lab.jobs().is_empty()
            && fs::read_dir(lab.spool.join("tmp"))
                .unwrap()
                .next()
                .is_none()
    );
}

#[test]
fn results_of_another_host_wait_in_the_spool_and_are_not_pruned() {
    let lab = Lab::new();
    lab.write("in", "x\n");
    lab.write("bin/prog", "#!/bin/sh\ncat in > $1; echo said $1\n");
    lab.ok("chmod +x bin/prog");
    let submit = |name| {
        lab.ok(&format!(
            "btrun-submit --transfer-input in --stdout {name}.out -- bin/prog {name}"
        ))
    };
    let [waited, fetched, moved] = ["a", "b", "c"].map(|name| submit(name).out.trim().to_owned());
    let _worker = worker(&lab, "BTRUN_HOST=far");
    [&waited, &fetched, &moved]
        .iter()
        .for_each(|id| drop(lab.await_state(id, "done")));
    assert_eq!(lab.ok("btrun-q prune --all").says("btrun-q fetch").out, "");
    lab.ok(&format!("BTRUN_HOST=far btrun-q wait {waited}"))
        .says("wait in the spool");
    assert!(!lab.has("a") && !lab.has("a.out"));

    lab.ok(&format!("btrun-q wait {waited}"));
    lab.ok(&format!("btrun-q fetch {fetched}"));
    lab.ok(&format!("btrun-q fetch --into else {moved}"));
    assert_eq!(
        ["a", "a.out", "b", "b.out"].map(|name| lab.read(name)),
        ["x\n", "said a\n", "x\n", "said b\n"]
    );
    assert_eq!(lab.read(format!("else/{moved}/c.out")), "said c\n");
    assert_eq!(lab.ok("btrun-q prune --all").lines().len(), 3);
}

#[test]
fn a_failed_transfer_keeps_the_results() {
    let lab = Lab::new();
    lab.write("blocked/file", "");
    let blocked = lab.submit("--transfer-output blocked", "echo week > blocked");
    let misnamed = lab.submit(
        "--transfer-output good,typo",
        "echo 1 > good; echo week > result",
    );
    let _worker = worker(&lab, "");
    lab.run(&format!("btrun-q wait {blocked} {misnamed}"))
        .exits(1);

    assert!(message(&lab, &blocked).contains("btrun-q fetch"));
    fs::remove_dir_all(lab.dir.join("blocked")).unwrap();
    lab.ok(&format!("btrun-q fetch {blocked}"));
    assert_eq!(lab.read("blocked"), "week\n");

    let [kept] = &lab.left_in_tmp()[..] else {
        panic!("{:?}", lab.left_in_tmp())
    };
    assert!(message(&lab, &misnamed).contains(&format!(
        "typo; its sandbox is kept in {}/work",
        kept.display()
    )));
    assert_eq!(
        [lab.read("good"), lab.read(kept.join("work/result"))],
        ["1\n", "week\n"]
    );
}

#[test]
fn a_damaged_copy_of_the_inputs_does_not_run() {
    let lab = Lab::new();
    lab.write("in", "x\n");
    let id = lab.submit("--transfer-input in", "true");
    fs::File::options()
        .write(true)
        .open(&in_spool(&lab, "inputs.tar")[0])
        .unwrap()
        .set_len(1024)
        .unwrap();
    let _worker = worker(&lab, "");
    lab.run(&format!("btrun-q wait {id}")).exits(1);
    assert!(message(&lab, &id).contains("cut short") && lab.left_in_tmp().is_empty());
}

#[test]
fn an_evicted_job_starts_clean_and_a_crash_leaves_no_sandbox() {
    let lab = Lab::new();
    lab.write("in", "");
    let home = lab.dir.display();
    let script = format!(
        "echo x >> seen; echo >> {home}/starts; {}",
        until_exists(&format!("{home}/go"))
    );
    let id = lab.submit("--transfer-input in", &script);
    let _first = worker(&lab, "");
    lab.await_file("starts");
    lab.ok(&format!("btrun-q evict {id}"));
    eventually("it runs again", || lab.read("starts").len() == 2);
    lab.kill_everything();
    lab.write("go", "");
    let _second = worker(&lab, "");
    lab.ok(&format!("btrun-q wait {id}"));
    assert_eq!(
        (lab.read("seen"), lab.left_in_tmp()),
        ("x\n".into(), vec![])
    );
}

/// Writes `job.sub`, which runs `script` as `job.sh`.
fn describe(lab: &Lab, folder: &str, keys: &str, script: &str) {
    lab.write(
        format!("{folder}/job.sh"),
        format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"),
    );
    lab.ok(&format!("chmod +x {folder}/job.sh"));
    lab.write(
        format!("{folder}/job.sub"),
        format!("executable = job.sh\noutput = out\nerror = err\n{keys}\nqueue\n"),
    );
}

fn submit_described(lab: &Lab, keys: &str, script: &str) -> String {
    describe(lab, ".", keys, script);
    lab.ok("btrun-submit job.sub").out.trim().into()
}

#[test]
fn if_needed_transfers_only_across_domains() {
    let own_domain = "BTRUN_HOST=far BTRUN_FILESYSTEM_DOMAIN=lab";
    for (variables, seen) in [(own_domain, "shared\n"), ("BTRUN_HOST=far", "sandbox\n")] {
        let lab = Lab::new();
        describe(
            &lab,
            ".",
            "should_transfer_files = IF_NEEDED",
            "[ -e job.sub ] && echo shared || echo sandbox",
        );
        let _worker = worker(&lab, variables);
        let id = lab
            .ok("BTRUN_FILESYSTEM_DOMAIN=lab btrun-submit job.sub")
            .out;
        lab.ok(&format!("BTRUN_FILESYSTEM_DOMAIN=lab btrun-q wait {id}"));
        assert_eq!(lab.read("out"), seen);
    }
}

#[test]
fn on_exit_or_evict_carries_files_and_streams_to_the_next_attempt() {
    let lab = Lab::new();
    let home = lab.dir.display();
    let script = format!(
        "echo run; echo x >> seen; [ $BTRUN_ATTEMPT = 2 ] || {{ echo > {home}/up; sleep 600; }}"
    );
    let id = submit_described(
        &lab,
        "should_transfer_files = YES\nwhen_to_transfer_output = ON_EXIT_OR_EVICT",
        &script,
    );
    let _worker = worker(&lab, "");
    lab.await_file("up");
    lab.ok(&format!("btrun-q evict {id}"));
    lab.ok(&format!("btrun-q wait {id}"));
    assert_eq!(
        [lab.read("seen"), lab.read("out")],
        ["x\nx\n", "run\nrun\n"]
    );
}

#[test]
fn on_success_brings_back_only_the_streams_of_a_failure() {
    let lab = Lab::new();
    let keys =
        "should_transfer_files = YES\nwhen_to_transfer_output = ON_SUCCESS\nsuccess_exit_code = 3";
    let _worker = worker(&lab, "BTRUN_HOST=far");
    for (code, waited) in [(1, 1), (3, 0)] {
        let id = submit_described(
            &lab,
            keys,
            &format!("echo {code} >&2; touch made; exit {code}"),
        );
        lab.run(&format!("btrun-q wait {id}")).exits(waited);
        assert_eq!(
            (lab.read("err"), lab.has("made")),
            (format!("{code}\n"), code == 3)
        );
    }
}

#[test]
fn what_is_not_transferred_is_named_in_the_log() {
    let lab = Lab::new();
    lab.write("in", "");
    let flags = "--wait --transfer-input in --transfer-output kept";
    let id = lab.submit(flags, "mkdir sub; touch kept sub/chk other");
    assert_eq!(lab.names_in("."), ["in", "kept"]);
    lab.ok(&format!("btrun-q log --stderr {id}"))
        .prints("deleted with the sandbox: other, sub/chk\n");
    let id = lab.submit(flags, "touch kept");
    assert_eq!(lab.ok(&format!("btrun-q log --stderr {id}")).out, "");
}

/// The keys and the script of each case.
const CASES: [(&str, &str); 6] = [
    (
        "transfer_input_files = a, d/b",
        "cat a b > new; echo more >> b; touch .hidden; echo e >&2",
    ),
    (
        "transfer_input_files = d, e/, link\ninput = a",
        "cat; cat link; find d c deep | sort",
    ),
    (
        "transfer_output_files = one, sub/two, whole, content/",
        "mkdir -p sub whole/in content; for f in one no sub/two sub/no whole/in/x content/y; \
            do echo $f > $f; done",
    ),
    (
        "transfer_output_remaps = \"one = renamed; two = d/two; never = x\"",
        "for f in one two three; do echo $f > $f; done",
    ),
    (
        "preserve_relative_paths = true\ntransfer_input_files = d/b, \
            e/deep\ntransfer_output_files = r/s/t",
        "mkdir -p r/s; find d e | sort > r/s/t; touch r/no",
    ),
    (
        "transfer_output_files = \"\"",
        "touch made; echo nothing comes back",
    ),
];

fn files_in(folder: &std::path::Path) -> Vec<(PathBuf, Option<String>)> {
    let entries = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    entries
        .map(|e| {
            (
                e.path().strip_prefix(folder).unwrap().into(),
                fs::read_to_string(e.path()).ok(),
            )
        })
        .collect()
}

#[test]
#[ignore = "needs HTCondor: run it under tests/rigs/with-schedulers.sh"]
fn quick_transfers_leave_the_same_files_as_htcondor() {
    let _turn = turn_on("condor");
    let condor = rig("condor/bin").display().to_string();
    let lab = Lab::new();
    let sides = ["condor", "near", "far"];
    for (number, (keys, script)) in CASES.iter().enumerate() {
        for folder in sides.map(|side| format!("{side}/{number}")) {
            describe(
                &lab,
                &folder,
                &format!("should_transfer_files = YES\n{keys}"),
                script,
            );
            ["a", "d/b", "e/c", "e/deep/f"]
                .iter()
                .for_each(|name| lab.write(format!("{folder}/{name}"), name));
            std::os::unix::fs::symlink("d/b", lab.dir.join(folder).join("link")).unwrap();
        }
    }
    // HTCondor runs as a user of its own.
    lab.ok("sh -c 'chmod 755 .. . && chown -hR condortest: condor'");
    let in_each = |side: &str, command: &str| {
        lab.ok(&format!(
            "sh -ec 'for case in {side}/*; do (cd $case; {command}); done'"
        ));
    };
    in_each("condor", &format!("{condor}/condor_submit job.sub"));
    for (side, variables) in [("near", ""), ("far", "BTRUN_HOST=far")] {
        let _worker = worker(&lab, variables);
        in_each(side, "btrun-q wait $(btrun-submit job.sub)");
    }
    let queue = format!(
        "{condor}/condor_q -af HoldReason -constraint 'regexp(\"{}\", Iwd)'",
        lab.dir.display()
    );
    eventually("HTCondor has run them", || {
        let left = lab.ok(&queue).lines();
        assert!(left.iter().all(|reason| reason == "undefined"), "{left:?}");
        left.is_empty()
    });
    for number in 0..CASES.len() {
        let [condor, near, far] =
            sides.map(|side| files_in(&lab.dir.join(format!("{side}/{number}"))));
        assert_eq!(near, condor, "case {number}");
        assert_eq!(far, condor, "case {number}, through the spool");
    }
}

/// Submits a job that only the host `far` takes.
fn on_far(lab: &Lab, options: &str, script: &str) -> String {
    lab.submit(&format!("--no-fit-check --host far {options}"), script)
}

#[test]
fn term_to_the_jobs_pid_reaches_its_command_and_costs_no_result() {
    let lab = Lab::new();
    let _worker = worker(&lab, "");
    let script = format!(
        "trap 'echo good >res; exit 0' TERM; echo >{}/ready; sleep 999 & wait",
        lab.dir.display()
    );
    for (outputs, state) in [("res", "done"), ("res,never", "failed")] {
        lab.ok("rm -f ready res");
        let id = lab.submit(&format!("--transfer-output {outputs}"), &script);
        lab.await_file("ready");
        eventually("its pid is known", || lab.job(&id)["pid"].is_i64());
        lab.ok(&format!("sh -c 'kill {}'", lab.job(&id)["pid"]));
        lab.await_state(&id, state);
        assert_eq!(lab.read("res"), "good\n");
    }
}

#[test]
fn two_outputs_for_one_name_are_both_kept() {
    let lab = Lab::new();
    let _worker = worker(&lab, "");
    let id = lab.submit(
        "--transfer-output a/r,b/r",
        "mkdir a b; echo A >a/r; echo B >b/r",
    );
    lab.await_state(&id, "failed");
    assert!(message(&lab, &id).contains("would both become"));
    assert_eq!(
        ["a", "b"].map(|name| lab.read(lab.left_in_tmp()[0].join(format!("work/{name}/r")))),
        ["A\n", "B\n"]
    );
}

#[test]
fn late_results_replace_nothing_newer() {
    let lab = Lab::new();
    let _worker = worker(&lab, "BTRUN_HOST=far");
    let old = on_far(&lab, "--transfer-output r", "echo old >r");
    lab.await_state(
        &on_far(
            &lab,
            &format!("--transfer-output r --after {old}"),
            "echo new >r",
        ),
        "done",
    );
    lab.ok("btrun-q fetch --all");
    assert_eq!([lab.read("r"), lab.read("r.1")], ["new\n", "old\n"]);

    lab.await_state(&on_far(&lab, "--transfer-output r", "echo late >r"), "done");
    lab.ok("rm r.1");
    lab.write("r", "edited\n");
    lab.ok("btrun-q fetch --all");
    assert_eq!([lab.read("r"), lab.read("r.1")], ["edited\n", "late\n"]);
}

#[test]
fn a_later_job_reads_the_results_of_the_job_that_it_waited_for() {
    for flags in ["", "--transfer-input r"] {
        let lab = Lab::new();
        lab.write("r", "old\n");
        let parent = on_far(&lab, "--transfer-output r", "echo new >r");
        let flags = format!("--requirements 'Machine != \"far\"' --after {parent} {flags}");
        let child = lab.submit(&flags, "cat r >seen");
        let _workers = [worker(&lab, "BTRUN_HOST=far"), worker(&lab, "")];
        lab.await_state(&child, "done");
        assert_eq!(lab.read("seen"), "new\n");
    }
}

#[test]
fn a_job_that_waits_for_its_inputs_runs_only_where_its_folder_is() {
    let lab = Lab::new();
    lab.write("r", "old\n");
    let parent = on_far(&lab, "--transfer-output r,s", "echo new >r; echo made >s");
    let flags = format!("--after {parent} --transfer-input r,s");
    let child = lab.submit(&flags, "cat r s >seen");
    let forced = on_far(&lab, &flags, "cat r >stale");
    let _far = worker(&lab, "BTRUN_HOST=far");
    lab.await_state(&forced, "failed");
    assert!(message(&lab, &forced).contains("far does not have its folder"));
    let why = lab.ok(&format!("btrun-q why {child}")).out;
    assert!(
        why.contains("as the jobs before it have left them"),
        "{why}"
    );
    let _near = worker(&lab, "");
    lab.await_state(&child, "done");
    assert_eq!(lab.read("seen"), "new\nmade\n");
}

#[test]
fn results_reach_a_job_past_a_parent_that_could_not_deliver_them() {
    let lab = Lab::new();
    lab.write("r", "old\n");
    let first = on_far(&lab, "--transfer-output r", "echo new >r");
    let second = on_far(
        &lab,
        &format!("--transfer-output s --after {first}"),
        ": >s",
    );
    let last = lab.submit(
        &format!("--transfer-input r --after {second}"),
        "cat r >seen",
    );
    let _workers = [worker(&lab, "BTRUN_HOST=far"), worker(&lab, "")];
    lab.await_state(&last, "done");
    assert_eq!(lab.read("seen"), "new\n");
}

#[test]
fn the_sandbox_of_a_job_that_had_to_be_killed_stays() {
    let lab = Lab::new();
    let _worker = worker(&lab, "");
    // The mark goes when the starter has had TERM, and then the job kills it as KILL would.
    let script = format!(
        "trap '' TERM; echo week >r; echo >{}/ready; \
         while [ -e ../attempt.* ]; do sleep 0.02; done; kill -9 $PPID",
        lab.dir.display()
    );
    let id = lab.submit("--transfer-output r", &script);
    lab.await_file("ready");
    lab.ok(&format!("btrun-q cancel --grace 50s {id}"));
    lab.await_state(&id, "cancelled");
    assert_eq!(lab.read(lab.left_in_tmp()[0].join("work/r")), "week\n");
}

#[test]
fn every_attempts_stream_comes_back_and_only_once() {
    let lab = Lab::new();
    let _worker = worker(&lab, "BTRUN_HOST=far");
    let id = on_far(
        &lab,
        "--retries 1 -o out --transfer-output r",
        "echo $BTRUN_ATTEMPT; exit 1",
    );
    lab.run(&format!("btrun-q wait {id}")).exits(1);
    assert_eq!([lab.read("out.1"), lab.read("out")], ["1\n", "2\n"]);

    let ids = on_far(
        &lab,
        "--array 1-6 -o all --transfer-output r",
        "touch r; echo $BTRUN_ARRAY_INDEX",
    );
    ids.lines().for_each(|id| drop(lab.await_state(id, "done")));
    let mut fetchers = [0, 1].map(|_| lab.spawn("btrun-q fetch --all", "fetched"));
    assert!(fetchers.iter_mut().all(|fetcher| fetcher.wait() == Some(0)));
    assert_eq!(lab.read("all").lines().count(), 6);
}

#[test]
fn a_script_needs_no_first_line_and_its_orphans_are_reaped() {
    let lab = Lab::new();
    let _worker = worker(&lab, "");
    lab.write(
        "text",
        "mkdir -m 700 private; (true & echo $! >p); while kill -0 $(cat p); do sleep 0.02; done",
    );
    lab.ok("install text run");
    lab.await_state(
        lab.ok("btrun-submit --transfer-output private -- ./run")
            .out
            .trim(),
        "done",
    );
    assert_eq!(
        fs::metadata(lab.dir.join("private")).unwrap().mode() & 0o777,
        0o700
    );
}

#[test]
fn results_come_back_when_the_command_cannot_start_again() {
    let lab = Lab::new();
    let _worker = worker(&lab, "");
    lab.stand_in(
        "../work/run",
        "echo progress; echo precious >res; chmod -x $0; exit 85",
    );
    let id = lab
        .ok("btrun-submit -o out --checkpoint-exit-code 85 --transfer-input run -- ./run")
        .out;
    assert_eq!(lab.await_state(id.trim(), "failed")["reason"], "launch");
    assert_eq!(
        [lab.read("out"), lab.read("res")],
        ["progress\n", "precious\n"]
    );
}
