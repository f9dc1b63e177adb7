//! What every real scheduler has to do.

use super::*;

fn runs_mopac_and_cancels(kind: Kind) {
    let site = Site::new(kind);
    for (source, name) in [("water", "1"), ("ammonia", "2"), ("bad", "bad")] {
        let source = format!(
            "{}/tests/data/mopac/{source}.mop",
            env!("CARGO_MANIFEST_DIR")
        );
        site.write(format!("{name}.mop"), fs::read(source).unwrap());
    }
    // It fills the node, so that the others stay pending.
    let blocker = site.submit("-n 32 -m 4096", &until_exists("never"));
    site.await_state(&blocker, "running");
    let first = site.ok("btrun task -t mopac --json").json();
    assert_eq!(column(&first, "action"), ["submit"; 3]);
    assert_eq!(
        column(&site.ok("btrun task -t mopac --json").json(), "action"),
        ["skip"; 3]
    );
    assert_eq!(site.jobs().len(), 4);
    let listed = site.ok("btrun-q ls --state queued --json").json();
    assert_eq!(column(&listed, "backend"), [kind.name(); 3]);
    assert!(
        listed
            .iter()
            .all(|job| job["native_id"].is_string() && job["native_state"].is_string()),
        "{listed:?}"
    );

    let pending = site.submit("", "touch ran");
    site.ok(&format!("btrun-q cancel {pending}"));
    site.await_state(&pending, "cancelled");
    site.ok(&format!("btrun-q cancel {blocker}"));
    site.await_state(&blocker, "cancelled");

    let ids = column(&first, "id");
    let waited = site
        .run(&format!("btrun-q wait {}", ids.join(" ")))
        .exits(1);
    println!(
        "{}: {}{}{}",
        kind.name(),
        waited.out,
        waited.err,
        site.ok("btrun-q history").out
    );
    let jobs: Vec<Value> = ids.iter().map(|id| site.job(id)).collect();
    assert_eq!(column(&jobs, "state"), ["done", "done", "failed"]);
    assert!(
        text(&jobs[2], "message").contains("SEPARATED BY 0.0000"),
        "{}",
        jobs[2]
    );
    assert!(site.read("1.out").contains("-57.799"));
    assert_eq!(
        column(&site.run("btrun status -t mopac --json").json(), "status"),
        ["done", "done", "failed"]
    );
    site.await_empty_queue();
    assert!(!site.has("ran"));
}

/// Grid Engine gives exit codes 99 and 100 meanings of its own.
fn keeps_exit_codes(kind: Kind) {
    let site = Site::new(kind);
    site.write(
        "lines",
        [99, 100]
            .map(|code| format!("echo {code} | tee -a runs; exit {code}\n"))
            .concat(),
    );
    let ids = site
        .ok(&format!(
            "btrun-submit -b {} --each-line lines",
            kind.name()
        ))
        .out;
    // Nothing looks until the scheduler is done with them.
    site.await_empty_queue();
    for (id, code) in ids.lines().zip([99, 100]) {
        assert_eq!(site.await_state(id, "failed")["exit_code"], code);
        assert_eq!(
            site.ok(&format!("btrun-q log {id}")).out,
            format!("{code}\n")
        );
    }
    assert_eq!(site.read("runs").lines().count(), 2);
}

fn keeps_an_earlier_output(kind: Kind) {
    let site = Site::new(kind);
    for word in ["first", "second"] {
        let id = site.submit("-m 100 -o out", &format!("echo {word}"));
        site.ok(&format!("btrun-q wait {id}"));
    }
    assert_eq!(
        [site.read("out.1"), site.read("out")],
        ["first\n", "second\n"]
    );
}

fn reports_outside_endings(kind: Kind) {
    let site = Site::new(kind);
    let forever = until_exists("never");
    let [removed, killed] = ["removed", "killed"]
        .map(|name| site.submit("-n 1 -m 500", &format!("echo $$ >{name}; {forever}")));
    site.await_file("removed");
    site.ok(&format!(
        "{} {}",
        kind.cancel(),
        text(&site.job(&removed), "native_id")
    ));
    // The whole process group, so that nothing is left to write a status file.
    let pid = nix::unistd::Pid::from_raw(site.await_file("killed").parse().unwrap());
    signal(
        -nix::unistd::getpgid(Some(pid)).unwrap().as_raw(),
        Signal::SIGKILL,
    );

    site.run(&format!("btrun-q wait {removed} {killed}"))
        .exits(1);
    let (removed, killed) = (site.job(&removed), site.job(&killed));
    println!(
        "{}: removed: {}; killed: {}",
        kind.name(),
        removed["message"],
        killed["message"]
    );
    // Only Slurm remembers that a job was cancelled.
    assert_eq!(
        removed["state"],
        if kind == Kind::Slurm {
            "cancelled"
        } else {
            "failed"
        },
        "{removed}"
    );
    assert!(
        killed["state"] == "failed" && ["lost", "signal"].contains(&text(&killed, "reason")),
        "{killed}"
    );
    for job in [&removed, &killed] {
        assert!(text(job, "message").contains("outside btrun"), "{job}");
    }
}

fn maps_controls(kind: Kind) {
    let site = Site::new(kind);
    let submit = |options: &str, script: &str| site.submit(&format!("-m 100 {options}"), script);
    let refused = |options: &str| {
        let line = format!("btrun-submit -b {} {options} -- true", kind.name());
        site.run(&line).exits(1)
    };
    let ask = |commands: [&str; 3], id: &str| {
        site.ok(&format!(
            "{} {}",
            commands[kind as usize],
            text(&site.job(id), "native_id")
        ))
        .out
    };
    let note = "echo $BTRUN_ARRAY_INDEX >>runs";
    let limit = if kind == Kind::Condor { "" } else { "%2" };
    let array = submit(
        &format!("--hold --array 0,7,5000{limit}"),
        &format!("{note}; test $BTRUN_ARRAY_INDEX != 7"),
    );
    let array: Vec<&str> = array.lines().collect();
    assert_eq!(column(&site.jobs(), "state"), ["held"; 3]);

    let node = site
        .ok([
            "sinfo -h -p normal -o %N",
            "qconf -sel",
            "condor_status -af Machine",
        ][kind as usize])
        .lines();
    let licence = ["", "--resource h_stack=99000000", "--resource g16=2"][kind as usize];
    let late = submit("--begin +1h", "touch ran");
    // Grid Engine describes only a job that it still has, so this must not end before that.
    let begin = jiff::Timestamp::now().as_second() + 3;
    let timed = submit(
        &format!("--begin +3s --priority -5 --host {} {licence}", node[0]),
        &format!("date +%s >began; {}", until_exists("shown")),
    );
    let shown = ask(["scontrol show job", "qstat -j", "condor_q -l"], &timed);
    site.write("shown", "");
    let expected = [
        ["Nice=5", "ReqNodeList=node1"],
        ["-5\n", "h_stack=99000000"],
        ["JobPrio = -5", "\"g16:2\""],
    ];
    for part in expected[kind as usize] {
        assert!(shown.contains(part), "no {part} in {shown}");
    }
    for (verb, state) in [
        ("hold", "held"),
        ("hold", "held"),
        ("release", "queued"),
        ("release", "queued"),
    ] {
        site.ok(&format!("btrun-q {verb} {late}"));
        assert_eq!(site.job(&late)["state"], state);
    }

    let (mut done, mut orphans) = (
        vec![array[0].to_string(), array[2].into(), timed],
        Vec::new(),
    );
    if kind != Kind::Condor {
        refused("--resource unheard=1").says(["license", "unheard"][kind as usize]);
        done.push(submit(
            &format!("--after-any {}", array.join(",")),
            "test $(wc -l <runs) = 3",
        ));
        assert_eq!(site.job(&done[3])["state"], "queued");
        let shown = site
            .ok(["scontrol show job", "qstat -j '*'"][kind as usize])
            .out;
        assert!(
            shown.contains(["ArrayTaskThrottle=2", "maximum concurrency"][kind as usize]),
            "{shown}"
        );
    }
    if kind == Kind::Slurm {
        done.push(submit(&format!("--after {}", array[0]), "grep -x 0 runs"));
        orphans.push(submit(&format!("--after {}", array[1]), "touch ran"));
        orphans.push(submit(&format!("--after {}", orphans[0]), "touch ran"));
        let dropped = submit("--hold --array 1-3", "true");
        let dropped = dropped.lines().next().unwrap();
        orphans.push(submit(&format!("--after {dropped}"), "touch ran"));
        site.ok(&format!("btrun-q cancel {dropped}"));
    }
    site.ok(&format!("btrun-q release {}", array.join(" ")));
    for id in done.iter() {
        site.await_state(id, "done");
    }
    assert_eq!(site.await_state(array[1], "failed")["reason"], "exit");
    for id in orphans.iter() {
        assert_eq!(site.await_state(id, "failed")["reason"], "dependency");
    }
    assert_eq!(site.ok("sort -n runs").out, "0\n7\n5000\n");
    assert!(site.read("began").trim().parse::<i64>().unwrap() >= begin && !site.has("ran"));
}

const ODD_NAMES: [&str; 6] = [
    "two words",
    "it's \"quoted\"",
    "#1 100%j %A",
    "$(touch injected) `touch injected` $HOME",
    "a\n#SBATCH -p nowhere\n#$ -q nowhere\ntouch injected\nqueue 5",
    "水分子",
];

/// Each name is a folder and an input in it.
pub(super) fn assert_odd_names_run(site: &Site, target: &str) {
    site.define(
        "copy",
        r#"cat "$ACTUAL_INPUT_FILE" >>"$ACTUAL_OUTPUT_FILE""#,
    );
    for name in ODD_NAMES {
        site.write(format!("{name}/{name}.in"), name);
    }
    if site.kind == Kind::Condor {
        site.lab.ok("chown -R condortest: .");
    }
    // Together they go as an array; one alone has its own name and folder in the header.
    for alone in [false, true] {
        if alone {
            for name in ODD_NAMES {
                site.ok(&format!(
                    "btrun task -t copy -n 1 -m 500 -f {target} {}",
                    quoted(&format!("./{name}/{name}.in"))
                ));
            }
        } else {
            site.ok(&format!("btrun task -t copy -n 1 -m 500 -a {target}"));
        }
        site.ok("btrun-q wait");
        for name in ODD_NAMES {
            assert_eq!(site.read(format!("{name}/{name}.log")), name);
        }
    }
    assert_eq!(column(&site.jobs(), "state"), ["done"; 12]);
    assert_eq!(
        site.ok(&format!(
            "find .. {} -name injected",
            rig("sshd/home").display()
        ))
        .out,
        ""
    );
}

macro_rules! on_each_scheduler {
    ($($module:ident: $kind:expr),*) => {$(
        mod $module {
            use super::*;

            #[test]
            #[ignore = "needs the scheduler rigs and MOPAC"]
            fn mopac_inputs_run_once_and_cancel_works() {
                runs_mopac_and_cancels($kind);
            }

            #[test]
            #[ignore = "needs the scheduler rigs"]
            fn exit_codes_and_logs_outlive_the_queue() {
                keeps_exit_codes($kind);
            }

            #[test]
            #[ignore = "needs the scheduler rigs"]
            fn an_earlier_output_is_kept() {
                keeps_an_earlier_output($kind);
            }

            #[test]
            #[ignore = "needs the scheduler rigs"]
            fn jobs_ended_outside_btrun_are_reported_as_such() {
                reports_outside_endings($kind);
            }

            #[test]
            #[ignore = "needs the scheduler rigs"]
            fn arrays_holds_and_dependencies_use_native_features() {
                maps_controls($kind);
            }

            #[test]
            #[ignore = "needs the scheduler rigs"]
            fn odd_names_run_and_inject_nothing() {
                assert_odd_names_run(&Site::new($kind), "");
            }
        }
    )*};
}

on_each_scheduler!(slurm: Kind::Slurm, sge: Kind::Sge, condor: Kind::Condor);

#[test]
#[ignore = "needs the scheduler rigs"]
fn slow_files_come_back_from_scratch_before_grid_engine_kills_at_the_limit() {
    let site = Site::new(Kind::Sge);
    let conf = "SUFFIX=in\nSCRATCH=true\n[RUN_CMD_TEMPLATE]\necho kept >a.restart; sleep 600\n";
    site.write(site.home.join(".bane/task/envs/t.conf"), conf);
    site.write("a.in", "");
    site.ok("btrun task -t t --time 100s");
    site.await_state(text(&site.jobs()[0], "id"), "running");
    site.await_file("a.restart");
    site.run("btrun-q wait").exits(1);
    assert_eq!(site.jobs()[0]["reason"], "timeout");
    assert_eq!(site.read("a.restart"), "kept\n");
}
