//! Clusters without a real scheduler.

mod batches;
mod catalogs;
mod continuing;
mod driving;
mod evidence;
mod logins;
mod parents;
pub mod pbs;
mod pilots;
mod records;
mod scripts;
mod streams;
mod targets;
mod travel;
mod watching;
mod wrapper;

use std::fs;
use std::path::PathBuf;

use crate::common::json::{column, text};
use crate::common::{Lab, eventually, run_with_input, until_exists};

fn config(lab: &Lab, name: &str) -> PathBuf {
    lab.home.join(".bane/task/btrun").join(name)
}

/// Type `t` notes each run of a `.in`. No command of a real scheduler can be reached, and calls
/// are noted in `called`.
fn plain_lab() -> Lab {
    let lab = Lab::new();
    define(&lab, "t", "");
    let refuse = format!(
        "echo \"${{0##*/}}\" >>{}/called; exit 255",
        lab.dir.display()
    );
    let commands = "ssh sbatch squeue sinfo scontrol qsub qstat qselect qconf qhost \
                    condor_submit condor_q condor_status";
    for name in commands.split(' ') {
        lab.stand_in(name, &refuse);
    }
    lab
}

fn define(lab: &Lab, name: &str, settings: &str) {
    let command = r#"echo "$ACTUAL_INPUT_FILE" >>runs; echo "$CORES" >"$ACTUAL_OUTPUT_FILE""#;
    let conf = format!("[main]\nSUFFIX=in\n{settings}\n[RUN_CMD_TEMPLATE]\n{command}\n");
    lab.write(lab.home.join(format!(".bane/task/envs/{name}.conf")), conf);
}

#[test]
fn a_flag_that_a_scheduler_cannot_honour_is_refused_by_name() {
    let lab = plain_lab();
    for (scheduler, flags, refusal) in [
        (
            "slurm",
            "--priority 1",
            "--priority 1 cannot be used with Slurm",
        ),
        (
            "slurm",
            "--array 1-1001%2",
            "--array with %LIMIT cannot be used with Slurm",
        ),
        (
            "sge",
            "--priority -1024",
            "--priority -1024 cannot be used with Grid Engine",
        ),
        ("pbs", "--host node1", "--host cannot be used with PBS"),
        (
            "pbs",
            "--hold --array 1-3%2",
            "--array with %LIMIT cannot be used with PBS",
        ),
        (
            "torque",
            "--resource g16",
            "--resource cannot be used with Torque",
        ),
        (
            "condor",
            "--array 1-3%2",
            "--array with %LIMIT cannot be used with HTCondor",
        ),
        (
            "condor",
            "--begin +1h --scheduler-option requirements=true",
            "--begin cannot be used with HTCondor",
        ),
    ] {
        lab.write(
            config(&lab, "queues/default.yaml"),
            format!("scheduler: {scheduler}\nqueues:\n  normal: {{}}\n"),
        );
        lab.run(&format!("btrun-submit -q normal {flags} -- true"))
            .exits(1)
            .says(refusal);
    }
    assert!(!lab.has("called"));
}
