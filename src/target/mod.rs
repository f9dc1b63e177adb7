//! Profiles and queue catalogs: where a job goes, and what it requests there.

pub mod catalog;
pub mod profile;
