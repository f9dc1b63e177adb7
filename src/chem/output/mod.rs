//! Reads the output of a chemistry program: how the run ended, and what it found.
//!
//! An output is streamed once, in bounded memory, and may hold any bytes. Each program has one
//! file here, with a [`Reader`] and a [`Format`], and an entry in `FORMATS`. Nothing here depends
//! on the rest of btrun.

mod geometry;
pub mod last_words;
mod level;
mod lines;
mod report;
mod rotor;
mod run;
mod system_errors;
#[cfg(test)]
mod tests;
pub(super) mod text;
mod xyz;

mod cp2k;
mod crest;
mod gamess;
mod gaussian;
mod molpro;
mod mopac;
mod nwchem;
mod orca;
mod psi4;
mod qchem;
mod qe;
mod vasp;
mod xtb;

use std::io::{self, Read};
use std::path::Path;

pub(super) use geometry::BOHR;
pub use geometry::{Atom, Geometry, element, element_numbered};
pub use level::{Level, read_level};
use lines::Source;
pub use report::{Cause, Ending, Fault, Report, Step};
pub use rotor::PrintedRotor;
pub use vasp::band::{band_outputs, read_band};
pub use xyz::{Frame, read_frames};

/// Every program that has a reader.
#[rustfmt::skip]
pub const FORMATS: &[&Format] = &[
    &gaussian::FORMAT,
    &orca::FORMAT,
    &cp2k::FORMAT,
    &crest::FORMAT,
    &gamess::FORMAT,
    &molpro::FORMAT,
    &mopac::FORMAT,
    &nwchem::FORMAT,
    &psi4::FORMAT,
    &qchem::FORMAT,
    &qe::FORMAT,
    &vasp::FORMAT,
    &xtb::FORMAT,
];

/// How far into a file a banner is looked for. A job script's chatter may come before it.
const HEAD_BYTES: u64 = 1 << 20;

/// How much of a file [`read_end`] reads.
const END_BYTES: u64 = 256 << 10;

/// A file up to this size is read whole even then.
const WHOLE_BYTES: u64 = 1 << 20;

/// One program's kind of output.
#[derive(Debug)]
pub struct Format {
    /// The program's name in lower case, as its task type has it.
    pub program: &'static str,
    /// The unit of every energy in its reports.
    pub energy_unit: &'static str,
    /// Whether a line, without the blanks around it, is part of the program's banner.
    is_banner: fn(&[u8]) -> bool,
    reader: fn() -> Box<dyn Reader>,
}

/// Follows one output from line to line.
trait Reader {
    /// Takes the next line, with its indentation and without its line end or trailing blanks.
    /// Lines from before the banner come too.
    fn line(&mut self, line: &[u8]);

    /// Is told, before any line, that the lines will start somewhere in the middle of the file.
    fn start_midway(&mut self) {}

    /// Whether the end of a run can only be judged together with the settings at the file's start.
    fn needs_head(&self) -> bool {
        false
    }

    /// Is shown the end of the text once more, after the last line. An error is easier to explain
    /// by looking back from there than by watching every line.
    fn last_lines(&mut self, _text: &[u8]) {}

    /// Judges the run. `path` is the output's own, for a program that spreads a run over files.
    ///
    /// With no sign of an end, the ending stays `Ending::default()`. The caller then adds the last
    /// line or the system's error. It also names the program and the unit, and takes the final
    /// energies out of a run that has no result.
    fn finish(self: Box<Self>, path: &Path) -> Report;
}

/// The format of the program that has this name.
pub fn format_named(program: &str) -> Option<&'static Format> {
    let mut formats = FORMATS.iter().copied();
    formats.find(|format| format.program.eq_ignore_ascii_case(program))
}

/// Reads an output, which may be gzipped. One with no known banner is read as `otherwise`, or else
/// gives `None`.
pub fn read(path: &Path, otherwise: Option<&'static Format>) -> io::Result<Option<Report>> {
    let mut source = Source::open(path)?.into_text();
    let (format, head) = find_banner(&mut source)?;
    let Some(format) = format.or(otherwise) else {
        return Ok(None);
    };
    let text = head.as_slice().chain(source);
    judge(format, (format.reader)(), text, path).map(Some)
}

/// Reads an output whose program is known, even if the run died before its banner.
fn read_as(format: &'static Format, path: &Path) -> io::Result<Report> {
    let text = Source::open(path)?.into_text();
    judge(format, (format.reader)(), text, path)
}

/// Calls `take` with each line of an output, without its trailing blanks.
pub(super) fn for_each_line(path: &Path, take: impl FnMut(&[u8])) -> io::Result<()> {
    lines::for_each(Source::open(path)?.into_text(), take).map(drop)
}

/// Tells which program wrote an output, from its head alone.
pub fn program_of(path: &Path) -> io::Result<Option<&'static Format>> {
    let (format, _) = find_banner(&mut Source::open(path)?.into_text())?;
    Ok(format)
}

/// Tells how an output ends, from its banner and its last part alone.
///
/// This is a quick look for skipping finished work, and no verdict: a fault in the middle of a
/// large file, such as one unconverged point of a scan, shows only to [`read`].
pub fn read_end(path: &Path, otherwise: Option<&'static Format>) -> io::Result<Option<Report>> {
    if path.metadata()?.len() <= WHOLE_BYTES {
        return read(path, otherwise);
    }
    let Some(format) = program_of(path)?.or(otherwise) else {
        return Ok(None);
    };
    let mut source = Source::open(path)?;
    let mut reader = (format.reader)();
    let mut head = Vec::new();
    let is_midway = source.skip_to_last(END_BYTES)?;
    if is_midway {
        reader.start_midway();
        if reader.needs_head() {
            let start = Source::open(path)?.into_text();
            start.take(WHOLE_BYTES - END_BYTES).read_to_end(&mut head)?;
            head.push(b'\n');
        }
    }
    let text = head.as_slice().chain(source.into_text());
    let mut report = judge(format, reader, text, path)?;
    if is_midway {
        report.jobs = None;
    }
    Ok(Some(report))
}

/// Reads up to the first banner, and returns its format with all that was read.
///
/// The first one counts, because a program that calls another prints that one's banner later.
fn find_banner(source: &mut dyn Read) -> io::Result<(Option<&'static Format>, Vec<u8>)> {
    const BLOCK_BYTES: u64 = 8 << 10;
    let mut head = Vec::new();
    let mut searched = 0;
    loop {
        let added = (&mut *source).take(BLOCK_BYTES).read_to_end(&mut head)?;
        let is_last = added == 0 || head.len() as u64 >= HEAD_BYTES;
        let whole_lines = match memchr::memrchr(b'\n', &head[searched..]) {
            _ if is_last => head.len(),
            Some(end) => searched + end + 1,
            None => searched,
        };
        let format = head[searched..whole_lines]
            .split(|&byte| byte == b'\n')
            .find_map(|line| format_with_banner(line.trim_ascii()));
        if format.is_some() || is_last {
            return Ok((format, head));
        }
        searched = whole_lines;
    }
}

fn format_with_banner(line: &[u8]) -> Option<&'static Format> {
    let mut formats = FORMATS.iter().copied();
    formats.find(|format| (format.is_banner)(line))
}

/// Feeds `text` to `reader`, and applies the rules that hold for every program.
fn judge(
    format: &'static Format,
    mut reader: Box<dyn Reader>,
    text: impl Read,
    path: &Path,
) -> io::Result<Report> {
    let last_lines = lines::for_each(text, |line| reader.line(line))?;
    reader.last_lines(&last_lines);
    let mut report = reader.finish(path);
    report.program = format.program;
    report.energy_unit = format.energy_unit;
    if let Some(geometry) = &report.geometry {
        report.atom_count = Some(geometry.atoms.len());
        report.geometry_file = None;
    }
    // A sum of times would show the rounding errors of its parts.
    report.run_seconds = report.run_seconds.map(|sum| (sum * 1e3).round() / 1e3);
    report.ending = system_errors::explain(report.ending, &last_lines);
    if report.ending != Ending::Done {
        // An optimisation that ran out of steps or time has a sound energy for its last geometry.
        let is_limit = |fault: &Fault| matches!(fault.cause, Some(Cause::OptCycles | Cause::Time));
        report.energy = match (&report.ending, report.steps.last()) {
            (Ending::Unconverged(fault), Some(last)) if is_limit(fault) => {
                report.energy.or(Some(last.energy))
            }
            _ => None,
        };
        report.gibbs = None;
    }
    Ok(report)
}
