//! The `vagrant/` folder, as far as it can be checked without a hypervisor.

use boot::config::{Cni, Config, Folder};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/vagrant");

#[test]
fn its_cluster_lists_the_default_machines() {
    let folder = Folder::new(format!("{FOLDER}/cluster").as_ref()).unwrap();
    let config = Config::load(&folder).unwrap();
    let hosts: Vec<String> = config.hosts.iter().map(|host| host.label()).collect();
    assert_eq!(hosts, ["cp1", "w1", "w2"]);
    assert_eq!(config.network.cni, Cni::Flannel);
    assert!(config.warnings().is_empty());
}

mod slow {
    use std::process::Command;

    use super::FOLDER;
    use crate::support::Ran;

    #[test]
    #[ignore = "installs Vagrant"]
    fn the_vagrantfile_is_valid() {
        let state = tempfile::tempdir().unwrap();
        let validate = |variables: &[(&str, &str)]| {
            let script = ". ../tests/lab/lib/common.sh && need vagrant:vagrant && vagrant validate --ignore-provider";
            let mut bash = Command::new("bash");
            bash.args(["-c", script])
                .current_dir(FOLDER)
                .env("VAGRANT_HOME", state.path().join("home"))
                .env("VAGRANT_DOTFILE_PATH", state.path().join("machines"))
                .env("VAGRANT_CHECKPOINT_DISABLE", "1")
                .envs(variables.iter().copied());
            Ran::from(bash.output().unwrap())
        };
        validate(&[]).ok().says("validated successfully");
        validate(&[
            ("DISTRO", "Rocky"),
            ("CONTROL_PLANES", "3"),
            ("WORKERS", "0"),
        ])
        .ok();
        validate(&[("DISTRO", "plan9")])
            .exits(1)
            .says("DISTRO must be");
        validate(&[("WORKERS", "many")])
            .exits(1)
            .says("WORKERS must be");
    }
}
