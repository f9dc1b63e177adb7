//! What the command of a user's own type means for its results.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

use super::TaskType;
use super::uses::{code_lines, variables_in};
use crate::job::Digest;

static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^(?:export |local )?(\w+)=(\S*)$").expect("it is valid"));

/// The variables whose values are the command's, or which the record has in another place.
const RECORDED_ELSEWHERE: [&str; 3] = ["EXTRA_ARGS", "CORES", "MEMORY"];

impl TaskType {
    /// The digest of its command and of the variables which that names, less comments and layout.
    /// `None` for a built-in type, whose command gives the program no choice of method.
    pub(in crate::frontend::task) fn command_digest(&self) -> Option<Digest> {
        self.file.as_ref().and(self.command_digest)
    }

    pub(super) fn note_command_digest(&mut self) {
        let mut words: Vec<&[u8]> = code_lines(&self.command)
            .flat_map(|it| it.fields_with(char::is_whitespace))
            .collect();
        words.retain(|word| *word != b"\\");
        let mut named: BTreeSet<&[u8]> = words.iter().copied().flat_map(variables_in).collect();
        // Backwards, since a variable may be made from those above it.
        for variable in self.variables.iter().rev() {
            let key = variable.key.as_str();
            if named.contains(key.as_bytes()) && !RECORDED_ELSEWHERE.contains(&key) {
                named.extend(variables_in(&variable.value.word));
                words.push(&variable.value.word);
            }
        }
        self.command_digest = Some(Digest::of(&words.join(&b' ')));
    }

    /// Whether its command, with the code `post` after it, uses the input for more than one call.
    /// Then another geometry under the input's name could reach a step that is no optimisation.
    pub(in crate::frontend::task) fn uses_input_again(&self, post: &[u8]) -> bool {
        if self.file.is_none() {
            return false;
        }
        let mut aliases: Vec<&[u8]> = Vec::new();
        for variable in &self.variables {
            if self.names_input(&variable.value.word, &aliases) {
                aliases.push(variable.key.as_bytes());
            }
        }
        let mut uses = 0;
        let lines = [&self.setup[..], &self.command, post].map(code_lines);
        let statements = (lines.into_iter().flatten())
            .flat_map(|line| line.split(|byte| b";&|".contains(byte)))
            .map(<[u8]>::trim_ascii);
        for statement in statements {
            if statement.starts_with(b"[") || !self.names_input(statement, &aliases) {
                continue;
            }
            match ASSIGNMENT
                .captures(statement)
                .and_then(|parts| parts.get(1))
            {
                Some(name) => aliases.push(name.as_bytes()),
                None => uses += 1,
            }
        }
        uses > 1
    }

    /// Whether `code` has the input's name: as a variable, or as the stem and the suffix.
    fn names_input(&self, code: &[u8], aliases: &[&[u8]]) -> bool {
        let is_input =
            |name: &[u8]| name.starts_with(b"ACTUAL_INPUT_FILE") || aliases.contains(&name);
        let has_suffix = |word: &[u8]| {
            let bare = word.replace("\"", "").replace("}", "");
            let stems = ["INPUT_STEM.", "FILE_NAME.", "BASENAME."];
            let suffix = stems.iter().find_map(|stem| bare.split_once_str(stem));
            suffix.is_some_and(|(_, suffix)| {
                let name = format!("a.{}", suffix.as_bstr());
                self.files.stem_of(name.as_ref()) == Some("a".as_ref())
            })
        };
        variables_in(code).any(is_input) || code.fields_with(char::is_whitespace).any(has_suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(keys: &str, command: &str) -> TaskType {
        let conf = format!("SUFFIX=xyz\n{keys}\n[RUN_CMD_TEMPLATE]\n{command}\n");
        let mut ty = TaskType::parse("t", "t.conf", conf.as_bytes()).unwrap();
        ty.file = Some("t.conf".into());
        ty
    }

    #[test]
    fn only_the_command_and_its_variables_count() {
        let digest = |keys, command| own(keys, command).command_digest();
        let first = digest("N=2\nM=--gfn=$N", "xtb $M");
        assert_eq!(
            first,
            digest("N=2\nM=--gfn=$N\nCONF_CORES=8", "# why\n xtb \\\n  $M")
        );
        assert_ne!(first, digest("N=1\nM=--gfn=$N", "xtb $M"));
        assert_ne!(first, digest("N=2\nM=--gfn=$N", "xtb $M --opt"));
    }

    #[test]
    fn a_second_use_of_the_input_is_found_under_any_name() {
        #[rustfmt::skip]
        let cases = [
            ("", "[ -s $ACTUAL_INPUT_FILE ] && xtb $ACTUAL_INPUT_FILE --opt", false),
            ("", "in=$PWD/$ACTUAL_INPUT_FILE\nxtb $in; mv xtbopt.xyz $INPUT_STEM.opt.xyz", false),
            ("", "xtb $ACTUAL_INPUT_FILE --opt; xtb \"${INPUT_STEM}.xyz\" --vip", true),
            ("IN=$ACTUAL_INPUT_FILE", "xtb $IN --opt\nxtb ${IN} --vip", true),
        ];
        for (keys, command, is_used_again) in cases {
            assert_eq!(
                own(keys, command).uses_input_again(b""),
                is_used_again,
                "{command}"
            );
        }
        assert!(own("", "xtb $ACTUAL_INPUT_FILE").uses_input_again(b"stda $ACTUAL_INPUT_FILE"));
    }
}
