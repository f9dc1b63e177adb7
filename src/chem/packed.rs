//! The names of gzipped outputs.

use std::path::{Path, PathBuf};

/// Whether the file's name says that it is gzipped.
pub fn is_packed(path: &Path) -> bool {
    path.extension()
        .is_some_and(|suffix| suffix.eq_ignore_ascii_case("gz"))
}

/// The name that gzip gives a file.
pub fn packed_name(path: &Path) -> PathBuf {
    path.with_added_extension("gz")
}

/// Where a run has left `output`: under that name, or gzipped by its own command.
pub fn as_left(output: &Path) -> PathBuf {
    let packed = packed_name(output);
    if !output.exists() && packed.is_file() {
        return packed;
    }
    output.into()
}
