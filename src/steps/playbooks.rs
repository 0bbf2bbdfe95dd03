//! The built-in playbooks, with the user's own steps in their places.

use crate::config::user_steps::{Place, UserStep};
use crate::engine::{Playbook, Step, unknown_step};
use crate::error::{Error, Result};

pub struct Playbooks {
    pub bootstrap: Playbook,
    pub join_control_plane: Playbook,
    pub join_worker: Playbook,
}

macro_rules! built_in {
    ($name:literal, $steps:expr) => {
        Playbook::parse(
            $name,
            include_str!(concat!("../../playbooks/", $name, ".toml")),
            $steps,
        )?
    };
}

impl Playbooks {
    pub fn load(user_steps: &[UserStep]) -> Result<Self> {
        let steps = super::all();
        let mut books = Self {
            bootstrap: built_in!("bootstrap", &steps),
            join_control_plane: built_in!("join-control-plane", &steps),
            join_worker: built_in!("join-worker", &steps),
        };
        for step in user_steps {
            let place = format!(
                "cannot place the step `{}` of {}",
                step.name,
                step.file.display()
            );
            books.insert(step).map_err(|error| error.within(place))?;
        }
        Ok(books)
    }

    fn insert(&mut self, step: &UserStep) -> Result<()> {
        if self.step_names().contains(&step.name.as_str()) {
            return Err(Error::usage("another step has that name"));
        }
        let books = [
            &mut self.bootstrap,
            &mut self.join_control_plane,
            &mut self.join_worker,
        ];
        if books.map(|book| book.insert(step)).contains(&true) {
            return Ok(());
        }
        let (Place::Before(anchor) | Place::After(anchor)) = &step.place;
        Err(unknown_step(anchor, self.step_names()))
    }

    pub fn all(&self) -> Vec<&Playbook> {
        vec![&self.bootstrap, &self.join_control_plane, &self.join_worker]
    }

    pub fn step_names(&self) -> Vec<&str> {
        let steps = self.all().into_iter().flat_map(Playbook::steps);
        steps.map(Step::name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_is_in_a_playbook_and_in_the_manual() {
        let books = Playbooks::load(&[]).unwrap();
        let manual = include_str!("../../docs/steps.md");
        for step in crate::steps::all() {
            assert!(books.step_names().contains(&step.name()), "{}", step.name());
            let row = format!("| `{}` | {} |", step.name(), step.about());
            assert!(manual.contains(&row), "docs/steps.md lacks the row {row}");
        }
    }
}
