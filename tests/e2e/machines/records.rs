//! Run records and products, through a power cut and on two mounts of one folder.

use super::rig::{ALPHA, BETA, CLIENTS, DISK, Rig};

#[test]
#[ignore = "boots virtual machines, and needs xtb"]
fn a_power_cut_just_after_done_leaves_the_geometry_whole() {
    // The note leaves the guest at once, and touches none of its disk.
    const RUN: &str = r#"
cp $NOTES/water.xyz . && sync
btrun task -t xtb -c 1 >&2
cat water.xtbopt.xyz >$NOTES/geometry
echo >$NOTES/done
"#;
    let rig = Rig::take();
    let site = rig.site(DISK);
    site.write_note("water.xyz", include_str!("../../data/xtb/water.xyz"));
    site.sh(ALPHA, &format!("run() {{ {RUN} }}; in_background run run"));
    site.until("the command has ended", || {
        !site.note("done").is_empty() || !site.note("run.status").is_empty()
    });
    rig.cut(ALPHA);
    let geometry = site.note("geometry");
    assert_eq!(geometry.lines().count(), 5, "{geometry}");

    rig.boot(ALPHA);
    assert_eq!(site.sh(ALPHA, "cat water.xtbopt.xyz"), geometry.trim());
    let status = site.sh(ALPHA, "btrun status --json");
    assert!(status.contains(r#""status":"done""#), "{status}");
    let edited = site.sh(ALPHA, "echo 1 >.CHRG; btrun status --json");
    assert!(edited.contains(r#""status":"stale""#), "{edited}");
    site.finish(&[ALPHA]);
}

/// Notes each start, and in which folder it was.
const TYPE: &str = r#"[main]
SUFFIX=in
[RUN_CMD_TEMPLATE]
note_start
echo "$HOSTNAME $(pwd -P)" >>"$ACTUAL_OUTPUT_FILE"
"#;

/// Shell text that moves beta into the same folder by a second mount, and takes the first away.
fn by_second_mount(script: &str) -> String {
    let steps = format!(
        r#"here=${{PWD#/mnt/*/}} first=${{PWD%/*/work}}
        mkdir -p /mnt/second && mount --move $first /mnt/second && cd /mnt/second/$here
        BTRUN_SPOOL=${{PWD%/work}}/spool
        {script}"#
    );
    let steps = shlex::try_quote(&steps).unwrap();
    format!(
        "export -f start_worker start_worker_with in_background; export site lease; unshare -m bash -ec {steps}"
    )
}

#[test]
#[ignore = "boots virtual machines"]
fn two_hosts_that_mount_a_folder_at_different_paths_run_each_input_once() {
    const TASK: &str = "btrun task -t stem --config-dir $NOTES -n 1";
    let rig = Rig::take();
    for site in rig.nfs_sites() {
        let on = |host: &str, script: &str| match host {
            ALPHA => site.sh(host, script),
            _ => site.sh(host, &by_second_mount(script)),
        };
        site.write_note("stem.conf", TYPE);
        on(ALPHA, "touch {a,b}{1..3}.in");

        // Each host runs what the other has submitted, and has not itself looked at.
        for (submitter, runner, stem) in [(ALPHA, BETA, "a"), (BETA, ALPHA, "b")] {
            on(
                submitter,
                &format!("{TASK} --hold {stem}?.in; btrun-q release --all"),
            );
            on(runner, "start_worker 2; btrun-q wait");
            site.sh(runner, "stop_workers");
            let folder = on(runner, "pwd -P");
            let outputs = on(submitter, &format!("cat {stem}?.log"));
            assert_eq!(outputs, vec![format!("{runner} {folder}"); 3].join("\n"));
        }
        assert_ne!(on(ALPHA, "pwd -P"), on(BETA, "pwd -P"));

        on(ALPHA, "touch c{1..14}.in");
        let race = format!(
            "task() {{ until [[ -e $NOTES/go ]]; do sleep 0.05; done; {TASK} -c 2 -w 1; }}
             in_background task.$HOSTNAME task"
        );
        for host in CLIENTS {
            on(host, &race);
        }
        site.write_note("go", "");
        for host in CLIENTS {
            let status = || site.note(&format!("task.{host}.status"));
            site.until(&format!("{host} has ended"), || !status().is_empty());
            assert_eq!(status(), "0\n");
        }
        assert_eq!((site.starts().len(), site.jobs(ALPHA).len()), (20, 20));
        for host in CLIENTS {
            let counts = "cat *.log* | wc -l; btrun status --config-dir $NOTES | grep -cw done";
            assert_eq!(on(host, counts), "20\n20");
        }
        site.finish(&CLIENTS);
    }
}

#[test]
#[ignore = "boots virtual machines, and needs xtb"]
fn an_optimisation_goes_on_from_its_last_geometry_after_the_power_is_cut() {
    // It is held still after three steps. Those reach the disk, as they would within a minute.
    const RUN: &str = r#"
printf '3\n\nO 0 0 0\nH 0 0 1.4\nH 0 1.4 0.4\n' >a.xyz
mkdir clean && cp a.xyz clean && btrun task -t xtb -c 1 clean >&2
mkdir -p $NOTES/bin && { echo '#!/bin/bash'; cat $NOTES/pause.sh; } >$NOTES/bin/xtb
chmod +x $NOTES/bin/xtb
echo '(($(grep -c energy a.xtbopt.log) > 3))' >~/pause
PATH=$NOTES/bin:$PATH btrun task -t xtb -c 1 --detach >&2
until [[ -e ~/waiting ]]; do sleep 0.1; done
sync
echo >$NOTES/midway
"#;
    const ENERGIES: &str = "awk '/\\* total energy|TOTAL ENERGY/ { print $(/TOTAL/ ? 4 : 5) }'";
    let rig = Rig::take();
    let site = rig.site(DISK);
    site.write_note("pause.sh", include_str!("../continuing/pause.sh"));
    site.sh(ALPHA, &format!("run() {{ {RUN} }}; in_background run run"));
    site.until("it is midway", || !site.note("midway").is_empty());
    rig.cut(ALPHA);

    rig.boot(ALPHA);
    site.sh(ALPHA, "btrun task -t xtb -c 1 >&2");
    let [clean, resumed] = ["clean/a.out", "a.out"].map(|output| {
        let lines = site.sh(ALPHA, &format!("{ENERGIES} {output}"));
        let all: Vec<f64> = lines.lines().map(|line| line.parse().unwrap()).collect();
        (all[0], all[all.len() - 1])
    });
    let status = site.sh(ALPHA, "btrun status --check a.xyz");
    site.say(&format!("clean {clean:?}, resumed {resumed:?}\n{status}"));
    assert!(resumed.0 - clean.1 < (clean.0 - clean.1) / 2.0);
    assert!((resumed.1 - clean.1).abs() < 1e-5);
    assert!(status.contains("went on from the last geometry"));
    site.finish(&[ALPHA]);
}
