//! Waking the worker when a job enters a queue or gives up its resources.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use notify::event::{EventKind, ModifyKind, RenameMode};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::os::Ringer;
use crate::spool::Spool;

/// This many rounds within `BURST` are a stream of short jobs.
const BURST_ROUNDS: u32 = 2;
const BURST: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Wakers {
    watcher: Option<RecommendedWatcher>,
    watched: HashSet<PathBuf>,
    /// When the last burst began, and its rounds so far.
    burst: Option<(Instant, u32)>,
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

    /// For a worker whose work an older one on its host does too. During a stream of short jobs it
    /// stops listening for a moment, or every job would wake them all.
    pub fn count_round(&mut self) {
        let now = Instant::now();
        let (since, rounds) = self.burst.filter(|(since, _)| now - *since < BURST).unwrap_or((now, 0));
        self.burst = Some((since, rounds + 1));
        if let Some(watcher) = self.watcher.as_mut().filter(|_| rounds + 1 == BURST_ROUNDS) {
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
