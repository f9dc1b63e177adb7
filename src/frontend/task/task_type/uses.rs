//! Which variables a type's code reads, and which it sets for itself.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

use super::TaskType;

/// This keeps the cost of a very long line in proportion to it.
const MAX_PER_LINE: usize = 100;

static READ: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\$\{?(\w+)").expect("it is valid"));
/// `NAME=` where a statement starts, a loop's variable, or `${NAME:-DEFAULT}`.
static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)(?:^|;)\s*(?:export |local )?(\w+)=|\bfor (\w+) in\b|\$\{(\w+):?[-=][^}]";
    Regex::new(pattern).expect("it is valid")
});

impl TaskType {
    pub(super) fn note_variables(&mut self) {
        for line in code_lines(&self.text) {
            let text = |name: &[u8]| name.to_str_lossy().into_owned();
            // `ARGS="$ARGS -v"` builds on btrun's value.
            let builds_on_it = |name: &String| {
                let starts = [format!("${name}"), format!("${{{name}}}")];
                let values = ["=", "=\""].map(|equals| format!("{name}{equals}"));
                (values.iter()).any(|value| {
                    starts
                        .iter()
                        .any(|it| line.contains_str(value.clone() + it))
                })
            };
            let assigned = names_by(&ASSIGNED, line).map(text).take(MAX_PER_LINE);
            (self.assigned_variables).extend(assigned.filter(|name| !builds_on_it(name)));
            self.read_variables.extend(variables_in(line).map(text));
        }
    }

    /// Whether its code has `$name`.
    pub(in crate::frontend::task) fn reads(&self, name: &str) -> bool {
        self.read_variables.contains(name)
    }

    /// Whether its code gives `name` a value of its own.
    pub(in crate::frontend::task) fn assigns(&self, name: &str) -> bool {
        self.assigned_variables.contains(name)
    }
}

/// The lines that are no comments.
pub(super) fn code_lines(code: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = code.lines().map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.starts_with(b"#"))
}

/// The names of the variables that `code` reads.
pub(super) fn variables_in(code: &[u8]) -> impl Iterator<Item = &[u8]> {
    names_by(&READ, code)
}

/// The first group of each match.
fn names_by<'a>(pattern: &'static Regex, code: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let found = pattern.captures_iter(code);
    found.filter_map(|parts| Some(parts.iter().skip(1).flatten().next()?.as_bytes()))
}
