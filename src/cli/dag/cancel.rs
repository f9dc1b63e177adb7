//! Cancelling the nodes of a DAG whose controller cannot: one that waits, or is killed at once.

use std::time::Duration;

use anyhow::Result;

use super::{CONTROLLER_FLAG, Orders, jobs};
use crate::dag::History;
use crate::job::{JobId, script};
use crate::spool::{Entry, Spool};

/// Of the jobs that were just cancelled, those that are no DAGs are passed over.
pub fn cancel_nodes(spool: &Spool, cancelled: &[JobId], grace: Duration) -> Result<()> {
    for (id, entry) in spool.locate(cancelled)? {
        let Some(orders) = orders_of(spool, &entry) else { continue };
        let history = History::of(&orders.file)?;
        // Otherwise they are another controller's nodes.
        if history.last_run.as_ref().is_some_and(|run| run.job == id) {
            jobs::cancel(spool, history.open_jobs(), grace)?;
        }
    }
    Ok(())
}

/// Tells without reading a file, since a controller reserves nothing.
pub fn may_be_controller(entry: &Entry) -> bool {
    entry.ticket().is_some_and(|ticket| ticket.needs.cores == 0)
}

fn orders_of(spool: &Spool, entry: &Entry) -> Option<Orders> {
    let job = spool.job(entry).ok()??;
    match &script::to_words(&spool.load(&job.dir, entry.id()).ok()?.script)?[..] {
        [_, flag, orders] if flag == CONTROLLER_FLAG => serde_json::from_slice(orders.as_encoded_bytes()).ok(),
        _ => None,
    }
}
