//! A run's products: set aside with its output, and never mixed up with another's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{COMMAND, KEYS, done_lab, gaussian_input, gaussian_lab, lab_with};
use crate::common::Lab;

#[test]
fn the_files_of_a_run_get_one_number_and_the_next_run_finds_none() {
    let lab = lab_with(&[("a.in", "water\n"), ("a.opt.1", ""), ("a_2.in", "1\n")]);
    let more = "for f in .$INPUT_STEM.ok $INPUT_STEM.opt; do cp $INPUT_STEM.chk $f; done";
    lab.define_type(KEYS, &format!("{COMMAND}; {more}"));
    lab.ok("btrun task -t t");
    let first = lab.run_of("a.log");
    lab.ok("btrun task -f a.in");
    for name in ["a.log.2", "a.chk.2", "a.opt.2", ".a.ok.2"] {
        assert_eq!(lab.run_of(name), first);
    }
    assert!(!lab.read("a.log").contains("found a checkpoint"));
    assert!(lab.has("a_2.chk") && !lab.has("a_2.chk.2") && lab.has("a.opt.1"));
}

#[test]
fn what_a_restart_reads_stays_as_a_copy() {
    let lab = done_lab(&[("a.in", "write a.hess\n")]);
    let first = lab.run_of("a.log");
    lab.write("a.in", "restart\n");
    lab.ok("btrun task --rerun stale");
    assert_eq!(lab.stated("a.log", "restart from run"), first);
    assert_eq!(lab.run_of("a.chk.1"), first);
    assert!(lab.has("a.hess.1") && !lab.has("a.hess"));
}

#[test]
fn a_product_that_the_user_has_changed_is_not_taken_away() {
    let lab = done_lab(&[("a.in", "write a.geo\n")]);
    lab.write("a.in", "water\n");
    lab.write("a.geo", "edited");
    lab.write("a.chk", "edited");
    lab.ok("btrun task -f");
    assert_eq!([lab.read("a.geo"), lab.read("a.chk.1")], ["edited"; 2]);
    assert!(!lab.has("a.geo.1"));
}

#[test]
fn the_files_of_a_run_by_hand_are_kept_too() {
    let lab = lab_with(&[("a.in", "1\n"), ("a.log", "END\n"), ("a.chk", "by hand")]);
    lab.ok("btrun task -t t -f");
    assert_eq!(
        [lab.read("a.log.1"), lab.read("a.chk.1")],
        ["END\n", "by hand"]
    );
}

#[test]
fn a_restart_file_is_kept_though_it_has_come_without_its_output() {
    let lab = lab_with(&[("a.in", "water\n"), ("a.chk", "renamed")]);
    lab.ok("btrun task -t t");
    assert_eq!(lab.read("a.chk.1"), "renamed");
}

#[test]
fn a_requeue_after_a_crash_keeps_what_the_lost_attempt_had_made() {
    let lab = lab_with(&[("relax/INCAR", "write CONTCAR\n")]);
    let keys = "RAW_MODE=true\nRAW_INPUT=INCAR\nOUTPUT_FILE=OUTCAR";
    lab.define_type(keys, COMMAND);
    lab.start_held("relax", "-t t");
    let lost = lab.run_of("relax/OUTCAR");
    lab.kill_everything();
    lab.hold("nothing");
    lab.ok("btrun-worker --until-empty");
    for name in ["OUTCAR.1", "CONTCAR.1", "relax.chk.1"] {
        assert_eq!(lab.run_of(&format!("relax/{name}")), lost);
    }
    assert_eq!(lab.rows(""), ["relax done"]);

    // Its output looks like any other to a type without patterns.
    lab.ok("cp relax/OUTCAR.1 relax/OUTCAR");
    assert_eq!(lab.rows(""), ["relax truncated"]);
}

#[test]
fn inputs_with_one_checkpoint_name_each_get_their_own() {
    let lab = gaussian_lab();
    for stem in ["a", "b"] {
        lab.write(format!("{stem}.gjf"), gaussian_input("%chk=job.chk", stem));
    }
    lab.ok("btrun task -c 2 -n 1");
    assert_eq!(
        [lab.read("a/job.chk"), lab.read("b/job.chk")],
        ["a\n", "b\n"]
    );
    lab.write("a.gjf", gaussian_input("%chk=job.chk", "again"));
    lab.ok("btrun task --rerun stale");
    assert_eq!(
        [lab.read("a.1/job.chk"), lab.read("a/job.chk")],
        ["a\n", "again\n"]
    );
}

#[test]
fn a_run_neither_copies_nor_takes_the_checkpoints_of_others() {
    let lab = gaussian_lab();
    lab.write("archive.chk", "old\n");
    lab.write("a.gjf", gaussian_input("%chk=first.chk", "a"));
    lab.write("b.gjf", gaussian_input("%chk=second.chk", "b"));
    lab.start_held("a", "-c 2 -n 1");
    lab.await_file("second.chk");
    assert!(!lab.has("archive.chk.1"));
    lab.finish_held();
    lab.ok("btrun task -f a.gjf");
    assert_eq!(lab.read("second.chk"), "b\n");
    assert!(lab.has("first.chk.1") && !lab.has("second.chk.1"));
}

#[test]
fn a_neighbours_product_that_an_input_names_stays_the_neighbours() {
    let lab = lab_with(&[("a.in", "water\n"), ("b.in", "like a.chk\n")]);
    lab.start_held("b", "-t t b.in -c 2 -n 1");
    lab.ok("btrun task -t t a.in -c 2 -n 1");
    lab.finish_held();
    lab.write("b.in", "ozone\n");
    lab.ok("btrun task -f b.in");
    assert_eq!(lab.run_of("a.chk"), lab.run_of("a.log"));
}

#[test]
fn odd_names_have_records_and_products_like_any_other() {
    let long = "n".repeat(240);
    let stems: [&[u8]; 8] = [
        b"a b",
        b"-rf",
        b"[a]*",
        b"STEM",
        b"x.1",
        b"new\nline",
        b"\xcb\xae\x95\x5c",
        long.as_bytes(),
    ];
    let name =
        |stem: &[u8], end: &str| OsStr::from_bytes(&[stem, end.as_bytes()].concat()).to_owned();
    let lab = lab_with(&[]);
    for text in ["water\n", "ozone\n"] {
        for stem in stems {
            lab.write(name(stem, ".in"), text);
        }
        lab.ok("btrun task -t t -c 2 -n 1 --rerun stale")
            .says("8 done");
    }
    for stem in stems {
        let file = name(stem, ".chk.1");
        assert!(lab.has(&file), "{file:?}");
    }
    assert_eq!(lab.names_in(".").len(), 5 * stems.len());
    assert_eq!(lab.statuses(""), ["done"; 8]);
}

#[test]
fn an_output_that_its_command_gzips_is_judged_recorded_and_set_aside() {
    let command = r#"[[ ! -e idle ]] || exit 0
cat "$ACTUAL_INPUT_FILE" >"$ACTUAL_OUTPUT_FILE" && gzip -f "$ACTUAL_OUTPUT_FILE"
! grep -q crash "$ACTUAL_INPUT_FILE""#;
    for keys in [
        "SUCCESS_PATTERN=^END",
        "SUCCESS_PATTERN=^END\nSCRATCH=~/scratch",
    ] {
        let lab = Lab::with_type(keys, command, &[]);
        lab.write("a.in", "water\nEND\n");
        lab.write("b.in", "crash\nEND\n");
        lab.write("c.in", "cut\n");
        lab.run("btrun task -t t").exits(1).says("1 done, 2 failed");
        assert_eq!(
            lab.rows(""),
            ["a.in done", "b.in failed", "c.in truncated"],
            "{keys}"
        );

        lab.write("a.in", "ozone\nEND\n");
        assert_eq!(lab.rows("a.in"), ["a.in stale"]);
        lab.ok("btrun task --rerun stale a.in");
        assert_eq!(
            lab.ok("zcat a.log.gz.1 a.log.gz").lines(),
            ["water", "END", "ozone", "END"]
        );

        lab.write("idle", "");
        lab.run("btrun task -f a.in").exits(1).says("wrote no");
        assert_eq!(lab.rows("a.in"), ["a.in failed"]);
    }
}
