//! All that an output says, for the commands that need more of it than a status holds.

use anyhow::{Context, Result, bail, ensure};

use super::Input;
use super::status::{InputStatus, Status};
use crate::chem::output::Report;

impl InputStatus {
    /// Reads the output that this status is about. The error is a sentence about `input`.
    pub fn whole_report(&self, input: &Input) -> Result<Report> {
        let status = self.status.name();
        let path = match (&self.output_path, &self.message) {
            (Some(path), _) if !self.is_taken => path,
            (_, Some(message)) => bail!("it has no output ({status}: {message})"),
            (_, None) => bail!("it has no output ({status})"),
        };
        let report = input.report(path).context("its output cannot be read")?;
        self.require_same_output(input)?;
        report.context("its output is not from a program that btrun can read")
    }

    /// Fails if a run has started since, which must not get the status of the one before it.
    pub fn require_same_output(&self, input: &Input) -> Result<()> {
        ensure!(
            self.status == Status::Running || !self.has_other_output(input),
            "its output changed while it was read"
        );
        Ok(())
    }
}
