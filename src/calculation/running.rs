//! The end of an attempt: finding what it has left, and completing its record.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::products::{self, Ownership};
use super::snapshot::Snapshot;
use super::store::RunLock;
use super::travel::FileList;
use super::{Calculation, Ended, Listings, Run, SchedulerJob, Seen, SetAside, StoredRecord};
use crate::job::{Ending, Outcome, Reason, Rules, TextPath};

/// An attempt that the record says has started.
pub struct Running {
    /// It is dropped first, since its file is reached through the calculation's open folder.
    pub(super) _lock: Option<RunLock>,
    pub calculation: Calculation,
    pub(super) run: Run,
    pub(super) set_aside: SetAside,
    /// What goes into scratch with it, if it runs there.
    pub files: Option<FileList>,
    /// What its script has to be told of a repair.
    pub repair_code: Option<Vec<u8>>,
    pub(super) disturbed: Option<TextPath>,
}

impl Running {
    /// Finds what the attempt has left, and has that and the output on disk.
    ///
    /// `returned` is what came back from a private folder. `seen` tells what is known of a file
    /// that the attempt reads, beyond its digest.
    pub fn save_products(
        &mut self,
        returned: &BTreeSet<PathBuf>,
        seen: &dyn Fn(&Path) -> Seen,
        listings: &mut Listings,
    ) -> Result<()> {
        let home = &self.calculation.home;
        let (layout, names) = self.calculation.look(listings)?;
        // The input may have been removed meanwhile.
        let names = names.unwrap_or_default();
        let earlier = self.run.products.clone();
        let ownership = Ownership::new(&layout, &names);
        let is_repaired = !self.run.repairs.is_empty();
        let seen = |path: &Path| {
            let has_stayed = earlier.iter().any(|own| path.starts_with(&*own.path));
            if has_stayed || returned.contains(path) || ownership.is_declared(path) {
                return Seen::Written;
            }
            match seen(path) {
                // The repair was made from the file as it was before.
                Seen::AsNow if is_repaired => Seen::Otherwise,
                seen => seen,
            }
        };
        self.disturbed = self.run.settle_reads(home, &seen, &ownership);
        self.set_aside
            .remove_needless_copies(home, &self.run.before);
        let mut products = self.run.find_products(&layout, &names, returned);
        // What it reads is the user's, whoever has made it meanwhile.
        let read: BTreeSet<&Path> = self.run.reads.iter().map(|file| &*file.path).collect();
        for product in &mut products {
            let was_own = earlier.iter().any(|own| own.path == product.path);
            product.is_own &= was_own || !read.contains(&*product.path);
        }
        self.run.products = products;
        products::sync(home, &self.run.products)?;
        crate::os::files::sync_file(&self.calculation.spec.output_as_left(home))
    }

    /// Takes no product for the run's own that has changed later than `marker`, a file that the run
    /// wrote at its end. A scheduler's job may be collected days after that.
    pub fn doubt_products_after(&mut self, marker: &Metadata) {
        let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        for product in &mut self.run.products {
            let found = (self.calculation.home.join(&*product.path)).symlink_metadata();
            product.is_own &= found.is_ok_and(|found| changed(&found) <= changed(marker));
        }
    }

    /// Completes the record. A job is not done if that cannot be written.
    pub fn end(mut self, ending: &mut Ending, rules: &Rules, at_scheduler: Option<SchedulerJob>) {
        if let Err(error) = self.record_end(ending, rules, at_scheduler)
            && ending.outcome == Outcome::Done
        {
            ending.outcome = Outcome::failed(Reason::Output, format!("{error:#}"));
        }
    }

    /// Writes the ending into the record, and adds to it whether the job goes on with a repair. It
    /// is safe to repeat after an error.
    pub fn record_end(
        &mut self,
        ending: &mut Ending,
        rules: &Rules,
        at_scheduler: Option<SchedulerJob>,
    ) -> Result<()> {
        let calculation = &self.calculation;
        let StoredRecord { record, .. } = calculation.load()?;
        // A later attempt may have taken it over.
        if self.run.token.is_some() && record.run.is_some_and(|run| run.token != self.run.token) {
            return Ok(());
        }
        if ending.outcome == Outcome::Done {
            self.run.forget_absent_guesses();
        }
        self.run.before = Snapshot::default();
        self.run.ended = Some(Ended {
            outcome: ending.outcome.clone(),
            at: ending.finished_at,
            output: calculation.spec.output_fingerprint(&calculation.home),
            judged_by: rules.digest(),
            disturbed: self.disturbed.clone(),
            at_scheduler,
        });
        let planned = calculation.after_ending(&self.run);
        self.run.next = planned.clone().and_then(Result::ok).map(Box::new);
        calculation.save_run(&self.run)?;
        if let Some(Err(why)) = planned {
            calculation.note_unrepaired(&calculation.home.join(&*calculation.spec.output), &why);
            ending.remark(&format!("not repaired: {why}"));
        }
        calculation.tell_of_repairs(&self.run, ending);
        Ok(())
    }

    /// What it has started from. It changes whenever an optimisation goes on from a new geometry.
    pub fn starting_point(&self) -> &str {
        &self.run.repairs.difference
    }

    /// Whether its command runs on a repaired copy, and so in a private folder.
    pub fn is_repaired(&self) -> bool {
        !self.run.repairs.is_empty()
    }
}
