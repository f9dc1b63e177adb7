//! Finding inputs, and their types, by a folder's run records.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::{RecordUse, Scanner, inputs_among, parent_of};
use crate::calculation::{Recipe, Store, StoredRecord};
use crate::frontend::task::input::Folder;
use crate::frontend::task::manifest::Manifest;
use crate::frontend::task::{Input, TaskType};

/// The paths of the inputs that records have told of.
#[derive(Default)]
pub(super) struct Claims(HashSet<OsString>);

impl Claims {
    pub fn of(inputs: &[Input]) -> Self {
        Self(
            inputs
                .iter()
                .map(|input| input.path.clone().into())
                .collect(),
        )
    }

    /// Whether a type that was really run has this input.
    pub fn covers(&self, input: &Input) -> bool {
        self.0.contains(input.path.as_os_str())
    }
}

impl Scanner<'_> {
    /// Adds the inputs in scope that have records, and perhaps the others of their types.
    pub(super) fn add_recorded(&mut self) -> Result<()> {
        for path in &self.scope.paths {
            if path.is_dir() {
                self.add_recorded_tree(path)?;
                continue;
            }
            let (named, name) = (parent_of(path), path.file_name().unwrap_or_default());
            let stem = name.as_encoded_bytes().split(|byte| *byte == b'.').next();
            let stem = std::os::unix::ffi::OsStrExt::from_bytes(stem.unwrap_or_default());
            let store = Store::of(named);
            let has_name = |stored: &StoredRecord| {
                let record = &stored.record;
                *record.output == *name
                    || record.recipe().is_some_and(|recipe| *recipe.input == *name)
            };
            // A raw task's output does not bear its input's name.
            let candidates = store
                .load_all(stem)
                .into_iter()
                .flatten()
                .chain(store.load_any());
            for stored in candidates.filter(has_name) {
                self.add_record(named, &stored)?;
            }
        }
        Ok(())
    }

    fn add_recorded_tree(&mut self, root: &Path) -> Result<()> {
        let mut pending = vec![root.to_owned()];
        let mut unrecorded = Vec::new();
        let first = self.found.inputs.len();
        while let Some(named) = pending.pop() {
            // A raw type runs the folders just below the one that it is given.
            let is_in_scope = self.scope.recursive || named == root;
            // The scan for the default type names a folder that cannot be listed.
            let listing = is_in_scope.then(|| self.listing(&named).unwrap_or_default());
            let store = Store::of(&named);
            if !store.has_records() {
                unrecorded.push(named.clone());
            } else if let Some(listing) = &listing {
                self.add_recorded_folder(&named, &listing.files)?;
            } else if let Some(stored) = store.load_any()
                && stored.record.recipe().is_some_and(|recipe| recipe.is_raw)
            {
                self.add_record(&named, &stored)?;
            }
            if !self.scope.recursive && named == root && self.found.inputs.len() > first {
                return Ok(());
            }
            if let Some(listing) = listing {
                pending.extend(listing.subfolders.iter().map(|name| named.join(name)));
            }
        }
        if self.scope.records == RecordUse::Types {
            self.add_unrun_folders(first, &unrecorded)?;
        }
        Ok(())
    }

    /// Adds the folders that a raw type which was run in this tree would take.
    fn add_unrun_folders(&mut self, first: usize, unrecorded: &[PathBuf]) -> Result<()> {
        let raw = self.found.inputs[first..]
            .iter()
            .filter(|input| input.folder.is_raw);
        let types: BTreeMap<String, Arc<TaskType>> = raw
            .map(|input| (input.task_type().name.clone(), input.folder.ty.clone()))
            .collect();
        for named in unrecorded {
            let is_marked = |ty: &&Arc<TaskType>| {
                (ty.raw.input.as_ref()).is_some_and(|marker| named.join(marker).is_file())
            };
            if let Some(ty) = types.values().find(is_marked) {
                let folder = self.folder_of_type(named, ty.clone(), true)?;
                self.add_raw(named, &folder);
            }
        }
        Ok(())
    }

    fn add_recorded_folder(&mut self, named: &Path, files: &[OsString]) -> Result<()> {
        let home = self.home(named)?;
        let first = self.found.inputs.len();
        for stored in home.records().values() {
            self.add_record(named, stored)?;
        }
        if self.scope.records != RecordUse::Types {
            return Ok(());
        }
        let recorded = &self.found.inputs[first..];
        let by_type = recorded.iter().filter(|input| !input.folder.is_raw);
        let folders: BTreeMap<&str, &Arc<Folder>> = by_type
            .map(|input| (&*input.task_type().name, &input.folder))
            .collect();
        let folders: Vec<Arc<Folder>> = folders.into_values().cloned().collect();
        let mut taken: HashSet<OsString> =
            recorded.iter().map(|input| input.name().into()).collect();
        for folder in folders {
            // A manifest's list is the whole of its folder's inputs.
            if (folder.manifest.as_ref()).is_some_and(|manifest| manifest.input_files.is_some()) {
                continue;
            }
            for name in inputs_among(&folder.ty, files) {
                if !taken.contains(name) {
                    taken.insert(name.clone());
                    self.add_file(&named.join(name), &folder, None);
                }
            }
        }
        Ok(())
    }

    /// Adds the input that a record is for, or its output if only that is left.
    pub(super) fn add_record(&mut self, named: &Path, stored: &StoredRecord) -> Result<()> {
        let record = &stored.record;
        let Some(recipe) = record.recipe() else {
            return Ok(());
        };
        let is_wanted = stored.is_own || self.scope.records == RecordUse::Types;
        let exists = |name: &Path| named.join(name).symlink_metadata().is_ok();
        let has_input = exists(&recipe.input);
        let is_result =
            !has_input && self.scope.records == RecordUse::Types && exists(&record.output);
        if !is_wanted || !has_input && !is_result {
            return Ok(());
        }
        let key = (named.to_owned(), recipe.type_name.clone(), recipe.is_raw);
        let folder = match self.recorded_folders.get(&key) {
            Some(folder) => folder.clone(),
            None => {
                let ty = self.recorded_type(recipe, stored.is_own)?;
                let folder = self.folder_of_type(named, ty, recipe.is_raw)?;
                self.recorded_folders.insert(key, folder.clone());
                folder
            }
        };
        let path = folder.home.path.join(&*recipe.input).components().collect();
        let output = Some(&*record.output);
        if is_result {
            self.add_output(&named.join(&*record.output), &folder);
        } else if recipe.is_raw {
            let stem = folder.home.path.file_name().unwrap_or("root".as_ref());
            self.add(named, &folder, path, stem, output);
        } else {
            let name = recipe.input.as_os_str();
            let stem = folder.ty.files.stem_of(name).or(recipe.input.file_stem());
            self.add(
                &named.join(name),
                &folder,
                path,
                stem.unwrap_or_default(),
                output,
            );
        }
        Ok(())
    }

    pub(super) fn folder_of_type(
        &mut self,
        named: &Path,
        ty: Arc<TaskType>,
        is_raw: bool,
    ) -> Result<Arc<Folder>> {
        Ok(Arc::new(Folder {
            home: self.home(named)?,
            ty,
            manifest: Manifest::of_folder(named)?.map(Arc::new),
            is_raw,
        }))
    }

    /// The type that a record names. To look at results, the record alone will do.
    fn recorded_type(&mut self, recipe: &Recipe, is_own: bool) -> Result<Arc<TaskType>> {
        let name = &recipe.type_name;
        if let Some(ty) = self.types.get(name) {
            return Ok(ty.clone());
        }
        let file = if is_own {
            recipe.type_file.as_deref()
        } else {
            None
        };
        let ty = match self.search.load_recorded(name, file) {
            Ok(ty) => Arc::new(ty),
            Err(error) if self.scope.records == RecordUse::OwnInputs => return Err(error),
            Err(_) => {
                let ty = TaskType::unknown(name);
                let source = &ty.source;
                (self.found.notes).push(format!("warning: {source} cannot be loaded here, so its outputs are judged by their records"));
                Arc::new(ty)
            }
        };
        self.found.types.push(ty.clone());
        self.types.insert(name.clone(), ty.clone());
        Ok(ty)
    }
}
