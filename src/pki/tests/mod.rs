//! OpenSSL makes the CAs that users would bring, and judges what boot issues.

mod authority;
mod store;

use std::path::Path;
use std::process::Command;

const P256: &str = "ecparam -genkey -name prime256v1";

fn openssl(dir: &Path, arguments: &str) -> String {
    let output = Command::new("openssl")
        .args(arguments.split(' '))
        .current_dir(dir)
        .output()
        .expect("these tests need the openssl command");
    assert!(output.status.success(), "openssl {arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Writes `ca.key` by the command `keygen`, and a `ca.crt` for 30 days with these extensions.
fn user_ca(keygen: &str, extensions: &str) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let config =
        format!("[req]\ndistinguished_name=dn\nx509_extensions=v3\n[dn]\n[v3]\n{extensions}\n");
    std::fs::write(dir.path().join("config"), config).unwrap();
    std::fs::write(dir.path().join("ca.key"), openssl(dir.path(), keygen)).unwrap();
    let subject = "/DC=com/DC=example/OU=a/OU=b/CN=corp";
    let request =
        format!("req -x509 -new -config config -key ca.key -days 30 -subj {subject} -out ca.crt");
    openssl(dir.path(), &request);
    dir
}
