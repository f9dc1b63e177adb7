//! `btrun-submit FILE.dag`: a job of the local universe that runs the DAG.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};

use super::place::SpoolArg;

/// Checks the DAG, and returns the command of its controller. `rest` are the words after the file's name.
pub fn controller(_path: &Path, _rest: &[OsString], _place: &SpoolArg) -> Result<Vec<OsString>> {
    bail!("DAGs are not built yet")
}
