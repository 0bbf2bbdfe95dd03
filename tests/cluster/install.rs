//! What a stranger installs must work with no source beside it.

mod slow {
    use std::path::Path;
    use std::process::Command;

    use crate::lab::Lab;
    use crate::support::Ran;

    #[track_caller]
    fn run(command: &mut Command) -> Ran {
        Ran::from(command.output().unwrap()).ok()
    }

    /// `source` is an argument of `install.sh`.
    fn builds_a_cluster(source: &str) {
        let root = tempfile::tempdir().unwrap();
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        run(Command::new("sh")
            .args(["tests/cluster/install.sh", source])
            .arg(root.path())
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("CARGO_TARGET_DIR", target));

        let lab = Lab::up("install", "cp1");
        lab.set("schedule_on_control_plane = true");
        let boot = |arguments: &str| {
            run(Command::new(root.path().join("bin/boot"))
                .args(arguments.split(' '))
                .current_dir(&lab.folder))
        };
        boot("node bootstrap --target cp1");
        boot("plan --check");
        assert_eq!(lab.ready_nodes("cp1"), "cp1");
        lab.assert_pods_connect("cp1", "cp1", "cp1");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_binary_from_git_builds_a_cluster() {
        builds_a_cluster("git");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_binary_from_the_crate_builds_a_cluster() {
        builds_a_cluster("crate");
    }
}
