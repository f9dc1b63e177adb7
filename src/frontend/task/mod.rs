//! The `btrun task` front end: from task types and folders of inputs to jobs.
//!
//! Nothing here prints. Warnings are returned as data.

mod bwrk;
mod conf;
mod folder_code;
pub mod folders;
pub mod geometry;
mod home;
mod input;
mod lint;
mod manifest;
mod needs;
mod overhead;

pub mod plan;
mod prepare;
mod program;
pub mod reading;
mod resize;
pub mod results;
mod scan;
mod script;
mod search;
mod sharing;
mod shell;
pub mod stage;
pub mod status;
mod task_type;
mod whole_report;

pub use input::Input;
pub use lint::clashes;
pub use prepare::{Prepared, prepare};
pub use program::{ProgramSearch, find_program};
pub use resize::resize;
pub use scan::{Mode, RecordUse, Scan, Scope, scan};
pub use script::MARK as SCRIPT_MARK;
pub use search::SearchPath;

pub use task_type::TaskType;
