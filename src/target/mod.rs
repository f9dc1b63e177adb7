//! Profiles and queue catalogs: where a job goes, and what it requests there. Choosing is pure.

pub mod catalog;
mod filter;
mod folders;
pub mod grid;
mod kind;
mod load;
mod original;
pub mod profile;
mod request;
mod select;
pub mod variables;
mod yaml;

pub use filter::Filter;
pub use kind::Backend;
pub use load::Config;
pub use request::{JobNeeds, QueueMatch};
pub use select::{Choice, Targets};
