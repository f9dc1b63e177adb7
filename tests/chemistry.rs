//! The built-in types against the real programs: `cargo test --test chemistry -- --ignored`.

mod common;

use std::fs;
use std::path::Path;

use common::Lab;

fn copy(lab: &Lab, source: &str, name: &str) {
    lab.write(name, fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(source)).unwrap());
}

/// The first number after the last `label`.
#[track_caller]
fn assert_energy(text: &str, label: &str, expected: f64, tolerance: f64) {
    let found: f64 = text.rsplit_once(label).unwrap().1.split_whitespace().find_map(|word| word.parse().ok()).unwrap();
    assert!((found - expected).abs() < tolerance, "{label} is {found}, not {expected}");
}

#[test]
#[ignore = "needs xtb and MOPAC"]
fn xtb_gives_each_input_its_energy_and_geometry() {
    let lab = Lab::new();
    let molecules = [("water", -5.070544134), ("ammonia", -4.426244014), ("methane", -4.175217704)];
    molecules.iter().for_each(|(name, _)| copy(&lab, &format!("xtb/{name}.xyz"), &format!("{name}.xyz")));
    lab.ok("btrun task -t xtb -c 3 -n 1").says("3 done");
    for (name, energy) in molecules {
        assert_energy(&lab.read(format!("{name}.out")), "TOTAL ENERGY", energy, 1e-7);
        assert_energy(&lab.read(format!("{name}.xtbopt.xyz")), "energy:", energy, 1e-7);
    }
    lab.ok("btrun task -t xtb").says("3 inputs: 0 submitted");

    copy(&lab, "xtb/bad.xyz", "bad.xyz");
    copy(&lab, "xtb/water.xyz", "-it's 水.xyz");
    lab.run("btrun task -t xtb").exits(1).says("1 done, 1 failed").says("bad.xyz (job");
}

#[test]
#[ignore = "needs xtb and MOPAC"]
fn mopac_gives_each_input_its_energy_and_fails_on_an_error() {
    let lab = Lab::new();
    let molecules = [("water", -57.79985), ("ammonia", -4.26050), ("methane", -14.40350)];
    molecules.iter().for_each(|(name, _)| copy(&lab, &format!("mopac/{name}.mop"), &format!("{name}.mop")));
    lab.ok("btrun task -t mopac -c 3 -n 1").says("3 done");
    for (name, energy) in molecules {
        assert_energy(&lab.read(format!("{name}.out")), "FINAL HEAT OF FORMATION", energy, 1e-4);
    }
    lab.ok("btrun task -t mopac").says("3 inputs: 0 submitted");

    copy(&lab, "mopac/bad.mop", "bad.mop");
    copy(&lab, "mopac/water.mop", "-it's 水.mop");
    let ran = lab.run("btrun task -t mopac -F").exits(1).says("1 done, 1 failed").says("bad.mop (job");
    assert!(ran.out.contains("GEOMETRY IN ERROR"), "{}", ran.out);
}
