//! Containers.

use anyhow::Result;

use super::{Call, Exit, Stage};
use crate::job::{Attributes, Container};

pub(super) fn run(_stage: &Stage, _container: &Container, _call: Call) -> Result<Exit> {
    anyhow::bail!("this universe is not built yet")
}

pub(super) fn advertise(_attributes: &mut Attributes) {}
