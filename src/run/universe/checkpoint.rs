//! Checkpoints.

use anyhow::Result;

use super::{Call, Exit, Next, Stage};
use crate::job::Attributes;

pub(super) fn run(_stage: &Stage, call: Call, next: Next) -> Result<Exit> {
    next(call)
}

pub(super) fn advertise(_attributes: &mut Attributes) {}
