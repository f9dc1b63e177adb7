//! The names in a scanned folder, which jobs may be adding to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::{fs, io};

use super::Scanner;

/// A folder's names, without hidden ones and links to folders.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<OsString>,
    pub subfolders: Vec<OsString>,
}

impl Listing {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let is_left_out =
                name.as_bytes().starts_with(b".") || kind.is_symlink() && entry.path().is_dir();
            if is_left_out {
                continue;
            }
            if kind.is_dir() {
                listing.subfolders.push(name);
            } else {
                listing.files.push(name);
            }
        }
        Ok(listing)
    }
}

impl Scanner<'_> {
    /// Lists a folder once for the whole scan. Ask before reading its records: a job's record is
    /// older than its output, so no listed output is then taken for one without a record.
    pub(super) fn listing(&mut self, named: &Path) -> io::Result<Rc<Listing>> {
        if let Some(listing) = self.listings.get(named) {
            return Ok(listing.clone());
        }
        let listing = Rc::new(Listing::of(named)?);
        self.listings.insert(named.into(), listing.clone());
        Ok(listing)
    }
}
