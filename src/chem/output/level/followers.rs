//! The settings that no single line states: tables, and grids that depend on the lines before.

use bstr::ByteSlice;

use crate::chem::output::text::{contains, printable, words};

/// Is shown every line, without its indentation, and returns a setting once it knows one.
pub(super) trait Follower {
    fn line(&mut self, text: &[u8]) -> Option<String>;
}

pub(super) fn follower(program: &str) -> Option<Box<dyn Follower>> {
    match program {
        "gaussian" => Some(Box::<GaussianGrid>::default()),
        "nwchem" => Some(Box::<BasisTable>::default()),
        "orca" => Some(Box::<OrcaGrid>::default()),
        "qe" => Some(Box::<HubbardTable>::default()),
        _ => None,
    }
}

/// A table's row without its first word, which is the user's own name for a kind of atom.
fn without_tag(row: &[u8]) -> String {
    let rest: Vec<_> = words(row).skip(1).collect();
    printable(&rest.join(&b' ')).to_lowercase()
}

/// NWChem names its basis sets in a table, with a row for each kind of atom.
#[derive(Default)]
struct BasisTable {
    is_open: bool,
}

impl Follower for BasisTable {
    fn line(&mut self, text: &[u8]) -> Option<String> {
        if text.is_empty() || text.starts_with(b"Summary of \"") {
            self.is_open = !text.is_empty();
            return None;
        }
        let is_heading = text.starts_with(b"-") || text.starts_with(b"Tag ");
        let is_row = self.is_open && !is_heading && !contains(text, "on all atoms");
        is_row.then(|| without_tag(text))
    }
}

/// Before version 7.1, pw.x lists U and its kin in a table.
#[derive(Default)]
struct HubbardTable {
    is_open: bool,
}

impl Follower for HubbardTable {
    fn line(&mut self, text: &[u8]) -> Option<String> {
        if text.is_empty() || contains(text, "LDA+U calculation") {
            self.is_open = !text.is_empty();
            return None;
        }
        let is_row = self.is_open && !text.starts_with(b"atomic species");
        is_row.then(|| format!("Hubbard parameters {}", without_tag(text)))
    }
}

/// Gaussian has a functional in IOp(3/74), and in IOp(3/75) a grid that is not its default. That
/// default was FineGrid before Gaussian 16, and is UltraFine since.
#[derive(Default)]
struct GaussianGrid {
    has_fine_default: bool,
}

impl Follower for GaussianGrid {
    fn line(&mut self, text: &[u8]) -> Option<String> {
        const FINE: &[u8] = b"-4";
        const ULTRAFINE: &[u8] = b"-5";
        let versions = ["Gaussian 98:", "Gaussian 03:", "Gaussian 09:"];
        self.has_fine_default |= versions.iter().any(|old| text.starts_with(old.as_bytes()));
        if !text.starts_with(b"3/") || !contains(text, ",74=") {
            return None;
        }
        let grid = match text.split_once_str(",75=") {
            Some((_, rest)) => rest.split(|byte| b",/".contains(byte)).next()?,
            None if self.has_fine_default => FINE,
            None => ULTRAFINE,
        };
        match grid {
            // A terse output lists no options, and most likely has this grid.
            ULTRAFINE => None,
            FINE => Some("Integral=FineGrid".into()),
            other => Some(format!("the grid IOp(3/75={})", printable(other))),
        }
    }
}

/// ORCA's first grid is the SCF's, and before version 5 a finer one gives the last energy. The
/// others serve the exchange or a property. Without a functional, a grid only serves the guess.
#[derive(Default)]
struct OrcaGrid {
    has_functional: bool,
    has_first: bool,
    is_before_final: bool,
    /// The grid that has been read, and not yet returned.
    waiting: Option<String>,
}

impl Follower for OrcaGrid {
    fn line(&mut self, text: &[u8]) -> Option<String> {
        self.has_functional |= text.starts_with(b"Exchange Functional");
        self.is_before_final |= text.starts_with(b"Setting up the final grid");
        if text.starts_with(b"General Integration Accuracy") {
            if std::mem::take(&mut self.is_before_final) {
                self.waiting = Some(format!("final grid: {}", printable(text)));
            } else if !std::mem::replace(&mut self.has_first, true) {
                self.waiting = Some(printable(text));
            }
        }
        self.waiting.take_if(|_| self.has_functional)
    }
}
