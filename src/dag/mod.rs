//! DAGMan files.
