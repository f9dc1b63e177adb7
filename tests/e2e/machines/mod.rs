//! Real NFS and real power cuts, on emulated machines. `tests/real-systems.sh` runs these.

mod guide;
mod heartbeats;
mod outages;
mod power;
mod records;
mod rig;
mod sharing;
mod stages;
mod traffic;
