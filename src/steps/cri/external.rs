//! A runtime that the host brings. boot asks it questions, and writes none of its files.

use super::{CONTAINERD_SOCKET, Runtime, cni_plugins, containerd};
use crate::engine::{Action, Context, Problem, Resource, Unit, UnitGoal};
use crate::host::{Facts, Script};
use crate::shell::{join, quote};
use crate::steps::adopted;
use crate::steps::kubeadm::documents;

const FUNCTIONS: &str = concat!(
    include_str!("../../host/sh/curl.sh"),
    include_str!("external.sh")
);

/// The usual socket of each runtime, and the unit that runs its containers.
const KNOWN: [(&str, &str); 3] = [
    (CONTAINERD_SOCKET, "containerd"),
    ("/run/crio/crio.sock", "crio"),
    ("/run/cri-dockerd.sock", "docker"),
];

pub(super) struct External;

impl Runtime for External {
    fn socket<'a>(&self, context: &Context<'a>) -> &'a str {
        socket(context)
    }

    fn problems(&self, context: &Context) -> Vec<Problem> {
        problems(context)
    }

    fn install(&self, context: &Context) -> Vec<Resource> {
        install(context)
    }

    fn start(&self, context: &Context) -> Vec<Resource> {
        start(context)
    }

    fn image_store(&self, context: &Context) -> String {
        containerd::image_store(context, socket(context))
    }

    fn import_problem(&self, context: &Context) -> Option<Problem> {
        Some(containerd::lacks_ctr(&self.image_store(context)))
    }
}

fn found(facts: &Facts) -> Vec<&'static str> {
    let sockets = KNOWN.iter().map(|(socket, _)| *socket);
    sockets.filter(|socket| facts.exists(socket)).collect()
}

/// The user's choice or else, on a member, the socket that it joined with.
fn named<'a>(context: &Context<'a>) -> Option<&'a str> {
    let record = context.facts.record.as_ref();
    let joined_with = || {
        let own = record
            .filter(|_| context.facts.is_member())?
            .applied
            .first();
        own?["nodeRegistration"]["criSocket"].as_str()
    };
    let url = context.config.cri_socket.as_deref().or_else(joined_with)?;
    Some(url.trim_start_matches("unix://"))
}

fn socket<'a>(context: &Context<'a>) -> &'a str {
    let detected = || found(context.facts).first().copied();
    named(context)
        .or_else(detected)
        .unwrap_or(CONTAINERD_SOCKET)
}

fn unit(context: &Context) -> Option<&'static str> {
    let name = socket(context).rsplit('/').next()?;
    let (_, unit) = KNOWN
        .iter()
        .find(|(socket, _)| socket.rsplit('/').next() == Some(name))?;
    context.facts.unit(unit).exists.then_some(unit)
}

fn problems(context: &Context) -> Vec<Problem> {
    if context.facts.is_member() {
        return driver_changed(context).into_iter().collect();
    }
    let mut problems = Vec::new();
    let config = context.config;
    if !config.registries.is_empty() || !config.containerd.config.is_empty() {
        problems.push(Problem::warning(
            "RuntimeSettings",
            "[registries] and [containerd.config] do not apply to an external runtime",
            "give the runtime its own configuration, in [[files]]",
        ));
    }
    let start = "start the runtime, name its socket in `cri_socket`, or remove runtime = \"external\" to have boot install containerd";
    match (named(context), &found(context.facts)[..]) {
        (Some(path), _) => problems.push(
            Problem::error("RuntimeSocket", format!("{path} is not a socket"), start)
                .unless(format!("test -S {}", quote(path))),
        ),
        (None, []) => problems.push(Problem::error(
            "RuntimeSocket",
            "it has no socket of containerd, CRI-O or cri-dockerd",
            start,
        )),
        (None, [_]) => {}
        (None, several) => {
            let message = format!("it has several runtimes: {}", several.join(", "));
            let fix = "name one in `cri_socket`, or stop the others";
            problems.push(Problem::error("RuntimeAmbiguous", message, fix));
            return problems;
        }
    }
    if !reconfigured(context) {
        problems.extend(containerd_problems(context));
    }
    problems
}

/// Whether the user's files may change the runtime, so that it cannot be judged before they have.
fn reconfigured(context: &Context) -> bool {
    let files = context.config.files.iter();
    let own = files.filter(|entry| entry.selector.matches(context.host));
    own.flat_map(|entry| &entry.restart)
        .any(|name| Some(name.trim_end_matches(".service")) == unit(context))
}

fn containerd_problems(context: &Context) -> Vec<Problem> {
    if unit(context) != Some("containerd") || !context.facts.unit("containerd").active {
        return Vec::new();
    }
    let how =
        "in /etc/containerd/config.toml, by hand or in [[files]] with restart = [\"containerd\"]";
    let socket = quote(socket(context));
    vec![
        Problem::error(
            "RuntimeCri",
            "its containerd does not serve the CRI, which Docker's packages turn off",
            format!("take \"cri\" out of disabled_plugins {how}"),
        )
        .unless(format!("{FUNCTIONS}\nboot_containerd_has_cri {socket}")),
        Problem::error(
            "RuntimeCniFolder",
            "its containerd does not look for CNI plugins in /opt/cni/bin, where network add-ons put them (Debian's looks in /usr/lib/cni)",
            format!("set bin_dir to /opt/cni/bin {how}"),
        )
        .unless(format!("{FUNCTIONS}\nboot_containerd_finds_plugins")),
    ]
}

/// Shell that sets `driver`, which stays empty if the runtime does not say.
fn ask_driver(context: &Context) -> Option<String> {
    let arguments = join([unit(context)?, socket(context)]);
    let tables = [&context.config.kubelet, &context.host.kubelet];
    let chosen = tables.iter().any(|t| t.contains_key("cgroupDriver"));
    (!chosen).then(|| format!("{FUNCTIONS}\ndriver=$(boot_cgroup_driver {arguments})"))
}

fn driver_changed(context: &Context) -> Option<Problem> {
    let same =
        "[ -z \"$driver\" ] || grep -qx \"cgroupDriver: $driver\" /var/lib/kubelet/config.yaml";
    let problem = Problem::warning(
        "RuntimeCgroupDriver",
        "its runtime's cgroup driver is no longer the kubelet's",
        "put the runtime's setting back, or remove the node and join it again",
    );
    Some(problem.unless(format!("{}\n{same}", ask_driver(context)?)))
}

fn install(context: &Context) -> Vec<Resource> {
    let facts = context.facts;
    let plugins = ["bridge", "host-local", "loopback", "portmap"];
    let theirs = plugins.iter().all(|name| {
        let path = format!("/opt/cni/bin/{name}");
        facts.exists(&path) && !facts.claimed.contains(&path)
    });

    let theirs = theirs || adopted::is_as_found(context);
    Vec::from_iter(cni_plugins(context).filter(|_| !theirs))
}

fn start(context: &Context) -> Vec<Resource> {
    let running = unit(context).map(|name| Unit::new(name, UnitGoal::Running).into());
    let mut resources: Vec<Resource> = running.into_iter().collect();
    if context.facts.is_member() {
        return resources;
    }
    if reconfigured(context) {
        let problems = containerd_problems(context).into_iter();
        let heeded = problems.filter(|problem| !context.cluster.ignores(&problem.name));
        resources.extend(heeded.filter_map(check_late).map(Resource::from));
    }
    resources.extend(match_driver(context).map(Resource::from));
    resources
}

fn check_late(problem: Problem) -> Option<Action> {
    let cause = format!("[{}] {}", problem.name, problem.message);
    let body = format!(
        "{} || boot_fail {}",
        problem.unless?,
        join([&cause, &problem.fix])
    );
    let summary = format!("check {} after the runtime's files", problem.name);
    Some(Action::new(&summary, Script::new(&summary, body)))
}

/// containerd 1.x cannot tell the kubelet its driver. The host is asked only now, because the
/// user's files may have just changed the answer.
fn match_driver(context: &Context) -> Option<Action> {
    let folder = documents::patches_folder(context);
    let patch = quote(format!("{folder}/kubeletconfiguration1cgroup+merge.yaml"));
    let body = format!(
        "{}
        boot_claim {patch}
        echo \"cgroupDriver: ${{driver:-systemd}}\" | boot_write {patch} 644",
        ask_driver(context)?
    );
    let summary = "give the kubelet the runtime's cgroup driver";
    Some(Action::new(summary, Script::new(summary, body)))
}
