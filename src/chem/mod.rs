//! What btrun knows of chemistry programs: their inputs, and how to judge their outputs.
//!
//! A program that needs more than a task type's patterns has one file here, which implements
//! [`Program`], and an entry in `PROGRAMS`.

mod directives;
pub mod energy;
mod gaussian;
pub mod judge;
mod orca;

pub mod output;
pub mod packed;
pub mod repair;
pub mod spin;
pub mod thermo;

use std::fmt::Debug;
use std::path::Path;

pub use directives::{InputDirectives, MAX_WARNINGS};

use crate::job::excerpt;

const PROGRAMS: [&dyn Program; 2] = [&gaussian::Gaussian, &orca::Orca];

/// Reads a file that the input includes, as `text_file` would.
pub type Include<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

/// The rules of a program whose inputs btrun reads.
pub trait Program: Debug + Sync {
    /// Its name in messages.
    fn name(&self) -> &'static str;

    /// The task types that stand for it. The first is its name for `HEADER_FORMAT`.
    fn type_names(&self) -> &'static [&'static str];

    /// Finds the resources and side files that an input states. `text` is as `text_file` returns
    /// it.
    fn probe(&self, text: &[u8], include: Include) -> InputDirectives;

    /// The variables that fit the program to the cores and memory that it gets.
    fn environment(
        &self,
        header: &InputDirectives,
        cores: u32,
        memory_mb: Option<u64>,
    ) -> Vec<(&'static str, String)>;

    /// Whether its cores are MPI ranks, and not threads.
    fn is_mpi(&self) -> bool;

    /// The directive without which it uses one core, whatever it is given.
    fn required_cores_directive(&self) -> Option<&'static str>;

    /// Whether a word of this line of an input can be a file that the program reads.
    fn can_name_files(&self, _line: &[u8]) -> bool {
        true
    }

    /// Further warnings about an input that is to run in the folder `home`.
    fn lint(&self, _text: &[u8], _header: &InputDirectives, _home: &Path) -> Vec<String> {
        Vec::new()
    }

    /// The warning for an input that claims something which the input `other` claims too.
    fn describe_clash(&self, clash: Clash, other: &str) -> String {
        match clash {
            Clash::Checkpoint(path) => format!("{} is shared with {other}", shown(path)),
            Clash::Processor(id) => format!("it is pinned to processor {id}, like {other}"),
        }
    }
}

/// What two inputs claim, and only one can have at a time.
pub enum Clash<'a> {
    Checkpoint(&'a Path),
    Processor(u32),
}

/// The program that a task type's name, or its `HEADER_FORMAT`, stands for.
pub fn program_named(name: &str) -> Option<&'static dyn Program> {
    let name = name.to_ascii_lowercase();
    PROGRAMS
        .into_iter()
        .find(|program| program.type_names().contains(&&*name))
}

/// One name for each program, as `HEADER_FORMAT` takes it.
pub fn header_formats() -> Vec<&'static str> {
    PROGRAMS
        .iter()
        .map(|program| program.type_names()[0])
        .collect()
}

/// A path that an input names, for a message.
pub fn shown(path: &Path) -> String {
    excerpt(path.as_os_str().as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::os::text_file::normalize;

    pub fn resources(program: &dyn Program, text: &str) -> (Option<u32>, Option<u64>) {
        let header = program.probe(text.as_bytes(), &|_| None);
        assert_eq!(header.mistake, None);
        (header.cores, header.memory_mb)
    }

    /// The mistake or else the first warning that `text` gets, with its line.
    pub fn complaint(program: &dyn Program, text: impl AsRef<[u8]>) -> String {
        let header = program.probe(text.as_ref(), &|_| None);
        let remark = header.mistake.as_ref().or(header.warnings.first()).unwrap();
        format!("{}: {}", remark.line, remark.text)
    }

    const PIECES: &str = concat!(
        r"(%|%cpu=|%mem=|%nproc=|%pal |nprocs |end|%maxcore |PAL|--link1--|\$new_job|new_step|",
        r#"\* xyzfile|%compound|@|[0-9]{1,22}|[-/,.\n\n #!="(水\xa0]|GW){0,30}"#
    );

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_text_is_probed_without_a_panic(text in PIECES) {
            for program in PROGRAMS {
                let header = program.probe(text.as_bytes(), &|_| Some(text.clone().into()));
                prop_assert!(header.cores != Some(0));
            }
        }

        #[test]
        fn case_spaces_and_line_ends_change_nothing(
            cores in 2..200u32,
            size in 1..9000u64,
            gap in "[ \t\u{a0}\u{202f}\u{3000}\u{200b}]{0,2}",
            end in "\r?\n",
            upper: bool,
        ) {
            let link0 = format!("{gap}%nprocshared{gap}={gap}{cores}{gap}\n%mem={size}mb{gap}!x\n");
            let blocks = format!("%{gap}pal\nnprocs {gap}{cores} end\n%maxcore\n{size}{gap}#x\n");
            let memories = [size, size * u64::from(cores)];
            for ((program, text), memory_mb) in PROGRAMS.iter().zip([link0, blocks]).zip(memories) {
                let text = format!("\u{feff}{}", text.replace('\n', &end));
                let text = if upper { text.to_uppercase() } else { text };
                let header = program.probe(&normalize(text.into()), &|_| None);
                prop_assert_eq!((header.cores, header.memory_mb), (Some(cores), Some(memory_mb)));
            }
        }
    }
}
