//! One calculation's way into a job: the submit, and the start of an attempt.
//!
//! Each step leaves the record true, so a crash between two costs only the attempt.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::content::Digester;
use super::layout::Layout;
use super::names::Names;
use super::reads::side_files;
use super::record::Submitted;
use super::snapshot::Snapshot;
use super::store::{Durability, RunLock};
use super::travel::{self, FileList};
use super::{
    CalculationSpec, Listings, Record, Repairs, Run, Running, SetAside, Store, StoredRecord,
};
use crate::chem::shown;
use crate::job::units::counted;
use crate::job::{Digest, JobId, Rules, Spec, Token};
use crate::os::shortage::Shortage;

/// A calculation, and its folder.
#[derive(Clone)]
pub struct Calculation {
    pub(super) home: PathBuf,
    /// Keeps `home` leading to the same folder, whatever is renamed.
    _handle: Option<Arc<File>>,
    /// The folder's id, to store again if `.btrun/` is deleted.
    folder_id: Option<Digest>,
    pub spec: CalculationSpec,
    pub(super) store: Store,
    pub(super) job: JobFacts,
    umask: u32,
}

/// What a calculation needs to know of its job.
#[derive(Clone, Default)]
pub(super) struct JobFacts {
    pub rules: Rules,
    /// The key of its output, which names the note of its private folder.
    pub key: Option<Digest>,
    /// Its script makes a scratch folder of its own accord.
    pub has_scratch: bool,
    pub cores: u32,
    pub time_limit_ms: Option<u64>,
}

/// What an attempt would start from, were it to start now.
pub(super) struct Outset<'a> {
    pub layout: Layout<'a>,
    pub names: Names,
    pub set_aside: SetAside,
    /// The folder as it will be once that is done.
    pub before: Snapshot,
}

/// An attempt whose start is on record.
struct Begun {
    run: Run,
    set_aside: SetAside,
    files: Option<FileList>,
    repair_code: Option<Vec<u8>>,
}

impl Calculation {
    /// The calculation in the folder `home`. `umask` is that of its job.
    pub fn at(home: &Path, spec: CalculationSpec, umask: u32) -> Self {
        Self {
            home: home.into(),
            _handle: None,
            folder_id: None,
            spec,
            store: Store::of(home),
            job: JobFacts::default(),
            umask,
        }
    }

    /// The same calculation, as the job `spec` runs it.
    pub fn run_by(self, spec: &Spec) -> Self {
        let Some(task) = &spec.task else {
            return self;
        };
        let job = JobFacts {
            rules: task.rules.clone(),
            key: Some(task.key()),
            has_scratch: task.has_scratch,
            cores: spec.needs.cores,
            time_limit_ms: spec.time_limit_ms,
        };
        Self { job, ..self }
    }

    /// The calculation that a job stands for, if it does.
    pub fn of_job(spec: &Spec, script: &[u8], umask: u32) -> Result<Option<Self>> {
        let Some(folder) = spec.task.as_ref().and_then(|task| task.folder.as_ref()) else {
            return Ok(None);
        };
        Ok(CalculationSpec::in_script(script)?.map(|own| Self {
            folder_id: Some(folder.id),
            ..Self::at(&spec.workdir, own, umask).run_by(spec)
        }))
    }

    /// Opens the folder, and from now on reaches it through that handle.
    pub fn hold_folder(self) -> Result<Self> {
        let handle = File::open(&self.home)
            .with_context(|| format!("cannot open its folder {}", self.home.display()))?;
        let home = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        Ok(Self {
            store: Store::of(&home),
            home,
            _handle: Some(handle.into()),
            ..self
        })
    }

    /// A path to the folder, which for a held one works only in this process and its forks.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// What would travel with the job.
    pub fn file_list(&self, listings: &mut Listings) -> Result<FileList> {
        let stored = self.store.load(&self.spec.output).ok().flatten();
        let outset = self.outset(stored.as_ref(), listings)?;
        travel::pack(&outset.layout, &outset.names, &outset.set_aside, listings)
    }

    /// What goes into the private folder of a run with these repairs.
    pub(super) fn pack_for(
        &self,
        repairs: &Repairs,
        outset: &Outset,
        listings: &mut Listings,
    ) -> Result<FileList> {
        let mut files = travel::pack(&outset.layout, &outset.names, &outset.set_aside, listings)?;
        // One that is above the folder must not lead out of the private one.
        files.awaited.extend(repairs.paths().map(PathBuf::from));
        Ok(files)
    }

    /// Notes a job that is about to enter the queue. No other job of that queue has this output.
    pub fn note_submit(&self, job: JobId) -> Result<()> {
        self.note_submitted(job, None, None)
    }

    /// Notes that a job has failed without starting.
    pub fn note_refusal(&self, job: JobId, why: &str) -> Result<()> {
        self.note_submitted(job, Some(why.into()), None)
    }

    pub(super) fn note_submitted(
        &self,
        job: JobId,
        refusal: Option<String>,
        sent: Option<Box<Run>>,
    ) -> Result<()> {
        let StoredRecord { mut record, is_own } = self.load()?;
        // Another queue's attempt would find its record changed.
        if record.run.as_ref().is_some_and(|run| run.ended.is_none())
            && self.store.is_running(&self.spec.output)
        {
            return Ok(());
        }
        if !is_own && let Some(run) = &mut record.run {
            run.disown();
        }
        // The job has all that a first record has, so only an earlier run's knowledge is at stake.
        let durability = if record.run.is_some() || sent.is_some() {
            Durability::Synced
        } else {
            Durability::Cached
        };
        record.submitted = Some(Submitted {
            job,
            recipe: self.spec.recipe.clone(),
            refusal,
            sent,
        });
        self.save(&record, durability)
    }

    /// Gets the folder ready for an attempt on this host, and records its start.
    pub fn begin(self, job: JobId, token: Token) -> Result<Running> {
        let lock = self.lock(job)?;
        let begun = self.start_run(job, token);
        // After a shortage the attempt begins again.
        if let Err(error) = &begun
            && Shortage::behind(error).is_none()
        {
            // The job's own record says it too.
            let _ = self.note_refusal(job, &format!("{error:#}"));
        }
        let Begun {
            run,
            set_aside,
            files,
            repair_code,
        } = begun?;
        Ok(Running {
            calculation: self,
            run,
            set_aside,
            files,
            repair_code,
            disturbed: None,
            _lock: lock,
        })
    }

    fn lock(&self, job: JobId) -> Result<Option<RunLock>> {
        let output = &self.spec.output;
        if !self.store.is_folder_writable() {
            return Ok(None);
        }
        if let Some(lock) = self.store.lock(output)? {
            return Ok(Some(lock));
        }
        // A host that was cut off may still hold the lock of this job's lost attempt.
        let holder = self.load()?.record.run.map(|run| run.job);
        if holder == Some(job) {
            self.store.break_lock(output);
            if let Some(lock) = self.store.lock(output)? {
                return Ok(Some(lock));
            }
        }
        bail!("a job of another queue is writing {}", shown(output))
    }

    fn start_run(&self, job: JobId, token: Token) -> Result<Begun> {
        let mut stored = self.load()?;
        self.tidy_after_crash(&stored);
        let mut listings = Listings::watching();
        let outset = self.outset(Some(&stored), &mut listings)?;
        self.require_stated_resources(&outset.names)?;
        let mut run = self.new_run(job, &outset)?;
        run.token = Some(token);
        let repair_code = self.take_up_repairs(&mut run, &stored, &outset, &mut listings)?;
        let mut files = None;
        if self.spec.runs_in_scratch && run.repairs.is_empty() {
            files = Some(self.pack_for(&run.repairs, &outset, &mut listings)?);
        }
        // Once the output has been moved, this could not be worked out again.
        if let Some(earlier) = &mut stored.record.run
            && earlier.job == job
            && !run.repairs.is_empty()
        {
            earlier.next = Some(run.repairs.clone().into());
        }
        self.replace_run(stored, &outset.set_aside, &run)?;
        Ok(Begun {
            run,
            set_aside: outset.set_aside,
            files,
            repair_code,
        })
    }

    /// Removes the stop file that a run which was cut off may have left.
    pub(super) fn tidy_after_crash(&self, stored: &StoredRecord) {
        if let Some(run) = stored.record.run.as_ref().filter(|run| run.was_cut_off())
            && let Some(stop) = self.stop_file(&run.repairs)
        {
            self.remove_stop_file(&stop);
        }
    }

    /// Sets the earlier run aside, and puts `run` in its place.
    pub(super) fn replace_run(
        &self,
        stored: StoredRecord,
        plan: &SetAside,
        run: &Run,
    ) -> Result<()> {
        let StoredRecord { mut record, is_own } = stored;
        let is_whole = record.kept_as().is_none();
        if let Some(earlier) = &mut record.run {
            if earlier.ended.is_none() {
                earlier.end_as_lost(self.spec.output_fingerprint(&self.home), &plan.left);
            }
            if !is_own {
                earlier.disown();
            }
            // An attempt that was cut off after its last move has filed it already.
            if is_whole || !plan.is_empty() {
                self.keep_record(earlier, plan.used_number())?;
            }
        }
        if plan.is_empty() {
            return self.save_run(run);
        }
        // From here on the earlier run is not whole, and a later attempt goes on with this number.
        record.set_kept_as(Some(plan.number));
        self.save(&record, Durability::Synced)?;
        if let Err(error) = plan.carry_out(&self.home, &self.spec.output) {
            // A rerun that cannot start must not cost the result that there is.
            if is_whole && plan.undo(&self.home).is_ok() {
                record.set_kept_as(None);
                let _ = self.save(&record, Durability::Synced);
            }
            return Err(error);
        }
        self.save_run(run)
    }

    /// Files the record of an earlier run, whose files get `number` if any are left.
    pub(super) fn keep_record(&self, earlier: &Run, number: Option<u32>) -> Result<()> {
        let has_left_output = (earlier.ended.as_ref()).is_some_and(|end| end.output.is_some());
        if !self.store.is_folder_writable() || number.is_none() && !has_left_output {
            return Ok(());
        }
        let earlier = Run {
            next: None,
            ..earlier.clone()
        };
        (self.store).save_kept(&self.spec.output, &earlier, number, self.umask)
    }

    /// The program obeys its header, so it must not start under a reservation made for another.
    pub(super) fn require_stated_resources(&self, names: &Names) -> Result<()> {
        let Some(stated) = &self.spec.stated else {
            return Ok(());
        };
        let now = (names.header.cores, names.header.memory_mb);
        let described = |(cores, memory_mb): (Option<u32>, Option<u64>)| {
            let cores = cores.map_or("no cores".into(), |cores| counted(cores, "core"));
            let memory = memory_mb.map_or("no memory".into(), |mib| format!("{mib} MiB"));
            format!("{cores} and {memory}")
        };
        ensure!(
            now == (stated.cores, stated.memory_mb),
            "its input was edited while it waited, and now states {} where it stated {}: \
             run 'btrun task' again to submit it with those",
            described(now),
            described((stated.cores, stated.memory_mb))
        );
        Ok(())
    }

    pub(super) fn look(
        &self,
        listings: &mut Listings,
    ) -> Result<(Layout<'_>, std::io::Result<Names>)> {
        let layout = Layout {
            home: &self.home,
            spec: &self.spec,
            listing: listings.of(&self.home).context("cannot list its folder")?,
        };
        let names = Names::find(&layout);
        Ok((layout, names))
    }

    pub(super) fn outset(
        &self,
        stored: Option<&StoredRecord>,
        listings: &mut Listings,
    ) -> Result<Outset<'_>> {
        super::folder_code::found_in(&self.home)?;
        let (layout, names) = self.look(listings)?;
        let names = names.with_context(|| self.cannot_read_input())?;
        Ok(Outset::new(layout, names, stored))
    }

    fn cannot_read_input(&self) -> String {
        format!("cannot read its input {}", shown(&self.spec.recipe.input))
    }

    pub(super) fn new_run(&self, job: JobId, outset: &Outset) -> Result<Run> {
        let recipe = &self.spec.recipe;
        let resource_pattern = self.spec.files.resource_pattern.clone();
        let mut input = None;
        if !recipe.input.as_os_str().is_empty() {
            let content =
                Digester::new(&self.home).content(&recipe.input, resource_pattern.as_deref());
            input = Some(content.with_context(|| self.cannot_read_input())?);
        }
        Ok(Run {
            input,
            resource_pattern,
            reads: side_files(outset)?,
            ..Run::new(job, recipe, &outset.set_aside, &outset.before)
        })
    }

    pub(super) fn load(&self) -> Result<StoredRecord> {
        self.store.load_for_change(&self.spec.output)
    }

    pub(super) fn save_run(&self, run: &Run) -> Result<()> {
        self.save(&Record::of_run(&self.spec.output, run), Durability::Synced)
    }

    fn save(&self, record: &Record, durability: Durability) -> Result<()> {
        if !self.store.is_folder_writable() {
            return Ok(());
        }
        if let Some(id) = self.folder_id {
            self.store.store_id(id)?;
        }
        self.store.save(record, self.umask, durability)
    }
}

impl<'a> Outset<'a> {
    pub(super) fn new(layout: Layout<'a>, names: Names, stored: Option<&StoredRecord>) -> Self {
        let own = stored.filter(|stored| stored.is_own);
        let earlier = own.and_then(|stored| stored.record.run.as_ref());
        let earlier = earlier.filter(|run| !run.is_adopted);
        let now = Snapshot::take(&layout, &names);
        let begun = stored.and_then(|stored| stored.record.kept_as());
        let set_aside = SetAside::plan(&layout, &names, &now, earlier, begun);
        Self {
            before: now.after(&set_aside),
            layout,
            names,
            set_aside,
        }
    }

    pub(super) fn leaving(&self) -> BTreeSet<PathBuf> {
        self.set_aside.moves.iter().cloned().collect()
    }
}

impl Run {
    /// A run that starts now, and is not yet known to read anything.
    pub(super) fn new(
        job: JobId,
        recipe: &super::Recipe,
        plan: &SetAside,
        before: &Snapshot,
    ) -> Self {
        Self {
            job,
            is_adopted: false,
            token: None,
            recipe: recipe.clone(),
            started_at: Timestamp::now(),
            input: None,
            resource_pattern: None,
            reads: Vec::new(),
            repairs: Repairs::default(),
            next: None,
            before: before.clone(),
            products: plan.staying.clone(),
            earlier_kept_as: plan.used_number(),
            kept_as: None,
            ended: None,
        }
    }
}
