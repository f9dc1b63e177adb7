//! Waking the worker when a job enters a queue or gives up its resources.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use notify::event::{EventKind, ModifyKind, RenameMode};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::os::Ringer;
use crate::spool::Spool;

/// A worker that is woken in vain this often within `BURST` is one too many for a stream of short jobs.
const VAIN_ROUNDS: u32 = 6;
const BURST: Duration = Duration::from_millis(100);
const NAP: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Wakers {
    watcher: Option<RecommendedWatcher>,
    watched: HashSet<PathBuf>,
    /// Since when no round has started a job, and how many there were.
    in_vain: Option<(Instant, u32)>,
    nap_ends: Option<Instant>,
}

impl Wakers {
    pub fn start(spool: &Spool, ringer: Ringer) -> notify::Result<Self> {
        let on_event = move |event: notify::Result<notify::Event>| {
            // An arrival in `cur/` frees nothing. Anything else rings, also an overflow.
            let kind = event.map(|event| event.kind);
            if !matches!(kind, Ok(EventKind::Modify(ModifyKind::Name(RenameMode::To | RenameMode::Both)))) {
                ringer.ring();
            }
        };
        let renames_only = notify::Config::default().with_event_kinds(EventKindMask::MODIFY_NAME);
        let mut wakers = Self { watcher: Some(RecommendedWatcher::new(on_event, renames_only)?), ..Self::default() };
        wakers.watch(spool).map(|()| wakers)
    }

    /// Call it before looking at a spool, so that no later change goes unnoticed.
    pub fn watch(&mut self, spool: &Spool) -> notify::Result<()> {
        self.nap_ends.take_if(|end| *end <= Instant::now());
        let Some(watcher) = self.watcher.as_mut().filter(|_| self.nap_ends.is_none()) else { return Ok(()) };
        for dir in spool.busy_dirs() {
            if !self.watched.contains(&dir) {
                watcher.watch(&dir, RecursiveMode::NonRecursive)?;
                self.watched.insert(dir);
            }
        }
        Ok(())
    }

    /// For a worker that has company on its host. If the others keep getting the jobs, it stops
    /// listening for a moment, or every job would wake them all.
    pub fn count_round(&mut self, started_a_job: bool) {
        let now = Instant::now();
        let (since, rounds) = self.in_vain.filter(|(since, _)| now - *since < BURST).unwrap_or((now, 0));
        self.in_vain = (!started_a_job).then_some((since, rounds + 1));
        if started_a_job {
            self.nap_ends = self.nap_ends.map(|_| now);
        } else if let Some(watcher) = self.watcher.as_mut().filter(|_| rounds + 1 == VAIN_ROUNDS) {
            self.watched.drain().for_each(|dir| drop(watcher.unwatch(&dir)));
            self.nap_ends = Some(now + NAP);
        }
    }

    pub fn nap_left(&self) -> Option<Duration> {
        self.nap_ends.map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub fn is_listening(&self) -> bool {
        !self.watched.is_empty()
    }
}
