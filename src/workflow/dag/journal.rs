//! `FILE.dag.journal`: lines of JSON that only grow. For each node, the last intact line counts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::reads::{Reading, changed_at};
use super::{Node, NodeState, Step};
use crate::job::{Digest, JobId, TextPath};

/// One go at the DAG. It lasts through crashes and evictions, until its job ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub job: JobId,
    /// How often that job had ended before.
    pub turn: usize,
    /// That job's order in the queue, which only a retry changes. It tells of an end that no
    /// attempt has seen, such as a cancel while the job waited.
    #[serde(default)]
    pub order: Option<u64>,
    pub spool: TextPath,
    pub file: TextPath,
    /// What the DAG's paths were relative to.
    pub dir: TextPath,
    /// For a sub-DAG, what [`History::owner_for`] gave for its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl Run {
    /// Whether this is `earlier`, taken up again after a crash or an eviction.
    pub fn continues(&self, earlier: Option<&Self>) -> bool {
        earlier.is_some_and(|earlier| {
            (earlier.job, earlier.turn) == (self.job, self.turn)
                && (earlier.order.is_none() || earlier.order == self.order)
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Began {
        run: Run,
        starts_over: bool,
    },
    Node(String, NodeState),
    /// The digest of what a node is about to run.
    Recipe(String, Digest),
    /// The files that a node's jobs, or one of its scripts, are about to read and write.
    Files {
        node: String,
        read: Vec<Reading>,
        written: Vec<TextPath>,
    },
    /// The digest of the statement of a script that is about to run.
    Script {
        node: String,
        is_pre: bool,
        digest: Digest,
    },
    /// A node's jobs, or one of its scripts, have ended.
    Ended {
        node: String,
        is_pre: bool,
        at: Timestamp,
    },
    /// The run has finished all nodes.
    Completed,
}

/// Which files and scripts a node has used, and until when.
#[derive(Debug, Default)]
pub struct FileUsage {
    /// What its last try has read, by name.
    pub read: BTreeMap<PathBuf, Reading>,
    /// The statements of the scripts that its last try has run.
    pub pre: Option<Digest>,
    pub post: Option<Digest>,
    /// The outputs that it states.
    pub written: HashSet<TextPath>,
    /// The last end of its jobs or of a script.
    pub ended: Timestamp,
    pub pre_ended: Timestamp,
}

/// What a journal comes to.
#[derive(Debug, Default)]
pub struct History {
    pub last_run: Option<Run>,
    pub controllers: HashSet<JobId>,
    pub nodes: HashMap<String, NodeState>,
    pub recipes: HashMap<String, Digest>,
    pub usage: HashMap<String, FileUsage>,
    /// The last run has finished all nodes.
    pub is_complete: bool,
    /// The job and the turn of the run that last started from the beginning.
    start: Option<(JobId, usize)>,
}

impl History {
    /// Reads the journal of a DAG file, without taking its lock.
    pub fn of(dag_file: &Path) -> Result<Self> {
        let path = path_for(dag_file);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            opened => opened
                .and_then(|file| Self::read(&file))
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    fn read(file: &File) -> io::Result<Self> {
        let mut history = Self::default();
        for bytes in BufReader::new(file).split(b'\n') {
            // A line that a crash has torn was never acted on.
            if let Ok(line) = serde_json::from_slice(&bytes?) {
                history.take(line);
            }
        }
        Ok(history)
    }

    fn take(&mut self, line: Line) {
        match line {
            Line::Node(name, state) => {
                self.is_complete = false;
                if matches!(state.step, Step::Waiting | Step::Failed(_))
                    && let Some(usage) = self.usage.get_mut(&name)
                {
                    usage.read.clear();
                    (usage.pre, usage.post) = (None, None);
                }
                self.nodes.insert(name, state);
            }
            Line::Files {
                node,
                read,
                written,
            } => {
                let usage = self.usage.entry(node).or_default();
                usage.written.extend(written);
                for reading in read {
                    // That a POST script names a file says less than that the job has read it.
                    let known = usage.read.get(&*reading.file);
                    if known.is_none_or(|known| known.role <= reading.role) {
                        usage.read.insert(reading.file.to_path_buf(), reading);
                    }
                }
            }
            Line::Script {
                node,
                is_pre,
                digest,
            } => {
                let usage = self.usage.entry(node).or_default();
                match is_pre {
                    true => usage.pre = Some(digest),
                    false => usage.post = Some(digest),
                }
            }
            Line::Ended { node, is_pre, at } => {
                let usage = self.usage.entry(node).or_default();
                usage.ended = at;
                if is_pre {
                    usage.pre_ended = at;
                }
            }
            Line::Recipe(name, digest) => drop(self.recipes.insert(name, digest)),
            Line::Completed => self.is_complete = true,
            Line::Began { run, starts_over } => {
                self.is_complete = false;
                if starts_over || self.start.is_none() {
                    self.start = Some((run.job, run.turn));
                }
                if starts_over {
                    self.nodes.clear();
                    self.recipes.clear();
                    self.usage.clear();
                } else if !run.continues(self.last_run.as_ref()) {
                    for state in self.nodes.values_mut() {
                        *state = state.in_new_run();
                    }
                }
                self.controllers.insert(run.job);
                self.last_run = Some(run);
            }
        }
    }

    /// The folder of the last run, if what that left is not for a run of `file` in `dir` to go on
    /// from. Finished nodes do follow a folder that is moved or copied.
    pub fn other_folder(&self, file: &Path, dir: &Path) -> Option<&Path> {
        let last = self.last_run.as_ref()?;
        let is_foreign = if *last.file == *file {
            *last.dir != *dir
        } else {
            !self.open_jobs().is_empty()
        };
        is_foreign.then_some(&last.dir)
    }

    /// What marks a sub-DAG's runs as those of this node, since this DAG last started over.
    pub fn owner_for(&self, node: &Node) -> Option<String> {
        let (job, turn) = self.start?;
        Some(format!("{job} {turn} {}", node.name))
    }

    /// Whether the last run was made for this owner.
    pub fn belongs_to(&self, owner: Option<&str>) -> bool {
        let last = self.last_run.as_ref();
        owner.is_some() && last.is_some_and(|run| run.owner.as_deref() == owner)
    }

    /// The jobs whose end the journal does not know.
    pub fn open_jobs(&self) -> Vec<JobId> {
        self.nodes
            .values()
            .flat_map(|state| state.step.jobs())
            .copied()
            .collect()
    }
}

/// The journal of the DAG in this file.
pub fn path_for(dag_file: &Path) -> PathBuf {
    dag_file.with_added_extension("journal")
}

/// An open, locked journal. Whoever has it runs the DAG; the kernel frees the lock when that
/// process dies.
pub struct Journal {
    file: File,
    path: PathBuf,
    is_synced: bool,
    pub history: History,
}

impl Journal {
    /// Opens or makes the journal, and locks it.
    pub fn open(dag_file: &Path) -> Result<Self> {
        let path = path_for(dag_file);
        let failed = |action: &str| format!("cannot {action} {}", path.display());
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .with_context(|| failed("write"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another job is running {} now", dag_file.display())
            }
            locked => locked.with_context(|| failed("lock"))?,
        }
        let history = History::read(&file).with_context(|| failed("read"))?;
        // Without this, a power cut could keep the jobs and lose the whole journal.
        let folder = path.parent().unwrap_or(Path::new("."));
        File::open(folder)
            .and_then(|folder| folder.sync_all())
            .with_context(|| failed("sync the folder of"))?;
        let mut journal = Self {
            file,
            path,
            is_synced: false,
            history,
        };
        // It ends a torn line.
        journal.write(b"\n")?;
        Ok(journal)
    }

    /// Puts the start of a run on disk.
    pub fn begin(&mut self, run: Run, starts_over: bool) -> Result<()> {
        self.append(Line::Began { run, starts_over })?;
        self.sync()
    }

    /// Appends a node's new state. Call `sync` before acting on it.
    pub fn note(&mut self, node: &str, state: &NodeState) -> Result<()> {
        self.append(Line::Node(node.into(), state.clone()))
    }

    /// Appends the digest of what a node is about to run.
    pub fn note_recipe(&mut self, node: &str, digest: Digest) -> Result<()> {
        self.append(Line::Recipe(node.into(), digest))
    }

    /// Appends the files that a node is about to use.
    pub fn note_files(
        &mut self,
        node: &str,
        read: Vec<Reading>,
        written: Vec<TextPath>,
    ) -> Result<()> {
        let node = node.into();
        self.append(Line::Files {
            node,
            read,
            written,
        })
    }

    /// Appends the digest of the statement of a script that is about to run.
    pub fn note_script(&mut self, node: &str, is_pre: bool, digest: Digest) -> Result<()> {
        let node = node.into();
        self.append(Line::Script {
            node,
            is_pre,
            digest,
        })
    }

    /// Appends that a node's jobs, or one of its scripts, have just ended.
    pub fn note_end(&mut self, node: &str, is_pre: bool) -> Result<()> {
        let (node, at) = (node.into(), self.now()?);
        self.append(Line::Ended { node, is_pre, at })
    }

    /// The time by the clock that stamps the DAG's files, which may be a file server's.
    pub fn now(&mut self) -> Result<Timestamp> {
        self.write(b" ")?;
        Ok(changed_at(&self.file.metadata()?))
    }

    /// Puts on disk that all nodes are done.
    pub fn complete(&mut self) -> Result<()> {
        self.append(Line::Completed)?;
        self.sync()
    }

    /// Makes all that was appended durable.
    pub fn sync(&mut self) -> Result<()> {
        if !self.is_synced {
            self.file
                .sync_data()
                .with_context(|| format!("cannot sync {}", self.path.display()))?;
            self.is_synced = true;
        }
        Ok(())
    }

    fn append(&mut self, line: Line) -> Result<()> {
        self.write((serde_json::to_string(&line)? + "\n").as_bytes())?;
        self.history.take(line);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.is_synced = false;
        self.file
            .write_all(bytes)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
