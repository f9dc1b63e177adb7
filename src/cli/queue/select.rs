//! Naming jobs: by id, by the start of an id, or by filters.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use wildmatch::WildMatch;

use crate::job::{JobId, State};
use crate::spool::{Entry, Job, Spool};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Selection {
    /// Job ids, or unambiguous starts of them or of their hex part
    #[arg(value_name = "JOB", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    jobs: Vec<String>,
    /// Only jobs whose name matches, with * and ?
    #[arg(long, value_name = "GLOB")]
    name: Option<String>,
    /// Only jobs that run in this folder or below it
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Only the jobs of one submit, named by its first job
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    batch: Option<String>,
    /// Only jobs in these states
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,
}

/// Where filters look. A job that is named by its id is found anywhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Unfinished,
    History { limit: Option<usize> },
    Everything,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && !self.has_filter()
    }

    pub fn names_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    fn has_filter(&self) -> bool {
        self.name.is_some() || self.dir.is_some() || self.batch.is_some() || !self.state.is_empty()
    }

    pub fn asks_for_finished(&self) -> bool {
        self.state.iter().any(|state| state.is_final())
    }

    /// The selected jobs, read one at a time.
    pub fn jobs<'a>(&'a self, spool: &'a Spool, scope: Scope) -> Result<impl Iterator<Item = Result<Job>> + 'a> {
        let glob = self.name.as_deref().map(WildMatch::new);
        // The folder may be gone, and its jobs still in the history.
        let dir = self.dir.as_ref().map(|dir| dir.canonicalize().or_else(|_| std::path::absolute(dir))).transpose()?;
        let matches = move |job: &Job| {
            let stored = job.stored.as_ref().ok();
            (scope != Scope::Unfinished || !self.jobs.is_empty() || !job.entry.is_finished())
                && (self.state.is_empty() || self.state.contains(&job.state()))
                && glob.as_ref().is_none_or(|glob| stored.is_some_and(|stored| glob.matches(&stored.spec.name)))
                && dir.as_ref().is_none_or(|dir| stored.is_some_and(|stored| stored.spec.workdir.starts_with(dir)))
                && self.batch.as_ref().is_none_or(|batch| stored.is_some_and(|stored| stored.batch.starts_with(batch)))
        };
        let read = self.candidates(spool, scope)?.into_iter().filter_map(|entry| spool.job(&entry).transpose());
        let selected = read.filter(move |job| job.as_ref().map_or(true, &matches)).map(|job| Ok(job?));
        Ok(selected.take(scope.limit().unwrap_or(usize::MAX)))
    }

    /// Like `jobs`, without opening any file if names are enough.
    pub fn entries(&self, spool: &Spool, scope: Scope) -> Result<Vec<Entry>> {
        if self.has_filter() {
            return self.jobs(spool, scope)?.map(|job| Ok(job?.entry)).collect();
        }
        self.candidates(spool, scope)
    }

    /// Like `entries`, for commands where a filter that matches nothing is a mistake.
    pub fn some_entries(&self, spool: &Spool, scope: Scope) -> Result<Vec<Entry>> {
        let entries = self.entries(spool, scope)?;
        ensure!(!entries.is_empty() || self.is_empty(), "no job matches: see 'btrun-q ls --all'");
        Ok(entries)
    }

    fn candidates(&self, spool: &Spool, scope: Scope) -> Result<Vec<Entry>> {
        if !self.jobs.is_empty() {
            return resolve(spool, &self.jobs);
        }
        Ok(match scope {
            Scope::Unfinished => spool.unfinished()?,
            Scope::History { limit } => spool.history(limit.filter(|_| !self.has_filter()))?,
            Scope::Everything => spool.everything()?,
        })
    }
}

impl Scope {
    fn limit(self) -> Option<usize> {
        match self {
            Self::History { limit } => limit,
            _ => None,
        }
    }
}

/// Each named job once, in the order given.
pub fn resolve(spool: &Spool, names: &[String]) -> Result<Vec<Entry>> {
    let names: Vec<String> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    let whole_ids: Vec<JobId> = names.iter().filter_map(|name| name.parse().ok()).collect();
    let located = spool.locate(&whole_ids)?;
    let all = if whole_ids.len() < names.len() { spool.everything()? } else { Vec::new() };
    let find = |name: &String| {
        let missing = || format!("there is no job {name}: see 'btrun-q ls --all'");
        if let Ok(id) = name.parse::<JobId>() {
            return located.get(&id).cloned().with_context(missing);
        }
        match all.iter().filter(|entry| entry.id().starts_with(name)).collect::<Vec<_>>()[..] {
            [] => bail!(missing()),
            [only] => Ok(only.clone()),
            ref many @ [first, second, ..] => {
                bail!(
                    "{name} starts the ids of {} jobs, such as {} and {}: give more of it",
                    many.len(),
                    first.id(),
                    second.id()
                )
            }
        }
    };
    let mut entries: Vec<Entry> = names.iter().map(find).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert(entry.id()));
    Ok(entries)
}
