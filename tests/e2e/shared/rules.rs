//! The owner's rules and capacity, and fair share.

use super::{ADA, BOB, CAROL, Group};
use crate::common::{Lab, Ran, peak, starts, traced};

/// A lab whose own spool is a shared one of four cores, with these rules.
fn with_rules(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.write(
        lab.home.join(".bane/task/btrun/profiles/default.yaml"),
        "local: {max_cores: 4}",
    );
    // This makes a private spool, which has had no job and so can still become a shared one.
    lab.ok("btrun-q ls");
    rule(&lab, flags);
    lab
}

fn rule(lab: &Lab, flags: &str) -> Ran {
    lab.ok(&format!(
        "btrun init --shared {} {flags}",
        lab.spool.display()
    ))
}

#[test]
fn rules_are_set_kept_and_lifted() {
    let lab = with_rules("--max-cores-per-user 2 --max-time 2h");
    let rules = || {
        let rules = lab.ok("btrun-q rules --json").json().remove(0);
        let names = [
            "max_cores_per_user",
            "default_time_seconds",
            "max_time_seconds",
        ];
        names.map(|name| rules[name].as_f64())
    };
    assert_eq!(rules(), [Some(2.0), Some(7200.0), Some(7200.0)]);
    rule(&lab, "--default-time 1h").says("max-cores-per-user 2, default-time 1h, max-time 2h");
    let init = format!("btrun init --shared {}", lab.spool.display());
    for (flags, cause) in [
        ("--max-time 30m", "would be longer than"),
        ("--max-time 60", "needs a unit"),
        ("--max-cores-per-user 0", "write 'none'"),
    ] {
        lab.run(&format!("{init} {flags}")).exits(2).says(cause);
    }
    rule(&lab, "--max-cores-per-user none --max-time None");
    assert_eq!(rules(), [None, Some(3600.0), None]);

    lab.write(lab.spool.join("rules.json"), "{");
    lab.run("btrun-submit -- true")
        .exits(1)
        .says("btrun init --shared");
    rule(&lab, "").says("was damaged");
    assert_eq!(rules(), [None; 3]);
}

#[test]
fn the_owners_default_time_counts_for_a_scripts_signal() {
    let lab = with_rules("--default-time 1h");
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --signal=B:USR1@60\ntrue\n");
    let submitted = lab.ok("btrun-submit job.sh");
    assert!(!submitted.err.contains("--signal"), "{}", submitted.err);
    rule(&lab, "--default-time none");
    lab.ok("btrun-submit job.sh").says("gets no --signal");
}

#[test]
fn a_private_spool_that_has_had_a_job_stays_private() {
    let lab = Lab::new();
    let id = lab.submit("--hold", "true");
    lab.run(&format!("btrun init --shared {}", lab.spool.display()))
        .exits(1)
        .says("is a private spool that has been used");
    assert_eq!(lab.job(&id)["state"], "held");
    lab.run("btrun-q rules").exits(1).says("only a shared one");
}

#[test]
fn every_front_end_refuses_what_the_rules_forbid() {
    let lab = with_rules("--max-cores-per-user 2 --max-time 1h");
    lab.write("wide.sh", "#!/bin/sh\n#SBATCH -c 3\ntrue\n");
    lab.write("long.sh", "#!/bin/sh\n#PBS -l walltime=2:00:00\ntrue\n");
    lab.write(
        "wide.sub",
        "executable = /bin/true\nrequest_cpus = 3\nqueue\n",
    );
    lab.write("lines", "true\n");
    lab.write("envs/t.conf", "SUFFIX=in\n[RUN_CMD_TEMPLATE]\ntrue\n");
    lab.write("a.in", "");
    for line in [
        "btrun-submit --no-fit-check -n 3 -- true",
        "btrun-submit --time 61m --each-line lines",
        "btrun-submit wide.sh",
        "btrun-submit long.sh",
        "btrun-submit wide.sub",
        "btrun task -t t --time 2h a.in",
    ] {
        lab.run(line).exits(1).says("the spool's owner allows");
    }
    assert!(lab.jobs().is_empty());

    let id = lab.submit("", "true");
    assert_eq!(lab.job(&id)["time_limit_seconds"], 3600.0);
    lab.ok(&format!("btrun-q cancel {id}"));
    for limits in ["-n 3", "--time 2h"] {
        lab.run(&format!("btrun-q retry {limits} {id}"))
            .exits(1)
            .says("the spool's owner allows");
    }
}

#[test]
fn rules_bind_the_jobs_that_were_queued_before_them() {
    let lab = with_rules("");
    let [wide, long] = ["-n 3", "--time 2h"].map(|it| lab.submit(it, "echo ran >> starts"));
    let endless = lab.submit("", "sleep 1000");
    rule(
        &lab,
        "--max-cores-per-user 2 --default-time 0.2s --max-time 1h",
    )
    .says("2 waiting jobs cannot start");
    lab.ok("btrun-worker --until-empty");
    assert_eq!(lab.job(&endless)["reason"], "timeout");
    assert!(starts(&lab).is_empty());
    for (id, why) in [(&wide, "allows each user 2"), (&long, "allows 1h")] {
        let said = lab.ok(&format!("btrun-q why {id}")).out;
        assert!(
            said.contains("cannot start") && said.contains(why),
            "{said}"
        );
    }

    // A worker that is running follows a change.
    let _worker = lab.worker("btrun-worker --poll 1000");
    rule(
        &lab,
        "--max-cores-per-user none --default-time none --max-time none",
    );
    lab.ok("btrun-q wait");
    assert_eq!(starts(&lab).len(), 2);
}

#[test]
fn a_workflows_controller_gets_no_time_limit() {
    let lab = with_rules("--default-time 1h");
    lab.write("a.sub", "executable = /bin/true\nqueue\n");
    lab.write("all.dag", "JOB a a.sub\n");
    let id = lab.ok("btrun-submit --hold all.dag").lines().remove(0);
    assert!(lab.job(&id)["time_limit_seconds"].is_null());
}

#[test]
#[ignore = "needs root, to act as several users"]
fn a_members_workers_offer_the_owners_capacity_within_the_limit_for_each_user() {
    let group = Group::new(300);
    group
        .run(CAROL, "btrun-submit --wait -n 300 -- true")
        .exits(0);
    group
        .run(CAROL, "btrun init --shared spool --max-time 1h")
        .exits(1)
        .says("only the spool's owner");
    group.rule("--max-cores-per-user 3");
    let _workers = [group.worker(BOB, ""), group.worker(BOB, "-c 50")];
    group.submit(BOB, "--array 1-20", &traced("1", 0.02));
    group.run(BOB, "btrun-q wait").exits(0);
    assert!(peak(&group.0.read("trace")) <= 3);
}

#[test]
#[ignore = "needs root, to act as several users"]
fn enforce_pins_every_job_and_holds_it_to_its_memory() {
    let group = Group::new(1);
    let profile = format!("home{ADA}/.bane/task/btrun/profiles/default.yaml");
    group.0.write(&profile, "local: {max_cores: 9999}");
    group
        .run(ADA, "btrun init --shared spool --enforce")
        .exits(1)
        .says("lower its max_cores");
    group
        .0
        .write(&profile, "local: {max_cores: 1, max_memory_mb: 40}");
    group.rule("--enforce");
    let _worker = group.worker(BOB, "");
    let hog = "bash -c 'x=$(head -c 60000000 /dev/zero | tr \\\\0 x); sleep 1000; :'";
    for (options, limit) in [("-m 20", "the 20 MiB"), ("", "its cores' share")] {
        let id = group.submit(BOB, options, hog);
        group
            .run(BOB, &format!("btrun-q wait {id}"))
            .exits(1)
            .says(limit);
    }
    // The threads of one core are listed as its siblings.
    let script = "cpus=$(taskset -cp $$ | sed 's/.*: //'); \
        siblings=$(cat /sys/devices/system/cpu/cpu${cpus%%[-,]*}/topology/thread_siblings_list); \
        test $(nproc) -le $(echo $siblings | tr ,- '  ' | wc -w)";
    let id = group.submit(BOB, "", &format!("unset OMP_NUM_THREADS; {script}"));
    group.run(BOB, &format!("btrun-q wait {id}")).exits(0);
}

#[test]
#[ignore = "needs root, to act as several users"]
fn who_has_used_less_lately_comes_first() {
    let group = Group::new(1);
    let id = group.submit(BOB, "", "sleep 0.05");
    group.run(BOB, "btrun-worker --until-empty").exits(0);
    assert_eq!(group.field(ADA, &id, "state"), "done");
    let hosts = group.0.dir.join(format!("spool/users/{BOB}/hosts"));
    let host = std::fs::read_dir(hosts).unwrap().next().unwrap().unwrap();
    let note = host.path().join("use.json");
    let mut table: serde_json::Value = serde_json::from_str(&group.0.read(&note)).unwrap();
    let mean = &mut table["members"][BOB.to_string()]["mean"];
    assert!(mean.as_u64() > Some(0));
    // As if that job had run for a week.
    *mean = 500_000_000.into();
    group.0.write(&note, table.to_string());

    group.run(ADA, "btrun-q drain").exits(0);
    let _workers = [group.worker(BOB, ""), group.worker(CAROL, "")];
    for uid in [BOB, CAROL] {
        group.submit(uid, "--array 1-3", &format!("echo {uid} >> starts"));
    }
    group.run(ADA, "btrun-q resume").exits(0);
    group.run(ADA, "btrun-q wait --name sh").exits(0);
    assert_eq!(
        starts(&group.0),
        [CAROL, CAROL, CAROL, BOB, BOB, BOB].map(|it| it.to_string())
    );
}
