//! Finding the inputs. A plain file in a scanned folder costs no system call of its own.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::search::shown;
use super::{Request, TaskType};

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// As the user would name it.
    pub shown: PathBuf,
    /// The canonical folder and the input's own name: a link to an input runs where the link is.
    pub path: PathBuf,
    /// Beside `path`.
    pub output: PathBuf,
}

impl Input {
    fn new(ty: &TaskType, shown: &Path, path: PathBuf) -> Self {
        let name = path.file_name().unwrap_or_default();
        let mut output = stem_by_suffix(ty, name).or(path.file_stem()).unwrap_or_default().to_owned();
        output.extend([".", &ty.output_suffix].map(OsStr::new));
        let shown = shown.components().filter(|part| *part != Component::CurDir).collect();
        Self { shown, output: path.with_file_name(output), path }
    }

    pub fn has_output(&self) -> bool {
        self.output.symlink_metadata().is_ok()
    }
}

/// The inputs in natural order, each once. A file that the user named is taken whatever its name.
pub fn scan(ty: &TaskType, request: &Request) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    let mut canonical: HashMap<&Path, PathBuf> = HashMap::new();
    for path in &request.paths {
        let unreadable = || format!("cannot read {}", shown(path));
        if fs::metadata(path).with_context(unreadable)?.is_dir() {
            scan_folder(ty, path, request.recursive, &mut inputs)?;
            continue;
        }
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if !canonical.contains_key(parent) {
            canonical.insert(parent, parent.canonicalize().with_context(unreadable)?);
        }
        inputs.push(Input::new(ty, path, canonical[parent].join(path.file_name().unwrap_or_default())));
    }
    let mut keyed: Vec<_> = inputs.into_iter().map(|input| (sort_key(&input.shown), input)).collect();
    keyed.sort_by(|(a, left), (b, right)| natord::compare(a, b).then_with(|| left.shown.cmp(&right.shown)));
    let mut seen = HashSet::new();
    Ok(keyed.into_iter().map(|(_, input)| input).filter(|input| seen.insert(input.path.clone())).collect())
}

/// The separator sorts first, which keeps a folder's files together.
fn sort_key(path: &Path) -> String {
    path.to_string_lossy().replace('/', "\0")
}

fn scan_folder(ty: &TaskType, folder: &Path, recursive: bool, inputs: &mut Vec<Input>) -> Result<()> {
    ensure!(
        !ty.suffixes.is_empty(),
        "{} has no SUFFIX, so a folder cannot be scanned; add one to [main], or name the input files",
        ty.source
    );
    // Links to folders are not followed, so every folder below a canonical one is canonical too.
    let root = folder.canonicalize().with_context(|| format!("cannot read {}", shown(folder)))?;
    let walk = WalkDir::new(&root).min_depth(1).max_depth(if recursive { usize::MAX } else { 1 });
    for entry in walk.into_iter().filter_entry(|entry| !entry.file_name().as_bytes().starts_with(b".")) {
        let entry = match entry {
            Ok(entry) => entry,
            // A running job removed its scratch folder.
            Err(error) if error.io_error().is_some_and(|io| io.kind() == std::io::ErrorKind::NotFound) => continue,
            Err(error) => {
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                anyhow::bail!("cannot scan {}: {cause}", shown(error.path().unwrap_or(folder)));
            }
        };
        let is_folder = || entry.file_type().is_dir() || (entry.file_type().is_symlink() && entry.path().is_dir());
        if is_input_name(ty, entry.file_name()) && !is_folder() {
            let shown = folder.join(entry.path().strip_prefix(&root)?);
            inputs.push(Input::new(ty, &shown, entry.into_path()));
        }
    }
    Ok(())
}

fn is_input_name(ty: &TaskType, name: &OsStr) -> bool {
    stem_by_suffix(ty, name).is_some() && !ty.ignore.iter().any(|glob| glob.matches(&name.to_string_lossy()))
}

/// `name` without the longest of the type's suffixes that ends it.
fn stem_by_suffix<'a>(ty: &TaskType, name: &'a OsStr) -> Option<&'a OsStr> {
    let name = name.as_bytes();
    let without = |suffix: &String| {
        let (rest, end) = name.split_at(name.len().checked_sub(suffix.len())?);
        rest.strip_suffix(b".").filter(|stem| !stem.is_empty() && end.eq_ignore_ascii_case(suffix.as_bytes()))
    };
    ty.suffixes.iter().filter_map(without).min_by_key(|stem| stem.len()).map(OsStr::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_are_found_once_in_natural_order() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        for name in ["10.in", "2.IN", "2.opt.in", ".hidden.in", "notes.txt", "pin", "d.in/1.in", ".git/1.in"] {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), "").unwrap();
        }
        std::os::unix::fs::symlink(&root, root.join("loop.in")).unwrap();
        let ty = TaskType::with_keys("SUFFIX=in\nIGNORE=*.OPT.in");
        let outputs = |paths: &[&str], recursive| {
            let request =
                Request { paths: paths.iter().map(|p| root.join(p)).collect(), recursive, ..Request::default() };
            let name = |input: Input| input.output.strip_prefix(&root).unwrap().display().to_string();
            scan(&ty, &request).map(|inputs| inputs.into_iter().map(name).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(outputs(&["."], false).unwrap(), "2.log 10.log");
        assert_eq!(outputs(&["."], true).unwrap(), "2.log 10.log d.in/1.log");
        assert_eq!(outputs(&["notes.txt", "loop.in/10.in", "."], false).unwrap(), "2.log 10.log notes.log");
        assert!(outputs(&["missing"], false).unwrap_err().to_string().contains("missing"));
    }
}
