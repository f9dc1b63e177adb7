//! The script of one job. A file's name only ever appears in it quoted, so it is never executed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Input, TaskType};
use crate::job::Resources;
use crate::job::script::{BASH_LINE, quote};

/// There is no `set -eu`: environment scripts such as Gaussian's do not survive it.
pub fn render(ty: &TaskType, input: &Input, needs: &Resources, extra_args: Option<&OsStr>) -> Vec<u8> {
    let enter = [b"cd ", &quote(folder(input))[..], b" || exit 97\n"].concat();
    let mut script = [BASH_LINE, &enter].concat();
    let mut export = |name: &str, word: &[u8]| script.extend([b"export ", name.as_bytes(), b"=", word, b"\n"].concat());
    export("ACTUAL_INPUT_FILE", &quote(as_argument(&input.path)));
    export("ACTUAL_OUTPUT_FILE", &quote(as_argument(&input.output)));
    export("INPUT_STEM", &quote(stem(ty, input)));
    export("CORES", &quote(needs.cores.to_string()));
    export("MEMORY", &quote(needs.memory_mb.to_string()));
    export("EXTRA_ARGS", &quote(extra_args.unwrap_or_default()));
    // The type's own EXTRA_ARGS is a default, which `-x` replaces.
    for variable in ty.variables.iter().filter(|variable| variable.key != "EXTRA_ARGS" || extra_args.is_none()) {
        export(&variable.key, &variable.value.word);
    }
    // The setup may leave the folder.
    [&script[..], b"\n", &ty.setup, b"\n", &enter, &ty.command].concat()
}

pub fn folder(input: &Input) -> &Path {
    input.path.parent().unwrap_or(Path::new("/"))
}

/// The name that the input and its output share.
pub fn stem<'a>(ty: &TaskType, input: &'a Input) -> &'a OsStr {
    let name = input.output.file_name().unwrap_or_default().as_bytes();
    OsStr::from_bytes(&name[..name.len().saturating_sub(ty.output_suffix.len() + 1)])
}

/// The file's own name, in a form that no program takes for an option.
fn as_argument(path: &Path) -> OsString {
    let name = path.file_name().unwrap_or_default();
    if name.as_bytes().starts_with(b"-") { Path::new(".").join(name).into() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    fn run(conf: &str, stem: &[u8], extra_args: Option<&str>) -> Vec<u8> {
        let ty = TaskType::parse("t", "t.conf", conf.as_bytes()).unwrap();
        let named = |suffix: &[u8]| Path::new("/").join(OsStr::from_bytes(&[stem, suffix].concat()));
        let input = Input { shown: named(b".in"), path: named(b".in"), output: named(b".log") };
        let script = render(&ty, &input, &Resources::ONE_CORE, extra_args.map(OsStr::new));
        Command::new("bash").arg("-c").arg(OsStr::from_bytes(&script)).output().unwrap().stdout
    }

    #[test]
    fn the_command_sees_variables_and_setup_in_the_folder_of_its_input() {
        let conf = "EXTRA_ARGS=-a\nN=$CORES-$INPUT_STEM\n[ENV_SETUP]\ncd /usr; false; S=$N$UNSET_HERE\n\
            [RUN_CMD_TEMPLATE]\necho $S $PWD $ACTUAL_INPUT_FILE $ACTUAL_OUTPUT_FILE $MEMORY $EXTRA_ARGS";
        assert_eq!(run(conf, b"x", None), b"1-x / x.in x.log 0 -a\n");
        assert_eq!(run(conf, b"-x", Some("-b c")), b"1--x / ./-x.in ./-x.log 0 -b c\n");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_name_arrives_unchanged(stem in prop::collection::vec(prop::sample::select(&b"a '\"$()`\\\n;*!\x95\xcb"[..]), 1..12)) {
            prop_assert_eq!(run("[RUN_CMD_TEMPLATE]\nprintf %s \"$INPUT_STEM\"", &stem, None), stem);
        }
    }
}
