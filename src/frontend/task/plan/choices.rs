//! Whether an input is to run, and which settings of its last job it keeps.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{Action, Item};
use crate::calculation::{Fingerprint, Recipe, Run, Settings};
use crate::chem::judge::Depth;
use crate::frontend::scheduling::SchedulingArgs;
use crate::frontend::task::Input;
use crate::frontend::task::status::{InputStatus, Inquiry, Status};
use crate::job::{JobId, TextPath, excerpt};

/// Which inputs to take, and what their jobs get.
pub struct Choices {
    /// What the command states. The paths of `--send` are as the user gave them.
    pub settings: Settings,
    pub user: String,
    pub scheduling: SchedulingArgs,
    pub force: bool,
    /// The statuses that are run again.
    pub rerun: Vec<Status>,
    pub is_dry_run: bool,
    pub max_submit: Option<usize>,
    /// Read skipped inputs too, for their resources.
    pub describe_all: bool,
    /// For the children of a stage, by their paths: what takes the place of `settings`.
    pub staged: HashMap<PathBuf, Settings>,
}

/// The job that a rerun follows.
struct LastJob<'a> {
    recipe: &'a Recipe,
    /// This user has submitted it, so it may supply arguments.
    is_own: bool,
    /// Its id, if it may still be waiting in some queue.
    waiting: Option<JobId>,
}

impl Choices {
    /// The action for each input, as far as its output and its jobs decide it.
    pub(super) fn decide(&self, inputs: &[Input], statuses: &[InputStatus]) -> Vec<Action> {
        let mut first_with_output = HashMap::new();
        let mut actions = Vec::new();
        for (input, status) in inputs.iter().zip(statuses) {
            let first: &Input = first_with_output
                .entry(input.output.as_os_str())
                .or_insert(input);
            actions.push(if first.path == input.path {
                self.action(input, status)
            } else {
                let first = TextPath::escaped(&first.shown);
                Action::Reject(format!("it has the same output as {first}"))
            });
        }
        actions
    }

    fn action(&self, input: &Input, status: &InputStatus) -> Action {
        let message = status.message.as_deref().unwrap_or_default();
        if status.is_taken && status.is_in_queue {
            return Action::Reject(format!("{message}, whose job has not ended"));
        }
        if status.is_taken && !self.force {
            return Action::Reject(format!(
                "{message}: rename one of the two, or set that result aside with -f"
            ));
        }
        match (status.status, status.job) {
            (_, Some(id)) if status.is_in_queue => return self.action_for_unfinished(id, status),
            (Status::Running, _) => return Action::SkipElsewhere(message.into()),
            _ => {}
        }
        if let Some(program) = status.other_program
            && !self.force
        {
            return Action::Reject(format!(
                "its output is one of {program}: -f sets that aside"
            ));
        }
        let has_run = input.output_is_optional() && status.status != Status::New;
        let has_output = (status.output_path.is_some() || has_run) && input.has_file();
        if has_output && !self.reruns(status) && !self.continues(status) {
            return Action::SkipExisting;
        }
        if status.damage.is_some()
            && !self.force
            && (input.folder.home.record(input.output_name())).is_err_and(|own| own.is_too_new)
        {
            return Action::Reject(
                "a later btrun has run it, with flags that this one cannot read: \
                 use that, or state them again with -f"
                    .into(),
            );
        }
        match last_job(input, status) {
            Some(last) if !last.is_own => self.action_after_another_user(input, &last),
            _ => Action::Submit(None),
        }
    }

    /// Whether an input that has an output runs, even if it cannot be repaired.
    pub(super) fn reruns(&self, status: &InputStatus) -> bool {
        self.force || self.rerun.contains(&status.status) || status.is_corrected
    }

    /// Whether the input's last run is one to go on from.
    pub(super) fn continues(&self, status: &InputStatus) -> bool {
        let is_repairable = status.status.is_bad() || status.is_at_saddle();
        self.settings.repairs.is_some() && !self.force && is_repairable
    }

    /// The unfinished job stands for this command's, unless it has other arguments.
    fn action_for_unfinished(&self, id: JobId, status: &InputStatus) -> Action {
        let recipe = (status.record.as_ref()).and_then(|stored| stored.record.recipe());
        if let Some((recipe, stated)) = recipe.zip(self.settings.extra_args.as_deref())
            && !recipe.has_arguments(stated.as_os_str())
        {
            return Action::Reject(format!(
                "its unfinished job {id} has the arguments '{}': cancel that, or wait for it",
                excerpt(recipe.shown_arguments())
            ));
        }
        Action::SkipUnfinished(id)
    }

    fn action_after_another_user(&self, input: &Input, last: &LastJob) -> Action {
        if let Some(id) = last.waiting
            && !self.force
        {
            return Action::SkipElsewhere(format!(
                "another user has submitted it as job {id}; -f submits it too"
            ));
        }
        let default = input.default_arguments().unwrap_or_default();
        if self.settings.extra_args.is_none() && !last.recipe.has_arguments(default) {
            return Action::Reject(format!(
                "another user has run it with the arguments '{}': state yours with -x",
                excerpt(last.recipe.shown_arguments())
            ));
        }
        Action::Submit(None)
    }

    pub(super) fn inquiry(&self) -> Inquiry<'_> {
        Inquiry {
            // What is run again has to be known for sure.
            depth: if self.rerun.is_empty() && self.settings.repairs.is_none() {
                Depth::End
            } else {
                Depth::Whole
            },
            extra_args: self.settings.extra_args.as_deref(),
        }
    }

    /// What the command states, with the paths of `--send` as seen from the input's folder.
    pub(super) fn stated_for(&self, input: &Input) -> Settings {
        match self.staged.get(&input.path) {
            Some(staged) => staged.clone(),
            None => self.settings.seen_from(input.home()),
        }
    }

    /// What the command states, with the rest from the input's last job.
    pub(super) fn settings_for(&self, item: &Item) -> Settings {
        let stated = self.stated_for(&item.input);
        match last_job(&item.input, &item.status) {
            Some(last) if last.is_own => stated.or(&last.recipe.settings),
            _ => stated,
        }
    }
}

/// The input's job that has not started, or else the one whose output is there, or else its last.
fn last_job<'a>(input: &'a Input, status: &'a InputStatus) -> Option<LastJob<'a>> {
    let stored = status.record.as_deref();
    if let Some(stored) = stored
        && let Some(job) = &stored.record.submitted
        && input.is_run_by(&job.recipe)
    {
        return Some(LastJob {
            recipe: &job.recipe,
            is_own: stored.is_own,
            waiting: job.refusal.is_none().then_some(job.job),
        });
    }
    let (run, is_own) = match moved_run(input, status) {
        Some(run) => (run, true),
        None => {
            let run = stored?.record.run.as_ref()?;
            if !input.is_run_by(&run.recipe) {
                return None;
            }
            (run, stored?.is_own)
        }
    };
    Some(LastJob {
        recipe: &run.recipe,
        is_own: is_own && !run.is_adopted,
        waiting: None,
    })
}

/// The run that left the input's output, if that has been renamed, copied or put back.
fn moved_run<'a>(input: &'a Input, status: &InputStatus) -> Option<&'a Run> {
    let job = status.job?;
    let last = (status.record.as_ref()).and_then(|stored| stored.record.run.as_ref());
    if last.is_some_and(|last| last.job == job) {
        return None;
    }
    let path = status.output_path.as_ref()?;
    let output = Fingerprint::of_output(path);
    let mut runs = input.folder.home.runs_that_left(output.ok()?).iter();
    runs.find(|run| run.job == job && input.has_type_of(&run.recipe))
}
