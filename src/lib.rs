//! A durable job queue for long calculations. The library exports only the programs' entry points.

mod backend;
mod cli;
mod dag;
mod job;
mod judge;
mod os;
mod run;
mod service;
mod spool;
mod submit_file;
mod target;
mod task;
mod worker;

pub use cli::{btrun_main, queue_main, submit_main, worker_main};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
