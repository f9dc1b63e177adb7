//! A private HOME, spool and folder for one test, and the four programs run inside them.
//!
//! When a test ends, the spool must pass the state checker, and whatever it started is killed.

mod commands;
pub mod json;
pub mod optimisations;
pub mod pages;
mod pause;
pub mod rigs;
pub mod scarcity;
pub mod storm;
pub mod tasks;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use assert_cmd::cargo::cargo_bin;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub use commands::{Background, Ran, run, run_with_input};

/// The four programs, as Cargo has built them for this run of the tests.
pub fn programs() -> [&'static Path; 4] {
    [
        cargo_bin!("btrun"),
        cargo_bin!("btrun-submit"),
        cargo_bin!("btrun-worker"),
        cargo_bin!("btrun-q"),
    ]
}

/// How long any wait may take. It is generous, since it only matters when a test fails.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Programs that a lab hides, so that what is installed does not decide what a test sees.
const HIDDEN: [&str; 5] = ["loginctl", "docker", "podman", "apptainer", "java"];

/// One test's own HOME, spool and working folder.
pub struct Lab {
    root: tempfile::TempDir,
    /// The folder that commands run in.
    pub dir: PathBuf,
    pub home: PathBuf,
    pub spool: PathBuf,
    /// The first folder on `PATH`, for stand-ins.
    pub bin: PathBuf,
    /// Set by tests that leave damage on purpose.
    pub expects_damage: bool,
}

/// Waits until the condition holds, and fails the test at the deadline.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

/// Whether the process exists and is no zombie.
pub fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Signals a process, or a group if `pid` is negative. It may have ended already.
pub fn signal(pid: i32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid), signal);
}

impl Lab {
    /// Makes an empty lab. Its spool appears with the first command that needs one.
    pub fn new() -> Self {
        let root = tempfile::Builder::new()
            .prefix("btrun-test-")
            .tempdir()
            .unwrap();
        let [dir, home, bin] = ["work", "home", "bin"].map(|name| {
            let folder = root.path().canonicalize().unwrap().join(name);
            fs::create_dir(&folder).unwrap();
            folder
        });
        let lab = Self {
            spool: home.join(".bane/task/btrun/spool"),
            root,
            dir,
            home,
            bin,
            expects_damage: false,
        };
        fs::create_dir(lab.hidden_dir()).unwrap();
        for name in HIDDEN {
            symlink("/bin/false", lab.hidden_dir().join(name)).unwrap();
        }
        lab
    }

    /// The folder on `PATH` in which each hidden program is a link to `false`.
    fn hidden_dir(&self) -> PathBuf {
        self.root.path().join("hidden")
    }

    /// Lets the test use the machine's own program of this name.
    pub fn reveal(&self, name: &str) {
        fs::remove_file(self.hidden_dir().join(name)).unwrap();
    }

    /// One of the four programs, or any other, with nothing of the real user's environment.
    pub fn command<S: AsRef<OsStr>>(&self, program: &str, args: &[S]) -> Command {
        let built = cargo_bin!("btrun").parent().unwrap();
        let mut command = match programs().iter().find(|path| path.ends_with(program)) {
            Some(path) => Command::new(path),
            None => Command::new(program),
        };
        let path = [&self.bin, &self.hidden_dir(), built]
            .map(|folder| folder.display().to_string())
            .join(":");
        let path = format!("{path}:{}", std::env::var("PATH").unwrap());
        command
            .args(args)
            .current_dir(&self.dir)
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", path)
            .env("BTRUN_TEST_LAB", self.root.path());
        command
    }

    /// A command line as a shell would split it, such as `btrun-q ls --name 'a b'`.
    pub fn line(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let program_at = words.iter().position(|word| !word.contains('=')).unwrap();
        let (variables, words) = words.split_at(program_at);
        let mut command = self.command(&words[0], &words[1..]);
        command.envs(
            variables
                .iter()
                .filter_map(|variable| variable.split_once('=')),
        );
        command
    }

    /// Runs a command line to its end.
    pub fn run(&self, line: &str) -> Ran {
        run(self.line(line))
    }

    /// Runs a command line, which must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    /// Starts a command, with both output streams going to the file `log` in the test's folder.
    pub fn spawn(&self, line: &str, log: &str) -> Background {
        let log = fs::File::options()
            .append(true)
            .create(true)
            .open(self.dir.join(log))
            .unwrap();
        let child = self
            .line(line)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        Background(child.unwrap())
    }

    /// Starts a worker, and waits until submitters can see it. `line` may start with `NAME=VALUE`.
    pub fn worker(&self, line: &str) -> Background {
        let worker = self.spawn(line, "worker.log");
        eventually("the worker is ready", || {
            self.read("worker.log")
                .contains(&format!("worker {} is ready", worker.pid()))
        });
        worker
    }

    /// Submits a shell command, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        let mut command = self.line(&format!("btrun-submit {options} -- sh -c"));
        command.arg(script);
        run(command).exits(0).out.trim().into()
    }

    /// The job as `btrun-q show --json` gives it.
    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        self.ok(&format!("btrun-q show --json {id}"))
            .json()
            .remove(0)
    }

    /// Every job, unfinished ones first.
    pub fn jobs(&self) -> Vec<Value> {
        self.ok("btrun-q ls --all --json").json()
    }

    /// Waits until the job is in this state, and returns it.
    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) -> Value {
        eventually(&format!("job {id} is {state}"), || {
            self.job(id)["state"] == state
        });
        self.job(id)
    }

    /// Waits until the file has a whole line, and returns its text.
    #[track_caller]
    pub fn await_file(&self, name: &str) -> String {
        eventually(&format!("{name} is written"), || {
            self.read(name).ends_with('\n')
        });
        self.read(name).trim().into()
    }

    /// Writes a file and its folders. A relative `name` starts at the test's folder.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A file's text, which is empty if the file is missing.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join(name)).unwrap_or_default()).into_owned()
    }

    /// What is in `~/tmp`, for tests that point `TMPDIR` there.
    pub fn left_in_tmp(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.home.join("tmp"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        // Without root, Podman makes folders of its own when a worker asks whether it works.
        let is_podmans =
            |name: &str| name.starts_with("podman-run-") || name.starts_with("containers-user-");
        paths
            .filter(|path| !is_podmans(&path.file_name().unwrap().to_string_lossy()))
            .collect()
    }

    /// Whether the file exists.
    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        self.dir.join(name).exists()
    }

    /// Puts a bash script on `PATH`.
    pub fn stand_in(&self, name: &str, script: &str) {
        // A child writes it: a file that this process holds open while another test forks
        // cannot be run.
        let mut command = Command::new("sh");
        command.args(["-c", "cat >\"$0\""]).arg(self.bin.join(name));
        run_with_input(
            command,
            format!("#!/usr/bin/env bash\n{script}\n").as_bytes(),
        )
        .exits(0);
        fs::set_permissions(self.bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// The live processes that this test started, directly or not, each with its name.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let marks = [
            format!("BTRUN_TEST_LAB={}", self.root.path().display()),
            format!("HOME={}", self.home.display()),
        ];
        let ours = |pid: &i32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment
                .split(|byte| *byte == 0)
                .any(|entry| marks.iter().any(|mark| entry == mark.as_bytes()))
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let name = |pid| {
            fs::read_to_string(format!("/proc/{pid}/comm"))
                .unwrap_or_default()
                .trim()
                .to_string()
        };
        pids.filter(ours).map(|pid| (pid, name(pid))).collect()
    }

    /// The ids of this test's live processes that have this name.
    pub fn named(&self, name: &str) -> Vec<i32> {
        self.processes()
            .into_iter()
            .filter(|(_, found)| found == name)
            .map(|(pid, _)| pid)
            .collect()
    }

    /// The ids of this test's workers that drive schedulers.
    pub fn drivers(&self) -> Vec<i32> {
        let mut pids = self.named("btrun-detached");
        pids.retain(|pid| {
            self.read(format!("/proc/{pid}/cmdline"))
                .contains("--internal-driver")
        });
        pids
    }

    /// Kills everything that this test started, as a power cut would.
    pub fn kill_everything(&self) {
        eventually("no process is left", || {
            let processes = self.processes();
            for which in [Signal::SIGSTOP, Signal::SIGKILL] {
                for (pid, _) in &processes {
                    signal(*pid, which);
                }
            }
            processes.is_empty()
        });
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.kill_everything();
        if !std::thread::panicking() && !self.expects_damage && self.spool.join("FORMAT").exists() {
            self.ok("btrun-q fsck");
        }
    }
}

/// Shell text that blocks until the test makes the file `name`.
pub fn until_exists(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}

/// A job that notes its start, and runs until the file `NAME.go` exists.
pub fn gated(name: &str) -> String {
    format!(
        "echo {name} >> starts; {}",
        until_exists(&format!("{name}.go"))
    )
}

/// The lines that jobs have appended to the file `starts`.
pub fn starts(lab: &Lab) -> Vec<String> {
    lab.read("starts").lines().map(String::from).collect()
}

/// A job that appends a line to `trace` as it starts and another as it ends.
pub fn traced(amount: &str, seconds: f64) -> String {
    format!("echo + {amount} >> trace; sleep {seconds}; echo - {amount} >> trace")
}

/// The most that [`traced`] jobs had in use at once.
pub fn peak(trace: &str) -> i64 {
    let mut in_use = 0;
    let mut totals = Vec::new();
    for line in trace.lines() {
        let signed_amount: String = line.split(' ').take(2).collect();
        in_use += signed_amount.parse::<i64>().unwrap();
        totals.push(in_use);
    }
    totals.into_iter().max().unwrap()
}
