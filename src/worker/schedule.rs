//! One scheduling round: under the host's lock, add up its claims and claim what fits.

use anyhow::Result;

use super::backlog::{Offer, Taker};
use super::policy::Round;
use super::supervisors::Supervisors;
use super::{Event, Ledger, Settings, Worker};
use crate::job::Resources;
use crate::os;
use crate::run::Assignment;
use crate::spool::{Purpose, Spool, Waiting};

/// When the disk is slower than the jobs, no more supervisors than this pile up behind it.
const MAX_RECORDING: usize = 32;

struct Claimer<'a> {
    spool: &'a Spool,
    settings: &'a Settings,
    round: Round<'a>,
    supervisors: &'a mut Supervisors,
    started: Vec<Event>,
}

impl Worker {
    /// Says whether anything runs on this host afterwards.
    pub(super) fn schedule(&mut self, tell: &mut dyn FnMut(Event)) -> Result<bool> {
        let spool = &self.spool;
        // Without the lock, two workers would both see the same cores free.
        let lock = spool.lock_host()?;
        let mut claims = spool.claims()?;
        claims.retain(|claim| spool.me().shares_boot_with(&claim.owner));
        let in_use = Ledger::of(&claims);
        let recording = claims.iter().filter(|claim| claim.running_on().is_none()).count();
        if in_use.cores >= u64::from(self.settings.limits.cores) || recording >= MAX_RECORDING {
            return Ok(true);
        }

        let passes = spool.passes();
        let round = Round::new(self.settings.limits, &self.neighbours, in_use, &passes);
        let mut claimer =
            Claimer { spool, settings: &self.settings, round, supervisors: &mut self.supervisors, started: Vec::new() };
        let offered = self.backlog.offer_to(spool, &mut claimer);
        if let Some(passes) = claimer.round.passes() {
            // If this fails, a wide job only waits for longer.
            let _ = spool.store_passes(&passes);
        }
        // Before anything is printed, since a terminal can block.
        drop(lock);
        let busy = !claims.is_empty() || !claimer.started.is_empty();
        claimer.started.into_iter().for_each(tell);
        offered.map(|()| busy)
    }
}

impl Taker for Claimer<'_> {
    fn is_open(&self) -> bool {
        self.round.is_open()
    }

    fn cares_about(&self, needs: &Resources) -> bool {
        self.round.cares_about(needs)
    }

    fn offer(&mut self, job: &Waiting) -> Result<Offer> {
        let needs = job.ticket.needs;
        let Some(gpu_ids) = self.round.grant(&needs) else {
            self.round.leave_waiting(job.ticket.id, needs);
            return Ok(Offer::Left);
        };
        // The claim names its supervisor, so there is no moment at which it has no owner to check.
        let supervisor = self.supervisors.idle_one()?;
        let claimed_at = os::uptime();
        let claim = match self.spool.claim(job, Purpose::Run { gpu_ids }, supervisor, self.settings.lease) {
            Ok(Some(claim)) => claim,
            Ok(None) => return Ok(Offer::Missed),
            Err(error) => {
                self.supervisors.dismiss(supervisor);
                return Err(error.into());
            }
        };
        self.round.start(&needs, gpu_ids);
        let host_has_gpus = self.settings.host.gpu_ids.count() + self.settings.limits.gpu_ids.count() > 0;
        self.supervisors.assign(&Assignment { claim, claimed_at, host_has_gpus });
        self.started.push(Event::Started(job.ticket.id));
        Ok(Offer::Claimed)
    }
}
