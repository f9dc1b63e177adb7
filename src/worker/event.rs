//! What a worker reports while it runs.

use crate::job::JobId;
use crate::spool::Recovered;

/// What a worker has to say.
#[derive(Clone, Debug)]
pub enum Event {
    /// Submitters can count on this worker from now on.
    Ready,
    Started(JobId),
    Recovered {
        id: JobId,
        cause: String,
        result: Recovered,
    },
    /// Something failed and will be tried again.
    Trouble(String),
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Ready => f.write_str("ready"),
            Self::Started(id) => write!(f, "started {id}"),
            Self::Recovered { id, cause, result } => {
                write!(f, "recovered {id}, as {cause}: {result}")
            }
            Self::Trouble(trouble) => f.write_str(trouble),
        }
    }
}
