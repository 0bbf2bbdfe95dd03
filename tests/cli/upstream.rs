//! A stand-in for upstream's downloads and registries, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use boot::local::sha256;
use serde_json::json;

const KUBEADM: &str =
    "#!/bin/sh\nprintf 'registry.k8s.io/%s\\n' pause:3.10 etcd:3.6.5-0 coredns/coredns:v1.12.1\n";
pub const PROGRAM_SIZE: usize = 100_000;

#[derive(Default)]
pub struct State {
    /// Each request, as `PATH FIRST-BYTE`.
    pub asked: Vec<String>,
    /// The program with this file name stops half-way, and cannot be continued.
    pub broken: Option<&'static str>,
    /// This program and its checksum both change.
    pub replaced: Option<&'static str>,
    /// Registries want a token, which this `Authorization` earns.
    pub login: Option<&'static str>,
    /// The first request for each path is turned away, with this `Retry-After`.
    pub busy: Option<&'static str>,
}

pub struct Upstream {
    pub url: String,
    pub state: Arc<Mutex<State>>,
}

impl Upstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let (own, shared) = (url.clone(), state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().take(2000) {
                answer(&stream.unwrap(), &own, &shared);
            }
        });
        Self { url, state }
    }

    /// The tables of `cluster.toml` that lead here.
    pub fn tables(&self) -> String {
        let mirrors = ["kubernetes", "containerd", "runc", "cni_plugins", "helm"]
            .map(|key| format!("{key} = '{}'\n", self.url))
            .concat();
        let registries = format!("[registries.'*']\nmirrors = '{}'\n", self.url);
        format!("[downloads.mirrors]\n{mirrors}{registries}")
    }
}

fn answer(mut stream: &TcpStream, url: &str, state: &Mutex<State>) {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
        return;
    };
    let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
    let from = header("range: bytes=").map_or(0, |range| range.replace('-', "").parse().unwrap());
    let mut state = state.lock().unwrap();
    let is_first: bool = !state.asked.contains(&format!("{path} {from}"));
    state.asked.push(format!("{path} {from}"));
    let needed = match path {
        "/token" => state.login,
        _ if path.starts_with("/v2/") => state.login.map(|_| "Bearer pass"),
        _ => None,
    };
    let broken = state.broken.is_some_and(|name| path.ends_with(name));
    let (status, body) = match content(path, &state) {
        _ if is_first && state.busy.is_some() => (429, Vec::new()),
        _ if needed.is_some_and(|needed| header("authorization: ") != Some(needed)) => {
            (401, Vec::new())
        }
        None => (404, Vec::new()),
        Some(_) if broken && from > 0 => (403, Vec::new()),
        Some(body) if from > 0 => (206, body[from..].to_vec()),
        Some(body) => (200, body),
    };
    let head = format!(
        "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\
        www-authenticate: Bearer realm=\"{url}/token\"\r\nretry-after: {}\r\n\r\n",
        body.len(),
        state.busy.unwrap_or("0")
    );
    let sent = &body[..body.len() / if broken { 2 } else { 1 }];
    // boot may have hung up, after another download failed.
    stream.write_all(&[head.as_bytes(), sent].concat()).ok();
}

fn content(path: &str, state: &State) -> Option<Vec<u8>> {
    let (folder, name) = path.rsplit_once('/')?;
    let program = |name: &str| {
        let mark = if state.replaced == Some(name) {
            "#2"
        } else {
            "#1"
        };
        let text = format!("{KUBEADM}{mark} {folder}/{name}");
        [text.as_bytes(), &vec![b' '; PROGRAM_SIZE - text.len()]].concat()
    };
    if path.starts_with("/v2/") {
        return image(folder.rsplit_once('/')?.0, name);
    }
    Some(match name.rsplit_once(".sha256") {
        _ if name == "token" => br#"{"token": "pass"}"#.to_vec(),
        _ if name == "stable-1.34.txt" => b"v1.34.3\n".to_vec(),
        Some(("runc", _)) => ["runc.amd64", "runc.arm64"]
            .map(|name| format!("{}  {name}\n", sha256(program(name))))
            .concat()
            .into(),
        Some((name, _)) => sha256(program(name)).into(),
        None => program(name),
    })
}

/// Any piece of an image for two architectures, by its digest; or its index, by any tag.
fn image(repository: &str, name: &str) -> Option<Vec<u8>> {
    let mut pieces = Vec::new();
    let mut add = |text: String| {
        let descriptor =
            json!({ "digest": format!("sha256:{}", sha256(&text)), "size": text.len() });
        pieces.push(text);
        descriptor
    };
    let manifests = ["amd64", "arm64"].map(|arch| {
        let platform = json!({ "os": "linux", "architecture": arch });
        let layer = add(format!("the layer of {repository} for {arch}"));
        let manifest = json!({ "config": add(platform.to_string()), "layers": [layer] });
        let mut descriptor = add(manifest.to_string());
        descriptor["platform"] = platform;
        descriptor
    });
    add(json!({ "manifests": manifests }).to_string());
    let digest = name.strip_prefix("sha256:");
    let found = (pieces.into_iter()).rfind(|piece| digest.is_none_or(|own| own == sha256(piece)));
    found.map(String::into_bytes)
}
