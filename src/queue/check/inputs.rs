//! Whether the program and the files that a job needs are there.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::job::{Spec, Universe, excerpt, script};
use crate::os;
use crate::queue::{JobRequest, Missing};
use crate::spool::copied_files;

const COMES_LATER: &str = "if it will be there when the job starts, add --no-fit-check";

/// Checks the inputs of one submit's jobs.
pub struct InputChecker {
    /// The programs that were found, each with its job's `PATH` and folder.
    found: HashSet<(OsString, Option<OsString>, PathBuf)>,
    /// The jobs wait for others, which may make what is missing now.
    has_parents: bool,
}

impl InputChecker {
    pub fn new(has_parents: bool) -> Self {
        let found = HashSet::new();
        Self { found, has_parents }
    }

    /// Requires the files that are copied at submit, and unless `may_come_later` also those that
    /// the job needs when it starts.
    pub fn check(&mut self, request: &JobRequest, may_come_later: bool) -> Result<()> {
        if self.has_parents {
            return Ok(());
        }
        for file in copied_files(&request.job) {
            ensure!(
                file.exists(),
                Missing(format!(
                    "there is no {}, which is copied at submit",
                    file.display()
                ))
            );
        }
        if may_come_later || request.placement.is_remote() {
            return Ok(());
        }
        let spec = &request.job.spec;
        let mut needed: Vec<&Path> = spec
            .universe_config()
            .stdin
            .iter()
            .map(|path| &**path)
            .collect();
        if let Universe::Java(java) = &spec.universe_config().universe {
            needed.extend(java.jars.iter().map(|jar| &**jar));
            needed.extend(request.words.first().map(Path::new));
        } else if let Some(program) = program_here(request) {
            self.require_program(program, request)?;
        }
        for file in needed.iter().map(|path| spec.workdir.join(path)) {
            ensure!(
                file.exists(),
                Missing(format!("there is no {}; {COMES_LATER}", file.display()))
            );
        }
        Ok(())
    }

    fn require_program(&mut self, program: OsString, request: &JobRequest) -> Result<()> {
        let workdir = &request.job.spec.workdir;
        let search_path = request.environment.variable("PATH");
        let key = (
            program,
            search_path.map(OsStr::to_owned),
            workdir.to_path_buf(),
        );
        if self.found.contains(&key) {
            return Ok(());
        }
        let program = &key.0;
        if os::find_program(program, search_path, workdir).is_some() {
            self.found.insert(key);
            return Ok(());
        }
        let bytes = program.as_encoded_bytes();
        let exists = workdir.join(program).is_file();
        let advice = if exists && bytes.contains(&b'/') {
            "chmod +x makes it executable"
        } else if exists {
            "to run the file in this folder, put ./ before its name"
        } else if bytes.contains(&b' ') && !Path::new(program).is_absolute() {
            "give its words without quotes, or put bash -c before a line for the shell"
        } else {
            COMES_LATER
        };
        bail!(Missing(format!(
            "{}: command not found, or not executable; {advice}",
            excerpt(bytes)
        )))
    }
}

/// The program that has to be on this host for the job to start.
fn program_here(request: &JobRequest) -> Option<OsString> {
    let spec = &request.job.spec;
    if matches!(spec.universe_config().universe, Universe::Container(_)) || has_copied_program(spec)
    {
        return None;
    }
    let program = match request.words.first() {
        Some(program) => program.clone(),
        None => script::interpreter(&request.job.script)?
            .into_iter()
            .next()?,
    };
    // A cluster's nodes may have programs that its login node lacks, but they share the folder.
    let path = Path::new(&program);
    let is_in_folder = path.starts_with(".") || path.starts_with(&*spec.workdir);
    (request.placement.is_local() || is_in_folder).then_some(program)
}

/// Whether the program always travels with the job, and is made executable on arrival.
fn has_copied_program(spec: &Spec) -> bool {
    let transfer = spec.universe_config().transfer.as_ref();
    transfer.is_some_and(|transfer| transfer.executable && transfer.unless_in_domain.is_none())
}
