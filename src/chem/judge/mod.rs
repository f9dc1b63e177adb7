//! Reading a calculation's output to see how it ended, in bounded memory and in any encoding.

mod backwards;
mod pattern;

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use backwards::{Chunk, Chunks};
pub use pattern::Pattern;

use super::output::{self, Ending, Format, Report};
use super::packed::is_packed;
use crate::job::{ReaderRole, Rules};

/// How a calculation ended, by its output. A bad ending comes with the line that shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Done,
    Failed(String),
    /// It ended normally, without reaching its goal.
    Unconverged(String),
    /// It has no end marker.
    Truncated(String),
}

/// How much of an output to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    /// All that bears on the verdict.
    Whole,
    /// Of a large output only the end, for a quick look at many.
    End,
}

/// What is made of an output.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// What its program's reader has found. After a quick look, only the ending counts.
    pub report: Option<Report>,
}

/// A job's [`Rules`], compiled.
#[derive(Clone, Debug, Default)]
pub struct Judge {
    success: Option<Pattern>,
    failure: Option<Pattern>,
    unconverged: Option<Pattern>,
    step: Option<Pattern>,
    reader: ReaderRole,
    format: Option<&'static Format>,
}

/// The last match of a pattern.
struct Hit {
    place: Range<u64>,
    text: String,
}

impl Judge {
    pub fn new(rules: &Rules) -> Result<Self> {
        let compile = |pattern: &Option<String>| pattern.as_deref().map(Pattern::new).transpose();
        Ok(Self {
            success: compile(&rules.success)?,
            failure: compile(&rules.failure)?,
            unconverged: compile(&rules.unconverged)?,
            step: compile(&rules.step)?,
            reader: rules.reader,
            format: rules.program.as_deref().and_then(output::format_named),
        })
    }

    /// One with no pattern, for outputs of any program that has a reader.
    pub fn by_banner() -> Self {
        Self {
            reader: ReaderRole::Informs,
            ..Self::default()
        }
    }

    /// The file that stands for `output`, if the run has written anything. VASP writes a band's
    /// outputs only into its images' folders.
    pub fn written(&self, output: &Path) -> Option<PathBuf> {
        if output.exists() {
            return Some(output.into());
        }
        let images = output::band_outputs(self.band_folder(output)?).ok()?;
        images.into_iter().find(|image| image.exists())
    }

    fn band_folder<'a>(&self, output: &'a Path) -> Option<&'a Path> {
        let is_vasp = self.format.is_some_and(|format| format.program == "vasp");
        let is_outcar = output.file_stem().is_some_and(|name| name == "OUTCAR");
        if is_vasp && is_outcar {
            output.parent()
        } else {
            None
        }
    }

    /// Judges `output`, by the patterns and by its program's reader. With neither, it is done.
    pub fn judge(&self, output: &Path, depth: Depth) -> io::Result<Judgement> {
        let is_needed = match self.reader {
            ReaderRole::None => false,
            ReaderRole::Informs => depth == Depth::Whole,
            ReaderRole::Completes | ReaderRole::Decides => true,
        };
        let report = if is_needed {
            self.report(output, depth)?
        } else {
            None
        };
        let Some(ending) = report.as_ref().map(|report| &report.ending) else {
            let verdict = self.verdict(output, depth)?;
            return Ok(Judgement { verdict, report });
        };
        let verdict = match self.reader {
            ReaderRole::Decides => ending.into(),
            _ if !output.exists() => ending.into(),
            role => match (self.verdict(output, depth)?, ending) {
                (Verdict::Done, _) if role == ReaderRole::Completes => ending.into(),
                (Verdict::Truncated(_), Ending::Failed(_) | Ending::Unconverged(_)) => {
                    ending.into()
                }
                (verdict, _) => verdict,
            },
        };
        Ok(Judgement { verdict, report })
    }

    /// What the reader that its banner picks, or else that of the type's program, makes of `output`.
    pub fn report(&self, output: &Path, depth: Depth) -> io::Result<Option<Report>> {
        if let Some(folder) = self.band_folder(output)
            && let Some(band) = output::read_band(folder)?
        {
            return Ok(Some(band));
        }
        match depth {
            Depth::Whole => output::read(output, self.format),
            Depth::End => output::read_end(output, self.format),
        }
    }

    /// Judges the last step of `output` by the patterns. Without any, every output is done.
    fn verdict(&self, output: &Path, depth: Depth) -> io::Result<Verdict> {
        let patterns = [&self.success, &self.failure, &self.unconverged];
        if patterns.iter().all(|pattern| pattern.is_none()) {
            return Ok(Verdict::Done);
        }
        let mut hits: [Option<Hit>; 3] = [None, None, None];
        let mut last_line = None;
        let mut chunks = Chunks::new(open_regular(output)?)?;
        while let Some(chunk) = chunks.next()? {
            last_line = last_line.or_else(|| {
                chunk
                    .bytes
                    .rsplit(|byte| *byte == b'\n')
                    .find_map(pattern::telling_text)
            });
            let step = self.step.as_ref().and_then(|step| step.last_in(&chunk, 0));
            let from = step.as_ref().map_or(0, |step| step.start);
            for (pattern, hit) in patterns
                .iter()
                .zip(&mut hits)
                .filter(|(_, hit)| hit.is_none())
            {
                *hit = pattern
                    .as_ref()
                    .and_then(|pattern| pattern.last_in(&chunk, from))
                    .map(|found| Hit::new(&chunk, found));
            }
            let [success, failure, _] = &hits;
            let is_settled =
                depth == Depth::End || self.failure.is_none() && self.unconverged.is_none();
            if step.is_some() || failure.is_some() || success.is_some() && is_settled {
                break;
            }
        }

        let [success, failure, unconverged] = hits;
        let has_ended = success.is_some() || self.success.is_none();
        // MOPAC lists a cycle limit inside the same box as its errors.
        let explains =
            |failure: &Hit, unconverged: &Hit| failure.place.contains(&unconverged.place.start);
        Ok(match (failure, unconverged) {
            (Some(failure), Some(unconverged)) if has_ended && explains(&failure, &unconverged) => {
                Verdict::Unconverged(unconverged.text)
            }
            (Some(failure), _) => Verdict::Failed(failure.text),
            _ if !has_ended => Verdict::stopped_at(last_line.as_deref()),
            (None, Some(unconverged)) => Verdict::Unconverged(unconverged.text),
            (None, None) => Verdict::Done,
        })
    }
}

impl From<&Ending> for Verdict {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Done => Self::Done,
            Ending::Failed(fault) => Self::Failed(fault.line.clone()),
            Ending::Unconverged(fault) => Self::Unconverged(fault.line.clone()),
            Ending::Truncated(fault) if fault.cause.is_some() => {
                Self::Truncated(fault.line.clone())
            }
            Ending::Truncated(fault) => {
                Self::stopped_at(Some(&*fault.line).filter(|line| !line.is_empty()))
            }
        }
    }
}

impl Verdict {
    fn stopped_at(last_line: Option<&str>) -> Self {
        Self::Truncated(match last_line {
            Some(line) => format!("the output stops at: {line}"),
            None => "the output is empty".into(),
        })
    }
}

impl Hit {
    fn new(chunk: &Chunk, found: Range<usize>) -> Self {
        Self {
            place: chunk.offset + found.start as u64..chunk.offset + found.end as u64,
            text: pattern::lines_of(chunk.bytes, found),
        }
    }
}

/// The groups of the pattern's last match, by name or else by number, as numbers.
pub fn last_numbers(output: &Path, pattern: &Pattern) -> io::Result<Vec<(Option<String>, f64)>> {
    let mut chunks = Chunks::new(open_regular(output)?)?;
    while let Some(chunk) = chunks.next()? {
        if let Some(found) = pattern.last_in(&chunk, 0) {
            return Ok(pattern.numbers_at(chunk.bytes, found.start));
        }
    }
    Ok(Vec::new())
}

/// The last lines that say something, last first, from a small part of the file's end.
pub fn last_lines(path: &Path, count: usize) -> Vec<String> {
    let read = || {
        let mut chunks = Chunks::new(open_regular(path).ok()?).ok()?;
        let lines = chunks.next().ok()??.bytes.rsplit(|byte| *byte == b'\n');
        Some(
            lines
                .filter_map(pattern::telling_text)
                .take(count)
                .collect(),
        )
    };
    read().unwrap_or_default()
}

/// Opens a file to read it from its end. A packed one is first unpacked, into a file with no name.
fn open_regular(path: &Path) -> io::Result<File> {
    // Opening a FIFO would block.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    if !is_packed(path) {
        return Ok(file);
    }
    let mut plain = tempfile::tempfile()?;
    io::copy(&mut flate2::read::MultiGzDecoder::new(file), &mut plain)?;
    plain.rewind()?;
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdict(text: &[u8], depth: Depth) -> Verdict {
        let pattern = |text: &str| Some(text.to_string());
        let rules = Rules {
            success: pattern("^ok$"),
            failure: pattern(r"(^why.*\n)?^bad"),
            unconverged: pattern("limit"),
            step: pattern("^step"),
            ..Rules::default()
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Judge::new(&rules)
            .unwrap()
            .verdict(file.path(), depth)
            .unwrap()
    }

    #[test]
    fn only_the_last_step_counts() {
        for (text, expected) in [
            (&b"bad\nstep\nok\r\nmore \xd6\xd0\n"[..], Verdict::Done),
            (
                b"ok\nstep 2\n ***\n",
                Verdict::Truncated("the output stops at: step 2".into()),
            ),
            (
                b"ok\nwhy not\nbad  end\nok\n",
                Verdict::Failed("why not | bad end".into()),
            ),
            (
                b"* limit reached *\nok",
                Verdict::Unconverged("limit reached".into()),
            ),
            (
                b"limit\n",
                Verdict::Truncated("the output stops at: limit".into()),
            ),
            (b"bad limit\nok", Verdict::Failed("bad limit".into())),
            (
                b"why limit\nbad\nok",
                Verdict::Unconverged("why limit".into()),
            ),
            (b"", Verdict::Truncated("the output is empty".into())),
        ] {
            assert_eq!(verdict(text, Depth::Whole), expected);
        }
    }

    #[test]
    fn a_quick_look_stops_at_the_success_marker() {
        let text = [&b"limit\n"[..], &b"x\n".repeat(100_000), b"ok\n"].concat();
        assert_eq!(verdict(&text, Depth::End), Verdict::Done);
        assert_eq!(
            verdict(&text, Depth::Whole),
            Verdict::Unconverged("limit".into())
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn a_marker_is_found_across_a_chunk_boundary(
            after in 65_510..65_550usize,
            filler in prop::sample::select(&b"x\n\0\xff"[..]),
        ) {
            let before = vec![filler; 70_000];
            let after = vec![filler; after];
            let text = [&before[..], b"\nnot ok\nlimit\n", &after, b"\nok\n"].concat();
            prop_assert_eq!(verdict(&text, Depth::Whole), Verdict::Unconverged("limit".into()));
            let cut_short = &text[..text.len() - 3];
            prop_assert!(matches!(verdict(cut_short, Depth::Whole), Verdict::Truncated(_)));
        }
    }
}
