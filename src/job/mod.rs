//! Plain types that describe a job. Nothing here touches a disk or a process.

mod id;
mod launch;
mod moment;
mod outcome;
mod requirement;
mod resources;
mod route;
mod rules;
pub mod script;
mod setting;
mod spec;
mod terms;
mod text;
pub mod units;

pub use id::{JobId, Token};
pub use launch::Launch;
pub use moment::parse_moment;
pub use outcome::{Attempt, Ending, Outcome, Reason, Record, State, signal_name};
pub use requirement::{Attributes, Requirement, Value};
pub use resources::{Capacity, GpuSet, Gpus, Resources};
pub use route::{Route, Schedd, Scheduler, Ssh};
pub use rules::{FileStamp, Rules};
pub use setting::{Checkpoint, Container, Java, Parallel, Setting, Transfer, Universe, Vm, VmDisk, VmNetwork, When};
pub use spec::{Dependency, Digest, NewJob, Spec, Start, StoredSpec, Streams, TaskInfo};
pub use terms::{Element, Named, Terms, TermsTag, parse_named};
pub use text::{TextPath, printable};
