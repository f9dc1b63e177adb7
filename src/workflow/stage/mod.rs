//! Carrying a stage on: writing the inputs that are due, submitting them, and queueing the job
//! that does so as further parents end.
//!
//! Every [`Step`] starts from what is in the folders, so any process may die at any moment.

mod case;
mod controller;
mod later;
mod step;
mod wake;

pub use controller::{
    CONTROLLER_FLAG, ControllerArgs, Pace, forget_controller, queue_controller,
    submitters_variables,
};
pub use later::LaterJobs;
pub use step::{Action, Orders, Step, Writing};
pub use wake::wake_later_stages;
