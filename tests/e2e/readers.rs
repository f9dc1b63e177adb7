//! `btrun status` on programs' outputs, as people keep them.

use serde_json::json;

use crate::common::tasks::GAUSSIAN_INPUT;
use crate::common::{Lab, until_exists};

const BANNER: &str = " Entering Gaussian System, Link 0=g16\n";
const CCSD: &str = " ---------------
 #p ccsd/sto-3g
 ---------------
 Charge =  0 Multiplicity = 1
 SCF Done:  E(RHF) =  -74.9600000000     A.U. after    7 cycles
 Wavefunction amplitudes converged. E(Corr)=     -75.010000000
";
const END: &str = " Normal termination of Gaussian 16 at Mon Jan  1 00:00:00 2024.\n";
const NO_SCF: &str = " Convergence failure -- run terminated.
 Error termination via Lnk1e in /g16/l502.exe at Mon Jan  1 00:00:00 2024.
";
const ORCA: &str = "                                 * O   R   C   A *
FINAL SINGLE POINT ENERGY       -40.500000000000
                             ****ORCA TERMINATED NORMALLY****
TOTAL RUN TIME: 0 days 0 hours 1 minutes 5 seconds 0 msec
";

fn finished() -> String {
    [BANNER, CCSD, END].concat()
}

fn rows(lab: &Lab, options: &str) -> Vec<String> {
    let ran = lab.ok(&format!("btrun status --json {options}"));
    ran.fields(&["input", "type", "status", "energy"])
}

#[test]
fn outputs_are_found_under_any_usual_name_with_or_without_their_inputs() {
    let lab = Lab::new();
    for (input, output) in [("a.gjf", "a.out"), ("B.GJF", "B.LOG"), ("c.com", "c.log")] {
        lab.write(input, GAUSSIAN_INPUT);
        lab.write(output, finished());
    }
    lab.write("alone.log", finished());
    lab.write("new.gjf", GAUSSIAN_INPUT);
    lab.write("o.inp", "! HF\n");
    lab.write("o.log", ORCA);
    lab.write("p.inp", "! HF\n");
    lab.write("notes.log", "nothing that a program wrote\n");
    lab.ok("gzip c.log");
    let expected = [
        "B.GJF gaussian done -75.01",
        "a.gjf gaussian done -75.01",
        "alone.log gaussian done -75.01",
        "c.com gaussian done -75.01",
        "new.gjf gaussian new null",
        "o.inp orca done -40.5",
        "p.inp orca new null",
    ];
    assert_eq!(rows(&lab, ""), expected);
    assert_eq!(rows(&lab, "c.log.gz o.inp"), [expected[3], expected[5]]);
    assert_eq!(rows(&lab, "-t gaussian"), expected[..5]);
    assert_eq!(rows(&lab, "-t gaussian a.out a.gjf"), [expected[1]]);

    let planned = lab.ok("btrun task -t g16 -d --json");
    let actions = ["B.GJF skip", "a.gjf skip", "c.com skip", "new.gjf submit"];
    assert_eq!(planned.fields(&["input", "action"]), actions);
}

#[test]
fn another_programs_output_is_not_an_inputs_result() {
    let lab = Lab::new();
    lab.write("a.gjf", GAUSSIAN_INPUT);
    lab.write("a.mop", "PM7\n");
    lab.write("a.out", ORCA);
    assert_eq!(rows(&lab, "-t g16"), ["a.gjf g16 new null"]);
    assert_eq!(rows(&lab, "-t mopac"), ["a.mop mopac new null"]);
    let planned = lab.run("btrun task -t mopac -d").exits(1);
    planned.prints("a.out is an output of orca");
}

#[test]
fn a_users_type_gets_the_reader_by_the_banner_and_its_own_patterns_rule() {
    let lab = Lab::with_type("", "true", &["a.in", "b.in"]);
    lab.write("a.log", finished());
    lab.write("b.log", [BANNER, NO_SCF, "wrapper is happy\n"].concat());
    let seen = |keys: &str| {
        lab.define_type(keys, "true");
        let ran = lab.ok("btrun status -t t --json");
        ran.fields(&["status", "method", "energy", "cause"])
    };
    let by_reader = ["done CCSD -75.01 null", "failed null null scf"];
    assert_eq!(seen(""), by_reader);
    let happy = seen("SUCCESS_PATTERN=wrapper is happy");
    assert_eq!(happy, ["truncated CCSD null null", "done null null null"]);
    assert_eq!(
        seen("FAILURE_PATTERN=amplitudes")[0],
        "failed CCSD null null"
    );
    assert_eq!(
        seen(r"ENERGY_PATTERN='RHF\) = +(\S+)'")[0],
        "done null -74.96 null"
    );
    assert_eq!(seen("READER=none"), ["done null null null"; 2]);
    // These are in every copy of the first release's `g16.conf`.
    let copied = r"SUCCESS_PATTERN='Normal termination of Gaussian'
ENERGY_PATTERN='(?:SCF Done: +E\(\S+\) =|EUMP2 =|^ CCSD\(T\)=) *(\S+)'";
    assert_eq!(seen(copied), by_reader);
}

#[test]
fn a_log_that_stops_between_two_jobs_of_its_input_is_not_done() {
    let lab = Lab::new();
    lab.write("a.gjf", [GAUSSIAN_INPUT; 2].join("--Link1--\n"));
    lab.write("a.log", finished());
    assert_eq!(rows(&lab, ""), ["a.gjf gaussian truncated null"]);
    lab.stand_in("g16", "exit 1");
    lab.run("btrun task -t g16")
        .exits(1)
        .says("1 of the input's 2 jobs");
    lab.write(
        "a.log",
        [&finished(), " Initial command:\n", CCSD, END].concat(),
    );
    assert_eq!(rows(&lab, ""), ["a.gjf gaussian done -75.01"]);
}

#[test]
fn a_failure_has_its_cause_its_line_and_advice() {
    let lab = Lab::new();
    lab.write("a.log", [BANNER, NO_SCF].concat());
    let ran = lab.ok("btrun status").prints("scf: Convergence failure");
    let advice = lab.status("")[0]["advice"].as_str().unwrap().to_owned();
    ran.says(&format!("a.log: {advice}"));
}

#[test]
fn columns_are_chosen_and_a_name_is_no_formula() {
    let lab = Lab::new();
    lab.write("=1+1,\"x\".log", finished());
    let csv = lab.ok("btrun status --csv -o input,method,energy").lines();
    assert_eq!(
        csv,
        ["input,method,energy", r#""'=1+1,""x"".log",CCSD,-75.01"#]
    );
    assert_eq!(
        lab.status("-o charge,s2"),
        [json!({"charge": 0, "s2": null})]
    );
    let tsv = lab.ok("btrun status --tsv -o multiplicity,gibbs").lines();
    assert_eq!(tsv, ["MULTIPLICITY\tGIBBS", "1\t-"]);
    lab.run("btrun status -o enrgy").exits(2).says("energy");
}

#[test]
fn a_packed_result_stays_stale_and_one_without_its_input_stays_done() {
    let lab = Lab::new();
    lab.write("made", finished());
    lab.stand_in("g16", "cat; cat made");
    lab.write("a.gjf", GAUSSIAN_INPUT);
    lab.write("b.gjf", GAUSSIAN_INPUT.replace("He", "Ne"));
    lab.ok("btrun task -t g16");
    lab.write("a.gjf", GAUSSIAN_INPUT.replace("He", "Ar"));
    lab.ok("gzip a.log");
    lab.ok("rm b.gjf");
    assert_eq!(
        rows(&lab, ""),
        ["a.gjf g16 stale null", "b.log g16 done -75.01"]
    );
}

#[test]
fn a_running_jobs_row_has_its_step_and_no_result() {
    let lab = Lab::new();
    let step = |energy| {
        format!(
            " SCF Done:  E(RHF) =  {energy}     A.U. after    7 cycles\n \
             Step number   1 out of a maximum of   20\n \
             Maximum Force            0.010000     0.000450     NO \n"
        )
    };
    lab.write(
        "made",
        [
            BANNER,
            " -------\n #p opt\n -------\n Charge = 0 Multiplicity = 1\n",
            &step("-1.1"),
            &step("-1.2"),
        ]
        .concat(),
    );
    lab.stand_in(
        "g16",
        &format!("cat made; echo >started; {}", until_exists("go")),
    );
    lab.write("a.gjf", GAUSSIAN_INPUT);
    lab.ok("btrun task -t g16 --detach");
    lab.await_file("started");
    let ran = lab.ok("btrun status --json");
    let fields = ran.fields(&["status", "steps", "step_energy", "energy"]);
    assert_eq!(fields, ["running 2 -1.2 null"]);
    lab.ok("btrun status").prints("step 2: -1.2 Eh");
}

#[test]
fn a_band_is_judged_by_its_images_and_runs_once() {
    let lab = Lab::new();
    lab.stand_in(
        "vasp_std",
        r"echo run >>~/runs
for image in 01 02; do
    printf ' reached required accuracy\n General timing and accounting informations\n' >$image/OUTCAR
done",
    );
    lab.write("neb/INCAR", "IMAGES = 2\n");
    for image in ["00", "01", "02", "03"] {
        lab.write(format!("neb/{image}/POSCAR"), image);
    }
    lab.ok("btrun task -t vasp");
    lab.ok("btrun task -t vasp");
    assert_eq!(lab.read(lab.home.join("runs")), "run\n");
    assert_eq!(rows(&lab, "-a"), ["neb vasp done null"]);
    lab.ok("rm -r neb/.btrun");
    assert_eq!(rows(&lab, ""), ["neb vasp done null"]);
    lab.write("neb/02/OUTCAR", "");
    assert_eq!(lab.statuses(""), ["truncated"]);
}

#[test]
fn an_output_that_a_wrapper_has_filtered_keeps_its_energy() {
    let lab = Lab::new();
    lab.write("a.inp", " $CONTRL SCFTYP=RHF $END\n");
    let energy = " FINAL RHF ENERGY IS -76.5 AFTER 9 ITERATIONS\n";
    lab.write(
        "a.log",
        [energy, " EXECUTION OF GAMESS TERMINATED NORMALLY\n"].concat(),
    );
    assert_eq!(rows(&lab, "-t gamess"), ["a.inp gamess done -76.5"]);
}
