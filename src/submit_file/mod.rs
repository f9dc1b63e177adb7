//! HTCondor's submit descriptions, read into jobs. What btrun cannot honour is refused or warned about by name.

mod arithmetic;
mod environment;
mod functions;
mod grid;
mod job;
mod keys;
mod macros;
mod queue;
mod statements;
mod text;
mod transfer;
mod universe;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use grid::Grid;
use macros::Macros;
use queue::Queue;

use crate::job::{Launch, NewJob};
use crate::os::typed_file::MIB;
use crate::os::{self, Actor};

const MAX_FILE_BYTES: u64 = 16 * MIB;
const MAX_JOBS: usize = 100_000;
/// Of all jobs' commands and variables together, since they are held in memory.
const MAX_TOTAL_BYTES: u64 = 512 * MIB;

pub struct Description {
    pub jobs: Vec<Described>,
    /// Each starts with its file and line.
    pub warnings: Vec<String>,
}

pub struct Described {
    pub job: NewJob,
    pub launch: Launch,
    /// For the grid universe, the scheduler that is to run it.
    pub grid: Option<Grid>,
}

/// What all jobs of a description have in common.
struct Origin<'a> {
    dir: PathBuf,
    submitter: &'a Launch,
    user: String,
    host: String,
    domain: String,
}

/// `macros` count as lines at the top of the file. `path`, and the paths in it, are relative to `submit_dir`.
/// Of the files that the jobs name, only their folders and container images have to exist yet.
pub fn read(path: &Path, macros: &[(String, String)], submit_dir: &Path, submitter: &Launch) -> Result<Description> {
    let host = Actor::current()?.host;
    let origin = Origin {
        dir: submit_dir.canonicalize().with_context(|| format!("cannot use the folder {}", submit_dir.display()))?,
        submitter,
        user: os::user_name(),
        host: host.to_string(),
        domain: os::file_system_domain(&host),
    };
    let mut table = Macros::new(&origin, path);
    macros.iter().try_for_each(|(name, value)| table.define_from_outside(name, value, path))?;
    let mut maker = Maker { jobs: Vec::new(), bytes: 0, process: 0, executable: None, has_queue: false };
    statements::run(path, &mut table, &mut |queue, table| maker.queue(queue, table))?;
    ensure!(maker.has_queue, "{} has no queue statement, so it describes no job", path.display());
    ensure!(!maker.jobs.is_empty(), "{} queues no job: its count is 0, or it has no items", path.display());
    table.warn_of_unused();
    share_streams(&mut maker.jobs);
    Ok(Description { jobs: maker.jobs, warnings: table.into_warnings() })
}

struct Maker {
    jobs: Vec<Described>,
    bytes: u64,
    process: usize,
    executable: Option<String>,
    has_queue: bool,
}

impl Maker {
    fn queue(&mut self, queue: Queue, table: &mut Macros) -> Result<()> {
        let count = queue.count.saturating_mul(queue.items.len()).saturating_add(self.jobs.len());
        ensure!(count <= MAX_JOBS, "{}: a description has at most {MAX_JOBS} jobs", queue.place);
        // HTCondor starts a new cluster for each executable.
        let executable = table.unexpanded("executable").map(String::from);
        if std::mem::replace(&mut self.executable, executable) != self.executable && self.process > 0 {
            table.next_cluster();
            self.process = 0;
        }
        self.has_queue = true;
        for (row, item) in &queue.items {
            for step in 0..queue.count {
                table.enter_job(self.process, *row, step, queue.values(item));
                let described = job::describe(table, &queue.place)?;
                let variables = described.launch.inherited.iter().chain(&described.launch.stated);
                let bytes = variables.map(|(name, value)| name.len() + value.len()).sum::<usize>();
                self.bytes += (bytes + described.job.script.len()) as u64 + table.take_expanded_bytes();
                ensure!(
                    self.bytes <= MAX_TOTAL_BYTES,
                    "{}: the jobs' commands and variables take more than {} MiB: submit fewer at once",
                    queue.place,
                    MAX_TOTAL_BYTES / MIB
                );
                self.jobs.push(described);
                self.process += 1;
            }
        }
        table.leave_job();
        Ok(())
    }
}

/// Jobs that name the same file append to it, so that none wipes out what another wrote.
fn share_streams(jobs: &mut [Described]) {
    let files = |described: &Described| {
        let spec = &described.job.spec;
        let named = spec.streams.stdout.iter().chain(&spec.streams.stderr).map(|name| spec.workdir.join(&**name));
        let mut files: Vec<PathBuf> = named.filter(|file| file != Path::new("/dev/null")).collect();
        files.dedup();
        files
    };
    let mut writers: HashMap<PathBuf, usize> = HashMap::new();
    jobs.iter().flat_map(files).for_each(|file| *writers.entry(file).or_default() += 1);
    for described in jobs {
        described.job.spec.streams.shared = files(described).iter().any(|file| writers[file] > 1);
    }
}
