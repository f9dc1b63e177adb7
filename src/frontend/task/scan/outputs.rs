//! Finding outputs that no input in the scan accounts for, and their programs by their banners.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Listing, Scanner, inputs_among, parent_of};
use crate::chem::output;
use crate::frontend::task::input::Folder;
use crate::frontend::task::reading::{is_output_name, unpacked_name};
use crate::frontend::task::search::{built_in, is_input_of};
use crate::frontend::task::{Input, TaskType};
use crate::os::parallel;

/// What the inputs that have been found stand for.
#[derive(Default)]
struct Accounted {
    outputs: HashSet<PathBuf>,
    /// Those that have records, or whose type the user has stated.
    inputs: HashSet<PathBuf>,
}

impl Scanner<'_> {
    /// Adds the outputs in scope that are nobody's. `scanned` are the inputs of the stated or the
    /// default type, from which it removes those that have turned out to be something else.
    pub(super) fn add_outputs(&mut self, scanned: &mut Vec<Input>) -> Result<()> {
        let mut named_files = Vec::new();
        let mut folders = Vec::new();
        for path in &self.scope.paths {
            if path.is_dir() {
                folders.push((path.clone(), 0));
            } else {
                named_files.push(path);
            }
        }
        let is_stated =
            |input: &Input| self.scope.type_name.is_some() || input.folder.manifest.is_some();
        let is_input = |input: &&Input| {
            input.folder.is_raw
                || input
                    .task_type()
                    .files
                    .stem_of(input.name().as_os_str())
                    .is_some()
        };
        let sure = scanned
            .iter()
            .filter(|input| is_stated(input))
            .filter(is_input);
        let sure: Vec<&Input> = self.found.inputs.iter().chain(sure).collect();
        let kept_elsewhere =
            |input: &&Input| (!input.output.exists()).then(|| input.output_elsewhere())?;
        let elsewhere = parallel::map(&sure, kept_elsewhere).into_iter().flatten();
        // Also those that are not there just now: a job may have set one aside to write it anew.
        let own = sure.iter().map(|input| input.output.clone());
        let accounted = Accounted {
            outputs: own.chain(elsewhere).collect(),
            inputs: sure.iter().map(|input| input.path.clone()).collect(),
        };

        let first = self.found.inputs.len();
        let mut replaced = HashSet::new();
        for path in named_files {
            replaced.extend(self.add_named_output(path, &accounted)?);
        }
        while let Some((named, depth)) = folders.pop() {
            let listing = self.listing(&named).unwrap_or_default();
            let Listing { files, subfolders } = &*listing;
            let before = self.found.inputs.len();
            self.add_outputs_in(&named, files, depth, &accounted)?;
            // As for `-t vasp`, the calculations may be the folders just below.
            let is_empty = before == self.found.inputs.len() && first == 0 && scanned.is_empty();
            let is_band = files.iter().any(|name| name == "INCAR");
            let is_image = |name: &&OsString| {
                is_band && name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
            };
            if self.scope.recursive || depth == 0 && is_empty {
                let below = subfolders.iter().filter(|name| !is_image(name));
                folders.extend(below.map(|name| (named.join(name), depth + 1)));
            }
        }
        replaced.extend(
            self.found.inputs[first..]
                .iter()
                .map(|input| input.path.clone()),
        );
        scanned.retain(|input| !replaced.contains(&input.path));
        Ok(())
    }

    /// Adds a named file if it is an output, or else an input whose output is found beside it.
    /// Returns its path if it has done so, or if it is the output of an input that was found.
    fn add_named_output(&mut self, path: &Path, accounted: &Accounted) -> Result<Option<PathBuf>> {
        let (named, name) = (
            parent_of(path),
            Path::new(path.file_name().unwrap_or_default()),
        );
        let home = self.home(named)?;
        let full = home.path.join(name);
        if accounted.inputs.contains(&full) {
            return Ok(None);
        }
        if accounted.outputs.contains(&full) {
            return Ok(Some(full));
        }
        let program = |name: &Path| program_of(&home.path.join(name));
        let stem = unpacked_name(name).file_stem().unwrap_or_default();
        let (output, program) = match program(name) {
            None if is_output_name(name) => (name, None),
            None if self.scope.type_name.is_some() => return Ok(None),
            None => {
                let beside = home
                    .names_with_stem(stem)
                    .iter()
                    .filter(|name| is_output_name(name));
                let mut known =
                    beside.filter_map(|output| Some((output.as_path(), program(output)?)));
                match known.find(|(_, program)| is_input_of(program, name)) {
                    Some((output, program)) => (output, Some(program)),
                    None => return Ok(None),
                }
            }
            known => (name, known),
        };
        let folder = self.folder_for(named, program)?;
        self.add_with_input(named, output, &folder, &mut HashSet::new());
        Ok(Some(full))
    }

    fn add_outputs_in(
        &mut self,
        named: &Path,
        files: &[OsString],
        depth: usize,
        accounted: &Accounted,
    ) -> Result<()> {
        let is_in_scope = depth == 0 || self.scope.recursive;
        let is_candidate = |name: &&Path| {
            let is_outcar = unpacked_name(name) == Path::new("OUTCAR");
            is_output_name(name) && (is_in_scope || is_outcar) && !is_side_log(name)
        };
        let mut names: Vec<&Path> = files.iter().map(Path::new).filter(is_candidate).collect();
        let has_incar = files.iter().any(|name| name == "INCAR");
        if names.is_empty() && !has_incar {
            return Ok(());
        }
        let home = self.home(named)?;
        names.retain(|name| !accounted.outputs.contains(&home.path.join(name)));
        names.sort();
        let programs = parallel::map(&names, |name| program_of(&home.path.join(name)));
        let known = names.into_iter().zip(programs);
        let mut known: Vec<(&Path, &str)> = known
            .filter_map(|(name, program)| Some((name, program?)))
            .collect();
        if has_incar {
            // Beside its OUTCAR, what VASP has printed is no calculation of its own.
            known.retain(|(_, program)| *program != "vasp");
        }
        let wanted = match &self.scope.type_name {
            Some(_) => Some(
                self.folder(named)?
                    .ty
                    .expected_program
                    .clone()
                    .unwrap_or_default(),
            ),
            None => None,
        };
        known.retain(|(_, program)| wanted.as_deref().is_none_or(|wanted| wanted == *program));
        if has_incar && wanted.is_none() && !accounted.inputs.contains(&home.path.join("INCAR")) {
            let ty = self.type_of_program("vasp")?;
            let folder = self.folder_of_type(named, ty, true)?;
            self.add_raw(named, &folder);
        }

        let mut taken: HashSet<PathBuf> = files
            .iter()
            .map(PathBuf::from)
            .filter(|name| accounted.inputs.contains(&home.path.join(name)))
            .collect();
        let mut folders: BTreeMap<&str, Arc<Folder>> = BTreeMap::new();
        let mut has_inputs = HashSet::new();
        for (name, program) in known {
            if !folders.contains_key(program) {
                folders.insert(program, self.folder_for(named, Some(program))?);
            }
            if self.add_with_input(named, name, &folders[program], &mut taken) {
                has_inputs.insert(program);
            }
        }
        // Where one input has been run, the others of its kind are still to be.
        for (_, folder) in folders
            .iter()
            .filter(|(program, _)| has_inputs.contains(*program))
        {
            for name in inputs_among(&folder.ty, files) {
                let is_structure = Path::new(name)
                    .extension()
                    .is_some_and(|suffix| suffix == "xyz");
                if !(is_structure && folders.len() > 1) && taken.insert(name.into()) {
                    self.add_file(&named.join(name), folder, None);
                }
            }
        }
        Ok(())
    }

    /// Adds the output `name`, with an input of its stem that is not `taken`. Says if there is one.
    fn add_with_input(
        &mut self,
        named: &Path,
        name: &Path,
        folder: &Arc<Folder>,
        taken: &mut HashSet<PathBuf>,
    ) -> bool {
        let stem = unpacked_name(name).file_stem().unwrap_or_default();
        let is_input = |other: &&PathBuf| {
            folder.ty.files.stem_of(other.as_os_str()).is_some() && !taken.contains(*other)
        };
        let mut inputs: Vec<&PathBuf> = folder
            .home
            .names_with_stem(stem)
            .iter()
            .filter(is_input)
            .collect();
        inputs.sort_by_key(|input| input.file_stem() != Some(stem));
        let (Some(input), true) = (inputs.first(), is_output_name(name)) else {
            self.add_output(&named.join(name), folder);
            return false;
        };
        taken.insert(input.to_path_buf());
        let path = folder.home.path.join(input);
        self.add(&named.join(input), folder, path, stem, Some(name));
        true
    }

    /// Adds an output that has no input.
    pub(super) fn add_output(&mut self, named: &Path, folder: &Arc<Folder>) {
        let name = Path::new(named.file_name().unwrap_or_default());
        let stem: &OsStr = unpacked_name(name).file_stem().unwrap_or_default();
        self.add(named, folder, folder.home.path.join(name), stem, Some(name));
    }

    /// The folder `named`, with the type that judges an output of `program`.
    fn folder_for(&mut self, named: &Path, program: Option<&str>) -> Result<Arc<Folder>> {
        let ty = match program {
            Some(program) if self.scope.type_name.is_none() => self.type_of_program(program)?,
            _ => self.folder(named)?.ty.clone(),
        };
        self.folder_of_type(named, ty, false)
    }

    fn type_of_program(&mut self, program: &str) -> Result<Arc<TaskType>> {
        // A name with a slash is that of no type on the search path.
        let key = format!("/{program}");
        if let Some(ty) = self.types.get(&key) {
            return Ok(ty.clone());
        }
        let ty = built_in(program).with_context(|| format!("there is no type for {program}"))??;
        Ok(self.types.entry(key).or_insert(ty.into()).clone())
    }
}

fn program_of(path: &Path) -> Option<&'static str> {
    Some(output::program_of(path).ok()??.program)
}

/// Whether a program has written this file beside its output, with a banner of its own or another's.
fn is_side_log(name: &Path) -> bool {
    let stem = unpacked_name(name)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_numbered = unnumbered.len() < stem.len();
    stem == "g98"
        || stem.ends_with(".g98")
        || is_numbered
            && ["-r-", "-BAND", "_atom"]
                .iter()
                .any(|end| unnumbered.ends_with(end))
}
