//! From a script's request and the command line to its jobs, wherever they go.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;

use super::BatchScript;
use super::file_names::FileNames;
use super::request::{Fate, Memory};
use super::uses::Uses;
use crate::frontend::command::directives::MAX_WARNINGS;
use crate::frontend::command::{CommandJobs, JobOptions, files_among, files_to_send};
use crate::job::{
    Array, Element, Emulation, Indices, JobEnvironment, NewJob, Node, ScriptKind, Spec, TaskLayout,
    TextPath, UniverseConfig, host_mark, script,
};
use crate::queue::{JobRequest, Placement, Queue, Submission, usage};
use crate::supervisor::emulation::short_host_name;

const LAUNCHERS: [&str; 4] = ["srun", "mpirun", "mpiexec", "mpiexec.hydra"];
/// Each index of a Slurm array takes a job number, also the ones that it skips.
const MAX_INDEX_SPAN: u64 = 10_000_000;

impl BatchScript {
    /// The script's jobs, placed and numbered. `stated` beats its directives. A dry run takes no
    /// number for good.
    pub fn jobs(
        &self,
        stated: &JobOptions,
        submission: &mut Submission,
        queue: &Queue,
        is_dry_run: bool,
    ) -> Result<CommandJobs> {
        if stated.scheduling.after.is_empty() && stated.scheduling.after_any.is_empty() {
            let request = &self.request;
            submission.wait_also_for(&request.after_failure, &request.after_corresponding)?;
        }
        let uses = Uses::of(&self.text);
        let options = stated.clone().or(self.as_options(stated)?);
        let job_count = options.array.as_ref().map_or(1, Array::len);
        let mut spec = options.spec(job_count)?;
        self.add_conditions(&mut spec, stated);
        self.require_plain_job(&options, &spec)?;
        let placement = self.place(&mut spec, stated, &options, submission)?;
        let here = std::env::current_dir().context("cannot use this folder")?;
        if placement.copies_files() {
            self.settle_remote_folder(&mut spec, stated, &uses, &here)?;
        }

        let mut emulation = self.emulation(&spec, &options, &uses, &here)?;
        let mut environment = self.environment(&options, &placement)?;
        let mut warnings = self.check_uses(&spec, &emulation, &uses, &environment, &placement)?;
        warnings.extend(self.check_signal(&spec, &placement, submission)?);
        emulation.number = submission.take_numbers(emulation.numbers_needed(), is_dry_run)?;
        self.name_streams(&mut spec, &mut emulation, &options, job_count);
        if !placement.is_with(self.kind) {
            self.mention_unused(&placement, queue);
        }
        if !placement.is_local() {
            self.mention_host_in_names(&spec, &emulation, queue);
        }
        warnings
            .iter()
            .take(MAX_WARNINGS)
            .for_each(|it| queue.warn(it));

        let stdin = emulation
            .stdin
            .as_deref()
            .map(|it| it.as_os_str().to_owned());
        if placement.has_worker() {
            // A supervisor sets these too, but one from before an upgrade would leave them empty.
            environment.stated.extend(emulation.id_variables(&spec).0);
        }
        spec.emulation = Some(Box::new(emulation));
        let text = self.text_with_shell();
        let words = Vec::from_iter(self.args.iter().map(|word| word.as_os_str()));
        let (sent, sent_with_folder) =
            files_to_send(&spec.workdir, &words, &[&text], &options.send, &placement)?;
        let template = JobRequest {
            files_to_send: sent.into(),
            sent_with_folder: Some(sent_with_folder),
            array: options.array.clone(),
            has_clean_env: options.clean_env
                || self.request.is_fresh_login && placement.is_with(self.kind),
            side_files: files_among(self.args.iter().chain(&stdin), &spec.workdir),
            sources: vec![self.path.clone()],
            ..JobRequest::new(
                NewJob { spec, script: text },
                Rc::new(environment),
                placement,
            )
        };
        Ok(CommandJobs {
            template,
            list: None,
            overflow: Vec::new(),
        })
    }

    fn require_plain_job(&self, options: &JobOptions, spec: &Spec) -> Result<()> {
        if options.universe.config(&spec.workdir, None)? != UniverseConfig::default() {
            return Err(usage(format!(
                "{} expects {}, whose part btrun plays only for a plain job: leave out the \
                 sandbox, image, checkpoint, --nodes, --every or --requirements",
                self.path.display(),
                self.kind.title()
            )));
        }
        Ok(())
    }

    /// Chooses the folder that travels to a host which shares no files.
    fn settle_remote_folder(
        &self,
        spec: &mut Spec,
        stated: &JobOptions,
        uses: &Uses,
        here: &Path,
    ) -> Result<()> {
        if self.request.starts_at_home && stated.workdir.is_none() {
            // The home folder there is another, and the script's files travel from here.
            spec.workdir = here.to_owned().into();
        }
        let mut folders = ["SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "SGE_O_WORKDIR"].into_iter();
        if let Some(name) = folders.find(|name| uses.has_variable(name)) {
            ensure!(
                *spec.workdir == *here,
                "only the job's folder goes to that host, so ${name} would not be there: \
                 submit from {}",
                spec.workdir.display()
            );
        }
        Ok(())
    }

    /// The directives that are plain options of btrun.
    fn as_options(&self, stated: &JobOptions) -> Result<JobOptions> {
        let request = &self.request;
        let mut options = JobOptions::default();
        options.name = Some(self.job_name(stated));
        options.cores = Some(request.layout.cores);
        let gpus = request.gpus.to_string().parse();
        options.gpus = Some(gpus.map_err(|why| anyhow!("{}: {why}", self.path.display()))?);
        options.workdir.clone_from(&request.workdir);
        options.no_requeue = request.no_requeue;
        options.array.clone_from(&request.array);
        options.scheduling.time = request.time;
        options.scheduling.priority = Some(request.priority);
        options.scheduling.host.clone_from(&request.host);
        options.scheduling.resource = request.named.clone().into_iter().collect();
        Ok(options)
    }

    fn add_conditions(&self, spec: &mut Spec, stated: &JobOptions) {
        spec.hold |= self.request.hold;
        spec.begin = spec.begin.or(self.request.begin);
        spec.streams.appends = self.request.appends && stated.stdout.is_none();
    }

    /// The emulation, yet without its number.
    fn emulation(
        &self,
        spec: &Spec,
        options: &JobOptions,
        uses: &Uses,
        here: &Path,
    ) -> Result<Emulation> {
        let request = &self.request;
        let cores = spec.needs.cores;
        let mut layout = request.layout;
        if request.is_exclusive && options.cores == Some(layout.cores) {
            // The further cores are there to use, and make no further tasks.
            layout.cores = cores;
        } else if layout == TaskLayout::default() && uses.has_variable("SLURM_CPUS_PER_TASK") {
            if cores > 1 || !self.has_directives {
                layout.cores_per_task = Some(1);
            }
        } else if !self.has_directives {
            layout.tasks = Some(1);
        }
        let emulation = Emulation {
            kind: self.kind,
            number: 0,
            indices: options.array.as_ref().map(Indices::of),
            layout,
            is_memory_per_core: matches!(request.memory, Some(Memory::PerCore(_)))
                && options.memory.is_none(),
            starts_tasks: uses.command(&LAUNCHERS).is_some(),
            script: here.join(&self.path).into(),
            submit_dir: here.to_owned().into(),
            submit_host: short_host_name(),
            echoed: request.echoed.clone(),
            signal: request.signal,
            stdin: None,
        };
        ensure!(
            emulation.numbers_needed() <= MAX_INDEX_SPAN,
            "the indices of a Slurm array lie at most {MAX_INDEX_SPAN} apart"
        );
        Ok(emulation)
    }

    /// Refuses a script that would lack something where it runs, and returns the warnings.
    fn check_uses(
        &self,
        spec: &Spec,
        emulation: &Emulation,
        uses: &Uses,
        environment: &JobEnvironment,
        placement: &Placement,
    ) -> Result<Vec<String>> {
        if placement.is_with(self.kind) {
            return Ok(Vec::new());
        }
        let (path, title) = (self.path.display().to_string(), self.kind.title());
        let mut first = spec.clone();
        first.element = emulation.indices.map(|all| Element {
            index: all.min,
            limit: None,
        });
        let mut given = emulation.id_variables(&first);
        given.0.extend(emulation.size_variables(&first).0);
        given
            .0
            .extend(emulation.submit_variables(&first, &spec.workdir).0);
        if placement.has_worker() {
            given
                .0
                .extend(emulation.node_variables(&first, &Node::default()).0);
        } else if let Some((name, line)) = uses.command(self.kind.emulated_commands()) {
            bail!("{path}:{line}: {name} is a command of {title}, which this job's target lacks");
        }
        // A submitter that runs in an allocation does not pass that on.
        let is_inside = given
            .0
            .first()
            .is_some_and(|(id, _)| std::env::var_os(id).is_some());
        let is_stated = |name: &str| environment.stated.iter().any(|(it, _)| it == name);
        let is_set = |name: &str| {
            given.has(name) || is_stated(name) || !is_inside && environment.variable(name).is_some()
        };
        let mut warnings = uses.check(&path, self.kind, is_set)?;
        if let Some((name, line)) = uses.command(self.kind.missing_commands()) {
            warnings.push(format!(
                "{path}:{line}: {name} fails in a job that {title} does not run"
            ));
        }
        Ok(warnings)
    }

    /// The warning for `--signal`, if neither the job nor the spool's owner sets a time limit.
    fn check_signal(
        &self,
        spec: &Spec,
        placement: &Placement,
        submission: &Submission,
    ) -> Result<Option<String>> {
        if self.request.signal.is_none() || placement.is_with(self.kind) {
            return Ok(None);
        }
        let usual = (submission.owner_rules()?).usual_time_in(placement.pilot_size());
        if spec.time_limit_ms.or(usual).is_some() {
            return Ok(None);
        }
        let path = self.path.display();
        Ok(Some(format!(
            "{path}: the job has no time limit, so it gets no --signal"
        )))
    }

    fn name_streams(
        &self,
        spec: &mut Spec,
        emulation: &mut Emulation,
        options: &JobOptions,
        job_count: usize,
    ) {
        if !self.has_directives {
            return;
        }
        // A job's name has its odd bytes escaped, and a file's has them as they are.
        let own_name = self.request.name.as_deref().or(self.path.file_name());
        let own_name = own_name.filter(|name| TextPath::escaped(name) == spec.name);
        let names = FileNames {
            request: &self.request,
            emulation,
            job_name: own_name.map_or(spec.name.as_bytes(), OsStr::as_bytes),
            workdir: &spec.workdir,
        };
        let [out, mut err] = names.streams();
        let stdin = names.stdin();
        if let Some(stated) = &options.stdout
            && out == err
        {
            err.clone_from(stated);
        }
        emulation.stdin = stdin.map(Into::into);
        let streams = &mut spec.streams;
        streams.stdout.get_or_insert(out.into());
        streams.stderr.get_or_insert(err.into());
        streams.share_if(|name| job_count > 1 && !options.differs_by_job(name));
    }

    /// Tells the number that the script's jobs have got.
    pub fn mention_number(&self, jobs: &CommandJobs, queue: &Queue) {
        let JobRequest { job, placement, .. } = &jobs.template;
        let number = job.spec.emulation.as_ref().map_or(0, |it| it.number);
        let (path, title) = (self.path.display(), self.kind.title());
        if !placement.is_with(self.kind) {
            queue.inform(format_args!("{path} runs as {title} job {number}"));
        } else if self.has_directives {
            queue.inform(format_args!(
                "{path} has the number {number} in its files' names"
            ));
        }
    }

    /// The files of a scheduler's job are named before the scheduler has chosen its node.
    fn mention_host_in_names(&self, spec: &Spec, emulation: &Emulation, queue: &Queue) {
        let (path, host) = (self.path.display(), &emulation.submit_host);
        let mut names = spec.streams.stdout.iter().chain(&spec.streams.stderr);
        if names.any(|name| name.as_os_str().as_bytes().contains_str(host_mark(host))) {
            queue.inform(format_args!(
                "{path}: its node is not known yet, so its files' names have {host} for it"
            ));
        }
    }

    /// Tells which directives have no effect.
    fn mention_unused(&self, placement: &Placement, queue: &Queue) {
        let (path, title) = (self.path.display(), self.kind.title());
        let directives = self.request.directives.iter();
        let has_own_pilots = placement.goes_to(self.kind);
        let unused = directives.filter(|it| match it.fate {
            Fate::Queue | Fate::Billing => !has_own_pilots,
            fate => fate == Fate::Site,
        });
        let names = unused.map(|it| &it.name).chain(&self.request.unused);
        let names = Vec::from_iter(BTreeSet::from_iter(names.map(String::as_str)));
        if !names.is_empty() {
            let names = names.join(", ");
            let place = if has_own_pilots {
                "in a pilot".into()
            } else {
                format!("without {title}")
            };
            queue.inform(format_args!(
                "{path}: {place}, these have no effect: {names}"
            ));
        }
    }

    /// The script, with the shell of `-S` as its interpreter where that counts.
    fn text_with_shell(&self) -> Vec<u8> {
        let Some(shell) = &self.request.shell else {
            return self.text.clone();
        };
        let first = shell.as_bytes().split_str(",").next().unwrap_or_default();
        let shell = first.split_str("@").next().unwrap_or_default();
        let body = match script::interpreter(&self.text) {
            // PBS has the shell start the script, whose first line then decides.
            Some(_) if self.kind == ScriptKind::Pbs => return self.text.clone(),
            Some(own) if own[0].as_bytes() == shell => return self.text.clone(),
            Some(_) => self.text.split_once_str("\n").unwrap_or_default().1,
            None => &self.text,
        };
        [b"#!", shell, b"\n", body].concat()
    }
}
