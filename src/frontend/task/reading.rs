//! An input's output as people keep it, and what is read from it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::search::is_input_of;
use super::{Input, TaskType};
use crate::calculation::read_start;
use crate::chem::judge::{Depth, Judgement, Verdict, last_numbers};
use crate::chem::output::{self, Cause, Report};
use crate::chem::packed::is_packed;

/// The suffixes that people give any program's output.
const OUTPUT_SUFFIXES: [&str; 2] = ["log", "out"];

/// An input's jobs are counted in this much of its start.
const MAX_COUNTED_BYTES: u64 = 16 << 20;

/// What an output says of its run. A value that it does not clearly give is `None`.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The program whose reader has read it.
    pub program: Option<&'static str>,
    pub cause: Option<Cause>,
    /// One sentence on what usually helps.
    pub advice: Option<&'static str>,
    pub method: Option<String>,
    pub energy: Option<f64>,
    pub gibbs: Option<f64>,
    pub energy_unit: Option<String>,
    /// The number of imaginary modes.
    pub imaginary: Option<usize>,
    pub lowest_frequency: Option<f64>,
    /// How many of those the point that it has looked for has.
    pub wanted_imaginary: usize,
    pub atoms: Option<usize>,
    pub charge: Option<i32>,
    pub multiplicity: Option<u32>,
    pub s2: Option<f64>,
    /// The number of optimisation steps, and the energy of the last.
    pub steps: Option<(usize, f64)>,
    pub run_time: Option<Duration>,
}

/// `name` without `.gz`.
pub(super) fn unpacked_name(name: &Path) -> &Path {
    match name.file_stem() {
        Some(stem) if is_packed(name) => stem.as_ref(),
        _ => name.file_name().unwrap_or_default().as_ref(),
    }
}

/// Whether people give an output this name, whatever its program.
pub(super) fn is_output_name(name: &Path) -> bool {
    let name = unpacked_name(name);
    let suffix = name.extension().unwrap_or_default();
    let is_outcar = |part: &std::ffi::OsStr| part.eq_ignore_ascii_case("OUTCAR");
    OUTPUT_SUFFIXES
        .iter()
        .any(|own| suffix.eq_ignore_ascii_case(own))
        || is_outcar(suffix)
        || is_outcar(name.as_os_str())
}

impl Input {
    /// Its output, where that is not under its type's own name: with `.out` for `.log`, in another
    /// letter case, or gzipped.
    pub(super) fn output_elsewhere(&self) -> Option<PathBuf> {
        let home = &self.folder.home;
        let wanted = self.output_name();
        let names = home.names_with_stem(wanted.file_stem()?);
        let is_same_name =
            |name: &Path| unpacked_name(name).as_os_str().eq_ignore_ascii_case(wanted);
        // `A.LOG` is the output of `A.GJF`, if there is one, and not of `a.gjf`.
        let is_others = |name: &Path| {
            let stem = unpacked_name(name).file_stem();
            let is_input =
                |other: &PathBuf| self.task_type().files.stem_of(other.as_os_str()) == stem;
            let stored = home.record(unpacked_name(name)).ok().flatten();
            let recipe = stored.as_ref().and_then(|stored| stored.record.recipe());
            stem != wanted.file_stem() && names.iter().any(is_input)
                || unpacked_name(name) != wanted
                    && recipe.is_some_and(|recipe| !self.is_run_by(recipe))
        };
        let candidates = names
            .iter()
            .filter(|name| **name != *self.name() && !is_others(name));
        let (same, other): (Vec<&PathBuf>, Vec<&PathBuf>) =
            candidates.partition(|name| is_same_name(name));
        let other = other
            .into_iter()
            .filter(|name| is_output_name(name) && self.could_have_written(name));
        let found = same
            .into_iter()
            .chain(other)
            .map(|name| home.path.join(name))
            .find(|path| path.is_file());
        found.or_else(|| self.task_type().judge.written(&self.output))
    }

    /// Whether the file `name` is from this input's program, and not another's or a scheduler's.
    fn could_have_written(&self, name: &Path) -> bool {
        let ty = self.task_type();
        let path = self.home().join(name);
        if let Ok(Some(format)) = output::program_of(&path) {
            return match &ty.expected_program {
                Some(program) => program == format.program,
                None => is_input_of(format.program, self.name()),
            };
        }
        let judgement = ty.judge.judge(&path, Depth::End);
        let has_marker = ty.rules.success.is_some() || ty.rules.program.is_some();
        has_marker && judgement.is_ok_and(|found| found.verdict == Verdict::Done)
    }

    /// All that its program's reader finds in `output`, which is as [`InputStatus::output_path`]
    /// gives it. `None` if no reader knows it.
    ///
    /// [`InputStatus::output_path`]: super::status::InputStatus::output_path
    pub fn report(&self, output: &Path) -> io::Result<Option<Report>> {
        self.task_type()
            .judge
            .report(self.to_judge(output), Depth::Whole)
    }

    /// Makes a verdict of done a truncation if the input has jobs that the output lacks. A Gaussian
    /// log that was cut off between two of them looks whole.
    pub(super) fn require_all_jobs(&self, judgement: &mut Judgement) {
        let has_run = judgement.report.as_ref().and_then(|report| report.jobs);
        if judgement.verdict == Verdict::Done
            && self.has_file()
            && let Some((program, has_run)) = self.task_type().program.zip(has_run)
            && let Ok(text) = read_start(&self.path, MAX_COUNTED_BYTES)
        {
            let asked = program.probe(&text, &|_| None).jobs;
            if has_run < asked {
                let line = format!("the output has {has_run} of the input's {asked} jobs");
                judgement.verdict = Verdict::Truncated(line);
            }
        }
    }

    /// A band is judged from its own folder, though its outputs are in those of its images.
    pub(super) fn to_judge<'a>(&'a self, output: &'a Path) -> &'a Path {
        if output.parent() == Some(self.home()) {
            output
        } else {
            &self.output
        }
    }
}

impl Facts {
    /// What an output that is still being written says, which is neither a result nor a failure.
    pub(super) fn of_running(report: &Report) -> Self {
        Self {
            cause: None,
            advice: None,
            run_time: None,
            ..Self::from(report).without_results()
        }
    }

    /// Takes them from a judged output, and from the type's own patterns where it has any.
    pub(super) fn of(ty: &TaskType, output: &Path, judgement: &Judgement) -> Self {
        let mut facts = judgement
            .report
            .as_ref()
            .map(Self::from)
            .unwrap_or_default();
        if judgement.verdict == Verdict::Done {
            (facts.cause, facts.advice) = (None, None);
        }
        // The last energy of a calculation that broke off is no result.
        if !matches!(judgement.verdict, Verdict::Done | Verdict::Unconverged(_)) {
            return facts.without_results();
        }
        let numbers = |pattern| last_numbers(output, pattern).unwrap_or_default();
        if ty.has_own_energy || judgement.report.is_none() {
            let energy = ty
                .energy
                .as_ref()
                .and_then(|pattern| Some(numbers(pattern).first()?.1));
            // The pattern may pick another energy, in another unit.
            if energy != facts.energy {
                (facts.energy, facts.method) = (energy, None);
                if ty.energy_unit != facts.energy_unit {
                    (facts.gibbs, facts.steps) = (None, None);
                }
                facts.energy_unit.clone_from(&ty.energy_unit);
            }
        }
        if let Some(pattern) = &ty.run_time {
            let seconds = |(unit, count): &(Option<String>, f64)| match unit.as_deref() {
                Some("d") => count * 86_400.0,
                Some("h") => count * 3600.0,
                Some("m") => count * 60.0,
                _ => *count,
            };
            let total = numbers(pattern)
                .iter()
                .map(seconds)
                .reduce(|sum, part| sum + part);
            let stated = total.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            facts.run_time = stated.or(facts.run_time);
        }
        facts
    }

    /// What is left to tell of a run that has no result.
    pub(super) fn without_results(self) -> Self {
        Self {
            energy: None,
            gibbs: None,
            ..self
        }
    }
}

impl From<&Report> for Facts {
    fn from(report: &Report) -> Self {
        let fault = report.ending.fault();
        let frequencies = report.frequencies.as_deref();

        Self {
            program: Some(report.program),
            cause: fault.and_then(|fault| fault.cause),
            advice: fault.map(|fault| fault.advice),
            method: report.method.clone(),
            energy: report.energy,
            gibbs: report.gibbs,
            energy_unit: Some(report.energy_unit.into()),
            imaginary: frequencies.map(|_| report.imaginary_modes().count()),
            lowest_frequency: frequencies.and_then(|all| all.iter().copied().reduce(f64::min)),
            wanted_imaginary: report.wanted_imaginary(),
            atoms: report.atom_count,
            charge: report.charge,
            multiplicity: report.multiplicity,
            s2: report.s2,
            steps: report
                .steps
                .last()
                .map(|last| (report.steps.len(), last.energy)),
            run_time: report
                .run_seconds
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        }
    }
}
