//! Stages: folders whose inputs are made from the results of another folder, or from XYZ files.
//!
//! A stage keeps its [`Definition`], and no state. What each child should be is worked out afresh
//! from the parents, the template and the table, and compared with the [`Origin`] in the child's
//! run record. This module only reads; `workflow/stage/` writes and submits.
//!
//! [`Origin`]: crate::calculation::Origin

mod children;
mod definition;
mod filter;
mod parents;
mod recipe;
mod survey;
mod table;
mod template;
mod values;
mod variants;
mod xyz;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use children::{Child, Draft, Outlook, Readiness};
pub use definition::{Changes, Definition, Selection, Variation};
pub use survey::{Row, look, weigh};

use super::home::Home;
use super::input::{Folder, with_suffix};
use super::manifest::Manifest;
use super::{Input, SearchPath, TaskType, prepare, scan};
use crate::calculation::Store;
use crate::frontend::scheduling::SchedulingArgs;
use crate::job::Resources;
use crate::os::files;
use crate::queue::{PlaceError, Placement, Submission};

/// A stage's folder, which need not exist yet, with its definition.
#[derive(Clone)]
pub struct Stage {
    pub definition: Definition,
    /// The folder as the user would name it.
    pub shown: PathBuf,
    /// The definition is this user's, so it may supply arguments.
    pub is_own: bool,
    folder: Arc<Folder>,
}

impl Stage {
    /// The stage in the folder `named`, if that is one. Its type need not be known here.
    pub fn open(named: &Path, search: &SearchPath) -> Result<Option<Self>> {
        let in_folder = || {
            let folder = named.display();
            format!("the stage in {folder} is damaged, and has to be stated again with --from")
        };
        let stored = Store::of(named).load_stage::<Definition>();
        let Some((definition, is_own)) = stored.with_context(in_folder)? else {
            return Ok(None);
        };
        ensure!(
            definition.format == definition::FORMAT,
            "the stage in {} needs a later btrun",
            named.display()
        );
        let file = definition.type_file.as_deref();
        let ty = search.load_recorded(&definition.type_name, file.filter(|_| is_own));
        let ty = ty.unwrap_or_else(|_| TaskType::unknown(&definition.type_name));
        let stage = Self::new(named, definition, ty.into())?;
        Ok(Some(Self { is_own, ..stage }))
    }

    fn new(named: &Path, definition: Definition, ty: Arc<TaskType>) -> Result<Self> {
        let shown = named.components().filter(|part| part.as_os_str() != ".");
        Ok(Self {
            definition,
            shown: shown.collect(),
            is_own: true,
            folder: Arc::new(Folder {
                home: Home::new(future_path(named)?).into(),
                ty,
                manifest: Manifest::of_folder(named).ok().flatten().map(Arc::new),
                is_raw: false,
            }),
        })
    }

    /// A path to the folder from the current one.
    pub fn named(&self) -> &Path {
        if self.shown.as_os_str().is_empty() {
            return Path::new(".");
        }
        &self.shown
    }

    /// The folder's canonical path.
    pub fn home(&self) -> &Path {
        &self.folder.home.path
    }

    pub fn store(&self) -> &Store {
        &self.folder.home.store
    }

    pub fn task_type(&self) -> Arc<TaskType> {
        self.folder.ty.clone()
    }

    /// Whether its type could be loaded.
    pub fn can_run(&self) -> bool {
        !self.folder.ty.is_unknown()
    }

    /// Where a job goes, and what it gets, if its input states no resources.
    pub fn place(
        &self,
        scheduling: &SchedulingArgs,
        submission: &mut Submission,
    ) -> Result<(Placement, Resources)> {
        let input = self.input("NAME".as_ref());
        let prepared = prepare(self.definition.settings.clone(), &input);
        let mut spec = prepared.spec("", &input);
        spec.needs.memory_mb = prepared.memory_mb.unwrap_or(0);
        scheduling.apply_to(&mut spec);
        let target = prepared.settings.target.as_ref();
        let placement = submission.place_as_stated(&spec, prepared.needs(&input), target);
        Ok((placement.map_err(PlaceError::into_fatal)?, spec.needs))
    }

    /// The inputs in its folder that have no output, and are neither `known` nor its own.
    pub fn unrun_strangers(&self, known: &HashSet<&PathBuf>) -> Vec<PathBuf> {
        let template = self.definition.template.as_ref();
        let template = template.map(|file| self.home_of(&file.path));
        let is_strange = |input: &Input| {
            !known.contains(&input.path)
                && Some(&input.path) != template.as_ref()
                && !input.output.exists()
                && !self.definition.has_input(self.store(), input.name())
        };
        let inputs = self.inputs_in_folder().into_iter().filter(is_strange);
        inputs.map(|input| input.shown).collect()
    }

    /// The files in its folder that are inputs of its type.
    fn inputs_in_folder(&self) -> Vec<Input> {
        let files = scan::Listing::of(self.home()).unwrap_or_default().files;
        let ty = &self.folder.ty;
        let input =
            |name: &OsString| self.input_named(ty.files.stem_of(name).unwrap_or(name), name);
        let mut inputs = Vec::from_iter(scan::inputs_among(ty, &files).into_iter().map(input));
        scan::sort(&mut inputs);
        inputs
    }

    /// The canonical paths of the folders that its parents are in.
    pub fn source_folders(&self) -> Vec<PathBuf> {
        let sources = self.definition.sources.iter();
        let found = sources.filter_map(|source| self.home_of(source).canonicalize().ok());
        found.filter(|path| path.is_dir()).collect()
    }

    /// The absolute form of a path that the definition has.
    fn home_of(&self, path: &Path) -> PathBuf {
        files::without_dots(&self.home().join(path))
    }

    /// That path, as the user would name it.
    pub fn shown_path(&self, path: &Path) -> PathBuf {
        let full = self.home_of(path);
        match std::env::current_dir() {
            Ok(here) if here == full => ".".into(),
            Ok(here) => files::way_between(&here, &full),
            Err(_) => full,
        }
    }

    /// The input that it writes for this stem.
    fn input(&self, stem: &OsStr) -> Input {
        self.input_named(stem, &with_suffix(stem, &self.definition.suffix))
    }

    fn input_named(&self, stem: &OsStr, name: &OsStr) -> Input {
        Input {
            shown: self.shown.join(name),
            path: self.home().join(name),
            output: (self.home()).join(with_suffix(stem, &self.definition.output_suffix)),
            stem: stem.into(),
            folder: self.folder.clone(),
        }
    }
}

/// The canonical path that a folder has, or will have once it is made.
fn future_path(named: &Path) -> Result<PathBuf> {
    let full = std::path::absolute(named).context("cannot use this folder")?;
    let resolve = |above: &Path| {
        let rest = full.strip_prefix(above).ok()?;
        Some(above.canonicalize().ok()?.join(rest))
    };
    let found = full.ancestors().find_map(resolve);
    Ok(files::without_dots(&found.unwrap_or(full)))
}
