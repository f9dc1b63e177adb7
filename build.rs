//! Two savings in start-up time, which is a large part of a submit.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| std::env::var(name).unwrap_or_default();
    if variable("HOST") != variable("TARGET") || !variable("TARGET").ends_with("-linux-gnu") {
        return;
    }
    // At a fixed address, the loader has no pointers to relocate.
    if !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        println!("cargo::rustc-link-arg-bin=btrun-submit=-no-pie");
    }
    // With the unwinder linked in, `libgcc_s` need not be loaded.
    let answer = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output().map(|output| output.stdout);
    if Path::new(String::from_utf8_lossy(&answer.unwrap_or_default()).trim()).is_file() {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
