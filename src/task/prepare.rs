//! From an input to its job.

use std::fs;

use nix::unistd::{AccessFlags, access};

use super::{Input, Request, TaskType, script};
use crate::job::{NewJob, Resources, Spec, TaskInfo, TextPath};

/// The resources are resolved also for an input that is rejected.
#[derive(Debug)]
pub struct Prepared {
    pub cores: u32,
    pub memory_mb: Option<u64>,
    /// The job, or why the input is rejected.
    pub job: Result<NewJob, String>,
}

pub fn prepare(ty: &TaskType, request: &Request, input: &Input) -> Prepared {
    // The first source that states a number gives it.
    let cores = request.task_cores.or(request.runner_cores).or(ty.cores).unwrap_or(1);
    let memory_mb = request.memory_mb.or(ty.memory_mb).filter(|memory_mb| *memory_mb > 0);
    let needs = Resources { cores, memory_mb: memory_mb.unwrap_or(0), ..Resources::ONE_CORE };
    let job = check(input).map(|()| {
        let name = TextPath::escaped(script::stem(ty, input));
        let task = TaskInfo {
            type_name: ty.name.clone(),
            input: input.path.clone().into(),
            output: input.output.clone().into(),
        };
        let plain = Spec::new(name, request.user.clone(), script::folder(input).to_owned().into());
        let spec = Spec { needs, task: Some(task), ..plain };
        NewJob { spec, script: script::render(ty, input, &needs, request.extra_args.as_deref()) }
    });
    Prepared { cores, memory_mb, job }
}

fn check(input: &Input) -> Result<(), String> {
    if input.path == input.output {
        return Err("it would be its own output; rename it, or change the type's OUTPUT_SUFFIX".into());
    }
    let unreadable = |error: std::io::Error| format!("cannot read it: {error}");
    if !fs::metadata(&input.path).map_err(unreadable)?.is_file() {
        return Err("it is not a regular file".into());
    }
    access(&input.path, AccessFlags::R_OK).map_err(|errno| unreadable(errno.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_beat_the_type_and_bad_inputs_are_rejected() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let input = Input { shown: "a.in".into(), path: file.path().into(), output: "/a.log".into() };
        let ty = TaskType::with_keys("CONF_CORES=4\nCONF_MEMORY=1G");
        let needs = |task_cores, runner_cores, memory_mb| {
            let request = Request { task_cores, runner_cores, memory_mb, ..Request::default() };
            let needs = prepare(&ty, &request, &input).job.unwrap().spec.needs;
            (needs.cores, needs.memory_mb)
        };
        assert_eq!(needs(None, None, None), (4, 1024));
        assert_eq!(needs(None, Some(8), Some(0)), (8, 0));
        assert_eq!(needs(Some(2), Some(8), Some(5)), (2, 5));

        for (path, why) in [("/a.log", "its own output"), ("/no/such.in", "cannot read"), ("/dev/null", "regular")] {
            let prepared = prepare(&ty, &Request::default(), &Input { path: path.into(), ..input.clone() });
            assert!(prepared.cores == 4 && prepared.job.unwrap_err().contains(why), "{path}");
        }
    }
}
