//! What runs at the start of a round: on this host, and on all hosts together.

use std::collections::HashMap;

use jiff::Timestamp;

use super::policy::{Running, Want};
use super::rations::{KnownTerms, Rations};
use crate::job::{JobId, Token};
use crate::spool::{Claim, Note, Result, Spool};

pub type Pins = Vec<(JobId, Vec<usize>)>;

/// One member's claims: in a private spool, all there are.
pub struct Holdings<'a> {
    pub spool: &'a Spool,
    /// On any host.
    running: Vec<Claim>,
    /// On this host, claims that run nothing: mostly jobs that are being recorded.
    pub errands: usize,
}

impl<'a> Holdings<'a> {
    pub fn of(spool: &'a Spool) -> Result<Self> {
        let (running, errands) = spool.running_claims()?;
        Ok(Self { spool, running, errands })
    }

    /// A claim from an earlier boot counts as nothing, since only its owner can clear it.
    pub fn running_here(&self) -> impl Iterator<Item = &Claim> {
        self.running.iter().filter(|claim| self.spool.me().shares_boot_with(&claim.owner))
    }

    pub fn cores_here(&self) -> u64 {
        self.running_here().map(|claim| u64::from(claim.ticket.needs.cores)).sum()
    }

    pub fn pins(&self) -> Pins {
        let mut pins: Pins = self.spool.note(Note::Pins);
        pins.retain(|(id, _)| self.running_here().any(|claim| claim.ticket.id == *id));
        pins
    }
}

/// When the running jobs that have a time limit started. It is only a cache.
#[derive(Default)]
pub struct Starts(HashMap<Token, Timestamp>);

impl Starts {
    pub fn survey(&mut self, members: &[Holdings], known: &mut KnownTerms) -> Result<(Vec<Running>, Rations)> {
        let (mut running, mut rations) = (Vec::new(), Rations::default());
        let (earlier, now) = (std::mem::take(&mut self.0), Timestamp::now());
        for Holdings { spool, running: claims, .. } in members {
            for claim in claims {
                let Some(gpu_ids) = claim.running_on() else { continue };
                let want =
                    Want { needs: claim.ticket.needs, terms: known.of_running(spool, claim)?.unwrap_or_default() };
                rations.add_claim(spool, claim, &want.terms)?;
                if !spool.me().shares_boot_with(&claim.owner) {
                    continue;
                }
                let ends_in = want.longest().map(|longest| {
                    let start = earlier.get(&claim.token).copied().or_else(|| spool.started_at(claim));
                    self.0.extend(start.map(|start| (claim.token, start)));
                    longest.saturating_sub(now.duration_since(start.unwrap_or(now)).try_into().unwrap_or_default())
                });
                running.push(Running { needs: want.needs, gpu_ids, ends_in, vm_memory_mb: want.terms.vm_memory_mb });
            }
        }
        Ok((running, rations))
    }
}
