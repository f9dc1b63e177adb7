//! Links the unwinder statically where GCC has it. Loading `libgcc_s` is a sixth of a submit's start-up.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| std::env::var(name).unwrap_or_default();
    if variable("HOST") != variable("TARGET") || !variable("TARGET").ends_with("-linux-gnu") {
        return;
    }
    let answer = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output().map(|output| output.stdout);
    if Path::new(String::from_utf8_lossy(&answer.unwrap_or_default()).trim()).is_file() {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
