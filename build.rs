//! Savings in start-up time, which is a large part of a submit. Each is left out where it does not work.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Set to anything, it keeps `btrun-submit` on the system's shared C library.
const DYNAMIC_VARIABLE: &str = "BTRUN_LINK_DYNAMIC";
/// It needs what a wrong link breaks: threads, unwinding, the arguments and starting a program.
const PROBE: &str = r#"fn main() {
    assert!(std::thread::spawn(|| std::panic::resume_unwind(Box::new(()))).join().is_err());
    assert!(std::env::args().count() == 1 && std::process::Command::new("true").status().unwrap().success());
}"#;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={DYNAMIC_VARIABLE}");
    let c_library = variable("CARGO_CFG_TARGET_ENV");
    // The trial programs have to run here.
    let [host, target] = ["HOST", "TARGET"].map(|triple| variable(triple).replace("-linux-musl", "-linux-gnu"));
    if host != target || !target.ends_with("-linux-gnu") {
        return;
    }

    let mut savings = Vec::new();
    if c_library == "gnu" {
        // With the unwinder linked in, `libgcc_s` need not be loaded.
        if archive("gcc_eh").is_some() {
            println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        }
        if !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
            // At a fixed address, the loader has no pointers to relocate.
            savings.push(vec!["-no-pie".into()]);
            savings.extend(env::var_os(DYNAMIC_VARIABLE).is_none().then(static_c_library).flatten());
        }
    }
    // Side by side, the functions that a submit runs cost a third of the page faults.
    let hot_code = format!("packaging/submit-hot-code-{c_library}.ld");
    println!("cargo::rerun-if-changed={hot_code}");
    // A copy, because Cargo adjusts only paths in `OUT_DIR` when a checkout has moved.
    let script = format!("{}/hot-code.ld", variable("OUT_DIR"));
    savings.extend(fs::copy(hot_code, &script).ok().map(|_| vec![format!("-T{script}")]));

    if c_library == "musl" {
        // Two mappings instead of four.
        savings.push(vec!["-Wl,-z,noseparate-code".into()]);
    }

    let mut chosen = Vec::new();
    for saving in savings {
        let tried = [&chosen[..], &saving].concat();
        if links_and_runs(&tried).unwrap_or(false) {
            chosen = tried;
        }
    }
    chosen.iter().for_each(|argument| println!("cargo::rustc-link-arg-bin=btrun-submit={argument}"));
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn archive(library: &str) -> Option<PathBuf> {
    let answer = Command::new("cc").arg(format!("-print-file-name=lib{library}.a")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(answer.stdout).ok()?.trim())).filter(|path| path.is_file())
}

/// Cargo cannot set `crt-static` for one program, so the linker gets a folder in which it finds only archives.
fn static_c_library() -> Option<Vec<String>> {
    let folder = Path::new(&variable("OUT_DIR")).join("archives");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).ok()?;
    for library in ["c", "m", "dl", "pthread", "rt", "util", "gcc_s"] {
        let source = archive(if library == "gcc_s" { "gcc_eh" } else { library })?;
        println!("cargo::rerun-if-changed={}", source.display());
        std::os::unix::fs::symlink(source, folder.join(format!("lib{library}.a"))).ok()?;
    }
    Some(vec![
        "-static".into(),
        format!("-L{}", folder.to_str()?),
        "-Wl,--start-group,-lgcc,-lgcc_s,-lc,--end-group".into(),
        // Rust refers to these weakly, and starts programs by the slower `fork` without them.
        "-Wl,-u,gnu_get_libc_version,-u,posix_spawn_file_actions_addchdir_np".into(),
    ])
}

fn links_and_runs(link_arguments: &[String]) -> Result<bool, Box<dyn Error>> {
    let program = Path::new(&variable("OUT_DIR")).join("probe");
    let source = program.with_extension("rs");
    fs::write(&source, PROBE)?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).arg("-o").arg(&program).arg("--target").arg(variable("TARGET"));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(link_arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    Ok(rustc.output()?.status.success() && Command::new(program).output()?.status.success())
}
