//! A stage's parents: how far each has got, and the structures that it passes on.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::survey::{self, Row};
use super::xyz::{self, Structure};
use super::{Readiness, Selection, Stage};
use crate::calculation::{Fingerprint, Parent, Store, read_start};
use crate::chem::energy::Unit;
use crate::chem::judge::Depth;
use crate::chem::output::Report;
use crate::chem::{shown, spin};
use crate::frontend::task::geometry::GeometryFinder;
use crate::frontend::task::results::Kind;
use crate::frontend::task::status::{Inquiry, Status};
use crate::frontend::task::{RecordUse, Scope, SearchPath, scan};
use crate::job::JobId;
use crate::job::units::counted;
use crate::os::text_file::MIB;
use crate::os::{files, parallel};
use crate::spool::Spool;

/// The file in which CREST leaves its conformers.
const ENSEMBLE: &str = "crest_conformers.xyz";

/// One calculation or XYZ file of a stage's source.
pub struct Source {
    pub stem: OsString,
    /// Its stem, and those that it has had in earlier stages.
    pub names: Vec<OsString>,
    /// What the `--set` of earlier stages has added to its stem.
    pub variant: String,
    pub parent: Parent,
    /// For messages.
    pub shown: String,
    pub progress: Progress,
}

pub enum Progress {
    Done(Arc<Outcome>),
    /// It has a job, or will get one.
    Coming,
    /// It has never been run, and nothing says that it will be. With the rest of a sentence.
    Unrun(String),
    /// It has ended, and gives nothing to go on from. With the rest of a sentence.
    Bad(String),
    /// It is a file that cannot be used.
    Invalid(String),
}

/// What a parent that is done passes on.
pub struct Outcome {
    pub structures: Vec<Structure>,
    /// Whether they are the frames of an ensemble.
    pub is_split: bool,
    /// What their energies can be compared with, if they are ranked and a program has given them.
    pub kind: Option<Kind>,
}

/// All parents of a stage.
#[derive(Default)]
pub struct Parents {
    pub sources: Vec<Source>,
    /// The unfinished jobs that they wait for, in this stage's source or before.
    pub awaited: Vec<JobId>,
    /// The sources that are not there.
    pub missing: Vec<PathBuf>,
    /// The folders whose XYZ files are taken.
    pub of_files: Vec<PathBuf>,
}

impl Stage {
    /// `depth` counts the later stages that have led here.
    pub(super) fn parents(&self, spool: Option<&Spool>, depth: usize) -> Result<Parents> {
        let mut parents = Parents::default();
        for source in &self.definition.sources {
            let named = self.shown_path(source);
            if named.is_dir() {
                self.add_folder(&named, spool, depth, &mut parents)?;
            } else if named.exists() {
                parents.sources.push(self.of_file(&named));
            } else {
                parents.missing.push(source.to_path_buf());
            }
        }
        Ok(parents)
    }

    /// Adds a folder's calculations or, if it has none, its XYZ files.
    fn add_folder(
        &self,
        named: &Path,
        spool: Option<&Spool>,
        depth: usize,
        parents: &mut Parents,
    ) -> Result<()> {
        let scope = Scope {
            paths: vec![named.into()],
            records: RecordUse::Types,
            ..Scope::default()
        };
        let inquiry = Inquiry {
            // A run record has the verdict on the whole output.
            depth: if Store::of(named).exists() {
                Depth::End
            } else {
                Depth::Whole
            },
            extra_args: None,
        };
        let found = scan(&SearchPath::new(None)?, &scope)?;
        let is_stage = !found.stages.is_empty();
        let (mut rows, awaited) = survey::rows(found, spool, inquiry, depth + 1)?;
        let template = self.definition.template.as_ref();
        let template = template.map(|file| self.home_of(&file.path));
        rows.retain(|row| {
            let is_dropped = matches!(row.readiness(), Some(Readiness::Dropped(_)));
            let is_own =
                row.input.home() == self.home() || Some(&row.input.path) == template.as_ref();
            !is_dropped && !is_own && !is_template(row)
        });
        if rows.is_empty() && !is_stage {
            let listed =
                fs::read_dir(named).with_context(|| format!("cannot list {}", shown(named)))?;
            let mut paths: Vec<PathBuf> = listed.flatten().map(|entry| entry.path()).collect();
            paths.retain(|path| is_structure_file(path));
            parents.of_files.push(named.into());
            paths.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
            (parents.sources).extend(parallel::map(&paths, |path| self.of_file(path)));
            return Ok(());
        }
        let unfinished = rows.iter().filter(|row| row.status.is_in_queue);
        (parents.awaited).extend(unfinished.filter_map(|row| row.status.job).chain(awaited));
        let finder = GeometryFinder::default();
        (parents.sources).extend(parallel::map(&rows, |row| self.of_row(row, &finder)));
        Ok(())
    }

    fn of_file(&self, named: &Path) -> Source {
        let stem = named.file_stem().unwrap_or_default();
        let progress = match structures_of_file(named, stem, &self.definition.selection) {
            Ok(structures) => Progress::Done(Arc::new(Outcome {
                structures,
                is_split: self.definition.selection.split,
                kind: None,
            })),
            Err(error) => Progress::Invalid(format!("{error:#}")),
        };
        let path = files::relative_to(self.home(), named).unwrap_or_default();
        Source {
            stem: stem.into(),
            names: vec![stem.into()],
            variant: String::new(),
            parent: Parent {
                path: path.into(),
                ..Parent::default()
            },
            shown: shown(named.strip_prefix(".").unwrap_or(named)),
            progress,
        }
    }

    fn of_row(&self, row: &Row, finder: &GeometryFinder) -> Source {
        let Row { input, status, .. } = row;
        let mut parent = Parent {
            path: files::way_between(self.home(), &input.output).into(),
            ..Parent::default()
        };
        let because = status.message.as_ref().map(|why| format!(": {why}"));
        let because = because.unwrap_or_default();
        let progress = match status.status {
            _ if row.is_coming => Progress::Coming,
            Status::Queued | Status::Running => Progress::Coming,
            Status::Done => {
                parent.job = status.job;
                parent.may_change_state = status.may_change_state;
                parent.output = status
                    .output_path
                    .as_deref()
                    .and_then(|path| Fingerprint::of_output(path).ok());
                match self.outcome(row, parent.output, finder) {
                    Ok(outcome) => Progress::Done(outcome),
                    // A new run has started since its status was found.
                    Err(_) if status.has_other_output(input) => Progress::Coming,
                    Err(error) => Progress::Bad(format!("{error:#}")),
                }
            }
            Status::New if matches!(row.readiness(), Some(Readiness::Held(_))) => Progress::Bad(
                format!("is {}", status.message.as_deref().unwrap_or_default()),
            ),
            Status::New => Progress::Unrun(format!("has not been run{because}")),
            Status::Failed => Progress::Bad(format!("has failed{because}")),
            bad => Progress::Bad(format!("is {}{because}", bad.name())),
        };
        let mut names = vec![input.stem.clone()];
        names.extend(row.child.iter().flat_map(|child| child.names.clone()));
        let variant = row.child.as_ref().map(|child| child.variant.clone());
        Source {
            stem: input.stem.clone(),
            names,
            variant: variant.unwrap_or_default(),
            parent,
            shown: shown(&input.shown),
            progress,
        }
    }

    /// What a calculation that is done passes on. The error is the rest of a sentence about it.
    ///
    /// A controller asks each time that another parent ends, so each output is read once.
    fn outcome(
        &self,
        row: &Row,
        output: Option<Fingerprint>,
        finder: &GeometryFinder,
    ) -> Result<Arc<Outcome>> {
        type Known = HashMap<(PathBuf, PathBuf), (Stamp, Arc<Outcome>)>;
        type Stamp = (Option<Fingerprint>, Option<JobId>, Selection);
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let selection = &self.definition.selection;
        let key = (self.home().to_owned(), row.input.output.clone());
        let stamp = (output, row.status.job, selection.clone());
        if let Some((_, outcome)) = known().get(&key).filter(|(then, _)| *then == stamp) {
            return Ok(outcome.clone());
        }
        let outcome = Arc::new(read_outcome(row, selection, finder)?);
        known().insert(key, (stamp, outcome.clone()));
        Ok(outcome)
    }
}

/// Whether what looks like an input that has not been run is some stage's template.
fn is_template(row: &Row) -> bool {
    let has_placeholder = |text: Vec<u8>| text.contains_str("{{geometry}}");
    row.status.status == Status::New && read_start(&row.input.path, MIB).is_ok_and(has_placeholder)
}

fn is_structure_file(path: &Path) -> bool {
    let is_hidden = path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
    let is_xyz = path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("xyz"));
    is_xyz && !is_hidden && path.is_file()
}

fn structures_of_file(named: &Path, stem: &OsStr, selection: &Selection) -> Result<Vec<Structure>> {
    let mut structures = xyz::read(named)?;
    ensure!(
        selection.split || structures.len() == 1,
        "{} has {} frames: --split makes an input of each",
        shown(named),
        structures.len()
    );
    let folder = named.parent().unwrap_or(named);
    let (charge, multiplicity) = spin::of_dot_files(folder, Some(stem.as_ref()));
    for structure in &mut structures {
        structure.charge = structure.charge.or(charge);
        structure.multiplicity = structure.multiplicity.or(multiplicity);
    }
    Ok(structures)
}

fn read_outcome(row: &Row, selection: &Selection, finder: &GeometryFinder) -> Result<Outcome> {
    let Row { input, status, .. } = row;
    let report = status.whole_report(input).context("gives no geometry")?;
    if let Some(fault) = report.ending.fault()
        && status.job.is_none()
    {
        bail!("is not done: {}", fault.line);
    }
    require_few_imaginary(&report, selection.allowed_imaginary)?;
    let last = (finder.find_in(&report, input, status)).context("gives no geometry")?;
    let unit = report.energy_unit.parse::<Unit>().ok();
    let best = Structure {
        energy: (report.energy.zip(unit)).map(|(energy, unit)| energy * unit.in_hartree()),
        geometry: last.geometry,
        charge: last.charge,
        multiplicity: last.multiplicity,
        bad_status: None,
    };
    let output = status.output_path.as_deref().unwrap_or(&input.output);
    let mut kind = None;
    if selection.is_ranked() {
        kind = Some(Kind::of(output, &report, &best.geometry).context("cannot be ranked")?);
    }
    let mut structures = vec![best];
    if selection.split {
        structures = ensemble(row, &report, &structures[0]).context("cannot be split")?;
    }
    Ok(Outcome {
        structures,
        is_split: selection.split,
        kind,
    })
}

fn require_few_imaginary(report: &Report, allowed: Option<usize>) -> Result<()> {
    let count = report.imaginary_modes().count();
    ensure!(
        count <= allowed.unwrap_or(report.wanted_imaginary()),
        "is a saddle point, with {} ({:.1} cm-1); --allow-imaginary {count} takes it",
        counted(count, "imaginary mode"),
        report.imaginary_modes().fold(0.0, f64::min)
    );
    Ok(())
}

/// The conformers of a CREST run, whose lowest has to be the one that its output tells of.
fn ensemble(row: &Row, report: &Report, best: &Structure) -> Result<Vec<Structure>> {
    /// CREST prints its lowest energy with five decimals.
    const TOLERANCE: f64 = 2e-5;
    ensure!(report.program == "crest", "only CREST leaves an ensemble");
    let home = row.input.home();
    let places = [
        home.join(&row.input.stem).join(ENSEMBLE),
        home.join(ENSEMBLE),
    ];
    let path = places.iter().find(|path| path.is_file());
    let mut frames = xyz::read(path.with_context(|| format!("its {ENSEMBLE} is not there"))?)?;
    let lowest = frames.iter().filter_map(|it| it.energy).reduce(f64::min);
    let is_near = |(found, stated): (f64, f64)| (found - stated).abs() < TOLERANCE;
    let formula = best.geometry.formula();
    ensure!(
        lowest.zip(best.energy).is_some_and(is_near)
            && frames.iter().all(|it| it.geometry.formula() == formula),
        "{ENSEMBLE} does not agree with its output"
    );
    for frame in &mut frames {
        (frame.charge, frame.multiplicity) = (best.charge, best.multiplicity);
    }
    Ok(frames)
}
