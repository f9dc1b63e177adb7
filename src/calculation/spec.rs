//! What a task's job has to know of its calculation, wherever and whenever it starts.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{CommandNames, Fingerprint, Recipe, RepairPolicy};
use crate::chem::judge::Pattern;
use crate::chem::packed::as_left;
use crate::job::TextPath;

/// The start of the script's line that holds the specification.
const LINE_START: &[u8] = b"# calculation: ";
/// Stands for the input's stem in a type's lists of files.
pub(super) const STEM: &str = "STEM";

/// One calculation, as it was submitted. It is stored in the job's script, which is private, since
/// it has the user's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CalculationSpec {
    pub recipe: Recipe,
    pub stem: TextPath,
    /// The output's name in the folder.
    pub output: TextPath,
    pub files: FileRules,
    /// What the input stated when the job's resources were reserved, if the program obeys that.
    pub stated: Option<StatedResources>,
    /// The name that the program gives its files, if the input chooses one.
    pub prefix: Option<TextPath>,
    /// Another input has the same prefix, so those files go into `STEM/`.
    pub is_prefix_shared: bool,
    /// Files that do not bear the input's name go into `STEM/`, where a job brings them back.
    pub keeps_apart: bool,
    /// The command runs in a private folder.
    pub runs_in_scratch: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairPolicy>,
}

/// The resources that an input's header states.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatedResources {
    /// The name of the header's format.
    pub format: String,
    pub cores: Option<u32>,
    pub memory_mb: Option<u64>,
}

/// What a task type says about the files of its calculations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileRules {
    /// The inputs' suffixes, without their dots.
    pub suffixes: Vec<String>,
    /// The one name that inputs have, in place of a suffix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_name: Option<TextPath>,
    /// Globs for names that are no inputs.
    pub ignore: Vec<String>,
    /// Matches what the program adds to an input's stem, in names that look like inputs.
    pub product_pattern: Option<String>,
    /// The file that makes a folder a task, in raw mode.
    pub raw_input: Option<TextPath>,
    /// Globs for what the program reads without being told. `None` if the type does not say.
    pub reads: Option<Vec<String>>,
    /// Globs for what the program writes.
    pub products: Vec<String>,
    /// Globs for further files that go into scratch or to another host.
    pub sent: Vec<String>,
    /// Globs for files that do not travel, as if `.btrunignore` listed them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unsent: Vec<String>,
    /// Matches an input or arguments that ask to go on from an earlier run.
    pub restart_pattern: Option<String>,
    /// Globs for the products that such a run reads. All, if there are none.
    pub restart_files: Vec<String>,
    /// Matches the parts of an input that only state cores and memory.
    pub resource_pattern: Option<String>,
    /// The files that the type's own code names.
    pub command: CommandNames,
}

impl CalculationSpec {
    /// The comment that carries this in a job's script. JSON has no line end in it.
    pub fn script_line(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("its maps have text for keys");
        [LINE_START, &json, b"\n"].concat()
    }

    /// Finds the specification among the first lines of a script.
    pub fn in_script(script: &[u8]) -> Result<Option<Self>> {
        let mut lines = script.lines().take(3);
        let json = lines.find_map(|line| line.strip_prefix(LINE_START));
        json.map(serde_json::from_slice)
            .transpose()
            .context("its script does not describe its calculation")
    }

    /// Where a run in the folder `home` has left its output.
    pub(super) fn output_as_left(&self, home: &Path) -> PathBuf {
        as_left(&home.join(&*self.output))
    }

    /// That of the output in `home`, if one can be read.
    pub(super) fn output_fingerprint(&self, home: &Path) -> Option<Fingerprint> {
        Fingerprint::of_output(&self.output_as_left(home)).ok()
    }

    /// Whether one of a type's globs matches `path`.
    pub(super) fn matches(&self, globs: &[String], path: &Path) -> bool {
        let stem = glob::Pattern::escape(&self.stem.to_string_lossy());
        let path = path.to_string_lossy();
        globs.iter().any(|glob| {
            glob::Pattern::new(&glob.replace(STEM, &stem)).is_ok_and(|glob| glob.matches(&path))
        })
    }

    /// Whether one of the words of the type's code stands for `path`.
    pub(super) fn is_among(&self, words: &BTreeSet<String>, path: &Path) -> bool {
        (words.iter()).any(|word| self.literal(word).as_deref() == Some(path))
    }

    /// The one file that a glob stands for, if it has no wildcard.
    pub(super) fn literal(&self, glob: &str) -> Option<PathBuf> {
        if glob.contains(['*', '?', '[']) {
            return None;
        }
        let name = glob
            .as_bytes()
            .replace(STEM, self.stem.as_os_str().as_bytes());
        Some(OsStr::from_bytes(&name).into())
    }
}

impl FileRules {
    /// `name` without the longest of the suffixes that ends it.
    pub fn stem_of<'a>(&self, name: &'a OsStr) -> Option<&'a OsStr> {
        if self.input_name.as_deref() == Some(Path::new(name)) {
            return Path::new(name).file_stem();
        }
        let name = name.as_bytes();
        let without = |suffix: &String| {
            let (rest, end) = name.split_at(name.len().checked_sub(suffix.len())?);
            let stem = rest.strip_suffix(b".")?;
            (!stem.is_empty() && end.eq_ignore_ascii_case(suffix.as_bytes())).then_some(stem)
        };
        let stems = self.suffixes.iter().filter_map(without);
        stems.min_by_key(|stem| stem.len()).map(OsStr::from_bytes)
    }

    /// Whether a scan leaves this name out.
    pub fn ignores(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let matches = |glob: &String| WildMatch::new_case_insensitive(glob).matches(&name);
        name.starts_with('.') || self.ignore.iter().any(matches)
    }

    /// The stem of the input that the program would have made a file of this name from.
    pub fn maker_of<'a>(&self, name: &'a OsStr) -> Option<&'a OsStr> {
        let name = name.as_bytes();
        let start = compiled(self.product_pattern.as_deref()?)?.start_of_ending(name)?;
        Some(OsStr::from_bytes(&name[..start]))
    }

    /// Whether `text`, an input or arguments, asks to go on from an earlier run.
    pub fn asks_for_restart(&self, text: &[u8]) -> bool {
        let pattern = self.restart_pattern.as_deref().and_then(compiled);
        pattern.is_some_and(|pattern| pattern.is_match(text))
    }
}

/// Compiles each pattern once. `None` for one that is not valid, which a task type refuses.
pub(super) fn compiled(pattern: &str) -> Option<&'static Pattern> {
    static KNOWN: LazyLock<Mutex<HashMap<String, Option<&Pattern>>>> =
        LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(found) = known.get(pattern) {
        return *found;
    }
    let made = Pattern::new(pattern)
        .ok()
        .map(|made| &*Box::leak(made.into()));
    known.insert(pattern.into(), made);
    made
}
