//! File transfer: the job runs in a private folder, with copies of its inputs.

mod files;
mod scratch;

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use files::require_distinct;
pub(super) use files::{Listing, Snapshot};
pub(super) use scratch::Scratch;

use super::checkpoint::{self, RunFolder};
use super::{Call, Exit, Starter};
use crate::job::{Outcome, Reason, TextPath, Transfer, Universe, When, printable};
use crate::os::log;
use crate::spool::archive::{Item, STREAMS, UnpackTarget, Unpacker, WORK};
use crate::spool::{
    ArchiveStore, Origin, arrival_name, base_name, home_of, is_device, open_inputs, present_inputs,
    program_travels, takes_inputs_at_start, transfer_of,
};

/// The most files that the log names, of those that do not come back.
const MAX_MENTIONED: usize = 20;

/// The private folder of a job with file transfer.
pub(super) struct Sandbox<'a> {
    starter: &'a Starter,
    transfer: &'a Transfer,
    scratch: Scratch,
    /// The inputs as they arrived.
    inputs: Snapshot,
    /// This host has the job's folder.
    is_home: bool,
}

/// Runs the call on the [`RunFolder`] that it passes to `next`.
pub(super) fn run(
    starter: &Starter,
    mut call: Call,
    next: &dyn Fn(&RunFolder, Call) -> Result<Exit>,
) -> Result<Exit> {
    let Some(transfer) = transfer_of(starter.spec()) else {
        return next(&RunFolder::Folder, call);
    };
    let domain = starter
        .attributes
        .text("FileSystemDomain")
        .unwrap_or(&starter.attempt.host);
    let saved = ArchiveStore::sandboxes(&starter.job_dir).latest()?;
    // A job that has a checkpoint from a sandbox goes on in one.
    if saved.is_none()
        && transfer
            .unless_in_domain
            .as_ref()
            .is_some_and(|own| own.eq_ignore_ascii_case(domain))
    {
        deliver_earlier(starter)?;
        return next(&RunFolder::Folder, call);
    }
    let is_home = Origin::of_job(&starter.job_dir)
        .is_some_and(|origin| origin.is_here(&starter.spec().workdir, domain));
    if is_home {
        starter.require_unused(&call)?;
    }
    let sandbox = match Sandbox::fill(starter, transfer, is_home, saved.as_ref(), &mut call) {
        Ok(sandbox) => sandbox,
        Err(error) => {
            return Ok(Exit::default().with(failure(error.context("cannot fill its sandbox"))));
        }
    };
    // Even after an error, the sandbox may hold results.
    let exit = next(&RunFolder::Sandbox(&sandbox), call).unwrap_or_else(Exit::after_error);
    checkpoint::settle();
    Ok(sandbox.leave(exit))
}

/// The outcome of a transfer that failed.
pub(super) fn failure(error: anyhow::Error) -> Outcome {
    Outcome::failed(Reason::Transfer, format!("{error:#}"))
}

/// Delivers the results that earlier attempts left in the spool, which must not arrive after this
/// one's.
fn deliver_earlier(starter: &Starter) -> Result<()> {
    let home = |name: &Path| home_of(&starter.job.stored, name);
    starter
        .spool
        .deliver(&starter.job_dir, starter.attempt.number, &home)
}

/// Whether the two streams go to one file. Only a host that has the job's folder can follow links.
fn is_one_file([out, err]: &[Option<PathBuf>; 2], is_home: bool) -> bool {
    let resolve = |path: &Option<PathBuf>| {
        let path = path.as_ref()?;
        let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_folder)
    };
    out == err || is_home && resolve(out).is_some() && resolve(out) == resolve(err)
}

impl<'a> Sandbox<'a> {
    /// Makes the sandbox, unpacks the inputs and any checkpoint, and points the call at it.
    fn fill(
        starter: &'a Starter,
        transfer: &'a Transfer,
        is_home: bool,
        saved: Option<&File>,
        call: &mut Call,
    ) -> Result<Self> {
        let scratch = checkpoint::scratch_for(starter, saved)?;
        let config = starter.spec().universe_config();
        let work = scratch.path(WORK);
        fs::create_dir(&work)?;
        let place = |name: &Path| Some(UnpackTarget::Replace(scratch.path(name)));
        let unpacker = Unpacker::for_scratch(&place);
        let filled = if takes_inputs_at_start(starter.spec()) {
            ensure!(
                is_home,
                "it needs its inputs as the jobs before it have left them, and {} does not have \
                 its folder: run it on a host that does, or make the jobs a DAG",
                starter.attempt.host
            );
            present_inputs(starter.spec(), &starter.job.script, transfer)
                .and_then(|items| unpacker.copy(&items))
        } else {
            unpacker.unpack(&open_inputs(&starter.job_dir)?)
        };
        filled.context("its inputs")?;
        starter.remove_at_term(scratch.mark());
        if program_travels(starter.spec(), transfer)
            && let Some(program) = call.words.first_mut()
        {
            let name = base_name(program.as_ref()).to_owned();
            if !matches!(config.universe, Universe::Java(_)) {
                fs::set_permissions(work.join(&name), fs::Permissions::from_mode(0o755))?;
            }
            // Relative, so that it holds wherever a container mounts the sandbox.
            *program = Path::new(".").join(name).into();
        }
        let inputs = Snapshot::of(&work);
        if let Some(saved) = saved {
            checkpoint::restore(saved, &place)?;
            call.resumes = true;
        }
        for path in call.stdin.iter_mut().filter(|path| !is_device(path)) {
            *path = work.join(base_name(path));
        }
        // A job that may resume elsewhere has to take its streams along.
        if !is_home || config.checkpoint.is_some() || transfer.when == When::ExitOrEvict {
            if is_one_file(&call.streams, is_home) {
                call.streams[1] = call.streams[0].clone();
            }
            let folders = if call.streams[0] == call.streams[1] {
                [STREAMS[0]; 2]
            } else {
                STREAMS
            };
            for (stream, folder) in call.streams.iter_mut().zip(folders) {
                if let Some(path) = stream.as_mut().filter(|path| !is_device(path)) {
                    fs::create_dir_all(scratch.path(folder))?;
                    *path = scratch.path(folder).join(base_name(path));
                }
            }
        }
        call.set("_CONDOR_SCRATCH_DIR", &work);
        call.dir = work;
        Ok(Self {
            starter,
            transfer,
            scratch,
            inputs,
            is_home,
        })
    }

    /// The folder that holds the sandbox and its streams.
    pub(super) fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// The streams that are written into the scratch folder.
    pub(super) fn streams(&self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for folder in STREAMS
            .iter()
            .filter(|folder| self.scratch.path(folder).exists())
        {
            items.extend(
                Item::new(self.scratch.path(folder), folder)
                    .expand()?
                    .into_iter()
                    .skip(1),
            );
        }
        Ok(items)
    }

    /// Everything that is new or changed, at any depth.
    pub(super) fn changes(&self) -> Result<Vec<Item>> {
        self.inputs.changes(&self.scratch.path(WORK))
    }

    /// The output set. `name` says what a listed file is called in an archive's work folder.
    pub(super) fn outputs(&self, name: &dyn Fn(&Path) -> PathBuf) -> Result<Listing> {
        let work = self.scratch.path(WORK);
        match &self.transfer.outputs {
            Some(listed) => Listing::of(&work, listed, name),
            None => Ok(Listing {
                items: self.inputs.results(&work)?,
                missing: Vec::new(),
            }),
        }
    }

    /// Saves or delivers what the exit calls for.
    fn leave(mut self, exit: Exit) -> Exit {
        self.scratch.preserve();
        match self.hand_over(&exit) {
            Ok(outcome) => {
                self.scratch.remove();
                Exit {
                    outcome: outcome.or(exit.outcome),
                    ..exit
                }
            }
            Err(error) => {
                let place = self.scratch.path(WORK);
                let host = &self.starter.attempt.host;
                let message = format!(
                    "{error:#}; its sandbox is kept in {} on {host}",
                    place.display()
                );
                // A cancel or a time limit would hide the outcome.
                log::report(&message);
                exit.with(Outcome::failed(Reason::Transfer, message))
            }
        }
    }

    /// Saves a checkpoint or sends the results. Returns what the job comes to instead, if anything.
    /// After an error the sandbox has to stay.
    fn hand_over(&self, exit: &Exit) -> Result<Option<Outcome>> {
        let starter = self.starter;
        let config = starter.spec().universe_config();
        let is_vacated = exit.outcome == Some(Outcome::Vacated);
        let is_cut_short = is_vacated || starter.is_terminated();
        // Files caught in the middle of a run must not replace a checkpoint that the job has
        // declared.
        if is_cut_short && self.transfer.when == When::ExitOrEvict && config.checkpoint.is_none() {
            checkpoint::save(
                starter,
                &RunFolder::Sandbox(self),
                self.outputs(&|path| path.into())?.items,
            )?;
        }
        if is_vacated && !starter.is_terminated() {
            return Ok(None);
        }
        let has_succeeded =
            !is_vacated && !starter.is_ended_by_supervisor() && starter.succeeded(exit);
        // After a cancel or a time limit too, as a plain job's files would stay.
        let mut results = Listing::default();
        if has_succeeded || self.transfer.when != When::Success {
            results = self.outputs(&|path| arrival_name(self.transfer, path))?;
        }
        results.items.extend(self.streams()?);
        let outcome = self.send(&results.items)?;
        if let Some(Outcome::Failed(failed)) = &exit.outcome {
            ensure!(failed.reason != Reason::Transfer, "{}", failed.message);
        }
        // A job that has failed by itself keeps its own reason, and with it its retries.
        if has_succeeded {
            results.require_all("output")?;
        }
        self.mention_the_rest(&results.items);
        Ok(outcome)
    }

    /// Names, in the job's log, the new and changed files that go with the sandbox.
    fn mention_the_rest(&self, sent: &[Item]) {
        let sent: HashSet<&Path> = sent.iter().map(|item| &*item.source).collect();
        // A folder that cannot be read is no reason to fail a job whose outputs have arrived.
        let mut rest = self.changes().unwrap_or_default();
        rest.retain(|item| !sent.contains(&*item.source));
        rest.retain(|item| item.keeps_link || !item.source.is_dir());
        if rest.is_empty() {
            return;
        }
        let name =
            |item: &Item| TextPath::escaped(item.name.strip_prefix(WORK).unwrap_or(&item.name));
        let mut names = Vec::from_iter(rest.iter().take(MAX_MENTIONED).map(name));
        if rest.len() > MAX_MENTIONED {
            names.push(format!("and {} more", rest.len() - MAX_MENTIONED));
        }
        let names = printable(&names.join(", ")).into_owned();
        log::report(format_args!(
            "not transferred, and deleted with the sandbox: {names}"
        ));
    }

    /// Puts results into the job's folder if it is here and takes them, or else into the job's
    /// directory.
    fn send(&self, items: &[Item]) -> Result<Option<Outcome>> {
        let starter = self.starter;
        let place = |name: &Path| home_of(&starter.job.stored, name);
        require_distinct(items, &place)?;
        let mut trouble = None;
        if self.is_home {
            match deliver_earlier(starter).and_then(|()| Unpacker::durable(&place).copy(items)) {
                Ok(()) => return Ok(None),
                Err(error) => trouble = Some(error),
            }
        }
        if items.is_empty() {
            return Ok(None);
        }
        ArchiveStore::results(&starter.job_dir)
            .put(&starter.attempt, items)
            .map_err(|error| match &trouble {
                Some(first) => error.context(format!("{first:#}")),
                None => error,
            })?;
        let advice = format!(
            "its results are kept in the spool for 'btrun-q fetch {}'",
            starter.job.stored.id
        );
        Ok(trouble.map(|error| Outcome::failed(Reason::Transfer, format!("{error:#}; {advice}"))))
    }
}
