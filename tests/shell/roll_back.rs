//! A change that fails writes back only what differs, and claims only what it has compared.

const FUNCTIONS: &str = concat!(
    include_str!("../../src/host/sh/staged.sh"),
    include_str!("../../src/steps/reconfigure/unknown_keys.sh"),
    include_str!("../../src/steps/reconfigure/change.sh"),
);

/// Two generated files, and stand-ins for all that would touch a host.
const HOST: &str = r#"
    boot_renames=$PWD/renames boot_manifests=$PWD/manifests moved="$PWD/a $PWD/b"
    mkdir -p pending
    echo old >a
    echo old >b
    kubeadm() { :; }
    boot_fail() { echo "$1" && exit 1; }
    boot_write() { cat >"$1"; }
    boot_copy() {
        case $2 in "$PWD"/?) echo "writes ${2##*/}" && [ -z "$full" ] || return 1 ;; esac
        mkdir -p "${2%/*}" && cp "$1" "$2"
    }
    boot_change() { echo new >b && false; }
"#;

fn failed_change(setting: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let script =
        format!("boot_state=$PWD boot_run=$PWD {setting}\n{FUNCTIONS}\n{HOST}\nboot_reconfigure");
    let (printed, succeeded) = crate::sh(folder.path(), &script);
    assert!(!succeeded);
    printed
}

#[test]
fn a_file_that_is_right_is_not_written() {
    let said = failed_change("");
    assert!(said.contains("writes b") && !said.contains("writes a"));
    assert!(said.contains("the previous files are back"), "{said}");
}

#[test]
fn a_file_that_could_not_be_put_back_is_named() {
    let said = failed_change("full=yes");
    assert!(said.contains("could not put") && said.ends_with("/b"));
    assert!(!said.contains("are back"), "{said}");
}

/// A change of the keys and of another input that fails after the API server's restart.
fn failed_change_of_keys(answers: bool) -> String {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        r#"boot_state=$PWD boot_run=$PWD new_key=yes keys_file=$PWD/keys
        {FUNCTIONS}
        {HOST}
        mkdir -p "sealed$PWD"
        for file in keys policy; do echo old >"sealed$PWD/$file" && echo new >$file; done
        boot_change() {{ ! {answers} || : >"$boot_key_used"; false; }}
        (boot_reconfigure "$PWD/keys" "$PWD/policy") | cat
        grep . keys policy"#
    );
    crate::sh(folder.path(), &script).0
}

#[test]
fn a_key_that_the_api_server_may_have_written_with_stays() {
    let said = failed_change_of_keys(true);
    assert!(said.ends_with("keys:new\npolicy:old"), "{said}");
    assert!(said.contains("keeps its new settings") && !said.contains("healthy again"));
    let said = failed_change_of_keys(false);
    assert!(said.ends_with("keys:old\npolicy:old"), "{said}");
}
