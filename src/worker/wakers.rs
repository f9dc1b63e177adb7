//! Waking the worker when a job enters a queue or gives up its resources.

use std::collections::HashSet;

use notify::event::{EventKind, ModifyKind, RenameMode};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::os::Ringer;
use crate::spool::Spool;

#[derive(Default)]
pub struct Wakers {
    watcher: Option<RecommendedWatcher>,
    members: HashSet<Option<u32>>,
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
        let mut watcher = RecommendedWatcher::new(on_event, renames_only)?;
        watch(&mut watcher, spool)?;
        Ok(Self { watcher: Some(watcher), members: HashSet::new() })
    }

    /// Also watches these members of a shared spool. Polling covers one that cannot be watched yet.
    pub fn include(&mut self, others: &[Spool]) {
        let Some(watcher) = &mut self.watcher else { return };
        for other in others {
            if !self.members.contains(&other.member_uid()) && watch(watcher, other).is_ok() {
                self.members.insert(other.member_uid());
            }
        }
    }
}

fn watch(watcher: &mut RecommendedWatcher, spool: &Spool) -> notify::Result<()> {
    spool.busy_dirs().iter().try_for_each(|dir| watcher.watch(dir, RecursiveMode::NonRecursive))
}
