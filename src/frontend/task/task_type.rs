//! A task type: what the keys and sections of a `.conf` file mean.

mod keys;
mod own_command;
mod uses;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use keys::{KEYS, probably_meant};

use super::conf::{COMMAND, Conf, Entry, HELP, MAIN, SETUP};
use super::overhead::Overhead;
use super::script::push_line;
use super::shell;
use crate::calculation::{CommandNames, FileRules};
use crate::chem::judge::{Judge, Pattern};
use crate::chem::{self, Program};
use crate::job::{Digest, ReaderRole, Rules, TextPath, excerpt, printable};
use crate::os::text_file::Remark;

const MAX_NOTES: usize = 20;

/// How one kind of calculation is found, run and judged.
#[derive(Debug, Default)]
pub struct TaskType {
    pub name: String,
    /// Warnings and notices, for stderr.
    pub notes: Vec<String>,
    /// The file that it came from, for messages.
    pub source: String,
    pub text: Vec<u8>,
    pub judge: Judge,
    pub energy: Option<Pattern>,
    /// That pattern, or its absence, overrules a reader.
    pub(super) has_own_energy: bool,
    /// The program that its outputs are expected from, if it has a reader.
    pub(super) expected_program: Option<String>,
    pub energy_unit: Option<String>,
    pub run_time: Option<Pattern>,
    pub rules: Rules,
    pub(super) cores: Option<u32>,
    pub(super) memory_mb: Option<u64>,
    pub(super) overhead: Overhead,
    pub(super) spans_nodes: bool,
    /// Its cores are MPI ranks, which a scheduler has to give it as tasks.
    pub(super) is_mpi: bool,
    /// The program whose headers its inputs have, if btrun reads them.
    pub(super) program: Option<&'static dyn Program>,
    pub(super) output_suffix: String,
    /// Its file, unless it is built in.
    pub(super) file: Option<PathBuf>,
    /// The default for `-x`. `None` for a type that is known only by its name.
    pub(super) extra_args: Option<OsString>,
    pub(super) files: FileRules,
    /// Finds the name that an input gives its program's files.
    pub(super) prefix: Option<Pattern>,
    pub(super) default_prefix: Option<String>,
    /// The program's files have the same names for every input.
    pub(super) has_fixed_names: bool,
    /// It states no suffix, and so has `inp`.
    pub(super) has_default_suffix: bool,
    /// The input and the output are given to its code as full paths.
    pub(super) uses_absolute_paths: bool,
    /// How often its command runs, each time with another index. 0 is once, with none.
    pub(super) array_size: u32,
    description: Vec<u8>,
    /// The variables that its code reads, and those that it sets.
    read_variables: BTreeSet<String>,
    assigned_variables: BTreeSet<String>,
    command_digest: Option<Digest>,
    pub(super) raw: Raw,
    pub(super) scratch: Scratch,
    pub(super) variables: Vec<Entry>,
    pub(super) setup: Vec<u8>,
    pub(super) command: Vec<u8>,
    conf: Conf,
    /// The keys of btrun's that the file states, even as empty.
    stated_keys: BTreeSet<String>,
}

/// Settings for running whole folders.
#[derive(Debug, Default)]
pub(super) struct Raw {
    pub is_default: bool,
    /// The file that makes a folder a task.
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
}

/// Settings for a job's private scratch folder.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    pub is_used: bool,
    /// The command runs in the input's folder, and has scratch only for temporary files.
    pub stays_home: bool,

    pub discard: Vec<String>,
}

impl TaskType {
    /// Parses `text`, which is as `text_file` returns it, and has bash check its code. Errors and
    /// warnings start with `SOURCE:LINE`.
    pub(super) fn parse(name: &str, source: &str, text: &[u8]) -> Result<Self> {
        let place = |remark: Remark| {
            printable(&format!("{source}:{}: {}", remark.line, remark.text)).into_owned()
        };
        let mut conf = Conf::parse(text).map_err(|remark| anyhow!(place(remark)))?;
        let mut ty = Self {
            name: name.into(),
            source: source.into(),
            text: text.into(),
            output_suffix: "log".into(),
            program: chem::program_named(name),
            setup: conf.body(SETUP),
            command: conf.body(COMMAND),
            ..Self::default()
        };
        for section in &conf.sections {
            if let Some(meant) = probably_meant(&section.name, &[MAIN, SETUP, COMMAND]) {
                let text = format!("[{}] is not used; did you mean [{meant}]?", section.name);
                ty.note(place(Remark {
                    line: section.line,
                    text,
                }));
            }
        }
        for entry in std::mem::take(&mut conf.entries) {
            let line = entry.line;
            let warning = ty
                .add(entry)
                .map_err(|text| anyhow!(place(Remark { line, text })))?;
            if let Some(text) = warning {
                ty.note(place(Remark { line, text }));
            }
        }
        if conf
            .lines(COMMAND)
            .all(|(_, line)| matches!(line.trim_ascii(), [] | [b'#', ..]))
        {
            let hints: String = ty.notes.iter().map(|note| format!("; {note}")).collect();
            bail!("{source}: it has no command; write one in a [{COMMAND}] section{hints}");
        }
        let code = ty.code_in_place(&conf);
        let checked = shell::syntax_error(&code)
            .with_context(|| format!("cannot run bash, which {source} needs"))?;
        if let Some((line, text)) = checked {
            // Bash puts an unexpected end after the last line.
            let last = code.iter().filter(|byte| **byte == b'\n').count();
            bail!(place(Remark {
                line: line.min(last),
                text
            }));
        }
        ty.settle_judge()?;
        ty.settle_inputs();
        ty.describe_code();
        ty.conf = conf;
        ty.note_variables();
        ty.note_command_digest();
        Ok(ty)
    }

    /// A type of which only the name is known, from a run record.
    pub(super) fn unknown(name: &str) -> Self {
        Self {
            name: name.into(),
            source: format!("the type {}", excerpt(name)),
            judge: Judge::by_banner(),
            ..Self::default()
        }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.command.is_empty()
    }

    /// Whether its inputs are `.bwrk` files, which bring their own scripts.
    pub(super) fn is_bwrk(&self) -> bool {
        self.name == super::bwrk::TYPE
    }

    /// Completes the rules for which files are inputs.
    fn settle_inputs(&mut self) {
        let files = &mut self.files;
        if files.input_name.is_some() {
            files.suffixes.clear();
        } else if files.suffixes.is_empty() && !self.raw.is_default {
            files.suffixes.push("inp".into());
            self.has_default_suffix = true;
        }
        let templates = files.suffixes.iter().map(|it| format!("template.{it}"));
        files.ignore.extend(templates);
    }

    /// Notes the arguments and the files that the type's own code has.
    fn describe_code(&mut self) {
        let variables = || self.variables.iter();
        let extra_args = variables().rfind(|variable| variable.key == "EXTRA_ARGS");
        let extra_args = extra_args.map(|variable| variable.value.unquoted());
        self.extra_args = Some(OsStr::from_bytes(extra_args.unwrap_or_default()).into());
        let is_own = |key: &str| key == "PROGRAM" || !KEYS.contains(&key) && key != "EXTRA_ARGS";
        let mut code = self.command.clone();
        for variable in variables().filter(|variable| is_own(&variable.key)) {
            push_line(&mut code, &[variable.value.unquoted()]);
        }
        self.files.command = CommandNames::of(&code);
        self.files.raw_input = self.raw.input.clone().map(Into::into);
    }

    /// The program that it names in `PROGRAM`, without a folder.
    pub(super) fn program_name(&self) -> Option<String> {
        let stated = self.variables.iter().rfind(|entry| entry.key == "PROGRAM");
        Some(stated?.value.plain().rsplit('/').next()?.into())
    }

    /// Whether its code or its `PROGRAM` names this program.
    pub(super) fn runs(&self, program: &str) -> bool {
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let mut words = self.command.split(|byte| !is_part(byte));
        self.program_name().as_deref() == Some(program)
            || words.any(|word| word == program.as_bytes())
    }

    /// Takes over what `model` knows of its program's files, where this type leaves it unsaid.
    pub(super) fn inherit_file_rules(&mut self, model: &Self) {
        let is_unsaid = |key: &str| !self.stated_keys.contains(key);
        if is_unsaid("READER") {
            self.expected_program.clone_from(&model.expected_program);
        }
        let (own, known) = (&mut self.files, model.files.clone());
        if is_unsaid("READS") {
            own.reads = known.reads;
        }
        if is_unsaid("PRODUCTS") {
            own.products = known.products;
        }
        if is_unsaid("RESOURCE_PATTERN") {
            own.resource_pattern = known.resource_pattern;
        }
        if is_unsaid("RESTART_PATTERN") && is_unsaid("RESTART_FILES") {
            (own.restart_pattern, own.restart_files) = (known.restart_pattern, known.restart_files);
        }
        if is_unsaid("PREFIX_PATTERN") && is_unsaid("DEFAULT_PREFIX") {
            self.prefix.clone_from(&model.prefix);
            self.default_prefix.clone_from(&model.default_prefix);
        }
        // A command that makes folders of its own has dealt with it.
        if is_unsaid("FIXED_NAMES") && !self.runs("cd") {
            self.has_fixed_names = model.has_fixed_names;
        }
    }

    /// Adds a warning, unless there are enough.
    fn note(&mut self, text: String) {
        match self.notes.len() {
            ..MAX_NOTES => self.notes.push(text),
            MAX_NOTES => self
                .notes
                .push(format!("{}: there are more warnings", self.source)),
            _ => {}
        }
    }

    /// Takes over the program whose outputs `model` has, and what their products are called.
    pub(super) fn inherit_reader(&mut self, model: Self) -> Result<()> {
        if !self.stated_keys.contains("READER") {
            self.rules.program = model.rules.program;
        }
        if !self.stated_keys.contains("PRODUCT_PATTERN") {
            self.files.product_pattern = model.files.product_pattern;
        }
        self.settle_judge()
    }

    /// Decides between the type's patterns and a program's reader.
    fn settle_judge(&mut self) -> Result<()> {
        let states = |key| self.stated_keys.contains(key);
        let rules = &mut self.rules;
        let is_turned_off = states("SUCCESS_PATTERN") && rules.success.is_none();
        rules.reader = if states("READER") && rules.program.is_none() {
            ReaderRole::None
        } else if !is_turned_off && rules.patterns().flatten().all(is_copied) {
            ReaderRole::Decides
        } else if states("SUCCESS_PATTERN") {
            ReaderRole::Informs
        } else {
            ReaderRole::Completes
        };
        self.judge = Judge::new(&self.rules)?;
        if self.rules.program.is_some() {
            self.expected_program.clone_from(&self.rules.program);
        }
        Ok(())
    }

    /// Its name, and which files it takes for inputs.
    pub fn described(&self) -> String {
        let wanted: Vec<String> = match &self.raw.input {
            Some(marker) if self.raw.is_default => vec![TextPath::escaped(marker)],
            _ if let Some(name) = &self.files.input_name => vec![TextPath::escaped(&**name)],
            _ => self
                .files
                .suffixes
                .iter()
                .map(|suffix| format!("*.{suffix}"))
                .collect(),
        };
        if wanted.is_empty() {
            self.name.clone()
        } else {
            format!("{} ({})", self.name, wanted.join(", "))
        }
    }

    /// Its `DESCRIPTION`, and the lines between `HELP_START` and `HELP_END`, without comment marks.
    pub fn help(&self) -> Vec<&[u8]> {
        let lines = || self.conf.lines(HELP).map(|(_, line)| line);
        let is_commented = lines().all(|line| line.is_empty() || line.starts_with(b"#"));
        let mark = |line: &[u8]| {
            if is_commented {
                usize::from(line.starts_with(b"#")) + usize::from(line.starts_with(b"# "))
            } else {
                0
            }
        };
        let description = self.description.split(|byte| *byte == b'\n');
        let description = description.filter(|line| !line.is_empty());
        (description.chain(lines().map(|line| &line[mark(line)..]))).collect()
    }

    /// The shell code that `--post-var` names: a section, or else a variable's text.
    pub fn named_code(&self, name: &str) -> Result<Vec<u8>> {
        let section = self.conf.body(&name.to_ascii_uppercase().replace('-', "_"));
        let variable = || {
            self.variables
                .iter()
                .rfind(|variable| variable.key.eq_ignore_ascii_case(name))
        };
        let code = Some(section)
            .filter(|code| !code.is_empty())
            .or_else(|| Some(variable()?.value.code()));
        let code = code.with_context(|| {
            format!(
                "--post-var {name}: {} has no variable or section of that name",
                self.source
            )
        })?;
        match shell::syntax_error(&code)? {
            Some((_, cause)) => bail!("--post-var {name} in {}: {cause}", self.source),
            None => Ok(code),
        }
    }

    /// All that bash will read, each line where the file has it, so that bash's line numbers are
    /// the file's.
    fn code_in_place(&self, conf: &Conf) -> Vec<u8> {
        let mut lines: Vec<(usize, &[u8], &[u8])> = Vec::new();
        for (number, line) in conf.lines(SETUP).chain(conf.lines(COMMAND)) {
            if !line.is_empty() {
                lines.push((number, b"", line));
            }
        }
        for entry in &self.variables {
            lines.push((entry.line, b"V=", &entry.value.word));
        }
        lines.sort_unstable();
        let mut code = Vec::new();
        let mut written = 0;
        for (number, start, rest) in lines {
            code.extend(std::iter::repeat_n(
                b'\n',
                number.saturating_sub(written + 1),
            ));
            push_line(&mut code, &[start, rest]);
            written = number + rest.iter().filter(|byte| **byte == b'\n').count();
        }
        code
    }
}

/// Whether `pattern` is one that `--print-type` has put into users' files. Such a pattern is not
/// theirs, and gives wrong verdicts and energies where a reader gives right ones.
fn is_copied(pattern: &str) -> bool {
    (include_str!("copied_patterns.txt").lines()).any(|known| known == pattern)
}

#[cfg(test)]
impl TaskType {
    /// A type with these lines in `[main]`, and a command that does nothing.
    pub(super) fn with_keys(keys: &str) -> Self {
        Self::parse(
            "t",
            "t.conf",
            format!("{keys}\n[RUN_CMD_TEMPLATE]\ntrue\n").as_bytes(),
        )
        .unwrap()
    }
}

#[cfg(test)]
mod tests;
