//! What the wrapper does on a node, under the stand-in for PBS.

use nix::sys::signal::Signal;

use super::*;
use crate::common::signal;

/// The process of the wrapper, as the job has noted it in the file `up`.
fn wrapper(lab: &Lab) -> i32 {
    lab.await_file("up").parse().unwrap()
}

#[test]
fn a_warning_signal_reaches_the_job_and_ends_nothing() {
    let lab = pbs::cluster("pbs");
    let script = format!(
        "trap 'echo 1 >>got' USR1; trap 'echo 2 >>got' USR2; echo $PPID >up; {}; exit 7",
        until_exists("go")
    );
    lab.submit("-B", &script);
    for (warning, got) in [(Signal::SIGUSR1, "1\n"), (Signal::SIGUSR2, "1\n2\n")] {
        signal(wrapper(&lab), warning);
        eventually("the trap has run", || lab.read("got") == got);
    }
    lab.write("go", "");
    // By the scheduler's id, with and without the server's name.
    lab.run("btrun-q wait 0.pbshost").exits(1);
    assert_eq!(lab.job("0")["exit_code"], 7);
}

#[test]
#[ignore = "needs strace, and root to attach it"]
fn slow_a_job_ends_though_bash_has_missed_its_end() {
    let lab = pbs::cluster("pbs");
    let id = lab.submit("-B", &format!("echo $PPID >up; {}", until_exists("go")));
    let wrapper = wrapper(&lab);
    // The look that follows the job's SIGCHLD finds no child that has ended.
    let line = format!("strace -o trace -e wait4 -e inject=wait4:retval=0:when=1 -p {wrapper}");
    let mut strace = lab.line(&line).spawn().unwrap();
    eventually("strace is attached", || {
        !lab.read(format!("/proc/{wrapper}/status"))
            .contains("TracerPid:\t0\n")
    });
    lab.write("go", "");
    lab.ok(&format!("btrun-q wait {id}"));
    strace.wait().unwrap();
    assert!(lab.read("trace").contains("INJECTED"));
}

#[test]
fn in_a_task_a_warning_signal_reaches_only_a_program_that_handles_it() {
    let lab = pbs::cluster("pbs");
    let program = format!(
        "trap 'echo >got' USR1; echo $0 >up; {}",
        until_exists("got")
    );
    lab.write("program", program);
    let conf = "SUFFIX=in\n[RUN_CMD_TEMPLATE]\nsh -c '. ./program' $PPID; echo end >a.log\n";
    lab.write(lab.home.join(".bane/task/envs/t.conf"), conf);
    lab.write("a.in", "");
    lab.ok("btrun task -t t -B");
    signal(wrapper(&lab), Signal::SIGUSR2);
    eventually("the program has its signal", || {
        signal(wrapper(&lab), Signal::SIGUSR1);
        lab.has("got")
    });
    lab.ok("btrun-q wait a.in");
    assert_eq!(lab.read("a.log"), "end\n");
}

#[test]
fn a_job_that_is_ended_at_its_limit_has_timed_out_though_the_scheduler_forgets_it() {
    for ending in [Signal::SIGTERM, Signal::SIGKILL] {
        let lab = pbs::cluster("pbs");
        let id = lab.submit("-B --time 2s", "echo $PPID >up; sleep 600");
        let usage = format!(".btrun-{id}.usage");
        eventually("the job is watched", || !lab.read(&usage).is_empty());
        signal(-wrapper(&lab), ending);
        pbs::await_forgotten(&lab);
        lab.run("btrun-q wait").exits(1);
        assert_eq!(lab.job(&id)["reason"], "timeout", "{ending}");
    }
}

#[test]
fn cpu_time_and_peak_memory_are_recorded() {
    let lab = pbs::cluster("pbs");
    let is_seen = "[ $(cut -d' ' -f4 .btrun-*.usage)0 -gt 400000 ]";
    let script = format!(
        "x=$(head -c 40M /dev/zero | tr '\\0' x); until {is_seen}; do sleep 0.1; done 2>/dev/null"
    );
    let id = lab.submit("-B", &script);
    lab.ok("btrun-q wait");
    let job = lab.job(&id);
    assert!(
        (39..400).contains(&job["peak_memory_mb"].as_u64().unwrap()),
        "{job}"
    );
    assert!(job["cpu_seconds"].as_f64().unwrap() > 0.0, "{job}");
}

/// Starts `a.in`, which writes a file in scratch. Returns its script's process and that folder.
fn start_in_scratch(lab: &Lab) -> (i32, String) {
    let up = lab.dir.join("up");
    let conf = format!(
        "SUFFIX=in\nSCRATCH={}\n[RUN_CMD_TEMPLATE]\n\
         echo kept >restart; echo $$ $BTRUN_SCRATCH >'{}'; sleep 600\n",
        lab.home.join("scratch").display(),
        up.display()
    );
    lab.write(lab.home.join(".bane/task/envs/t.conf"), conf);
    for name in ["a.in", "b.in"] {
        lab.write(format!("work/{name}"), "");
    }
    lab.ok("btrun task -t t -B work/a.in");
    let up = lab.await_file("up");
    let (script, scratch) = up.split_once(' ').unwrap();
    (script.parse().unwrap(), scratch.into())
}

#[test]
fn a_killed_task_names_the_scratch_folder_that_keeps_its_files() {
    let lab = pbs::cluster_over_ssh();
    let (_, scratch) = start_in_scratch(&lab);
    let group: i32 = lab.await_file("pbs/jobs/0/pid").parse().unwrap();
    signal(-group, Signal::SIGKILL);
    pbs::await_forgotten(&lab);
    lab.run("btrun-q wait").exits(1);
    let node = lab.ok("uname -n").out;
    let place = format!("were left in {}:{scratch}", node.trim());
    let job = lab.jobs().remove(0);
    assert!(text(&job, "message").ends_with(&place), "{job}");
    assert_eq!(lab.read(format!("{scratch}/restart")), "kept\n");
}

#[test]
fn the_wrapper_brings_back_what_a_killed_script_has_in_scratch() {
    let lab = pbs::cluster("pbs");
    let (script, scratch) = start_in_scratch(&lab);
    signal(script, Signal::SIGKILL);
    pbs::await_forgotten(&lab);
    lab.run("btrun-q wait").exits(1);
    assert_eq!(lab.read("work/a/restart"), "kept\n");
    assert!(!lab.has(scratch));
}
