//! Topping the pilots up: ask the scheduler, settle those that have ended, cancel and send.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::demand::{self, Demand};
use super::fleet::{self, Line, Pilot};
use super::packing::further_pilots;
use super::{ended, send};
use crate::backend::{Delivery, Parent, SchedulerClient, recover_transfers};
use crate::spool::{Conditions, Entry, PilotFailures, PilotTurn, Spool};

/// So many pilots wait in a row behind one of the others, so that the work goes on when all of
/// those are gone and no process is left that may submit.
const MOST_SUCCESSORS: u64 = 3;
const MIN_QUERY_PAUSE: Duration = Duration::from_secs(2);
const MAX_QUERY_PAUSE: Duration = Duration::from_secs(60);
/// How long a submit waits for its turn. A submit command of the holder may take about as long.
const TURN_TIMEOUT: Duration = Duration::from_secs(130);
const TURN_PAUSE: Duration = Duration::from_millis(50);
/// A pilot whose submit got no clear answer is given up after this.
const UNCONFIRMED_TIMEOUT: Duration = Duration::from_secs(120);

/// Who tops up.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Occasion {
    /// A submit. It waits for its turn, and tries even during a pause.
    Submit,
    /// Any other command. It asks the scheduler each time.
    #[default]
    Command,
    /// The driving worker, which asks seldom.
    Driver,
    /// A pilot. Its node may be forbidden to submit, so a refusal tells nothing of the pool.
    Pilot,
}

/// What came of topping up.
#[derive(Default)]
pub struct ToppedUp {
    pub warnings: Vec<String>,
    /// The pools that have no pilot since their scheduler has refused one, and why.
    pub refusals: HashMap<String, String>,
}

/// What one process remembers between its rounds, all of it only to spare the scheduler.
#[derive(Default)]
pub struct Keeper {
    occasion: Occasion,
    client: SchedulerClient,
    conditions: Conditions,
    last_query: Option<Instant>,
    /// The queries in a row that a pilot's end has brought forward.
    early_queries: u32,
    /// For each pool, this process's tries in a row that sent nothing, and the time of the last.
    misses: HashMap<String, (u32, Instant)>,
}

/// One round, under the turn.
struct Round<'a> {
    keeper: &'a mut Keeper,
    spool: &'a Spool,
    queue: &'a Spool,
    turn: PilotTurn<'a>,
    result: ToppedUp,
}

impl Keeper {
    pub fn new(occasion: Occasion) -> Self {
        Self {
            occasion,
            ..Self::default()
        }
    }

    /// Brings the pilots in line with the work, unless another process is doing so.
    pub fn top_up(&mut self, spool: &Spool) -> Result<ToppedUp> {
        let patience = match self.occasion {
            Occasion::Submit => TURN_TIMEOUT,
            _ => Duration::ZERO,
        };
        self.top_up_within(spool, patience)
    }

    /// Like [`Self::top_up`], but it waits this long for its turn.
    pub fn top_up_within(&mut self, spool: &Spool, patience: Duration) -> Result<ToppedUp> {
        let (Some(queue), true) = (spool.pilot_queue()?, super::need_attention(spool)?) else {
            return Ok(ToppedUp::default());
        };
        let deadline = Instant::now() + patience;
        loop {
            if let Some(turn) = spool.take_pilot_turn()? {
                let round = Round {
                    keeper: self,
                    spool,
                    queue: &queue,
                    turn,
                    result: ToppedUp::default(),
                };
                return round.run();
            }
            if Instant::now() >= deadline {
                return Ok(ToppedUp::default());
            }
            std::thread::sleep(TURN_PAUSE);
        }
    }
}

impl Round<'_> {
    fn run(mut self) -> Result<ToppedUp> {
        let (spool, queue) = (self.spool, self.queue);
        recover_transfers(queue)?;
        send::forget_unsent(queue)?;
        if self.is_query_due()? {
            self.ask()?;
        }
        ended::settle(spool, queue)?;
        let pilots = fleet::read(spool, queue)?;
        for pilot in &pilots {
            if pilot.report.as_ref().is_some_and(|it| it.has_started_a_job) {
                ended::note_success(spool, &pilot.pilots.pool, pilot.status.sent_at)?;
            }
        }
        let mut pools = demand::read(spool)?;
        if pools.values().any(Demand::has_blocked_jobs) {
            self.keeper.conditions.settle(spool)?;
            pools = demand::read(spool)?;
        }
        if self.cancel_needless(&pilots, &pools)? {
            // The query has the scheduler remove them, many with one command.
            self.ask()?;
        }
        for demand in pools.values() {
            self.fill(demand)?;
        }
        Ok(self.result)
    }

    /// All background processes together ask once a minute, and sooner if a pilot seems to have
    /// ended. Each asks at its start, when the pilot before it may have left jobs.
    fn is_query_due(&mut self) -> Result<bool> {
        let Some(last) = self.keeper.last_query else {
            return Ok(true);
        };
        let pilots = fleet::read(self.spool, self.queue)?;
        let expects_news = pilots.iter().any(|pilot| pilot.is_cancelled)
            || !self.keeper.client.ended_jobs(self.queue)?.is_empty();
        let mut pause = MAX_QUERY_PAUSE;
        if expects_news {
            let factor = 2u32.saturating_pow(self.keeper.early_queries);
            pause = MIN_QUERY_PAUSE.saturating_mul(factor).min(pause);
        } else {
            self.keeper.early_queries = 0;
        }
        let ago = self.spool.pilots_asked_ago()?;
        let is_due = last.elapsed() >= pause && ago.is_none_or(|ago| ago >= pause);
        self.keeper.early_queries += u32::from(is_due && expects_news);
        Ok(is_due)
    }

    fn ask(&mut self) -> Result<()> {
        self.keeper.last_query = Some(Instant::now());
        let warnings = self.keeper.client.refresh(self.queue)?;
        if warnings.is_empty() {
            self.spool.note_pilots_asked()?;
        }
        self.result.warnings.extend(warnings);
        Ok(())
    }

    /// Cancels the waiting pilots that have no work, or would fail as the one before has. Says
    /// whether there were any.
    fn cancel_needless(&self, pilots: &[Pilot], pools: &BTreeMap<String, Demand>) -> Result<bool> {
        let mut has_work = HashMap::new();
        for (pool, demand) in pools {
            has_work.insert(pool, demand.has_work(self.spool)?);
        }
        let mut has_cancelled = false;
        for pilot in pilots {
            let (pool, sent_at) = (&pilot.pilots.pool, pilot.status.sent_at);
            if pilot.report.is_some() || pilot.is_cancelled {
                continue;
            }
            let failures = self.spool.pilot_failures(pool);
            let is_doomed = failures.is_some_and(|failures| sent_at < failures.at)
                && !(pilots.iter()).any(|it| it.pilots.pool == *pool && it.report.is_some());
            let age = Timestamp::now().duration_since(sent_at).unsigned_abs();
            let is_unconfirmed = pilot.status.native_id.is_none() && age > UNCONFIRMED_TIMEOUT;
            if has_work.get(pool) != Some(&true) || is_doomed || is_unconfirmed {
                self.queue.cancel(&pilot.entry, Duration::ZERO)?;
                has_cancelled = true;
            }
        }
        Ok(has_cancelled)
    }

    fn lines(&self, demand: &Demand) -> Result<Vec<Line>> {
        let pilots = fleet::read(self.spool, self.queue)?;
        Ok(fleet::lines(&pilots, &demand.pilots.pool))
    }

    /// The pool's failures, which are forgotten once the jobs that met them are gone.
    fn failures(&self, demand: &Demand) -> Result<Option<PilotFailures>> {
        let pool = &demand.pilots.pool;
        let oldest = demand.jobs.first().and_then(Entry::header);
        match self.spool.pilot_failures(pool).zip(oldest) {
            Some((failures, oldest)) if oldest.order as i64 > failures.at.as_microsecond() => {
                self.spool.note_pilot_failures(pool, None)?;
                Ok(None)
            }
            known => Ok(known.map(|(failures, _)| failures)),
        }
    }

    /// Sends the pilots that one pool lacks, and then their successors.
    fn fill(&mut self, demand: &Demand) -> Result<()> {
        let pilots = &demand.pilots;
        let ready = demand.ready(self.spool)?;
        let (vacant, lines): (Vec<Line>, Vec<Line>) =
            self.lines(demand)?.into_iter().partition(Line::is_vacant);
        let mut most = (pilots.count as usize).saturating_sub(lines.len());
        let failures = self.failures(demand)?;
        if let Some(failures) = &failures {
            // One pilot at a time finds out whether the trouble is over.
            let is_due =
                ended::pause_left(failures).is_zero() || self.keeper.occasion == Occasion::Submit;
            let is_on_trial = |line: &Line| line.first().status.sent_at > failures.at;
            most = most.min(usize::from(is_due && !lines.iter().any(is_on_trial)));
            if ready.oldest.is_some() && !lines.iter().any(|line| line.first().is_working()) {
                self.result.warnings.push(failures.why.clone());
            }
        }
        let rooms = lines.iter().map(|line| line.room(demand)).collect();
        let mut leaving = vacant.iter().filter_map(|line| line.last().as_parent());
        for _ in 0..further_pilots(&ready.groups, rooms, &pilots.size, most) {
            if !self.send(demand, leaving.next())? {
                return Ok(());
            }
        }

        let waiting = (ready.groups.iter()).map(|it| u64::from(it.needs.cores) * it.count);
        let running = demand.claims().map(|it| u64::from(it.header.needs.cores));
        let cores: u64 = waiting.chain(running).sum();
        let pilots_of_work = cores.div_ceil(pilots.size.resources.cores.max(1).into());
        let wanted = pilots_of_work.min(MOST_SUCCESSORS) as usize;
        for _ in 0..wanted {
            let mut lines = self.lines(demand)?;
            lines.retain(|line| failures.is_none() || line.first().is_working());
            lines.retain(|line| !line.is_vacant());
            let longest = lines.iter().max_by_key(|line| line.successors());
            let too_short = longest.filter(|line| line.successors() < wanted);
            let parent = too_short.and_then(|line| line.last().as_parent());
            if parent.is_none() || !self.send(demand, parent)? {
                break;
            }
        }
        Ok(())
    }

    /// Sends one pilot, and says whether the scheduler has taken it.
    fn send(&mut self, demand: &Demand, parent: Option<Parent>) -> Result<bool> {
        let (pilots, pool) = (&demand.pilots, &demand.pilots.pool);
        let misses = self.keeper.misses.get(pool).copied();
        let is_resting = misses.is_some_and(|(count, at)| at.elapsed() < ended::pause_after(count));
        if is_resting || !self.turn.renew() {
            return Ok(false);
        }
        let Some(environment) = demand.environment(self.spool)? else {
            return Ok(false);
        };
        let is_successor = parent.is_some();
        let (client, spools) = (&mut self.keeper.client, [self.spool, self.queue]);
        let delivery = send::send(client, spools, (pilots, environment), parent)?;
        if matches!(delivery, Some(Delivery::Accepted(_))) {
            self.keeper.misses.remove(pool);
            return Ok(true);
        }
        let count = misses.map_or(1, |(count, _)| count + 1);
        (self.keeper.misses).insert(pool.clone(), (count, Instant::now()));
        if let Some(Delivery::Refused(why)) = delivery {
            let family = pilots.route.scheduler.family();
            let warning = format!("{family} has refused a pilot: {why}");
            if !is_successor && self.keeper.occasion != Occasion::Pilot {
                ended::note_failure(self.spool, pool, Timestamp::now(), warning.clone())?;
            }
            if self.keeper.occasion == Occasion::Submit && self.lines(demand)?.is_empty() {
                self.result.refusals.insert(pool.clone(), why);
            } else {
                self.result.warnings.push(warning);
            }
        }
        Ok(false)
    }
}
