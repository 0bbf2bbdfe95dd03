//! Steps, `--only` and `--skip`, and the library's flat view of the steps of one kind of host.

use serde::Deserialize;
use wildmatch::WildMatch;

use super::{Action, Context, Resource};
use crate::config::user_steps::{Place, UserStep};
use crate::config::{from_toml, suggest};
use crate::error::{Error, Result};
use crate::host::Script;
use crate::shell::emit;

#[derive(Clone)]
pub enum Step {
    BuiltIn {
        name: &'static str,
        about: &'static str,
        /// What should be true of the host. It does no input or output.
        declare: fn(&Context) -> Result<Vec<Resource>>,
    },
    User(Box<UserStep>),
}

/// The steps that one kind of host runs. Commands run `schedule::Playbook`, of which this is a view.
#[derive(Clone)]
pub struct Playbook {
    pub name: String,
    pub about: String,
    pub stages: Vec<Stage>,
}

/// Steps that are planned together, from one look.
#[derive(Clone)]
pub struct Stage {
    pub name: String,
    /// The stage waits until some control plane serves the API.
    pub needs_api: bool,
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlaybookFile {
    about: String,
    stages: Vec<StageFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StageFile {
    name: String,
    #[serde(default)]
    needs_api: bool,
    steps: Vec<String>,
}

impl Step {
    pub const fn new(
        name: &'static str,
        about: &'static str,
        declare: fn(&Context) -> Result<Vec<Resource>>,
    ) -> Self {
        Self::BuiltIn {
            name,
            about,
            declare,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::BuiltIn { name, .. } => name,
            Self::User(step) => &step.name,
        }
    }

    pub fn about(&self) -> &str {
        match self {
            Self::BuiltIn { about, .. } => about,
            Self::User(step) => &step.about,
        }
    }

    pub fn declare(&self, context: &Context) -> Result<Vec<Resource>> {
        match self {
            Self::BuiltIn { declare, .. } => declare(context),
            Self::User(step) if step.selector.matches(context.host) => {
                let (check, command) = (
                    user_shell(context, &step.check),
                    user_shell(context, &step.command),
                );
                // The check was last run before the steps that precede this one.
                let body = format!(
                    "! {check} >/dev/null 2>&1 || exit 0\n{command}\n\
                    {check} >/dev/null 2>&1 || echo '@notice the check of {} still fails, so every run will repeat it'",
                    step.name
                );
                let script = Script::new(step.command.trim(), body);
                let summary = format!("run `{}` (its check fails)", step.command.trim());
                let action = Action::new(summary, script.detached(step.timeout))
                    .unless(check)
                    .hint(format!("this step is in {}", step.file.display()));
                Ok(vec![action.into()])
            }
            Self::User(_) => Ok(Vec::new()),
        }
    }
}

/// One shell command that runs the user's `text`, with the node's variables and no input.
/// It is a subshell, so that the text's own `exit` or stray quote cannot skip what follows.
pub fn user_shell(context: &Context, text: &str) -> String {
    let node = [
        ("BOOT_NODE_NAME", context.node.name.clone()),
        ("BOOT_NODE_ADDRESS", context.node.address.to_string()),
        ("BOOT_NODE_ROLE", context.host.role.to_string()),
    ];
    let mut env = context.proxy_env();
    env.extend(node.map(|(name, value)| (name.to_owned(), value)));
    let script = Script::line(format!("eval \"$({})\"", emit(text))).with_env(&env);
    format!("({}) </dev/null", script.body)
}

impl Playbook {
    pub fn parse(name: &str, text: &str, known: &[Step]) -> Result<Self> {
        let file: PlaybookFile = from_toml(text, name)?;
        let find = |wanted: &String| {
            let step = known.iter().find(|step| step.name() == wanted).cloned();
            step.ok_or_else(|| unknown_step(wanted, known.iter().map(Step::name)))
        };
        let stages = file.stages.into_iter().map(|stage| {
            Ok(Stage {
                steps: stage.steps.iter().map(find).collect::<Result<_>>()?,
                name: stage.name,
                needs_api: stage.needs_api,
            })
        });
        Ok(Self {
            name: name.to_owned(),
            about: file.about,
            stages: stages.collect::<Result<_>>()?,
        })
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }

    /// A copy with only the named steps.
    pub fn narrowed(&self, names: &[&str]) -> Self {
        let mut copy = self.clone();
        for stage in &mut copy.stages {
            stage.steps.retain(|step| names.contains(&step.name()));
        }
        copy
    }

    /// A copy that lacks the named steps.
    pub fn without(&self, names: &[&str]) -> Self {
        let kept = self.steps().map(Step::name);
        self.narrowed(&Vec::from_iter(kept.filter(|name| !names.contains(name))))
    }

    /// Puts a user's step beside the one it names. False if this playbook lacks that one.
    pub fn insert(&mut self, step: &UserStep) -> bool {
        let (Place::Before(anchor) | Place::After(anchor)) = &step.place;
        for stage in &mut self.stages {
            let Some(mut at) = stage.steps.iter().position(|s| s.name() == anchor) else {
                continue;
            };
            if let Place::After(_) = step.place {
                // Steps that follow the same one keep the order in which they were written.
                let later = stage.steps[at + 1..].iter();
                let follows =
                    |s: &&Step| matches!(s, Step::User(u) if matches!(u.place, Place::After(_)));
                at += 1 + later.take_while(follows).count();
            }
            stage.steps.insert(at, Step::User(Box::new(step.clone())));
            return true;
        }
        false
    }
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub only: Vec<String>,
    pub skip: Vec<String>,
}

/// `allows` is in `steps`, since it knows one of them by name.
impl Filter {
    /// Refuses a pattern that matches nothing: a misspelt `--skip` would run the step.
    pub fn check(&self, names: &[&str]) -> Result<()> {
        for pattern in self.only.iter().chain(&self.skip) {
            if !names
                .iter()
                .any(|name| WildMatch::new(pattern).matches(name))
            {
                return Err(unknown_step(pattern, names.iter().copied()));
            }
        }
        Ok(())
    }
}

pub fn unknown_step<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let hint = match suggest(wanted, known) {
        Some(name) => format!("did you mean `{name}`? `boot steps` lists them all"),
        None => "`boot steps` lists them all".to_owned(),
    };
    Error::usage(format!("no step is named `{wanted}`")).with_hint(hint)
}
