//! What lies between btrun and a scheduler over SSH: the connection, the login shell and `setup`.

use super::pbs::{await_forgotten, cluster_over_ssh, turn_off, turn_on};
use super::*;

fn add_to_ssh_section(lab: &Lab, line: &str) {
    let path = config(lab, "profiles/default.yaml");
    let profile = lab.read(&path);
    lab.write(
        path,
        profile.replace("\nssh:\n", &format!("\nssh:\n  {line}\n")),
    );
}

#[test]
fn a_host_that_is_away_gets_three_attempts_and_one_that_refuses_the_login_one() {
    let lab = cluster_over_ssh();
    let id = lab.submit("-B --hold", "true");
    for (complaint, attempts) in [
        ("ssh: connect to host cluster port 22: No route to host", 3),
        ("me@cluster: Permission denied (publickey).", 1),
    ] {
        let calls = lab.dir.join("calls");
        lab.stand_in(
            "ssh",
            &format!(
                "[[ $* != *'-G --'* ]] || exit 0; echo >>{}; echo '{complaint}' >&2; exit 255",
                calls.display()
            ),
        );
        lab.write(&calls, "");
        let listed = lab.ok("btrun-q ls --ids").says(complaint);
        assert_eq!((listed.out.trim(), listed.err.lines().count()), (&*id, 1));
        assert_eq!(lab.read(&calls).len(), attempts);
        // It has surely not been submitted, so it is not kept in doubt.
        lab.run("btrun-submit -B -- true").exits(1).says(complaint);
    }
    lab.ok(&format!("btrun-q cancel --force {id}"));
    assert_eq!(lab.job(&id)["state"], "cancelled");
    lab.ok("qdel 0");
}

#[test]
fn a_wait_repeats_no_warning() {
    let lab = cluster_over_ssh();
    lab.submit("-B", "true");
    await_forgotten(&lab);
    lab.ok(&format!("cp {}/qstat working", lab.bin.display()));
    lab.stand_in(
        "qstat",
        &format!(
            "cd {}; echo >>calls; (($(wc -l <calls) < 3)) || exec ./working \"$@\"
             echo 'cannot connect to server' >&2; exit 255",
            lab.dir.display()
        ),
    );
    let waited = lab.ok("btrun-q wait");
    assert_eq!(waited.err.matches("cannot connect").count(), 1);
}

#[test]
fn a_missing_command_comes_with_what_the_setup_said() {
    let lab = cluster_over_ssh();
    add_to_ssh_section(&lab, "setup: echo no such package >&2");
    lab.stand_in("qsub", "echo 'qsub: command not found' >&2; exit 127");
    lab.run("btrun-submit -B -- true")
        .exits(1)
        .says("no such package");
}

#[test]
#[ignore = "needs tcsh and fish"]
fn quick_any_login_shell_passes_an_odd_folder_name_on() {
    for shell in ["tcsh", "fish"] {
        let lab = cluster_over_ssh();
        lab.stand_in(
            "ssh",
            &format!(r#"[[ $* == *'-G --'* ]] || exec {shell} -c "${{@: -1}}""#),
        );
        add_to_ssh_section(&lab, r"remote_dir: a!b\\c\");
        let id = lab.submit("-B", "pwd >where");
        lab.ok(&format!("btrun-q wait {id}"));
        assert!(lab.read("where").contains(r"/a!b\\c\/"), "{shell}");
    }
}

#[test]
#[ignore = "needs root, for a private /etc/profile.d"]
fn quick_a_setup_can_load_a_module() {
    let lab = cluster_over_ssh();
    add_to_ssh_section(&lab, "setup: module load pbs");
    lab.write("profile.d/modules.sh", "module() { export LOADED=$2; }\n");
    lab.ok(
        "unshare --mount sh -c 'mount --bind profile.d /etc/profile.d && \
            btrun-submit -B -- sh -c \"printenv LOADED >loaded\"'",
    );
    lab.ok("btrun-q wait");
    assert_eq!(lab.read("loaded"), "pbs\n");
}

#[test]
fn a_claim_that_is_being_written_is_not_taken_for_a_lost_folder() {
    let lab = cluster_over_ssh();
    turn_on(&lab, "stopped");
    let id = lab.submit("-B", "true");
    let found = lab.ok(&format!("find {} -name '.*{id}.sh'", lab.home.display()));
    let claim = std::path::Path::new(found.out.trim()).with_extension("claim");
    // As with one that has just been emptied, a read meets its end before a line's.
    lab.write(&claim, "btrun-");
    let listed = lab.ok("btrun-q ls --ids");
    std::fs::remove_file(claim).unwrap();
    turn_off(&lab, "stopped");
    lab.ok(&format!("btrun-q wait {id}"));
    assert_eq!(listed.err, "");
}
