//! Virtual machines.

use anyhow::Result;

use super::{Call, Exit, Stage};
use crate::job::{Attributes, Vm};

pub(super) fn run(_stage: &Stage, _vm: &Vm, _call: Call) -> Result<Exit> {
    anyhow::bail!("this universe is not built yet")
}

pub(super) fn advertise(_attributes: &mut Attributes) {}
