//! The keys of file transfer.

use anyhow::{Context, Result, bail, ensure};

use super::job::Command;
use super::macros::Macros;
use super::text::{self, unquoted};
use super::universe::Kind;
use crate::job::{TextPath, Transfer, When};

#[derive(Clone, Copy, PartialEq)]
pub enum Should {
    Yes,
    No,
    IfNeeded,
}

pub fn should(keys: &Macros) -> Result<Option<Should>> {
    let (yes, no) = (Should::Yes, Should::No);
    let choices = [("YES", yes), ("NO", no), ("IF_NEEDED", Should::IfNeeded), ("TRUE", yes), ("FALSE", no)];
    keys.choice("should_transfer_files", &choices)
}

pub fn transfer(keys: &Macros, kind: Kind, command: &Command) -> Result<Option<Transfer>> {
    if kind == Kind::Local {
        return Ok(None);
    }
    let choices = [("ON_EXIT", When::Exit), ("ON_EXIT_OR_EVICT", When::ExitOrEvict), ("ON_SUCCESS", When::Success)];
    let when = keys.choice("when_to_transfer_output", &choices)?.unwrap_or_default();
    let is_emptied = keys.unexpanded("transfer_output_files") == Some("");
    let transfer = Transfer {
        unless_in_domain: None,
        executable: command.is_own_file,
        inputs: keys.paths("transfer_input_files")?.unwrap_or_default(),
        outputs: keys.paths("transfer_output_files")?.or(is_emptied.then(Vec::new)),
        remaps: keys.parsed(&["transfer_output_remaps"], remaps)?.unwrap_or_default(),
        when,
        preserve_relative_paths: keys.flag("preserve_relative_paths")?.unwrap_or(false),
    };
    // A container sees only the job's folder, so a program from elsewhere has to be brought in.
    let is_out_of_sight = kind == Kind::Container
        && command.is_own_file
        && command.words.first().is_some_and(|program| !program.as_encoded_bytes().starts_with(b"./"));
    match should(keys)? {
        Some(Should::No) => {
            let lists = [
                ("transfer_input_files", !transfer.inputs.is_empty()),
                ("transfer_output_files", transfer.outputs.is_some_and(|outputs| !outputs.is_empty())),
                ("transfer_output_remaps", !transfer.remaps.is_empty()),
                ("when_to_transfer_output", when != When::Exit),
            ];
            match lists.iter().find(|(_, is_stated)| *is_stated) {
                Some((key, _)) => bail!("{}: it cannot go with should_transfer_files = NO", keys.about(key)),
                None => Ok(None),
            }
        }
        Some(Should::IfNeeded) if when == When::ExitOrEvict => {
            bail!("{}: ON_EXIT_OR_EVICT needs should_transfer_files = YES", keys.about("when_to_transfer_output"))
        }
        Some(Should::Yes) => Ok(Some(transfer)),
        _ if when == When::ExitOrEvict || is_out_of_sight => Ok(Some(transfer)),
        _ => Ok(Some(Transfer { unless_in_domain: Some(keys.origin.domain.clone()), ..transfer })),
    }
}

/// `"a = b ; c = d/e"`, where a backslash takes the meaning from `=` and `;`.
fn remaps(text: &str) -> Result<Vec<(TextPath, TextPath)>> {
    let (mut remaps, mut sides, mut side) = (Vec::new(), Vec::new(), String::new());
    let mut chars = unquoted(text).chars().chain([' ', ';']).peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => side.push(chars.next_if(|next| "=;".contains(*next)).unwrap_or(c)),
            '=' | ';' => sides.push(std::mem::take(&mut side).trim_ascii().to_owned()),
            _ => side.push(c),
        }
        if c == ';' && sides != [""] {
            let pair = <&[String; 2]>::try_from(&sides[..]).ok().filter(|pair| !pair.contains(&String::new()));
            let [from, to] = pair.with_context(|| format!("'{}' is not NAME = NEW_NAME", sides.join("=")))?;
            ensure!(!to.contains("://"), "btrun transfers only files, and {to} is a URL");
            remaps.push((text::path(from).into(), text::path(to).into()));
        }
        if c == ';' {
            sides.clear();
        }
    }
    Ok(remaps)
}
