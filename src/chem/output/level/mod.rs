//! The level of theory, beyond the method's name: basis set, functional, dispersion, solvent,
//! frozen core, pseudopotentials and grids.
//!
//! Energies at two levels cannot be compared. An output's level is the set of its lines that state
//! one, so that it can be told from another's without being understood.

mod followers;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use bstr::ByteSlice;

use super::for_each_line;
use super::text::{contains, printable, words};

/// No real output states more, and a damaged one must not fill the memory.
const MAX_SETTINGS: usize = 500;

/// The lines in which an output states its level of theory, with single blanks.
pub type Level = BTreeSet<String>;

/// How to know such a line, and how much of it counts.
enum Marker {
    /// The whole of a line that starts so.
    Line(&'static str),
    /// The whole of a line that has this in it.
    Within(&'static str),
    /// Only that a line starts so, because the rest depends on the geometry.
    Start(&'static str),
    /// The first few words of a line that has this in it.
    Words(&'static str, usize),
    /// In a line that starts so, the number after this key, unless it is 0.
    Count(&'static str, &'static str),
    /// This, wherever it is in a line, with the word after it.
    After(&'static str),
    /// Only the first such line, because later ones are about properties, and not the energy.
    First(&'static Marker),
}

fn markers(program: &str) -> &'static [Marker] {
    use Marker::{After, Count, First, Line, Start, Within, Words};
    match program {
        "cp2k" => &[
            Line("Orbital Basis Set"),
            Line("FUNCTIONAL|"),
            Line("QS| Density cutoff"),
            Line("QS| Relative density cutoff"),
            Words("vdW POTENTIAL|", 3),
            Line("BRILLOUIN| K-Point grid"),
        ],
        "crest" | "xtb" => &[Line("* Solvation model:"), Line("Solvent      ")],
        "gamess" => &[
            Line("GBASIS="),
            Line("NDFUNC="),
            Line("NPFUNC="),
            Words(" DFTTYP=", 1),
            First(&After("FINE GRID NRAD=")),
            First(&After(",  NLEB=")),
        ],
        "gaussian" => &[
            Line("Standard basis:"),
            Words(" basis functions, ", 3),
            Line("Solvent      "),
            Line("Atomic radii      "),
            Start("Nuclear repulsion after empirical dispersion"),
            // The kind of dispersion, which is named in words only after `#P`.
            Count("3/", ",124="),
            Count("NBasis=", "NFC="),
        ],
        "molpro" => &[
            Words("Library entry ", 5),
            First(&After("with target accuracy")),
        ],
        "mopac" => &[Words("COSMO IMPLICIT SOLVATION", 3)],
        "nwchem" => &[
            Within(" Exchange Functional"),
            Within(" Correlation Functional"),
            Within(" Method XC "),
            Line("Hartree-Fock (Exact) Exchange"),
            Line("dielectric constant -eps-"),
            Line("DFT-D3"),
            Start("Dispersion Parameters"),
            Line("Grid used for XC integration:"),
            Count("Frozen core", "="),
        ],
        "orca" => &[
            Line("Your calculation utilizes the basis:"),
            Line("Basis Dimension"),
            Line("Exchange Functional"),
            Line("Correlation Functional"),
            Line("Fraction HF Exchange"),
            Line("Solvent:"),
            Line("Epsilon      "),
            Start("DFTD3 "),
            Start("DFTD4 "),
            Line("USING Becke-Johnson damping"),
            Line("USING zero damping"),
            Line("Your calculation utilizes the SMD"),
            Line("Frozen core treatment"),
            Line("Relativistic Method"),
            First(&Line("RI-approximation to the Coulomb term")),
            First(&Line("RIJ-COSX (HFX")),
        ],
        "psi4" => &[
            Line("Basis Set:"),
            Line("Solvent name:"),
            Within(": Empirical Dispersion"),
            First(&Line("Radial Points")),
            First(&Line("Spherical Points")),
        ],
        "qchem" => &[
            Line("Requested basis set is"),
            Within(" shells and "),
            Line("Exchange:"),
            Line("Correlation:"),
            Line("Dispersion:"),
            Line("Doing -D3"),
            Start("$solvent"),
            Start("$smx"),
            First(&Within(" standard quadrature grid")),
        ],
        "qe" => &[
            Line("kinetic-energy cutoff"),
            Line("charge density cutoff"),
            Line("Exchange-correlation"),
            Start("Dispersion Correction"),
            Start("DFT-D3 Dispersion"),
            // Of a pseudopotential.
            Line("MD5 check sum:"),
            Line("U("),
            After("width (Ry)="),
        ],
        "vasp" => &[
            Words(" a.u.  ", 4),
            Words("GGA type", 3),
            Count("IVDW", "="),
            Words("Hartree Fock is set to", 3),
            Line("TITEL"),
            Line("U (eV)"),
            Words("MetaGGA calc.", 2),
            Words(" normal or accurate", 3),
            Words(" broadening in eV", 6),
            Line("generate k-points for:"),
        ],
        _ => &[],
    }
}

impl Marker {
    /// What counts of `line`, if it is one of these.
    fn setting(&self, line: &[u8]) -> Option<String> {
        let text = line.trim_ascii_start();
        match *self {
            Self::Line(start) if text.starts_with(start.as_bytes()) => Some(printable(text)),
            Self::Within(part) if contains(line, part) => Some(printable(text)),
            Self::Start(start) if text.starts_with(start.as_bytes()) => Some(start.trim().into()),
            Self::Words(part, count) if contains(line, part) => Some(first_words(text, count)),
            Self::Count(start, key) if text.starts_with(start.as_bytes()) => {
                let (_, rest) = text.split_once_str(key)?;
                let mut parts = rest.trim_ascii_start().split(|byte| !byte.is_ascii_digit());
                let count: u32 = parts.next()?.to_str().ok()?.parse().ok()?;
                (count > 0).then(|| format!("{start} {}{count}", key.trim_start_matches(',')))
            }
            Self::After(part) => {
                let (_, rest) = line.split_once_str(part)?;
                let value = first_words(rest, 1);
                Some(format!(
                    "{} {}",
                    part.trim_matches([',', ' ']),
                    value.trim_end_matches(',')
                ))
            }
            Self::First(marker) => marker.setting(line),
            _ => None,
        }
    }
}

fn first_words(line: &[u8], count: usize) -> String {
    let first: Vec<_> = words(line).take(count).collect();
    printable(&first.join(&b' '))
}

/// Reads the level from an output of `program`.
pub fn read_level(program: &str, path: &Path) -> io::Result<Level> {
    let mut markers: Vec<&Marker> = markers(program).iter().collect();
    let mut follower = followers::follower(program);
    let mut level = Level::new();
    for_each_line(path, |line| {
        if level.len() >= MAX_SETTINGS {
            return;
        }
        if let Some(follower) = &mut follower {
            level.extend(follower.line(line.trim_ascii_start()));
        }
        markers.retain(|marker| {
            let setting = marker.setting(line);
            let is_spent = setting.is_some() && matches!(marker, Marker::First(_));
            level.extend(setting);
            !is_spent
        });
    })?;
    Ok(level)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(program: &str, output: &str) -> Level {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!(" {output}\n")).unwrap();
        read_level(program, file.path()).unwrap()
    }

    #[test]
    fn another_dispersion_solvent_model_or_frozen_core_is_another_level() {
        #[rustfmt::skip]
        let cases = [
            ("gaussian", "3/5=7,74=-5,124=31/1,2,3;", "3/5=7,74=-5,124=41/1,2,3;"),
            ("gaussian", "NBasis= 7 NAE= 5 NFC= 1 NFV= 0", "NBasis= 7 NAE= 5 NFC= 0 NFV= 0"),
            ("nwchem", "Dispersion Parameters", ""),
            ("nwchem", "Grid used for XC integration:  medium", "Grid used for XC integration:  fine"),
            ("qe", "charge density cutoff = 240.0 Ry", "charge density cutoff = 40.0 Ry"),
            ("nwchem", "Frozen core     =   1", "Frozen core     =   0"),
            ("orca", "USING Becke-Johnson damping", "USING zero damping"),
            ("orca", "Your calculation utilizes the SMD solvation module", ""),
            ("qchem", "Dispersion:   Grimme D", "Dispersion:   Grimme D3"),
            ("vasp", "IVDW = 11", "IVDW = 12"),
        ];
        for (program, one, other) in cases {
            assert_ne!(level(program, one), level(program, other), "{one}");
        }
    }

    #[test]
    fn another_grid_mesh_pseudopotential_or_hubbard_u_is_another_level() {
        #[rustfmt::skip]
        let cases = [
            ("gaussian", "3/5=7,74=-5,75=@/1,2,3;", "-4", "-5"),
            ("gaussian", "Gaussian @: ES64L\n 3/5=7,74=-5/1,2,3;", "09", "16"),
            ("orca", "General Integration Accuracy IntAcc ... @\nExchange Functional", "4.3", "4.9"),
            ("orca", "Relativistic Method ... @", "ZORA", "X2C"),
            ("psi4", "Radial Points = @", "75", "99"),
            ("qchem", "Using SG-@ standard quadrature grid", "1", "3"),
            ("gamess", "THE FINE GRID NRAD= 96,  NLEB=  @", "302", "590"),
            ("molpro", "metagrid with target accuracy @ and 12020 points", "1.0D-06", "1.0D-08"),
            ("cp2k", "BRILLOUIN| K-Point grid @", "1 1 1", "5 5 5"),
            ("qe", "Simplified LDA+U calculation\natomic species L U\nFe1 2 @", "4.3", "5.2"),
            ("qe", "U(Co-3d) = @", "1.0", "5.0"),
            ("qe", "number of k points= 3 Gaussian smearing, width (Ry)= @", "0.02", "0.2"),
            ("vasp", "generate k-points for: @", "1 1 1", "7 7 7"),
            ("vasp", "TITEL  = PAW_PBE @ 06Sep2000", "Fe", "Fe_pv"),
            ("vasp", "U (eV)   for each species LDAUU = @ 0.0", "6.2", "4.0"),
        ];
        for (program, text, one, other) in cases {
            let with = |value| level(program, &text.replace('@', value));
            assert_ne!(with(one), with(other), "{text}");
        }
    }

    #[test]
    fn a_stated_default_and_the_grids_of_properties_and_guesses_do_not_count() {
        let grid = "General Integration Accuracy IntAcc ... 4.3";
        let dft = format!("{grid}\nExchange Functional");
        let scf = "Using SG-3 standard quadrature grid";
        #[rustfmt::skip]
        let cases = [
            ("gaussian", "Gaussian 09: E\n 3/5=7,74=-5,75=-5/1;", "Gaussian 16: E\n 3/5=7,74=-5/1;"),
            ("gaussian", "Gaussian 09: E\n 3/5=7/1;", "Gaussian 16: E\n 3/5=7/1;"),
            ("orca", grid, ""),
            ("orca", &dft, &format!("{dft}\nGeneral Integration Accuracy IntAcc ... 3.4")),
            ("qchem", scf, &format!("{scf}\n Using SG-1 standard quadrature grid")),
        ];
        for (program, one, other) in cases {
            assert_eq!(level(program, one), level(program, other), "{other}");
        }
    }

    #[test]
    fn spin_and_the_kind_of_job_are_no_part_of_the_level() {
        let frequencies = "3/5=7,71=2,124=41/1,2,3;\n NBasis= 7 NAE= 6 NBE= 4 NFC= 0 NFV= 0";
        assert_eq!(
            level("gaussian", frequencies),
            level("gaussian", "3/5=7,124=41/1,2,3;")
        );
    }
}
