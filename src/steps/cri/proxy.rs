//! `[proxy]`, as the environment of a runtime's unit.

use crate::engine::{Context, File, Resource};

pub(super) fn declare(context: &Context, unit: &str) -> Vec<Resource> {
    let drop_in = format!("/etc/systemd/system/{unit}.service.d/boot-proxy.conf");
    // The variables are apart from the drop-in, since systemd shows `Environment=` to every user.
    let (path, variables) = (format!("/etc/{unit}/boot-proxy.env"), context.proxy_env());
    if variables.is_empty() {
        let written = [drop_in, path]
            .into_iter()
            .filter(|own| context.facts.claimed.contains(own));
        let restart = vec![unit.to_owned()];
        return written
            .map(|path| Resource::Absent {
                path,
                restart: restart.clone(),
            })
            .collect();
    }
    // Configuration refuses the characters that are special between double quotes.
    let lines = variables
        .iter()
        .map(|(name, value)| format!("{name}=\"{value}\"\n"));
    let files = [
        File::new(&path, lines.collect::<String>()).secret(),
        File::new(
            drop_in,
            format!("# Written by boot.\n[Service]\nEnvironmentFile={path}\n"),
        ),
    ];
    files.map(|file| file.restarts(unit).into()).into()
}
