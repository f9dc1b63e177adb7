//! Setting an earlier run's output and products aside, under one number.
//!
//! A file is moved only if it is surely that run's own, is still as the run left it, and is not
//! asked for. Whatever else the next run could overwrite stays, and is copied.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Run;
use super::content::Fingerprint;
use super::layout::{Layout, first_name};
use super::names::Names;
use super::products::{Ownership, Product, sync_tree};
use super::snapshot::{Entry, Snapshot, entry_at};
use crate::chem::packed::packed_name;
use crate::chem::shown;
use crate::job::Digest;
use crate::os::files::sync_folder;

/// What happens to an earlier run's files before the next starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetAside {
    pub number: u32,
    /// The products, and last the output.
    pub moves: Vec<PathBuf>,
    pub copies: Vec<PathBuf>,
    /// The products that stay for the next run.
    pub(super) staying: Vec<Product>,
    /// All products of the earlier run.
    pub(super) left: Vec<Product>,
    /// The namesakes that stay, that the input does not name, and that an earlier run seems to
    /// have written.
    pub(super) likely_written: BTreeSet<PathBuf>,
}

impl SetAside {
    /// Decides on the files of `earlier`, the run before, if this user's record tells of one.
    /// `begun` is the number that an attempt was using when it was cut off.
    pub(super) fn plan(
        layout: &Layout,
        names: &Names,
        now: &Snapshot,
        earlier: Option<&Run>,
        begun: Option<u32>,
    ) -> Self {
        let Layout { home, spec, .. } = layout;
        let ownership = Ownership::new(layout, names);
        let mut products = match earlier {
            Some(run) if run.ended.is_some() => run.products.clone(),
            Some(run) => run.find_products(layout, names, &BTreeSet::new()),
            None => Vec::new(),
        };
        // A run that btrun did not see has left files that no record tells of.
        let output = spec.output_fingerprint(home);
        let is_its_output = |run: &Run| run.ended.as_ref().is_none_or(|end| end.output == output);
        let is_after_unknown_run = match earlier {
            Some(run) => output.is_some() && !is_its_output(run),
            // An attempt that was cut off may have moved the output already.
            None => output.is_some() || begun.is_some(),
        };
        let at_risk = unrecorded(layout, &ownership, now, &products, is_after_unknown_run);
        let mut plan = Self {
            left: products.clone(),
            ..Self::default()
        };
        products.extend(at_risk);

        for mut product in products {
            let path = product.path.to_path_buf();
            let full = home.join(&path);
            if !ownership.admits(&path) || full.symlink_metadata().is_err() {
                continue;
            }
            let is_as_left = Fingerprint::of(&full).ok() == product.fingerprint;
            product.is_own &= is_as_left && first_name(&path).is_some();
            if product.is_own && !is_wanted(layout, names, &path) {
                plan.moves.push(path);
                continue;
            }
            // A run in a private folder cannot overwrite it, and its results replace nothing.
            let is_shared_name = spec.is_prefix_shared && layout.has_prefix(&path);
            if product.is_own || !full.is_dir() && !spec.runs_in_scratch && !is_shared_name {
                plan.copies.push(path.clone());
            }
            let was_read = |run: &Run| run.reads.iter().any(|file| *file.path == *path);
            let is_unnamed = layout.is_namesake(&path) && !names.has(&path);
            if is_unnamed && !earlier.is_some_and(was_read) {
                plan.likely_written.insert(path);
            }
            if product.is_own {
                plan.staying.push(product);
            }
        }
        // A gzipped output that stayed could be taken for the next run's.
        let outputs = [packed_name(&spec.output), spec.output.to_path_buf()];
        (plan.moves).extend(outputs.into_iter().filter(|name| home.join(name).is_file()));
        if let Some(run) = earlier {
            plan.follow(run, layout, now);
            let unnamed = run.unproven_reads().filter(|path| !names.has(path));
            plan.likely_written.extend(unnamed.map(PathBuf::from));
        }
        plan.choose_number(home, &spec.output, begun);
        plan
    }

    /// Takes account of what was set aside for `earlier`, so that later runs get higher numbers.
    fn follow(&mut self, earlier: &Run, layout: &Layout, now: &Snapshot) {
        let Some(number) = earlier.earlier_kept_as else {
            return;
        };
        let is_kept = |path: &Path| {
            let kept = path.with_added_extension(number.to_string());
            layout.home.join(kept).exists()
        };
        if is_kept(&layout.spec.output) || is_kept(&packed_name(&layout.spec.output)) {
            self.number = number.saturating_add(1);
        }
        // If it was cut off before it wrote anything, the copies that were made for it will do.
        if self.moves.is_empty() {
            let is_untouched = |path: &Path| {
                let entry = now.get(path);
                matches!(entry, Some(Entry::File(_))) && entry == earlier.before.get(path)
            };
            (self.copies).retain(|path| !(is_untouched(path) && is_kept(path)));
        }
    }

    /// Takes the first number that is free for all, unless an attempt was cut off while using one.
    fn choose_number(&mut self, home: &Path, output: &Path, begun: Option<u32>) {
        let is_taken =
            |plan: &Self, path: &Path| home.join(plan.kept_name(path)).symlink_metadata().is_ok();
        if let Some(number) = begun {
            self.number = number;
            if !self.moves.iter().any(|path| is_taken(self, path)) {
                let is_copied = |path: &Path| {
                    let kept = Fingerprint::of(&home.join(self.kept_name(path))).ok();
                    is_taken(self, path) && kept == Fingerprint::of(&home.join(path)).ok()
                };
                let left = self.copies.iter().filter(|path| !is_copied(path));
                self.copies = left.cloned().collect();
            }
        }
        self.number = self.number.max(1);
        let paths = self.moves.iter().chain(&self.copies);
        let mut paths: Vec<&Path> = paths.map(PathBuf::as_path).collect();
        if begun.is_none() {
            paths.push(output);
        }
        let is_free = |number: &u32| {
            let kept = |path: &&Path| home.join(path.with_added_extension(number.to_string()));
            paths
                .iter()
                .all(|path| kept(path).symlink_metadata().is_err())
        };
        self.number = (self.number..u32::MAX).find(is_free).unwrap_or(u32::MAX);
    }

    pub fn is_empty(&self) -> bool {
        self.moves.is_empty() && self.copies.is_empty()
    }

    /// The number, if any file gets it.
    pub(super) fn used_number(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.number)
    }

    pub(super) fn kept_name(&self, path: &Path) -> PathBuf {
        path.with_added_extension(self.number.to_string())
    }

    /// Copies and moves the files, and has them on disk under their new names.
    pub(super) fn carry_out(&self, home: &Path, output: &Path) -> Result<()> {
        let cannot = |path: &Path| format!("cannot keep the old {} aside", shown(path));
        let mut folders = BTreeSet::new();
        for (index, path) in self.copies.iter().enumerate() {
            let kept = home.join(self.kept_name(path));
            // An attempt that takes over from one that was cut off finds its draft by this name.
            let name = Digest::of(output.join(path).as_os_str().as_encoded_bytes());
            let draft = kept.with_file_name(format!(".btrun-copy.{:08x}", name.short()));
            remove_whole(&draft);
            let copied = copy_whole(&home.join(path), &draft, &kept);
            remove_whole(&draft);
            if let Err(error) = unless_gone(copied) {
                // Or each try on a full disk would leave copies under another number.
                for made in &self.copies[..index] {
                    remove_whole(&home.join(self.kept_name(made)));
                }
                return Err(error).context(cannot(path));
            }
            folders.extend(kept.parent().map(PathBuf::from));
        }
        for path in &self.moves {
            let kept = home.join(self.kept_name(path));
            unless_gone(fs::rename(home.join(path), &kept)).with_context(|| cannot(path))?;
            folders.extend(kept.parent().map(PathBuf::from));
        }
        folders.iter().try_for_each(|folder| sync_folder(folder))
    }

    /// Takes back as much as was carried out.
    pub(super) fn undo(&self, home: &Path) -> Result<()> {
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        for path in &self.moves {
            let (original, kept) = (home.join(path), home.join(self.kept_name(path)));
            if !exists(&original) {
                fs::rename(kept, &original)?;
                sync_folder(original.parent().unwrap_or(home))?;
            }
        }
        for path in self.copies.iter().filter(|path| exists(&home.join(path))) {
            remove_whole(&home.join(self.kept_name(path)));
        }
        Ok(())
    }

    /// Removes the copies that were only a precaution, where the run left the file alone.
    pub(super) fn remove_needless_copies(&self, home: &Path, before: &Snapshot) {
        for path in &self.copies {
            let is_product = self.staying.iter().any(|product| *product.path == **path);
            let (original, copy) = (home.join(path), home.join(self.kept_name(path)));
            let is_untouched = entry_at(&original).is_some_and(|now| before.get(path) == Some(now));
            if !is_product
                && is_untouched
                && Fingerprint::of(&copy).ok() == Fingerprint::of(&original).ok()
            {
                let _ = fs::remove_file(copy);
            }
        }
    }
}

/// The files that the next run may overwrite, beyond the `known` products.
fn unrecorded(
    layout: &Layout,
    ownership: &Ownership,
    now: &Snapshot,
    known: &[Product],
    is_after_unknown_run: bool,
) -> Vec<Product> {
    let spec = layout.spec;
    let known: BTreeSet<&Path> = known.iter().map(|product| &*product.path).collect();
    let mut found = Vec::new();
    for (path, entry) in now.iter() {
        let is_known = path.ancestors().any(|above| known.contains(above));
        if is_known || *entry == Entry::Folder || layout.is_kept(path) {
            continue;
        }
        let is_declared = ownership.is_declared(path);
        let may_be_left = is_after_unknown_run && ownership.is_own(path);
        let has_chosen_name = layout.has_prefix(path) && !layout.is_input(path.as_os_str());
        let is_near = spec.recipe.is_raw || layout.is_namesake(path);
        let is_for_restart = is_near && spec.matches(&spec.files.restart_files, path);
        if is_declared || is_for_restart || has_chosen_name || may_be_left {
            found.push(Product {
                path: path.to_owned().into(),
                fingerprint: Fingerprint::of(&layout.home.join(path)).ok(),
                is_own: may_be_left && is_declared && is_near,
            });
        }
    }
    found
}

/// Whether the next run is meant to read the product `path`.
fn is_wanted(layout: &Layout, names: &Names, path: &Path) -> bool {
    let spec = layout.spec;
    let for_restart = &spec.files.restart_files;
    let mut named = names.stated.iter().chain(&names.guessed);
    // A title or a `start` line is no request for the folder `STEM/`.
    named.any(|name| name.starts_with(path) && *name != *spec.stem)
        || names.asks_for_restart && (for_restart.is_empty() || spec.matches(for_restart, path))
}

/// NFS can report that a file is gone after a rename that has moved it.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Removes a file or a tree that btrun has made, if it is there.
fn remove_whole(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// Copies a file or a tree by way of `draft`, so that `to` appears whole or not at all.
fn copy_whole(from: &Path, draft: &Path, to: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        let inner = entry.path().strip_prefix(from).map_err(io::Error::other)?;
        let target: PathBuf = draft.join(inner).components().collect();
        if entry.file_type().is_dir() {
            fs::create_dir(&target)?;
        } else if entry.path().is_file() {
            fs::copy(entry.path(), &target)?;
            let _ = File::open(&target)?.set_modified(entry.path().metadata()?.modified()?);
        }
    }
    sync_tree(draft)?;
    fs::rename(draft, to)
}
