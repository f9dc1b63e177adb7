//! Judges a nudged elastic band, which has no OUTCAR of its own but one for each image.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::super::lines::{self, Source};
use super::super::text::{integer, words};
use super::super::{Ending, Fault, Report, Step, read_as};
use super::FORMAT;
use crate::chem::packed::as_left;

/// The most images that a band is taken to have.
const MAX_IMAGES: usize = 999;

/// The OUTCARs of the moving images, if the INCAR in `folder` asks for a band, and else none.
/// They need not exist.
pub fn band_outputs(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let incar = match Source::open(&folder.join("INCAR")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        incar => incar?,
    };
    // Of a tag that is given twice, VASP takes the first.
    let mut images = None;
    lines::for_each(incar.into_text(), |line| {
        images = images.or_else(|| images_in(line))
    })?;
    let images = images.unwrap_or(0);
    if images > MAX_IMAGES {
        let message = format!("the INCAR asks for more than {MAX_IMAGES} IMAGES");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    let outputs = (1..=images).map(|image| as_left(&folder.join(format!("{image:02}/OUTCAR"))));
    Ok(outputs.collect())
}

/// The report on the band in `folder`, or `None` if there is no band or it has not started.
///
/// It is done when every image is. It has no one energy or geometry. Each of its steps has the
/// highest energy among the images.
pub fn read_band(folder: &Path) -> io::Result<Option<Report>> {
    let outputs = band_outputs(folder)?;
    if !outputs.iter().any(|output| output.exists()) {
        return Ok(None);
    }
    let mut band = Report {
        program: FORMAT.program,
        energy_unit: FORMAT.energy_unit,
        ending: Ending::Done,
        ..Report::default()
    };
    for (number, output) in (1..).zip(&outputs) {
        let mut image = match read_as(&FORMAT, output) {
            Err(error) if error.kind() == ErrorKind::NotFound => Report {
                ending: Ending::Truncated(Fault::unexplained(b"It has no OUTCAR.")),
                ..Report::default()
            },
            image => image?,
        };
        if let Ending::Failed(fault) | Ending::Unconverged(fault) | Ending::Truncated(fault) =
            &mut image.ending
        {
            fault.line = format!("Image {number:02}: {}", fault.line);
        }
        if gravity(&image.ending) > gravity(&band.ending) {
            band.ending = image.ending;
        }
        if number == 1 {
            band.method = image.method;
            band.atom_count = image.atom_count;
            band.run_seconds = image.run_seconds;
            band.steps.clone_from(&image.steps);
        }
        // An image's printed forces include the pull along the band, which never vanishes.
        let highest = |(top, step): (&Step, &Step)| Step {
            energy: top.energy.max(step.energy),
            max_force: None,
        };
        band.steps = band.steps.iter().zip(&image.steps).map(highest).collect();
    }
    Ok(Some(band))
}

/// The value of `IMAGES` in a line of an INCAR, which may hold several tags and a comment.
fn images_in(line: &[u8]) -> Option<usize> {
    let code = line.split(|byte| b"#!".contains(byte)).next()?;
    code.split(|&byte| byte == b';').find_map(|statement| {
        let (tag, value) = statement.split_at(memchr::memchr(b'=', statement)?);
        if !tag.trim_ascii().eq_ignore_ascii_case(b"IMAGES") {
            return None;
        }
        integer(words(&value[1..]).next()?)
    })
}

/// Ranks endings by how much they tell: one image's failure cuts off all the others.
fn gravity(ending: &Ending) -> u8 {
    match ending {
        Ending::Done => 0,
        Ending::Unconverged(_) => 1,
        Ending::Truncated(_) => 2,
        Ending::Failed(_) => 3,
    }
}
