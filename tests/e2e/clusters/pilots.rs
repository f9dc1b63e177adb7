//! Jobs that run inside a few allocations, on the stand-in for PBS.

use nix::sys::signal::Signal;
use serde_json::Value;

use super::pbs::{
    accepted, await_forgotten, cluster, cluster_over_ssh, sorted_runs, turn_off, turn_on,
};
use super::*;
use crate::common::{gated, programs, signal, starts};

const ONE: &str = "--pilots 1 --pilot-cores 2";

fn pilots(lab: &Lab) -> Vec<Value> {
    let mut lines = lab.ok("btrun-q hosts --json").json();
    lines.retain(|line| line["pilot"].is_string());
    lines
}

fn await_why(lab: &Lab, words: &str) {
    eventually(&format!("why says '{words}'"), || {
        lab.ok("btrun-q why").out.contains(words)
    });
}

/// Kills those of btrun's processes whose command line has `word`, all at once.
fn kill_btrun(lab: &Lab, word: &str) {
    eventually("they are gone", || {
        let mut found = lab.processes();
        found.retain(|(pid, name)| {
            name.starts_with("btrun") && lab.read(format!("/proc/{pid}/cmdline")).contains(word)
        });
        for which in [Signal::SIGSTOP, Signal::SIGKILL] {
            found.iter().for_each(|(pid, _)| signal(*pid, which));
        }
        found.is_empty()
    });
}

#[test]
fn tasks_run_once_in_pilots_and_never_on_the_login_node() {
    let lab = cluster("pbs");
    let inputs = ["1.in", "2.in", "3.in", "4.in"];
    inputs.iter().for_each(|name| lab.write(name, ""));
    let _worker = lab.worker("btrun-worker -L");
    lab.ok(&format!("btrun task -t t -n 1 {ONE}"))
        .says("4 jobs in the spool for pilots");
    lab.ok("btrun task -t t --wait");
    assert_eq!(sorted_runs(&lab), inputs);
    let jobs = lab.jobs();
    assert_eq!(column(&jobs, "queue"), ["workq"; 4]);
    assert!(jobs.iter().all(|job| text(job, "host").contains("+0+")));
    lab.ok("btrun task -t t -n 1 --force -d")
        .prints("in pilots of 2 cores");
    lab.ok("btrun task -t t -n 1 --force -d --pilots 2")
        .prints("in pilots of 2 cores");
    let alone = lab.ok("btrun task -t t -n 1 --force -d --pilots 0");
    assert!(!alone.out.contains("in pilots"));
}

#[test]
fn a_member_of_a_shared_spool_has_pilots_and_a_driver() {
    let lab = cluster("pbs");
    lab.ok("btrun init --shared group");
    lab.ok(&format!("btrun-submit --spool group {ONE} --wait -- true"))
        .says("started a background worker");
}

#[test]
fn a_stage_follows_its_parents_in_the_same_pilot() {
    let lab = cluster("pbs");
    lab.stand_in("xtb", include_str!("../stages/program.sh"));
    lab.write("pre/a.xyz", "2\n\nH 0 0 0\nH 0 0 1\n");
    turn_on(&lab, "stopped");
    lab.ok(&format!("btrun task -t xtb pre -n 1 {ONE}"));
    lab.ok(&format!("btrun task -t xtb --from pre opt -n 1 {ONE}"));
    turn_off(&lab, "stopped");
    eventually("the child is done", || lab.statuses("opt") == ["done"]);
    let child = lab.status("opt").remove(0);
    assert!(text(&lab.job(text(&child, "id")), "host").contains('+'));
}

#[test]
fn pilots_follow_the_work_that_could_start_and_are_cancelled_together() {
    let lab = cluster("pbs");
    turn_on(&lab, "stopped");
    let flags = "--pilots 5 --pilot-cores 2";
    let held = lab.submit(&format!("{flags} --hold"), "true");
    lab.submit(&format!("{flags} --array 1-9 --after {held}"), "true");
    lab.submit(&format!("{flags} --begin +1h"), "true");
    assert!(accepted(&lab).is_empty());

    // Three at once fill two pilots, and so many wait behind one of those.
    lab.submit(&format!("{flags} --array 1-50%3"), "true");
    let mut others = Vec::from_iter((0..4).map(|_| lab.spawn("btrun-q ls", "ls.log")));
    assert!(others.iter_mut().all(|other| other.wait() == Some(0)));
    assert_eq!(accepted(&lab).len(), 4);
    let listed = pilots(&lab);
    assert_eq!(column(&listed, "state"), ["queued"; 4]);
    let is_free = |pilot: &&Value| pilot["follows"].is_null();
    assert_eq!(listed.iter().filter(is_free).count(), 2);
    lab.ok("btrun-q hosts").prints("driver");
    lab.ok("btrun-q why").prints("waits for pilot 0.pbshost");

    kill_btrun(&lab, "--internal-driver");
    lab.ok("btrun-q cancel --all");
    await_forgotten(&lab);
    let asked = lab.read("pbs/asked");
    let first = asked.lines().find(|line| line.starts_with("qdel"));
    assert_eq!(first.unwrap().matches(".pbshost").count(), 4);
}

#[test]
fn a_pilot_with_room_takes_more_and_can_be_cancelled() {
    let lab = cluster("pbs");
    let flags = "--pilots 3 --pilot-cores 2";
    lab.submit(flags, &gated("a"));
    eventually("the first has started", || starts(&lab) == ["a"]);
    lab.submit(flags, &gated("b"));
    eventually("the second has started", || starts(&lab) == ["a", "b"]);
    assert_eq!(accepted(&lab).len(), 2);
    let first = pilots(&lab).remove(0);
    assert_eq!(
        (text(&first, "state"), &first["jobs"]),
        ("working", &2.into())
    );

    lab.run("btrun-q hosts --cancel 77")
        .exits(1)
        .says("there is no pilot 77");
    lab.ok("btrun-q hosts --cancel 0").prints("0.pbshost");
    eventually("both have started again", || starts(&lab).len() == 4);
    lab.write("a.go", "");
    lab.write("b.go", "");
    lab.ok("btrun-q wait");
}

#[test]
fn a_successor_goes_on_where_nothing_may_submit() {
    let lab = cluster("pbs");
    turn_on(&lab, "stopped");
    let id = lab.submit(ONE, &format!("{}; echo >done", gated("a")));
    kill_btrun(&lab, "--internal-driver");
    lab.stand_in("qsub", "echo 'qsub: Bad UID for job execution' >&2; exit 1");
    turn_off(&lab, "stopped");
    eventually("it has started", || starts(&lab) == ["a"]);
    lab.ok("qdel 0");
    eventually("it has started again", || starts(&lab) == ["a", "a"]);
    lab.write("a.go", "");
    lab.await_file("done");
    lab.await_state(&id, "done");
}

#[test]
fn a_successor_stays_while_the_only_job_is_being_recovered() {
    let lab = cluster("pbs");
    lab.submit(&format!("{ONE} --spool spool"), &gated("a"));
    eventually("it has started", || starts(&lab) == ["a"]);
    let mut frozen = lab.processes();
    frozen.retain(|(_, name)| name.starts_with("btrun"));
    frozen
        .iter()
        .for_each(|(pid, _)| signal(*pid, Signal::SIGSTOP));
    let names = lab.names_in("spool/cur");
    let claim = names.iter().find(|name| name.contains(",run")).unwrap();
    let mut fields: Vec<String> = claim.split(',').map(String::from).collect();
    fields[3] = format!("recover.{}", fields[2]);
    let cur = lab.dir.join("spool/cur");
    std::fs::rename(cur.join(claim), cur.join(fields.join(","))).unwrap();
    // It tops the pilots up.
    lab.ok("btrun-q ls --spool spool");
    let hosts = lab.ok("btrun-q hosts --json --spool spool").json();
    assert!(
        hosts.iter().any(|line| line["follows"].is_string()),
        "{hosts:?}"
    );
}

#[test]
fn the_end_of_a_pilots_time_is_no_failure_and_an_idle_one_leaves() {
    let lab = cluster("pbs");
    let script = "[ $BTRUN_ATTEMPT -gt 1 ] || sleep 600";
    lab.ok(&format!(
        "btrun-submit {ONE} --pilot-time 10s --wait -- sh -c '{script}'"
    ));
    await_forgotten(&lab);
    eventually("the driver has left", || lab.drivers().is_empty());
    assert!(pilots(&lab).is_empty());
    lab.ok("btrun-q stats").prints("pilots");
    // The last successor was cancelled unused.
    let mut lines = lab.ok("btrun-q stats --by host --json").json();
    lines.retain(|line| line["pilots"] == true);
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert_eq!(lines[0]["jobs"], lines[0]["attempts"]);
}

#[test]
fn only_the_schedulers_word_recovers_a_killed_pilots_job() {
    let lab = cluster("pbs");
    // From this host, the pilot's processes cannot be seen.
    let far = |line: &str| lab.ok(&format!("env BTRUN_HOST=login {line}"));
    far(&format!("btrun-submit {ONE} -- sh -c '{}'", gated("a")));
    eventually("it has started", || starts(&lab) == ["a"]);
    turn_on(&lab, "stopped");
    turn_on(&lab, "down");
    kill_btrun(&lab, "");
    // If the pilot had the turn, another host would wait two minutes for it.
    fs::remove_dir_all(lab.spool.join("pilots/turn")).unwrap();
    let state = || far("btrun-q ls --json").fields(&["state"]);
    assert_eq!(state(), ["running"]);
    assert_eq!(accepted(&lab).len(), 2);
    turn_off(&lab, "down");
    eventually("it is back in the queue", || state() == ["queued"]);
}

#[test]
fn a_failing_pilot_is_explained_and_the_next_runs_an_upgraded_program() {
    let lab = cluster("pbs");
    let install = || lab.ok(&format!("cp {} btrun", programs()[0].display()));
    install();
    turn_on(&lab, "stopped");
    lab.ok(&format!("./btrun submit {ONE} -- true"));
    fs::remove_file(lab.dir.join("btrun")).unwrap();
    turn_off(&lab, "stopped");
    await_why(&lab, "could not start");
    lab.ok("btrun-q why")
        .prints("/btrun on ")
        .prints("No such file");
    // The driver still runs the program that was deleted.
    install();
    lab.ok(&format!("./btrun submit {ONE} -- true"));
    lab.ok("btrun-q wait");
}

#[test]
fn nodes_that_do_not_see_the_spool_are_named_by_every_command() {
    let lab = cluster("pbs");
    let catalog = config(&lab, "queues/default.yaml");
    let header = lab.read(&catalog);
    lab.write(&catalog, header.replace("{{workdir_quoted}}", "/nowhere"));
    lab.submit(ONE, "true");
    let words = format!("that the nodes see {}", lab.spool.display());
    eventually("a command warns", || {
        lab.ok("btrun-q ls").err.contains(&words)
    });
    await_why(&lab, "the next try is in");
}

#[test]
fn what_no_pilot_could_run_is_refused_at_submit() {
    let lab = cluster("pbs");
    let refuses = |flags: &str, words: &str| {
        let line = format!("btrun-submit {ONE} {flags} -- true");
        lab.run(&line).exits(1).says(words);
    };
    refuses("-n 3", "it needs 3 cores, and a pilot has 2");
    refuses("-m 100G", "--pilot-cores");
    refuses("--pilot-time 1h --time 1h", "--pilot-time");
    refuses("--host node1", "--host");
    lab.stand_in("qsub", "echo 'qsub: Bad UID for job execution' >&2; exit 1");
    refuses("", "Bad UID");
    lab.stand_in("pbsnodes", r"printf 'n1\n  np = 4\n\nn2\n  np = 4\n'");
    refuses("", "on this host's own disk");
    refuses("--no-fit-check", "Bad UID");
    assert!(lab.jobs().is_empty());

    let line = format!("btrun-submit {ONE} -B -- true");
    cluster_over_ssh().run(&line).exits(1).says("over SSH");
    let line = format!("btrun-submit {ONE} -- true");
    plain_lab().run(&line).exits(1).says("needs a scheduler");
}

#[test]
fn a_scripts_pilots_are_charged_to_its_account() {
    let lab = cluster("pbs");
    let sent = lab.dir.join("sent");
    let record = r#"{ cat "${@: -1}" || cat; }"#;
    lab.stand_in("qsub", &format!("{record} >'{}'; exit 1", sent.display()));
    lab.write("job.sh", "#PBS -A grant7\n#PBS -m e\ntrue\n");
    lab.run(&format!("btrun-submit {ONE} job.sh"))
        .exits(1)
        .says("in a pilot, these have no effect: -m\n");
    assert!(lab.read(&sent).contains("#PBS -A grant7\n"));
}

#[test]
fn pilots_of_a_shared_spool_follow_its_owners_rules() {
    let lab = cluster("pbs");
    turn_on(&lab, "stopped");
    let init = "btrun init --shared s";
    lab.ok(&format!("{init} --max-cores-per-user 2 --max-time 2d"));
    let flags = "--spool s --pilots 3 --pilot-cores 4";
    lab.run(&format!("btrun-submit {flags} -n 3 -- true"))
        .exits(1)
        .says("the spool's owner allows each user 2");

    // A rule that is made later keeps pilots from being sent in vain.
    let wide = lab.submit(&format!("{flags} -n 2 --hold"), "true");
    lab.ok(&format!("{init} --max-cores-per-user 1"));
    lab.ok(&format!("btrun-q --spool s release {wide}"));
    lab.ok("btrun-q --spool s ls");
    assert!(accepted(&lab).is_empty());
    lab.ok(&format!("btrun-q --spool s cancel {wide}"));

    // One core is all that they may use: a pilot, and its successor.
    lab.submit(&format!("{flags} --array 1-5"), "true");
    eventually("a pilot is sent", || accepted(&lab).len() >= 2);
    eventually("a driver runs", || {
        lab.ok("btrun-q --spool s hosts").out.contains("driver")
    });
    assert_eq!(accepted(&lab).len(), 2);
    turn_off(&lab, "stopped");
    lab.ok("btrun-q --spool s wait");
    // The owner's two days would fit into no pilot.
    let limits = lab.ok("btrun-q --spool s history -o wide");
    assert!(!limits.out.contains(" 2d "), "{}", limits.out);
}
