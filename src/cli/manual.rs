//! The man pages, generated from the flags' definitions. `BTRUN_UPDATE_MAN=1 cargo test manual` rewrites them.

use std::fs;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::{Btrun, queue, submit, worker};

/// Subcommands of `btrun` that are programs with pages of their own.
const PROGRAMS: [&str; 3] = ["submit", "worker", "queue"];

fn pages(command: &Command, all: &mut Vec<(String, Vec<u8>)>) {
    let page = Man::new(command.clone()).source("btrun").manual("btrun manual");
    let mut text = Vec::new();
    page.render(&mut text).unwrap();
    all.push((page.get_filename(), text));
    for subcommand in command.get_subcommands().filter(|subcommand| !PROGRAMS.contains(&subcommand.get_name())) {
        pages(subcommand, all);
    }
}

#[test]
fn man_pages_are_current() {
    let mut all = Vec::new();
    for command in [Btrun::command(), submit::Args::command(), worker::Args::command(), queue::Args::command()] {
        command.clone().debug_assert();
        let mut command = command.disable_help_subcommand(true);
        command.build();
        pages(&command, &mut all);
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
    for (name, text) in all {
        if std::env::var_os("BTRUN_UPDATE_MAN").is_some() {
            fs::write(folder.join(&name), &text).unwrap();
        }
        let stored = fs::read(folder.join(&name)).unwrap_or_default();
        assert!(stored == text, "man/{name} is out of date: run BTRUN_UPDATE_MAN=1 cargo test manual");
    }
}
