//! The step engine: what steps declare, the planner, and carrying a plan out on each host.

mod api;
mod apply;
mod compare;
mod context;
mod drive;
mod head_start;
mod machine;
mod node;
mod pins;
mod plan;
mod playbook;
mod resource;
mod run;
mod tally;
mod upload;

pub use api::Api;
pub use context::{Cluster, Context, Duties, Hosted, Peer, UserFile, View, proxy_env};
pub use drive::{Failure, Job};
pub use machine::{Access, Machine};
pub use node::Node;
pub use pins::{Pins, fetch_texts};
pub use plan::{Declared, Plan, StepPlan};
pub use playbook::{Filter, Playbook, Stage, Step, unknown_step, user_shell};
pub use resource::{Action, Download, File, Problem, Resource, Session, Task, Unit, UnitGoal};
pub use run::Run;
pub use tally::Tally;
