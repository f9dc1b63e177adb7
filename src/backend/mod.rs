//! Schedulers: submit, query and cancel, here or over SSH.

pub mod shell;
