//! A task type: what the keys and sections of a `.conf` file mean.

use anyhow::{Context, Result, anyhow, bail};
use wildmatch::WildMatch;

use super::conf::{COMMAND, Conf, Entry, MAIN, Remark, SETUP};
use super::shell;
use crate::job::{printable, units};

/// The keys that btrun reads. Any other is the user's own variable.
const KEYS: [&str; 6] = ["CONF_CORES", "CONF_MEMORY", "SUFFIX", "OUTPUT_SUFFIX", "IGNORE", "PROGRAM"];
/// A type that set these would make a job use other than what was reserved or scanned.
const SET_BY_BTRUN: [&str; 5] = ["CORES", "MEMORY", "ACTUAL_INPUT_FILE", "ACTUAL_OUTPUT_FILE", "INPUT_STEM"];

#[derive(Debug, Default)]
pub struct TaskType {
    pub name: String,
    /// Warnings and notices, for stderr.
    pub notes: Vec<String>,
    /// The file that it came from, for messages.
    pub(super) source: String,
    pub(super) cores: Option<u32>,
    pub(super) memory_mb: Option<u64>,
    /// Without their dots.
    pub(super) suffixes: Vec<String>,
    pub(super) output_suffix: String,
    pub(super) ignore: Vec<WildMatch>,
    pub(super) variables: Vec<Entry>,
    pub(super) setup: Vec<u8>,
    pub(super) command: Vec<u8>,
}

impl TaskType {
    /// `text` is as `typed_file` returns it. Errors and warnings start with `SOURCE:LINE`.
    pub(super) fn parse(name: &str, source: &str, text: &[u8]) -> Result<Self> {
        let place = |remark: Remark| printable(&format!("{source}:{}: {}", remark.line, remark.text)).into_owned();
        let mut conf = Conf::parse(text).map_err(|remark| anyhow!(place(remark)))?;
        let mut ty = Self {
            name: name.into(),
            source: source.into(),
            output_suffix: "log".into(),
            setup: conf.body(SETUP),
            command: conf.body(COMMAND),
            ..Self::default()
        };
        for section in &conf.sections {
            if let Some(meant) = near_miss(&section.name, &[MAIN, SETUP, COMMAND]) {
                let text = format!("[{}] is not used; did you mean [{meant}]?", section.name);
                ty.notes.push(place(Remark { line: section.line, text }));
            }
        }
        for entry in std::mem::take(&mut conf.entries) {
            let line = entry.line;
            let warning = ty.add(entry).map_err(|text| anyhow!(place(Remark { line, text })))?;
            ty.notes.extend(warning.map(|text| place(Remark { line, text })));
        }
        if conf.lines(COMMAND).all(|(_, line)| matches!(line.trim_ascii(), [] | [b'#', ..])) {
            let hints: String = ty.notes.iter().map(|note| format!("; {note}")).collect();
            bail!("{source}: it has no command; write one in a [{COMMAND}] section{hints}");
        }
        let code = ty.code_in_place(&conf);
        let checked = shell::syntax_error(&code).with_context(|| format!("cannot run bash, which {source} needs"))?;
        if let Some((line, text)) = checked {
            // Bash puts an unexpected end after the last line.
            let last = code.iter().filter(|byte| **byte == b'\n').count();
            bail!(place(Remark { line: line.min(last), text }));
        }
        Ok(ty)
    }

    /// Takes a line of `[main]`, and returns a warning if it deserves one.
    fn add(&mut self, mut entry: Entry) -> Result<Option<String>, String> {
        let (key, upper) = (entry.key.clone(), entry.key.to_ascii_uppercase());
        let meant = near_miss(&upper, &KEYS).map(|meant| format!("; did you mean {meant}?"));
        if SET_BY_BTRUN.contains(&&*key) {
            return Ok(Some(format!("{key} is set by btrun, so this line is ignored{}", meant.unwrap_or_default())));
        }
        if KEYS.contains(&&*upper) {
            let value = entry.value.plain();
            self.set(&upper, &value).map_err(|cause| format!("{upper}={value}: {cause}"))?;
            entry.key = upper;
        }
        self.variables.push(entry);
        Ok(meant.map(|meant| format!("{key} is only a variable{meant}")))
    }

    /// An empty value leaves a key at its default.
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let stated = Some(value).filter(|value| !value.is_empty());
        let items = || value.split([',', ';', ' ', '\t']).filter(|item| !item.is_empty());
        match key {
            "CONF_CORES" => self.cores = stated.map(units::parse_cores).transpose()?,
            "CONF_MEMORY" => self.memory_mb = stated.map(units::parse_memory).transpose()?,
            "SUFFIX" => self.suffixes = items().map(suffix).collect::<Result<_, _>>()?,
            "OUTPUT_SUFFIX" => self.output_suffix = suffix(stated.unwrap_or("log"))?,
            "IGNORE" => self.ignore = items().map(WildMatch::new_case_insensitive).collect(),
            _ => {}
        }
        Ok(())
    }

    /// All that bash will read, each line where the file has it, so that bash's line numbers are the file's.
    fn code_in_place(&self, conf: &Conf) -> Vec<u8> {
        let mut lines: Vec<_> = conf.lines(SETUP).chain(conf.lines(COMMAND)).cloned().collect();
        lines.extend(self.variables.iter().map(|entry| (entry.line, [b"V=", &entry.value.word[..]].concat())));
        lines.sort();
        let (mut code, mut written) = (Vec::new(), 0);
        for (number, line) in lines {
            code.extend(std::iter::repeat_n(b'\n', number - written - 1).chain(line).chain([b'\n']));
            written = number;
        }
        code
    }
}

/// `gjf`, `.gjf` or `*.gjf`.
fn suffix(text: &str) -> Result<String, String> {
    let bare = text.trim_start_matches('*').trim_start_matches('.');
    if bare.is_empty() || bare.contains(|c: char| !c.is_alphanumeric() && !"._-+".contains(c)) {
        return Err("a suffix is the end of a file name, such as gjf or out".into());
    }
    Ok(bare.into())
}

/// The known name that `name` is probably a slip for.
fn near_miss(name: &str, known: &[&'static str]) -> Option<&'static str> {
    let is_near = |meant: &&str| {
        let slips = if meant.len() > 6 { 2 } else { 1 };
        // Such as `CORES`, `CONF_MEM` and `RUN_CMD`.
        let is_part = name.len() >= 5 && (meant.strip_prefix("CONF_") == Some(name) || meant.starts_with(name));
        (is_part && name != "OUTPUT") || (name.len().abs_diff(meant.len()) <= slips && distance(name, meant) <= slips)
    };
    known.iter().copied().find(is_near).filter(|_| !known.contains(&name))
}

/// Levenshtein's.
fn distance(a: &str, b: &str) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (i, left) in a.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, right) in b.bytes().enumerate() {
            let best = (diagonal + usize::from(left != right)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[b.len()]
}

#[cfg(test)]
impl TaskType {
    /// A type with these lines in `[main]`, and a command that does nothing.
    pub(super) fn with_keys(keys: &str) -> Self {
        Self::parse("t", "t.conf", format!("{keys}\n[RUN_CMD_TEMPLATE]\ntrue\n").as_bytes()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::typed_file;

    #[test]
    fn a_file_as_people_save_it() {
        let text =
            b"\xef\xbb\xbf# \xd7\xca\xd4\xb4\r\nconf_cores = \"4\" # \xba\xcb\r\n[Main]\r\nexport CONF_MEMORY='2G'\r\n\
            Suffix=*.gjf, .COM inp\r\nOUTPUT_SUFFIX=.out\r\n[run_cmd_template]\r\nls !(x)\r\n";
        let ty = TaskType::parse("t", "t.conf", &typed_file::normalize(text.into())).unwrap();
        assert_eq!((ty.cores, ty.memory_mb, &*ty.output_suffix), (Some(4), Some(2048), "out"));
        assert_eq!(ty.suffixes, ["gjf", "COM", "inp"]);
        assert_eq!((&ty.command[..], ty.notes.len()), (&b"ls !(x)\n"[..], 0));
    }

    #[test]
    fn mistakes_name_their_line() {
        for (text, expected) in [
            ("[main]\nCONF_CORES=0", "t.conf:2: CONF_CORES=0: cores must"),
            ("\n\nCONF_MEMORY=lots", "t.conf:3: CONF_MEMORY=lots: memory is"),
            ("OUTPUT_SUFFIX=../x", "t.conf:1: OUTPUT_SUFFIX=../x: a suffix"),
            ("[main]\nmodule load x", "t.conf:2: expected KEY=VALUE"),
            ("[main", "t.conf:1: a section heading"),
            ("A='x", "t.conf:1: a quote"),
            ("\nHELP_START", "t.conf:2: HELP_START has no"),
            ("A=1\n[ENV_SETUP]\ntrue\nfi\n[RUN_CMD_TEMPLATE]\ngo", "t.conf:4: syntax error"),
            ("[RUN_CMD_TEMPLATE]\nif go; then\n  x", "t.conf:3: syntax error"),
            ("[RUN_CMD_TEMPLATE]\ncat <<EOF", "here-document at line 2"),
            ("[RUN_CMD_TEMPLATE]\n# nothing", "t.conf: it has no command"),
            ("[RUN_CMD_TEMPLTE]\ngo", "t.conf:1: [RUN_CMD_TEMPLTE] is not used; did you mean [RUN_CMD_TEMPLATE]?"),
        ] {
            let error = TaskType::parse("t", "t.conf", text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?} gave {error}");
        }
    }

    #[test]
    fn near_misses_warn_and_other_keys_do_not() {
        let ty = TaskType::with_keys("CONF_CORE=2\nCORES=2\nPREFIX=/opt\nCONF_SPAN_NODES=false\nOUTPUT_FILE=x");
        let expected = [
            "t.conf:1: CONF_CORE is only a variable; did you mean CONF_CORES?",
            "t.conf:2: CORES is set by btrun, so this line is ignored; did you mean CONF_CORES?",
        ];
        assert_eq!(ty.notes, expected);
    }
}
