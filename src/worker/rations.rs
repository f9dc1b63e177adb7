//! Use of what all hosts have in common: named resources, arrays' limits, and the turn to gather nodes.
//!
//! Like a host's ledger it is added up from the claims, so nothing can leak. No lock spans hosts, so
//! a worker claims first and counts again afterwards: of claims that are too many together, the last
//! one sees all the others, and is given back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::job::{Capacity, JobId, Terms, TermsTag};
use crate::spool::{Claim, Entry, Request, Result, Spool};

const MAX_CACHED_TERMS: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Rations {
    named: BTreeMap<String, u64>,
    arrays: HashMap<JobId, u32>,
    /// The parallel job that still lacks nodes. Two at once could each hold what the other waits for.
    pub gatherer: Option<JobId>,
}

impl Rations {
    pub fn add(&mut self, terms: &Terms) {
        for (name, amount) in &terms.named {
            *self.named.entry(name.clone()).or_default() += u64::from(*amount);
        }
        if let Some((array, _)) = terms.array_limit {
            *self.arrays.entry(array).or_default() += 1;
        }
    }

    pub fn add_claim(&mut self, spool: &Spool, claim: &Claim, terms: &Terms) -> Result<()> {
        self.add(terms);
        if terms.nodes.is_some() && !spool.is_asked(claim, Request::Start)? {
            self.gatherer = Some(claim.ticket.id);
        }
        Ok(())
    }

    /// Whether the job has to let others of its array end, or another parallel job gather, first.
    pub fn is_out_of_turn(&self, terms: &Terms) -> bool {
        self.is_array_full(terms) || terms.nodes.is_some() && self.gatherer.is_some()
    }

    pub fn is_array_full(&self, terms: &Terms) -> bool {
        terms.array_limit.is_some_and(|(array, limit)| self.arrays.get(&array).is_some_and(|running| *running >= limit))
    }

    /// The first named resource of which too little is free.
    pub fn lacks<'a>(&self, terms: &'a Terms, limits: &Capacity) -> Option<&'a String> {
        let is_short = |(name, amount): &(&String, &u32)| {
            let offered = limits.named.get(*name).copied().unwrap_or(0);
            self.named.get(*name).unwrap_or(&0) + u64::from(**amount) > u64::from(offered)
        };
        terms.named.iter().find(is_short).map(|(name, _)| name)
    }
}

/// Terms by their tag. It is only a cache, and each member of a shared spool has a part of it.
#[derive(Default)]
pub struct KnownTerms {
    by_tag: HashMap<(Option<u32>, TermsTag), Arc<Terms>>,
    none: Arc<Terms>,
}

impl KnownTerms {
    pub fn cached(&self, spool: &Spool, tag: Option<TermsTag>) -> Option<&Arc<Terms>> {
        tag.map_or(Some(&self.none), |tag| self.by_tag.get(&(spool.member_uid(), tag)))
    }

    /// `None` if the job has moved. A damaged job has no terms, and fails when it is claimed.
    pub fn of(
        &mut self,
        spool: &Spool,
        tag: Option<TermsTag>,
        entry: impl FnOnce() -> Entry,
    ) -> Result<Option<Arc<Terms>>> {
        let (None, Some(tag)) = (self.cached(spool, tag), tag) else { return Ok(self.cached(spool, tag).cloned()) };
        let terms = match spool.terms(&entry())? {
            Some(Ok(terms)) => Arc::new(terms),
            damaged => return Ok(damaged.map(|_| self.none.clone())),
        };
        if self.by_tag.len() >= MAX_CACHED_TERMS {
            self.by_tag.clear();
        }
        self.by_tag.insert((spool.member_uid(), tag), terms.clone());
        Ok(Some(terms))
    }

    /// The terms of a claim that runs a job, unless a restart of this host has ended it.
    pub fn of_running(&mut self, spool: &Spool, claim: &Claim) -> Result<Option<Arc<Terms>>> {
        let is_stale = claim.owner.host == spool.me().host && !spool.me().shares_boot_with(&claim.owner);
        if claim.running_on().is_none() || is_stale {
            return Ok(None);
        }
        self.of(spool, claim.ticket.terms, || Entry::Claimed(claim.clone()))
    }

    /// What all claims but `mine` use now. It lists twice, since a listing can miss a renewed claim.
    pub fn count_again(&mut self, members: &[&Spool], mine: &Claim) -> Result<Rations> {
        let mut rations = Rations::default();
        for spool in members {
            let mut counted = HashSet::from([mine.token]);
            for claim in [spool.claims()?, spool.claims()?].concat() {
                if let Some(terms) = self.of_running(spool, &claim)?.filter(|_| counted.insert(claim.token)) {
                    rations.add_claim(spool, &claim, &terms)?;
                }
            }
        }
        Ok(rations)
    }
}
