//! Java.

use anyhow::Result;

use super::{Call, Exit, Next, Stage};
use crate::job::{Attributes, Java};

pub(super) fn run(_stage: &Stage, _java: &Java, _call: Call, _next: Next) -> Result<Exit> {
    anyhow::bail!("this universe is not built yet")
}

pub(super) fn advertise(_attributes: &mut Attributes) {}
