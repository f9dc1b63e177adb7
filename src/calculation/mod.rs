//! Calculations: what each result was made from, and which files belong to it.
//!
//! A folder of inputs has a `.btrun/` with one [`Record`] for each output. An attempt sets the
//! earlier run's files aside, notes what it reads, and on its end notes what it has left. Whether
//! a result is current is then a question of content alone: no file time or clock decides it.

mod attempt;
mod content;
mod correction;
mod elsewhere;
mod folder;
pub mod folder_code;
mod layout;
mod listing;
mod names;
mod origin;
mod packer;
mod products;
mod reads;
mod record;
mod repair;
mod running;
mod scratch;
mod set_aside;
mod settings;
mod snapshot;
mod soft_stop;
mod spec;
mod store;
pub mod travel;

pub use attempt::Calculation;
pub use content::{Digester, Fingerprint};
pub use elsewhere::Sending;
pub use folder::{identify, relocate};
pub use listing::Listings;
pub use names::{CommandNames, read_start};
pub use origin::{InputNote, Origin, Parent, StageLock};
pub use reads::{Change, Seen};
pub use record::{Ended, Recipe, Record, Run, SchedulerJob};
pub use repair::{Found, RepairPolicy, Repairs, Room, TypeArguments};
pub use running::Running;
pub use scratch::{SCRATCH_CODE, folders_left, note_start, private_folder};
pub use set_aside::SetAside;
pub use settings::{Settings, StatedTarget};
pub use soft_stop::{Answer, Asked, MAX_STOP_MARGIN, STOP_SHARE, stop_margin};
pub use spec::{CalculationSpec, FileRules, StatedResources};
pub use store::{Damage, Store, StoredRecord};
