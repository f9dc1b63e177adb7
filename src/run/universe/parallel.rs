//! Jobs on several nodes.

use anyhow::Result;

use super::{Call, Exit, Next, Stage};
use crate::job::Parallel;

pub(super) fn run(_stage: &Stage, _parallel: &Parallel, _call: Call, _next: Next) -> Result<Exit> {
    anyhow::bail!("this universe is not built yet")
}
