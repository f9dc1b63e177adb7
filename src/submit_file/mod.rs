//! HTCondor submit descriptions.
