//! PRE and POST scripts, and the macros among their arguments.

use anyhow::{Result, bail};

use super::words::Words;
use super::{Node, NodeState, Step};
use crate::job::{Digest, excerpt};

/// A program that runs before or after a node's jobs.
#[derive(Debug, PartialEq)]
pub struct Script {
    pub program: String,
    /// Separated by single spaces, with macros in upper case. As one text, they take no more room
    /// than in the file.
    args: String,
}

#[derive(Debug, PartialEq)]
enum Arg<'a> {
    Text(&'a str),
    Node,
    Retry,
    MaxRetries,
    Return,
    JobId,
    PreScriptReturn,
}

impl<'a> Arg<'a> {
    fn of(word: &'a str) -> Self {
        match word.to_ascii_uppercase().as_str() {
            "$NODE" | "$JOB" => Self::Node,
            "$RETRY" => Self::Retry,
            "$MAX_RETRIES" => Self::MaxRetries,
            "$RETURN" => Self::Return,
            "$JOBID" => Self::JobId,
            "$PRE_SCRIPT_RETURN" => Self::PreScriptReturn,
            _ => Self::Text(word),
        }
    }
}

impl Script {
    /// Takes the rest of a statement. As in DAGMan, a macro is a whole argument, and there are no
    /// quotes.
    pub(super) fn parse(words: &mut Words, is_post: bool) -> Result<Self> {
        let program = words.word("the script")?.into();
        let mut args = String::new();
        for word in words {
            match Arg::of(word) {
                Arg::Return | Arg::JobId | Arg::PreScriptReturn if !is_post => {
                    bail!("only a POST script can have {word}")
                }
                Arg::Text(_) if word.starts_with(['"', '\'', '#']) => bail!(
                    "a script's arguments end at blanks, and take no quotes and no comment: {}",
                    excerpt(word)
                ),
                Arg::Text(_) if word.starts_with('$') => {
                    bail!("the script macro {} is not supported", excerpt(word))
                }
                Arg::Text(_) => args.extend([word, " "]),
                _ => args.extend([&word.to_ascii_uppercase(), " "]),
            }
        }
        args.pop();
        Ok(Self { program, args })
    }

    /// A digest of its statement.
    pub fn digest(&self) -> Digest {
        Digest::of(format!("{} {}", self.program, self.args).as_bytes())
    }

    /// Its arguments, with the macros filled in for this node.
    pub fn args(&self, node: &Node, state: &NodeState) -> Vec<String> {
        let (code, job) = if let Step::Post { code, job } = state.step {
            (code, job)
        } else {
            (0, None)
        };
        let expand = |word| match Arg::of(word) {
            Arg::Text(text) => text.to_owned(),
            Arg::Node => node.name.clone(),
            Arg::Retry => state.retry.to_string(),
            Arg::MaxRetries => node.retries.to_string(),
            Arg::Return => code.to_string(),
            Arg::JobId => job.map_or("-1".into(), |id| id.to_string()),
            // No POST script follows a PRE script that failed.
            Arg::PreScriptReturn => if node.pre.is_some() { "0" } else { "-1" }.into(),
        };
        Words(&self.args).map(expand).collect()
    }
}
