//! The `btrun task` front end: from a task type and a folder of inputs to jobs.
//!
//! Nothing here knows the spool, writes a file or prints. Warnings are returned as data.

mod conf;
mod prepare;
mod program;
mod scan;
mod script;
mod search;
mod shell;
mod task_type;

use std::ffi::OsString;
use std::path::PathBuf;

pub use prepare::{Prepared, prepare};
pub use program::{Program, find_program};
pub use scan::{Input, scan};
pub use search::SearchPath;
pub use task_type::TaskType;

/// What the user asked of one `btrun task` command.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Files or folders; never empty.
    pub paths: Vec<PathBuf>,
    pub recursive: bool,
    /// `-n`: the cores of each job.
    pub task_cores: Option<u32>,
    /// `-c`: the local runner's total, which each job takes when `-n` is left out.
    pub runner_cores: Option<u32>,
    pub memory_mb: Option<u64>,
    pub extra_args: Option<OsString>,
    pub user: String,
}
