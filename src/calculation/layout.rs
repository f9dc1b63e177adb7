//! Whose files are whose, in a folder that many calculations share. It goes by names alone.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use super::listing::Listing;
use super::store::FOLDER;
use super::{CalculationSpec, FileRules};
use crate::chem::packed::packed_name;

/// What may follow a stem in the names of its files.
const SEPARATORS: &[u8] = b"._-";
/// The endings of editors' and other tools' spare copies.
const SPARE_ENDINGS: [&str; 7] = ["~", ".bak", ".orig", ".swp", ".swo", ".swx", ".btq"];

/// One calculation's view of its folder.
pub(super) struct Layout<'a> {
    pub home: &'a Path,
    pub spec: &'a CalculationSpec,
    pub listing: Listing,
}

impl Layout<'_> {
    /// Whether `name` is an input of the calculation's type.
    pub fn is_input(&self, name: &OsStr) -> bool {
        is_input(&self.spec.files, &self.listing, name)
    }

    /// Whether `path` is in the folder under the calculation's stem, and under no longer one.
    pub fn is_namesake(&self, path: &Path) -> bool {
        let Some(name) = first_name(path) else {
            return false;
        };
        let own = self.spec.stem.as_os_str();
        let is_stem =
            |stem: &&OsStr| *stem == own || has_input(&self.spec.files, &self.listing, stem);
        stems_in(name).find(is_stem) == Some(own)
    }

    /// Whether `path` bears the name that the input gives the program's files.
    pub fn has_prefix(&self, path: &Path) -> bool {
        let prefix = self.spec.prefix.as_deref();
        prefix.is_some_and(|prefix| has_prefix(path, prefix))
    }

    /// The paths that bear that name, which may be in a subfolder.
    pub fn prefixed(&self) -> Vec<PathBuf> {
        let Some(prefix) = self.spec.prefix.as_deref() else {
            return Vec::new();
        };
        let folder = prefix.parent().unwrap_or("".as_ref());
        if folder.as_os_str().is_empty() {
            return self.under(prefix).map(PathBuf::from).collect();
        }
        let entries = std::fs::read_dir(self.home.join(folder))
            .into_iter()
            .flatten();
        let paths = entries
            .flatten()
            .map(|entry| folder.join(entry.file_name()));
        paths.filter(|path| has_prefix(path, prefix)).collect()
    }

    /// The names in the folder that start with `stem`, also behind a dot.
    pub fn under(&self, stem: &Path) -> impl Iterator<Item = &Path> {
        let stem = stem.as_os_str();
        let plain = self.listing.contains(stem).then_some(stem.as_bytes());
        let mut starts: Vec<Vec<u8>> = Vec::new();
        for separator in SEPARATORS {
            starts.push([stem.as_bytes(), &[*separator]].concat());
            starts.push([b".", stem.as_bytes(), &[*separator]].concat());
        }
        let exact = plain.and_then(|name| self.listing.starting_with(name).next());
        let longer = starts.into_iter();
        let longer = longer.flat_map(|start| self.listing.starting_with(&start));
        exact.into_iter().chain(longer).map(Path::new)
    }

    /// The calculation's namesakes, as far as they are in the folder itself.
    pub fn namesakes(&self) -> impl Iterator<Item = &Path> {
        let candidates = self.under(&self.spec.stem);
        candidates.filter(|name| self.is_namesake(name))
    }

    /// Whether `name` bears the stem of an input, this one or another.
    pub fn is_owned(&self, name: &OsStr) -> bool {
        stems_in(name).any(|stem| has_input(&self.spec.files, &self.listing, stem))
    }

    /// The names in the folder that bear no input's stem.
    pub fn unowned(&self) -> impl Iterator<Item = &OsStr> {
        let inputs = self.listing.names().filter(|name| self.is_input(name));
        let stems: HashSet<&OsStr> = inputs
            .filter_map(|name| self.spec.files.stem_of(name))
            .collect();
        let names = self.listing.names();
        names.filter(move |name| !stems_in(name).any(|stem| stems.contains(stem)))
    }

    /// Whether the subfolder `path` is that of other calculations.
    pub fn holds_calculations(&self, path: &Path) -> bool {
        let folder = self.home.join(path);
        let marker = self.spec.files.raw_input.as_deref();
        folder.join(FOLDER).is_dir() || marker.is_some_and(|marker| folder.join(marker).is_file())
    }

    /// Whether `path` is the output, a spare copy, or btrun's own. No run reads such a file.
    pub fn is_by_product(&self, path: &Path) -> bool {
        let output = &*self.spec.output;
        let is_output = |name: &Path| name == output || name == packed_name(output);
        is_output(path) || without_number(path).is_some_and(is_output) || is_clutter(path)
    }

    /// Whether `path` is an earlier file of the calculation's that is kept under a number.
    pub fn is_kept(&self, path: &Path) -> bool {
        without_number(path).is_some_and(|base| {
            self.is_namesake(base) && base != &*self.spec.stem
                || self.spec.matches(&self.spec.files.products, base)
                || self.home.join(base).symlink_metadata().is_ok()
        })
    }
}

/// Whether `name`, in a folder with this listing, is an input by `rules`.
pub(super) fn is_input(rules: &FileRules, listing: &Listing, name: &OsStr) -> bool {
    let is_made =
        || (rules.maker_of(name)).is_some_and(|stem| has_file(rules, listing, stem).is_some());
    rules.stem_of(name).is_some() && !rules.ignores(name) && !is_made()
}

/// Whether an input has this stem.
fn has_input(rules: &FileRules, listing: &Listing, stem: &OsStr) -> bool {
    has_file(rules, listing, stem).is_some_and(|name| is_input(rules, listing, name))
}

/// The file with this stem and one of the inputs' suffixes.
fn has_file<'a>(rules: &FileRules, listing: &'a Listing, stem: &OsStr) -> Option<&'a OsStr> {
    let mut names = listing.starting_with(&[stem.as_bytes(), b"."].concat());
    names.find(|name| rules.stem_of(name) == Some(stem))
}

/// The stems that a file of this name could belong to, longest first.
pub(super) fn stems_in(name: &OsStr) -> impl Iterator<Item = &OsStr> {
    let name = name.as_bytes();
    let name = name.strip_prefix(b".").unwrap_or(name);
    let ends = (1..=name.len()).rev();
    ends.filter(|end| name.get(*end).is_none_or(|next| SEPARATORS.contains(next)))
        .map(|end| OsStr::from_bytes(&name[..end]))
}

/// Whether `path` is `prefix`, or goes on from it with a separator or as a folder.
pub(super) fn has_prefix(path: &Path, prefix: &Path) -> bool {
    let rest = (path.as_os_str().as_bytes()).strip_prefix(prefix.as_os_str().as_bytes());
    rest.is_some_and(|rest| {
        rest.first()
            .is_none_or(|next| *next == b'/' || SEPARATORS.contains(next))
    })
}

/// The entry of the folder that `path` starts with, unless it leads out.
pub(super) fn first_name(path: &Path) -> Option<&OsStr> {
    match path.components().next()? {
        Component::Normal(name) => Some(name),
        _ => None,
    }
}

/// `NAME` for `NAME.7`.
fn without_number(path: &Path) -> Option<&Path> {
    let (base, number) = path.as_os_str().as_bytes().rsplit_once_str(".")?;
    let is_number = matches!(number, [b'1'..=b'9', ..]) && number.iter().all(u8::is_ascii_digit);
    is_number.then(|| Path::new(OsStr::from_bytes(base)))
}

/// Whether `path` is btrun's own, NFS's, or some tool's spare copy.
pub(super) fn is_clutter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.starts_with(b".btrun")
        || name.starts_with(b".nfs")
        || name.starts_with(b".#")
        || name == b".DS_Store"
        || name.contains_str(".rescued.")
        || (SPARE_ENDINGS.iter()).any(|ending| name.ends_with(ending.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calculation::Listings;

    #[test]
    fn a_file_belongs_to_the_longest_stem() {
        let home = tempfile::tempdir().unwrap();
        let names =
            "a.in a.log a.chk .a.ok a-pos.xyz a_atom1.in a_2.IN a_2.chk a.b.in a.b.chk ab.chk";
        for name in names.split(' ') {
            std::fs::write(home.path().join(name), "").unwrap();
        }
        let mut spec = CalculationSpec {
            stem: PathBuf::from("a").into(),
            ..CalculationSpec::default()
        };
        spec.files.suffixes = vec!["in".into()];
        spec.files.product_pattern = Some(r"_atom\d+\.in".into());
        let layout = Layout {
            home: home.path(),
            spec: &spec,
            listing: Listings::default().of(home.path()).unwrap(),
        };
        let mut own: Vec<&Path> = layout.namesakes().collect();
        own.sort();
        let expected = [".a.ok", "a-pos.xyz", "a.chk", "a.in", "a.log", "a_atom1.in"];
        assert_eq!(own, expected.map(Path::new));
    }
}
