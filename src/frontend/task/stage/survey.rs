//! The statuses of a stage's children: each result, weighed against what the child should be now.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Child, Draft, Outlook, Readiness, Stage};
use crate::calculation::{Fingerprint, Origin};
use crate::chem::shown;
use crate::frontend::task::reading::Facts;
use crate::frontend::task::status::{InputStatus, Inquiry, Status, assess_alone};
use crate::frontend::task::{Input, Scan, SearchPath, scan};
use crate::job::JobId;
use crate::spool::Spool;

/// One calculation, with what a stage says of it.
pub struct Row {
    pub input: Input,
    pub status: InputStatus,
    /// `None` if no stage has to do with it.
    pub child: Option<Child>,
    /// It has no job, and its stage's controller may yet give it one.
    pub is_coming: bool,
}

/// One stage's outlook, for looking children up.
struct Survey {
    stage: Option<Stage>,
    home: PathBuf,
    /// The error says why no child can be worked out.
    outlook: Result<Outlook, String>,
    /// The children's places, by their outputs and by their parents.
    by_output: HashMap<PathBuf, usize>,
    by_parent: HashMap<PathBuf, usize>,
}

impl Row {
    pub fn readiness(&self) -> Option<&Readiness> {
        Some(&self.child.as_ref()?.readiness)
    }
}

/// The calculations of a scan and their statuses, with the children that have no input yet.
pub fn look(
    found: Scan,
    spool: Option<&Spool>,
    inquiry: Inquiry,
) -> Result<(Vec<Input>, Vec<InputStatus>)> {
    let (rows, _) = rows(found, spool, inquiry, 0)?;
    Ok(rows.into_iter().map(|row| (row.input, row.status)).unzip())
}

/// Makes the results stale that their stages would no longer make.
pub fn weigh(inputs: &[Input], statuses: &mut [InputStatus], spool: Option<&Spool>) {
    let surveys = surveys(inputs, &[], spool, 0);
    for (input, status) in inputs.iter().zip(statuses) {
        if let Some(survey) = surveys.get(input.home()) {
            survey.weigh(input, status);
        }
    }
}

/// Like [`look`], and also gives the jobs that the stages among them wait for.
pub(super) fn rows(
    found: Scan,
    spool: Option<&Spool>,
    inquiry: Inquiry,
    depth: usize,
) -> Result<(Vec<Row>, Vec<JobId>)> {
    let mut inputs = found.inputs;
    let surveys = surveys(&inputs, &found.stages, spool, depth);
    let scanned: HashSet<PathBuf> = (found.stages.iter())
        .filter_map(|named| named.canonicalize().ok())
        .collect();
    let mut awaited = Vec::new();
    let mut wanted = Vec::new();
    for survey in surveys.values().filter(|it| scanned.contains(&it.home)) {
        let Ok(outlook) = &survey.outlook else {
            continue;
        };
        awaited.extend(outlook.awaited.iter().chain(&outlook.controller));
        wanted.extend(wanted_inputs(outlook));
    }
    add_children(&mut inputs, wanted);
    let statuses = assess_alone(&inputs, spool, inquiry)?;
    let row = |(input, status): (Input, _)| match surveys.get(input.home()) {
        Some(survey) => survey.row(input, status),
        None => Row {
            input,
            status,
            child: None,
            is_coming: false,
        },
    };
    Ok((inputs.into_iter().zip(statuses).map(row).collect(), awaited))
}

/// Adds the `children` that a scan has not found among its `inputs`, or has guessed a type for. An
/// input is written before the record that tells its type.
fn add_children(inputs: &mut Vec<Input>, mut children: Vec<Input>) {
    if children.is_empty() {
        return;
    }
    let by_path: HashMap<&Path, &Input> = children.iter().map(|it| (&*it.path, it)).collect();
    inputs.retain(|input| {
        let has_other_type = |child: &&Input| child.task_type().name != input.task_type().name;
        let has_been_run_so = || {
            let stored = input.folder.home.record(input.output_name()).ok().flatten();
            stored.is_some_and(|it| it.record.recipe().is_some_and(|it| input.is_run_by(it)))
        };
        !by_path.get(&*input.path).is_some_and(has_other_type) || has_been_run_so()
    });
    let known: HashSet<&PathBuf> = inputs.iter().map(|input| &input.output).collect();
    children.retain(|child| !known.contains(&child.output));
    if !children.is_empty() {
        inputs.extend(children);
        scan::sort(inputs);
    }
}

fn wanted_inputs(outlook: &Outlook) -> impl Iterator<Item = Input> {
    let is_wanted = |child: &&Child| !matches!(child.readiness, Readiness::Dropped(_));
    let wanted = outlook.children.iter().filter(is_wanted);
    wanted.map(|child| child.input.clone())
}

/// The stages among the inputs' folders and the `named` ones, by their canonical paths.
fn surveys(
    inputs: &[Input],
    named: &[PathBuf],
    spool: Option<&Spool>,
    depth: usize,
) -> HashMap<PathBuf, Survey> {
    let mut folders: HashMap<PathBuf, &Path> = HashMap::new();
    let mut seen = HashSet::new();
    for input in inputs.iter().filter(|input| seen.insert(input.home())) {
        if input.folder.home.store.has_stage() {
            folders.insert(input.home().into(), input.home());
        }
    }
    folders.extend((named.iter()).filter_map(|it| Some((it.canonicalize().ok()?, &**it))));
    let survey = |(home, named): (PathBuf, &Path)| {
        let stage = SearchPath::new(None).and_then(|search| Stage::open(named, &search));
        let survey = match stage {
            Ok(stage) => {
                let stage = stage?;
                let outlook = stage.outlook(spool, None, depth);
                Survey::new(Some(stage), home.clone(), outlook)
            }
            Err(error) => Survey::new(None, home.clone(), Err(error)),
        };
        Some((home, survey))
    };
    folders.into_iter().filter_map(survey).collect()
}

impl Stage {
    /// A row for each child that it should have, and for those that it no longer makes. `stated`
    /// takes the place of the stage's `-x` in their arguments.
    pub fn survey(
        &self,
        spool: Option<&Spool>,
        inquiry: Inquiry,
        stated: Option<&OsStr>,
    ) -> Result<(Vec<Row>, Outlook)> {
        let outlook = self.outlook(spool, stated, 0)?;
        let mut inputs: Vec<Input> = wanted_inputs(&outlook).collect();
        let wanted: HashSet<PathBuf> = inputs.iter().map(|input| input.output.clone()).collect();
        let mut left = Vec::new();
        for (output, stored) in self.folder.home.records() {
            if let Some(recipe) = stored.record.recipe()
                && !wanted.contains(&self.home().join(output))
                && self.home().join(output).exists()
            {
                let stem = output.file_stem().unwrap_or_default();
                left.push(self.input_named(stem, recipe.input.as_os_str()));
            }
        }
        scan::sort(&mut left);
        inputs.extend(left);
        let statuses = assess_alone(&inputs, spool, inquiry)?;
        let survey = Survey::new(Some(self.clone()), self.home().into(), Ok(outlook));
        let rows = inputs.into_iter().zip(statuses);
        let rows = rows.map(|(input, status)| survey.row(input, status));
        let rows = rows.filter(|row| row.child.is_some()).collect();
        Ok((rows, survey.outlook.unwrap_or_default()))
    }
}

impl Survey {
    fn new(stage: Option<Stage>, home: PathBuf, outlook: Result<Outlook>) -> Self {
        let children = outlook.iter().flat_map(|it| &it.children).enumerate();
        let outputs = children
            .clone()
            .map(|(at, it)| (it.input.output.clone(), at));
        Self {
            stage,
            home,
            by_output: outputs.collect(),
            by_parent: children.map(|(at, it)| (it.parent.clone(), at)).collect(),
            outlook: outlook.map_err(|error| format!("{error:#}")),
        }
    }

    fn row(&self, input: Input, mut status: InputStatus) -> Row {
        let child = self.weigh(&input, &mut status);
        let is_coming = child.as_ref().is_some_and(|child| {
            let may_start = match child.barrier.as_ref().unwrap_or(&child.readiness) {
                Readiness::Ready(_) | Readiness::Waiting(_) => true,
                Readiness::Held(_) | Readiness::Invalid(_) | Readiness::Dropped(_) => false,
            };
            let is_due = matches!(status.status, Status::New | Status::Stale);
            may_start && is_due && self.has_controller()
        });
        Row {
            input,
            status,
            child,
            is_coming,
        }
    }

    fn has_controller(&self) -> bool {
        (self.outlook.as_ref()).is_ok_and(|outlook| outlook.controller.is_some())
    }

    /// Corrects the status of an input of this folder, and returns the child that it is.
    fn weigh(&self, input: &Input, status: &mut InputStatus) -> Option<Child> {
        // The note speaks for an output that has no run record.
        let note = match status.origin {
            Some(_) => None,
            None => input.folder.home.store.load_note(input.output_name()),
        };
        let outdated = note.as_ref().and_then(|note| note.outdated_output);
        let is_outdated = |path| outdated.is_some() && outdated == Fingerprint::of(path).ok();
        let is_outdated = status.output_path.as_deref().is_some_and(is_outdated);
        let origin = status.origin.clone().or(note.map(|note| note.origin));
        let Some(child) = self.child(input, origin.as_ref()) else {
            let is_plain =
                status.status == Status::Done && status.facts.imaginary.unwrap_or(0) == 0;
            if is_plain && let Some(parent) = origin.and_then(|origin| origin.parent) {
                let parent = self.shown(&parent.path);
                let note = format!("its parent {parent} is out of reach, and was not checked");
                status.message.get_or_insert(note);
            }
            return None;
        };
        match status.status {
            Status::Queued | Status::Running => {}
            _ if status.is_taken => {}
            Status::New => self.explain_wait(&child, status),
            _ if is_outdated => make_stale(status, "it was made from an earlier input".into()),
            _ => {
                if let Some(why) = self.why_stale(&child, origin.as_ref(), status) {
                    make_stale(status, why);
                }
            }
        }
        Some(child)
    }

    /// What the stage wants of an input. Of one that it has made and does not want, it says why.
    fn child(&self, input: &Input, origin: Option<&Origin>) -> Option<Child> {
        let unwanted = |readiness| Child::without_parent(input.clone(), readiness);
        let outlook = match &self.outlook {
            Ok(outlook) => outlook,
            Err(why) => {
                let why = format!("its stage cannot be worked out: {why}");
                return origin.map(|_| unwanted(Readiness::Invalid(why)));
            }
        };
        if let Some(at) = self.by_output.get(&input.output) {
            let child = &outlook.children[*at];
            let is_others = origin.is_none() && matches!(child.readiness, Readiness::Dropped(_));
            return (!is_others).then(|| child.clone());
        }
        let parent = &origin?.parent.as_ref()?.path;
        if outlook.missing.iter().any(|gone| parent.starts_with(gone)) {
            let is_edited = self.stage.as_ref().is_some_and(Stage::has_edited_files);
            let why = "its template or its table has changed";
            return is_edited.then(|| unwanted(Readiness::Dropped(why.into())));
        }
        let sibling = self
            .by_parent
            .get(&**parent)
            .map(|at| &outlook.children[*at]);
        let why = match sibling.map(|sibling| &sibling.readiness) {
            Some(Readiness::Waiting(why) | Readiness::Held(why)) => why.clone(),
            Some(_) => "its stage no longer makes it".into(),
            None => format!("its parent {} is gone from its stage", self.shown(parent)),
        };
        Some(unwanted(Readiness::Dropped(why)))
    }

    fn shown(&self, path: &Path) -> String {
        match &self.stage {
            Some(stage) => shown(&stage.shown_path(path)),
            None => shown(path),
        }
    }

    /// Says what holds a child that has no result and no job.
    fn explain_wait(&self, child: &Child, status: &mut InputStatus) {
        let folder = self.shown("".as_ref());
        let message = match child.barrier.as_ref().unwrap_or(&child.readiness) {
            Readiness::Waiting(why) if self.has_controller() => {
                status.status = Status::Queued;
                why.clone()
            }
            Readiness::Waiting(why) => format!("{why}, and then for 'btrun task {folder}'"),
            Readiness::Ready(_) if child.input.path.exists() => return,
            Readiness::Ready(_) if self.has_controller() => {
                status.status = Status::Queued;
                "its input is about to be written".into()
            }
            Readiness::Ready(_) => format!("'btrun task {folder}' writes its input and runs it"),
            Readiness::Held(why) | Readiness::Invalid(why) => format!("held back: {why}"),
            Readiness::Dropped(why) => why.clone(),
        };
        status.message = Some(message);
    }

    fn why_stale(
        &self,
        child: &Child,
        origin: Option<&Origin>,
        status: &InputStatus,
    ) -> Option<String> {
        match (&child.readiness, origin) {
            (Readiness::Ready(draft), Some(origin)) => self.difference(origin, draft),
            // An input of the user's own may have been run before there was a table.
            (Readiness::Ready(draft), None) if draft.text.is_none() => {
                let then = status.arguments.as_ref()?;
                let now = draft.arguments.to_string_lossy();
                let is_same = then.split_whitespace().eq(now.split_whitespace());
                (!is_same).then(|| format!("it was run with the arguments '{then}', not '{now}'"))
            }
            (_, None) => None,
            (Readiness::Waiting(why), _) => Some(format!("{why}, which is to run again")),
            (Readiness::Held(why) | Readiness::Invalid(why) | Readiness::Dropped(why), _) => {
                Some(why.clone())
            }
        }
    }

    fn difference(&self, then: &Origin, draft: &Draft) -> Option<String> {
        let now = &draft.origin;
        if let Some((then, now)) = then.parent.as_ref().zip(now.parent.as_ref())
            && !then.is_same_run_as(now)
        {
            let parent = self.shown(&now.path);
            return Some(format!("its parent {parent} is of another run now"));
        }
        if then.input != now.input {
            return Some("its template, its values or its geometry have changed".into());
        }
        let arguments = draft.arguments.display();
        (then.arguments != now.arguments).then(|| format!("its arguments are '{arguments}' now"))
    }
}

fn make_stale(status: &mut InputStatus, why: String) {
    status.is_corrected |= status.status.is_bad();
    status.message = Some(match status.status {
        bad if bad.is_bad() => format!("{why}, and its last run is {}", bad.name()),
        _ => why,
    });
    status.status = Status::Stale;
    status.facts = Facts::default();
}
