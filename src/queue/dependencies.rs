//! Finding the jobs that `--after` and `--after-any` name, and whether a scheduler can wait for them.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};

use super::Queue;
use super::naming::{names_in, resolve};
use super::select::require_own;
use crate::backend::{Parent, SchedulerClient, SchedulerRequest, status_file};
use crate::job::{Dependency, Element, Parents, Route, excerpt};
use crate::spool::{Area, Entry, Job, Spool};

/// The jobs that a submit's jobs wait for.
#[derive(Default)]
pub(super) struct Dependencies {
    pub all: Parents,
    /// The arrays among them whose elements are waited for one by one, and their places in `all`.
    corresponding: Vec<(Range<usize>, Elements)>,
    /// Those that a scheduler has, and might wait for by itself.
    pub at_scheduler: Vec<Parent>,
    /// The way to that scheduler.
    route: Option<Route>,
    /// Only the spool can wait for one of them.
    need_spool: bool,
}

/// The elements of an array, by their indices.
type Elements = HashMap<u32, Dependency>;

/// The user's own jobs that have these names.
fn find(queue: &Queue, names: &[String]) -> Result<(Spool, Vec<Entry>)> {
    let first = names.first();
    let first = first.context("--after and --after-any need a job's id")?;
    let spool = queue
        .open_existing()?
        .with_context(|| format!("there is no job {}", excerpt(first)))?;
    let members = spool.with_others()?;
    let found = resolve(&members, names)?.into_iter().map(require_own);
    let entries = found.collect::<Result<_>>()?;
    Ok((spool, entries))
}

fn dependency_on(spool: &Spool, parent: &Entry, needs_success: bool) -> Result<Dependency> {
    Ok(Dependency {
        has_transfer: spool.may_have_transfer(parent)?,
        ..Dependency::on(parent.id(), needs_success)
    })
}

impl Dependencies {
    /// Adds the jobs with these ids, or starts of ids.
    pub fn add_named(
        &mut self,
        queue: &Queue,
        client: &mut SchedulerClient,
        stated: &[String],
        needs_success: bool,
    ) -> Result<()> {
        if stated.is_empty() {
            return Ok(());
        }
        // A submit prints its ids on lines of their own, and they can be passed on as they are.
        let names: Vec<String> = stated
            .iter()
            .flat_map(|list| names_in(list))
            .map(Into::into)
            .collect();
        let (spool, mut parents) = find(queue, &names)?;
        // A scheduler cannot wait for a job that it has forgotten.
        if parents
            .iter()
            .any(|parent| matches!(parent, Entry::Sent(_)))
        {
            queue.refresh(client, &spool);
            (_, parents) = find(queue, &names)?;
        }
        let mut added = Vec::new();
        for parent in &parents {
            self.add(&spool, parent, needs_success)?;
            added.push(dependency_on(&spool, parent, needs_success)?);
        }
        self.extend(added.into_iter());
        Ok(())
    }

    /// Adds a job that has to fail, or an array of which one element has to.
    pub fn add_failing(&mut self, queue: &Queue, name: &str) -> Result<()> {
        let (spool, parents) = find(queue, &[name.into()])?;
        let failure_group = Some(self.all.len() as u32);
        self.need_spool = true;
        let mut added = Vec::new();
        for parent in &parents {
            added.push(Dependency {
                failure_group,
                ..dependency_on(&spool, parent, false)?
            });
        }
        self.extend(added.into_iter());
        Ok(())
    }

    /// Adds an array of which each job needs only the element with its own index to be done. A
    /// job that has no such counterpart needs all of them.
    pub fn add_corresponding(&mut self, queue: &Queue, name: &str) -> Result<()> {
        let (spool, parents) = find(queue, &[name.into()])?;
        let mut elements = Elements::new();
        let mut added = Vec::new();
        for parent in &parents {
            let dependency = dependency_on(&spool, parent, true)?;
            added.push(dependency);
            let job = spool.job(parent)?;
            if let Some(element) = job.and_then(|job| job.spec()?.element) {
                elements.insert(element.index, dependency);
            }
        }
        self.need_spool = true;
        let start = self.all.len();
        self.extend(added.into_iter());
        self.corresponding.push((start..self.all.len(), elements));
        Ok(())
    }

    fn extend(&mut self, added: impl Iterator<Item = Dependency>) {
        self.all = Vec::from_iter(self.all.iter().copied().chain(added)).into();
    }

    /// What the job that is this element of an array waits for.
    pub fn of_job(&self, element: Option<Element>) -> Parents {
        let mut own = Vec::new();
        let mut next = 0;
        for (places, elements) in &self.corresponding {
            if let Some(dependency) = element.and_then(|element| elements.get(&element.index)) {
                own.extend_from_slice(&self.all[next..places.start]);
                own.push(*dependency);
                next = places.end;
            }
        }
        if own.is_empty() {
            return self.all.clone();
        }
        own.extend_from_slice(&self.all[next..]);
        own.into()
    }

    fn add(&mut self, spool: &Spool, parent: &Entry, needs_success: bool) -> Result<()> {
        let found = match parent {
            Entry::Finished(finished) if !needs_success || finished.bucket.area == Area::Done => {
                return Ok(());
            }
            Entry::Sent(_) => spool.job(parent)?,
            _ => None,
        };
        match found.and_then(|job| at_scheduler(&job, needs_success)) {
            Some((parent, route)) if self.is_same_way(&route) => {
                self.at_scheduler.push(parent);
                self.route = Some(route);
            }
            _ => self.need_spool = true,
        }
        Ok(())
    }

    /// Whether `route` leads to the scheduler that has the parents.
    pub fn is_same_way(&self, route: &Route) -> bool {
        let way = |route: &Route| {
            let cluster = route.cluster.clone();
            let cluster = cluster.map(|own| own.name.unwrap_or(own.host));
            (route.ssh.clone(), route.schedd.clone(), cluster)
        };
        self.route
            .as_ref()
            .is_none_or(|other| way(other) == way(route))
    }

    /// Whether a job with this request can go to its scheduler before its parents have ended.
    pub fn suit(&self, request: &SchedulerRequest) -> bool {
        let mut parents = self.at_scheduler.iter();
        !self.need_spool && parents.all(|parent| request.can_wait_for(parent))
    }
}

/// A job as its scheduler knows it. `None` until the scheduler has confirmed it, and if its end
/// there is not its end: it may run again, or its results have to be fetched first.
fn at_scheduler(job: &Job, needs_success: bool) -> Option<(Parent, Route)> {
    let spec = job.spec()?;
    let route = spec.route.as_ref()?;
    let status = job.scheduler_status.as_ref()?;
    // Its id means nothing on the cluster that has forwarded it.
    let is_forwarded = status
        .cluster
        .as_ref()
        .is_none_or(|own| own.forwarded_to.is_some());
    if is_forwarded || spec.may_run_again() || route.remote_root.is_some() {
        return None;
    }
    let parent = Parent {
        id: job.entry.id(),
        needs_success,
        profile: route.profile.clone(),
        scheduler: route.scheduler,
        submission: status.submission.clone()?,
        native_id: status.native_id.clone()?,
        is_in_array: status.index.is_some(),
        is_judged: spec.task.is_some(),
        status_file: status_file(job.entry.id(), spec),
    };
    Some((parent, route.clone()))
}
