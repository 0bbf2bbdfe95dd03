//! What boot asks of SELinux's tools, which are stand-ins here.

const FUNCTIONS: &str = include_str!("../../src/steps/selinux.sh");

const HOST: &str = r#"
    PATH=$PWD:$PATH folders=$PWD/own programs= selinux_rules=$PWD/rules
    boot_undo() { printf '%s\n' "$2" >>undo; }
"#;

fn said(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let tools = crate::stand_ins("semanage restorecon setsebool");
    let (printed, succeeded) =
        crate::sh(folder.path(), &format!("{FUNCTIONS}{tools}{HOST}{script}"));
    assert!(succeeded, "{printed}");
    let root = folder.path().display().to_string();
    printed
        .replace(&root, "")
        .replace(&root.replace('.', r"\."), "")
}

#[test]
fn an_odd_folder_is_labelled_and_unlabelled_as_text() {
    let said = said(r#"ln -s "it's a.b/\$x" link; selinux_label link; sh undo; test -d link"#);
    let pattern = r"/it's\x20a\.b/\$x(/.*)?";
    for call in [
        format!("semanage|fcontext|-a|-t|container_file_t|{pattern}|"),
        "restorecon|-R|/it's a.b/$x|".to_owned(),
        format!("semanage|fcontext|-d|{pattern}|"),
        "restorecon|-iRF|/it's a.b/$x|".to_owned(),
    ] {
        assert!(said.contains(&call), "no {call} in:\n{said}");
    }
}

#[test]
fn a_rule_counts_only_for_its_own_folder() {
    let script = "echo '/mnt/data(/.*)?    system_u:object_r:container_file_t:s0' >rules
        for folder in /mnt/data /data; do ! selinux_has_rule $folder || echo $folder; done";
    assert_eq!(said(script), "/mnt/data");
}

#[test]
fn certificates_are_shared_only_where_the_policy_withholds_them() {
    let with = |answer: &str| {
        said(&format!(
            "getsebool() {{ {answer}; }}\nselinux_share_certificates"
        ))
    };
    assert_eq!(
        with("echo \"$1 --> off\""),
        "setsebool|-P|container_read_certs|on|"
    );
    assert_eq!(with("echo \"$1 --> on\""), "");
    assert_eq!(with("false"), "");
}
