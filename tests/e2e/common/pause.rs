//! Stopping a command after one of its system calls, so that a test can decide a race.

use std::fs;

use nix::sys::signal::Signal;

use super::{Background, Lab, eventually, signal};

/// A command that stands still. What it prints is in `paused.log`.
pub struct Paused<'a> {
    lab: &'a Lab,
    strace: Background,
}

impl Lab {
    /// Runs a command line until it has made `call` for the `nth` time, counting only calls on
    /// `file` if there is one. `None` if it has ended before that.
    pub fn pause(
        &self,
        line: &str,
        call: &str,
        file: Option<&str>,
        nth: u32,
    ) -> Option<Paused<'_>> {
        let _ = fs::remove_file(self.dir.join("trace"));
        let only = file.map(|file| format!("-P {}", self.dir.join(file).display()));
        let only = only.unwrap_or_default();
        let stop = format!("-e trace={call} -e inject={call}:signal=SIGSTOP:when={nth}");
        let command = format!("sh -c 'echo $$ > pid; exec \"$@\"' sh {line}");
        let line = format!("strace -o trace {only} {stop} {command}");
        let strace = self.spawn(&line, "paused.log");
        let has = |text| self.has("trace") && self.read("trace").contains(text);
        eventually("it stops or ends", || {
            has("stopped by SIGSTOP") || has("+++ exited")
        });
        has("stopped by SIGSTOP").then_some(Paused { lab: self, strace })
    }
}

impl Paused<'_> {
    /// Lets it go on, requires that it succeeds, and returns what it has printed.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let pid = self.lab.read("pid").trim().parse().unwrap();
        signal(pid, Signal::SIGCONT);
        let code = self.strace.wait();
        let log = self.lab.read("paused.log");
        assert_eq!(code, Some(0), "{log}");
        log
    }
}
