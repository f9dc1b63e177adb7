//! Catalogs, large batches and a controller that hangs, on the real Slurm.

use super::*;

#[test]
#[ignore = "needs the scheduler rigs"]
fn a_catalog_with_every_key_renders_its_header_as_written() {
    let site = Site::bare(Kind::Slurm);
    // As it is when copied from a web page.
    let catalog = include_str!("../../data/catalog.yaml").replace("  ", "\u{a0} ");
    site.write(
        site.home.join(".bane/task/btrun/queues/default.yaml"),
        catalog,
    );
    site.define(
        "t",
        r#"echo "$CORES $BTRUN_QUEUE $SLURM_NTASKS" >"$ACTUAL_OUTPUT_FILE""#,
    );
    site.write("water.in", "");
    let planned = site.ok("btrun task -t t -d --json").json().remove(0);
    let expected = format!(
        "#!/bin/bash\n#SBATCH -J water\n#SBATCH -p normal\n#SBATCH -N 1\n\
         #SBATCH --ntasks-per-node=8\n#SBATCH --mem=16000M\n\
         export CORES=8\nexport BTRUN_QUEUE=everyday\ncd {} || exit 97",
        site.dir.display()
    );
    let script = text(&planned, "script").replace('\'', "");
    let mut lines = script.lines();
    for line in expected.lines() {
        assert!(
            lines.any(|found| found == line),
            "{line:?} is out of place:\n{script}"
        );
    }
    site.ok("btrun task -t t");
    site.ok("btrun-q wait");
    assert_eq!(site.read("water.log"), "8 everyday 8\n");
}

#[test]
#[ignore = "needs the scheduler rigs"]
fn much_memory_moves_a_job_or_widens_its_request() {
    let site = Site::new(Kind::Slurm);
    site.define(
        "t",
        r#"echo "CORES=$CORES $SLURM_JOB_PARTITION $SLURM_NTASKS" >"$ACTUAL_OUTPUT_FILE""#,
    );
    for (name, flags, expected) in [
        ("a", "", "CORES=16 highmem 16\n"),
        ("b", "-q normal", "CORES=16 normal 32\n"),
    ] {
        site.write(format!("{name}.in"), "");
        site.ok(&format!("btrun task -t t -n 16 -m 96000 {flags} {name}.in"));
        site.ok("btrun-q wait");
        assert_eq!(site.read(format!("{name}.log")), expected);
    }
}

#[test]
#[ignore = "needs the scheduler rigs"]
fn orca_asks_for_tasks_and_only_a_spanning_type_gets_two_nodes() {
    let site = Site::new(Kind::Slurm);
    site.write(
        "a.inp",
        "! HF PAL8\n%maxcore 1000\n* xyz 0 1\nHe 0 0 0\n*\n",
    );
    site.write(
        "b.gjf",
        "%nprocshared=8\n%mem=8GB\n# HF\n\nt\n\n0 1\nHe 0 0 0\n\n",
    );
    let script = |flags: &str| {
        text(
            &site.ok(&format!("btrun task -d --json {flags}")).json()[0],
            "script",
        )
        .to_string()
    };
    assert!(script("-t orca").contains("#SBATCH --ntasks-per-node=8\n"));
    assert!(script("-t g16").contains("#SBATCH -N 1\n"));

    // The rig has one node.
    let catalog = site.home.join(".bane/task/btrun/queues/default.yaml");
    assert!(site.read(&catalog).contains("max_nodes: 1\n"));
    site.write(
        &catalog,
        site.read(&catalog)
            .replace("max_nodes: 1\n", "max_nodes: 2\n"),
    );
    for span in [false, true] {
        let conf =
            format!("[main]\nSUFFIX=inp\nCONF_SPAN_NODES={span}\n[RUN_CMD_TEMPLATE]\ntrue\n");
        site.write(site.home.join(format!(".bane/task/envs/{span}.conf")), conf);
    }
    assert!(
        script("-t true -n 64 -m 64000").contains("#SBATCH -N 2\n#SBATCH --ntasks-per-node=32\n")
    );
    assert_eq!(
        site.run("btrun task -d --json -t false -n 64 -m 64000")
            .exits(1)
            .json()[0]["action"],
        "reject"
    );
}

/// Keeps Slurm's controller stopped while it lives.
struct Pause(i32);

impl Pause {
    fn new() -> Self {
        let pid = fs::read_to_string(rig("slurm/slurmctld.pid"))
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        signal(pid, Signal::SIGSTOP);
        Self(pid)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        signal(self.0, Signal::SIGCONT);
    }
}

#[test]
#[ignore = "needs the scheduler rigs"]
fn a_paused_controller_causes_no_duplicate_and_no_false_outcome() {
    let site = Site::new(Kind::Slurm);
    site.define(
        "t",
        &format!(
            "echo ran >>runs; {}; echo end >\"$ACTUAL_OUTPUT_FILE\"",
            until_exists("go")
        ),
    );
    site.write("paused.in", "");
    let hasty = |line: &str| site.run(&format!("BTRUN_SCHEDULER_TIMEOUT=3s {line}"));

    let pause = Pause::new();
    println!("{}", hasty("btrun task -t t").err);
    assert_eq!(hasty("btrun task -t t --json").json()[0]["action"], "skip");
    let listed = hasty("btrun-q ls --all --json").json();
    assert_eq!(column(&listed, "state"), ["queued"]);
    drop(pause);
    let id = text(&listed[0], "id");
    site.await_state(id, "running");

    let pause = Pause::new();
    let listed = hasty("btrun-q ls --all --json");
    println!("{}", listed.err);
    assert_eq!(column(&listed.json(), "state"), ["running"]);
    drop(pause);
    site.write("go", "");
    site.ok(&format!("btrun-q wait {id}"));
    assert_eq!(
        site.slurm_jobs("paused", "%i"),
        [text(&site.job(id), "native_id")]
    );
    assert_eq!(site.read("runs"), "ran\n");
}

#[test]
#[ignore = "needs the scheduler rigs, and takes long"]
fn a_thousand_inputs_reach_slurm_as_one_array() {
    let site = Site::new(Kind::Slurm);
    site.define("t", "true");
    for number in 0..1000 {
        site.write(format!("{number}.in"), "");
    }
    // The jobs stay pending.
    site.ok("scontrol update PartitionName=normal State=DOWN");
    site.ok("btrun task -t t -q normal -n 1 -m 100");
    let mut arrays = site.ok("squeue -h -r -o %F").lines();
    assert_eq!(arrays.len(), 1000);
    arrays.dedup();
    assert_eq!(arrays.len(), 1);
}

#[test]
#[ignore = "needs the scheduler rigs"]
fn slow_a_dependant_of_an_element_that_scancel_has_removed_runs_nothing() {
    let site = Site::new(Kind::Slurm);
    let array = site.submit("--hold --array 1-3", "true");
    let array = Vec::from_iter(array.lines());
    let orphan = site.submit(&format!("--after {}", array[0]), "touch ran");
    let grandchild = site.submit(&format!("--after {orphan}"), "touch ran");
    let child = site.submit(&format!("--after {}", array[1]), "true");
    let [cancelled, rest @ ..] = [0, 1, 2].map(|place| site.job(array[place]));
    // No btrun command comes between, which might remove the dependant in time.
    site.ok(&format!("scancel {}", text(&cancelled, "native_id")));
    for job in rest {
        site.ok(&format!("scontrol release {}", text(&job, "native_id")));
    }
    site.await_empty_queue();
    assert!(!site.has("ran"));
    site.await_state(&child, "done");
    for id in [orphan, grandchild] {
        assert_eq!(site.await_state(&id, "failed")["reason"], "dependency");
    }
}
