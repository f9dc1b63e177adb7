//! Finding the inputs, and each one's type. A plain file in a scanned folder costs no system call
//! of its own.

mod listing;
mod outputs;
mod recorded;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::home::Home;
use super::input::{Folder, with_suffix};
use super::manifest::{self, Manifest};
use super::reading::{is_output_name, unpacked_name};
use super::search::shown;
use super::{Input, SearchPath, TaskType, bwrk};
pub(super) use listing::Listing;
use recorded::Claims;

const DEFAULT_TYPE: &str = "gaussian";

/// What counts as one job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Each input file is one job.
    Files,
    /// Each folder is one job.
    Raw,
}

/// Which inputs a folder's run records add to those of the default type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RecordUse {
    #[default]
    None,
    /// Those that this user has run.
    OwnInputs,
    /// All inputs of the types that anyone has run there, and the outputs that have no input.
    Types,
}

/// Where to look, and for what.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Files or folders.
    pub paths: Vec<PathBuf>,
    pub recursive: bool,
    pub type_name: Option<String>,
    pub mode: Option<Mode>,
    /// What to make of the run records, where nothing states a type.
    pub records: RecordUse,
}

/// What a scan found.
#[derive(Default)]
pub struct Scan {
    /// The inputs in natural order, each once.
    pub inputs: Vec<Input>,
    /// Every type that was loaded.
    pub types: Vec<Arc<TaskType>>,
    pub notes: Vec<String>,
    /// The scanned folders that are stages, whose children may have no inputs yet.
    pub stages: Vec<PathBuf>,
}

struct Scanner<'a> {
    search: &'a SearchPath,
    scope: &'a Scope,
    types: HashMap<String, Arc<TaskType>>,
    default_name: OnceCell<&'static str>,
    homes: HashMap<PathBuf, Arc<Home>>,
    listings: HashMap<PathBuf, Rc<Listing>>,
    folders: HashMap<PathBuf, Arc<Folder>>,
    /// By folder, type and whether it is raw.
    recorded_folders: HashMap<(PathBuf, String, bool), Arc<Folder>>,
    found: Scan,
}

/// Finds the inputs in `scope`. A file that the user named is taken whatever its name.
pub fn scan(search: &SearchPath, scope: &Scope) -> Result<Scan> {
    let mut scanner = Scanner::new(search, scope);
    if scope.type_name.is_none() && scope.records != RecordUse::None {
        scanner.add_recorded()?;
    }
    let recorded = Claims::of(&scanner.found.inputs);
    let recorded_count = scanner.found.inputs.len();
    for path in &scope.paths {
        let is_folder = fs::metadata(path)
            .with_context(|| format!("cannot read {}", shown(path)))?
            .is_dir();
        if is_folder {
            scanner.walk(path)?;
        } else if path
            .file_name()
            .is_some_and(|name| name == manifest::FILE_NAME)
        {
            scanner.walk(parent_of(path))?;
        } else {
            scanner.add_named(path)?;
        }
    }
    let by_default = scanner.found.inputs.split_off(recorded_count).into_iter();
    let mut by_default: Vec<Input> = by_default.filter(|input| !recorded.covers(input)).collect();
    if scope.records == RecordUse::Types {
        scanner.add_outputs(&mut by_default)?;
    }
    let mut found = scanner.found;
    found.inputs.extend(by_default);
    sort(&mut found.inputs);
    let mut seen = HashSet::new();
    found.inputs.retain(|input| {
        seen.insert((
            input.path.clone().into_os_string(),
            input.output_name().to_owned(),
        ))
    });
    Ok(found)
}

/// Puts inputs into natural order.
pub(super) fn sort(inputs: &mut Vec<Input>) {
    // The separator sorts first, which keeps a folder's files together.
    let mut keyed: Vec<_> = inputs
        .drain(..)
        .map(|input| (input.shown.to_string_lossy().replace('/', "\0"), input))
        .collect();
    keyed.sort_by(|(a, left), (b, right)| {
        natord::compare(a, b).then_with(|| left.shown.cmp(&right.shown))
    });
    inputs.extend(keyed.into_iter().map(|(_, input)| input));
}

/// The inputs of these outputs in `folder`, by their records alone. The folder is not listed.
pub fn scan_outputs(search: &SearchPath, folder: &Path, outputs: &[&Path]) -> Result<Vec<Input>> {
    let scope = Scope {
        records: RecordUse::Types,
        ..Scope::default()
    };
    let mut scanner = Scanner::new(search, &scope);
    let home = scanner.home(folder)?;
    for output in outputs {
        if let Ok(Some(stored)) = home.record(output) {
            scanner.add_record(folder, &stored)?;
        }
    }
    Ok(scanner.found.inputs)
}

fn parent_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

impl<'a> Scanner<'a> {
    fn new(search: &'a SearchPath, scope: &'a Scope) -> Self {
        Self {
            search,
            scope,
            types: HashMap::new(),
            default_name: OnceCell::new(),
            homes: HashMap::new(),
            listings: HashMap::new(),
            folders: HashMap::new(),
            recorded_folders: HashMap::new(),
            found: Scan::default(),
        }
    }

    fn folder(&mut self, named: &Path) -> Result<Arc<Folder>> {
        if let Some(folder) = self.folders.get(named) {
            return Ok(folder.clone());
        }
        let home = self.home(named)?;
        let mut manifest = Manifest::of_folder(named)?.map(Arc::new);
        let stated = self
            .scope
            .type_name
            .as_deref()
            .or(manifest.as_ref().and_then(|m| m.type_name.as_deref()));
        let name = stated.unwrap_or(DEFAULT_TYPE);
        let ty = if self.scope.type_name.is_none() && name.eq_ignore_ascii_case(DEFAULT_TYPE) {
            self.default_type()?
        } else {
            self.type_named(name)?
        };
        if ty.is_bwrk() {
            // It describes the inputs that the scripts run.
            manifest = None;
        }
        let is_raw = self
            .scope
            .mode
            .map_or(ty.raw.is_default, |mode| mode == Mode::Raw);
        let folder = Arc::new(Folder {
            home,
            ty,
            manifest,
            is_raw,
        });
        self.folders.insert(named.into(), folder.clone());
        Ok(folder)
    }

    fn type_named(&mut self, name: &str) -> Result<Arc<TaskType>> {
        if !self.types.contains_key(name) {
            // A manifest may say "ORCA".
            let lower = |error| self.search.load(&name.to_lowercase()).map_err(|_| error);
            let ty = Arc::new(self.search.load(name).or_else(lower)?);
            self.found.types.push(ty.clone());
            self.types.insert(name.into(), ty);
        }
        Ok(self.types[name].clone())
    }

    /// The user's own type for Gaussian, or else the built-in one.
    fn default_type(&mut self) -> Result<Arc<TaskType>> {
        let own = || self.search.own_gaussian().unwrap_or(DEFAULT_TYPE);
        let name = *self.default_name.get_or_init(own);
        match self.type_named(name) {
            // A fault in it must not keep anyone from looking at results.
            Err(_) if self.scope.records == RecordUse::Types => self.type_named(DEFAULT_TYPE),
            loaded => loaded,
        }
    }

    fn home(&mut self, named: &Path) -> Result<Arc<Home>> {
        let path = named
            .canonicalize()
            .with_context(|| format!("cannot read {}", shown(named)))?;
        Ok(self.home_at(path))
    }

    fn home_at(&mut self, path: PathBuf) -> Arc<Home> {
        let home = self.homes.entry(path);
        home.or_insert_with_key(|path| Home::new(path.clone()).into())
            .clone()
    }

    fn add_named(&mut self, path: &Path) -> Result<()> {
        let folder = self.folder(parent_of(path))?;
        let name = Path::new(path.file_name().unwrap_or_default());
        if folder.is_raw {
            let is_own = folder.ty.raw.output.as_deref() == Some(unpacked_name(name));
            // Any other output stands for itself, and not for its folder.
            if is_own || self.scope.records != RecordUse::Types || !is_output_name(name) {
                self.add_raw(parent_of(path), &folder);
            }
        } else {
            self.add_file(path, &folder, None);
        }
        Ok(())
    }

    /// Adds the inputs of `root`, and of the folders below it that are in scope. Links to folders
    /// are not followed.
    fn walk(&mut self, root: &Path) -> Result<()> {
        let mut pending = vec![root.to_owned()];
        while let Some(named) = pending.pop() {
            let is_root = named == root;
            let listing = match self.listing(&named) {
                // A running job removed a folder of its own.
                Err(error) if !is_root && error.kind() == std::io::ErrorKind::NotFound => continue,
                listed => listed.with_context(|| format!("cannot scan {}", shown(&named)))?,
            };
            let Listing { files, subfolders } = &*listing;
            let folder = self.folder(&named)?;
            if folder.home.has_records() && folder.home.store.has_stage() {
                self.found.stages.push(named.clone());
            }
            let inputs_before = self.found.inputs.len();
            let mut goes_deeper = self.scope.recursive;
            match &folder.ty.raw.input {
                _ if !folder.is_raw => self.add_files(&named, &folder, files)?,
                Some(marker) if files.iter().any(|name| name == marker) => {
                    self.add_raw(&named, &folder)
                }
                Some(_) => goes_deeper |= is_root,
                None if !self.scope.recursive
                    || folder.manifest.is_some()
                    || subfolders.is_empty() && !files.is_empty() =>
                {
                    self.add_raw(&named, &folder);
                    goes_deeper = false;
                }
                None => {}
            }
            // Otherwise the folder's inputs carry these warnings.
            if self.found.inputs.len() == inputs_before
                && let Some(manifest) = &folder.manifest
            {
                let warnings = manifest
                    .warnings
                    .iter()
                    .map(|text| format!("warning: {text}"));
                self.found.notes.extend(warnings);
            }
            if goes_deeper {
                pending.extend(subfolders.iter().map(|name| named.join(name)));
            }
        }
        Ok(())
    }

    fn add_files(&mut self, named: &Path, folder: &Arc<Folder>, files: &[OsString]) -> Result<()> {
        if let Some(manifest) = &folder.manifest
            && let Some(listed) = &manifest.input_files
        {
            let mut output_name = folder.stated_output();
            if listed.len() > 1 && output_name.take().is_some() {
                let manifest = shown(&named.join(manifest::FILE_NAME));
                self.found.notes.push(format!(
                    "warning: {manifest} lists several inputs, so its output_file_name is not used"
                ));
            }
            for file in listed {
                self.add_listed(&named.join(file), folder, output_name)?;
            }
            return Ok(());
        }
        let ty = &folder.ty;
        ensure!(
            !ty.files.suffixes.is_empty() || ty.files.input_name.is_some(),
            "{} has no SUFFIX, so a folder cannot be scanned; \
             add one to [main], or name the input files",
            ty.source
        );
        let inputs = inputs_among(ty, files);
        let output_name = if inputs.len() == 1 {
            folder.stated_output()
        } else {
            None
        };
        for name in inputs {
            self.add_file(&named.join(name), folder, output_name);
        }
        Ok(())
    }

    /// Adds a file that a manifest lists. It may be in another folder, and one that is missing is
    /// rejected later.
    fn add_listed(
        &mut self,
        path: &Path,
        listing: &Folder,
        output_name: Option<&Path>,
    ) -> Result<()> {
        let parent = parent_of(path);
        let home = parent
            .canonicalize()
            .or_else(|_| std::path::absolute(parent))?;
        let folder = Folder {
            home: self.home_at(home),
            ty: listing.ty.clone(),
            manifest: listing.manifest.clone(),
            is_raw: false,
        };
        self.add_file(path, &Arc::new(folder), output_name);
        Ok(())
    }

    fn add_file(&mut self, named: &Path, folder: &Arc<Folder>, output_name: Option<&Path>) {
        let name = named.file_name().unwrap_or_default();
        let stem = (folder.ty.files.stem_of(name))
            .or(named.file_stem())
            .unwrap_or_default();
        // The same output, whether the manifest's only input is scanned or named.
        let manifest = folder.manifest.as_ref().filter(|m| {
            m.input_files
                .as_deref()
                .is_some_and(|files| files == [Path::new(name)])
        });
        let output_name =
            output_name.or(manifest.and_then(|manifest| manifest.output_file_name.as_deref()));
        self.add(
            named,
            folder,
            folder.home.path.join(name),
            stem,
            output_name,
        );
    }

    fn add_raw(&mut self, named: &Path, folder: &Arc<Folder>) {
        let stated = folder.stated_output();
        let path = folder
            .ty
            .raw
            .input
            .as_ref()
            .map_or(folder.home.path.clone(), |input| {
                folder.home.path.join(input)
            });
        self.add(
            named,
            folder,
            path,
            folder.home.path.file_name().unwrap_or("root".as_ref()),
            stated.or(folder.ty.raw.output.as_deref()),
        );
    }

    fn add(
        &mut self,
        named: &Path,
        folder: &Arc<Folder>,
        path: PathBuf,
        stem: &OsStr,
        output_name: Option<&Path>,
    ) {
        let mut folder = folder.clone();
        let mut output_name = output_name.map(Path::to_owned);
        if folder.ty.is_bwrk()
            && path
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case(bwrk::TYPE))
        {
            let header = bwrk::header(&path, stem);
            output_name = output_name.or(header.output_file_name.clone());
            Arc::make_mut(&mut folder).manifest = Some(header.into());
        }
        let output = folder.home.path.join(
            output_name.map_or_else(|| with_suffix(stem, &folder.ty.output_suffix), Into::into),
        );
        let tidied: PathBuf = named
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect();
        let shown = if tidied.as_os_str().is_empty() {
            ".".into()
        } else {
            tidied
        };
        self.found.inputs.push(Input {
            shown,
            path,
            output,
            stem: stem.into(),
            folder,
        });
    }
}

/// The names among `files` that are inputs of the type.
pub(super) fn inputs_among<'a>(ty: &TaskType, files: &'a [OsString]) -> Vec<&'a OsString> {
    let rules = &ty.files;
    let is_input = |name: &&OsString| rules.stem_of(name).is_some() && !rules.ignores(name);
    let mut inputs: Vec<&OsString> = files.iter().filter(is_input).collect();
    if rules.product_pattern.is_some() {
        let stems: HashSet<&OsStr> = inputs
            .iter()
            .filter_map(|name| rules.stem_of(name))
            .collect();
        inputs.retain(|name| {
            !rules
                .maker_of(name)
                .is_some_and(|stem| stems.contains(stem))
        });
    }
    inputs
}

#[cfg(test)]
mod tests;
