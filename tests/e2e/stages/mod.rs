//! Stages, with a stand-in for the programs. `study.rs` has the real ones.

mod changes;
mod inputs;
mod races;
pub mod study;
mod waits;

use std::fs;

use crate::common::{Lab, eventually};

const TEMPLATE: &str = "charge {{charge}}\nopen {{unpaired}}\n{{geometry}}\n";
const PRE: &str = "btrun task -t xtb pre --table table.csv -c 4 -n 1";
const OPT: &str = "btrun task -t t --from pre --template opt.in opt -c 4 -n 1";
const SP: &str = "btrun task -t t --from opt --template sp.in sp -c 4 -n 1";

/// An O–H pair with this bond length. Each run adds 0.1 to it, and has minus that for its energy.
fn hydroxyl(comment: &str, length: f64) -> String {
    format!("2\n{comment}\nO 0 0 0\nH 0 0 {length}\n")
}

/// A lab with the radicals `a` and `b` and the anion `c` in `pre/`, and two templates.
fn lab() -> Lab {
    let lab = Lab::new();
    for name in ["xtb", "program"] {
        lab.stand_in(name, include_str!("program.sh"));
    }
    lab.define_type(
        "READS=\nOUTPUT_SUFFIX=out\nRESOURCE_PATTERN='^memory.*'",
        r#"program "$ACTUAL_INPUT_FILE" $EXTRA_ARGS > "$ACTUAL_OUTPUT_FILE""#,
    );
    for (name, length) in [("a", 1.0), ("b", 2.0), ("c", 3.0)] {
        lab.write(format!("pre/{name}.xyz"), hydroxyl("", length));
    }
    lab.write("table.csv", "name,charge\na,0\nb,0\nc,-1\n");
    lab.write("opt.in", TEMPLATE);
    lab.write("sp.in", TEMPLATE);
    lab
}

/// The same lab, with all three stages done.
fn finished_lab() -> Lab {
    let lab = lab();
    for command in [PRE, OPT, SP] {
        lab.ok(command);
    }
    lab
}

/// These fields of each row of `btrun status`.
#[track_caller]
fn rows(lab: &Lab, folder: &str, fields: &[&str]) -> Vec<String> {
    lab.ok(&format!("btrun status --json {folder}"))
        .fields(fields)
}

#[track_caller]
fn await_statuses(lab: &Lab, folder: &str, expected: &[&str]) {
    eventually(&format!("{folder} is {expected:?}"), || {
        lab.statuses(folder) == expected
    });
}

#[track_caller]
fn await_idle(lab: &Lab) {
    eventually("no job is left", || {
        lab.ok("btrun-q ls --json").out.is_empty()
    });
}

/// How often the program has started on `FOLDER/STEM`, or on anything that begins like that.
fn runs(lab: &Lab, start: &str) -> usize {
    let runs = lab.read("runs");
    runs.lines().filter(|run| run.starts_with(start)).count()
}

fn remove(lab: &Lab, name: &str) {
    fs::remove_file(lab.dir.join(name)).unwrap();
}

/// What the last stage has when all has gone well.
#[track_caller]
fn assert_final_results(lab: &Lab) {
    assert_eq!(
        rows(lab, "sp", &["status", "energy", "charge", "multiplicity"]),
        ["done -1.3 0 2", "done -2.3 0 2", "done -3.3 -1 1"]
    );
}
