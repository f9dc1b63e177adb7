//! File transfer.

use anyhow::Result;

use super::{Call, Exit, Next, Stage};

pub(super) fn run(_stage: &Stage, call: Call, next: Next) -> Result<Exit> {
    next(call)
}
