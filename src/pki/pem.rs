//! PEM text as people and tools really save it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, PublicKeyData};

use crate::error::{Cause, Error, Result};
use crate::local;

pub struct Block {
    pub label: String,
    body: String,
}

impl Block {
    pub fn der(&self) -> Result<Vec<u8>> {
        // The decoder's own message quotes a byte, which may belong to a key.
        STANDARD
            .decode(&self.body)
            .map_err(|_| Error::usage(format!("the {} block is not valid base64", self.label)))
    }
}

/// The text without a byte order mark, carriage returns, stray spaces or empty lines.
pub fn clean(bytes: &[u8]) -> Result<String> {
    let text = str::from_utf8(bytes).map_err(|_| {
        Error::usage("the file is not UTF-8 text").with_hint(
            "save it as PEM in UTF-8; `openssl x509 -inform der` converts a binary certificate",
        )
    })?;
    // Files joined with `cat` have a mark at the start of each part.
    let lines = text
        .split(['\r', '\n'])
        .map(|l| l.trim_start_matches('\u{feff}').trim());
    let lines = lines.filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

/// Every block, in order. Text between blocks is ignored.
pub fn blocks(bytes: &[u8]) -> Result<Vec<Block>> {
    let text = clean(bytes)?;
    let mut lines = text.lines();
    let mut blocks = Vec::new();
    while let Some(label) = lines.find_map(|l| l.strip_prefix("-----BEGIN ")?.strip_suffix("-----"))
    {
        // Otherwise the label would hold the whole block, and errors would quote a key.
        if label.contains("-----") {
            return Err(Error::usage("the PEM text has lost its line breaks")
                .with_hint("put the BEGIN and END markers on lines of their own"));
        }
        let end = format!("-----END {label}-----");
        let mut body = String::new();
        loop {
            match lines.next() {
                Some(line) if line == end => break,
                Some(line) => body.push_str(line),
                None => return Err(Error::usage(format!("the {label} block has no END line"))),
            }
        }
        let label = label.to_owned();
        blocks.push(Block { label, body });
    }
    Ok(blocks)
}

pub fn encode(label: &str, der: &[u8]) -> String {
    // 48 bytes make the 64 characters of one line.
    let body: String = der.chunks(48).map(|c| STANDARD.encode(c) + "\n").collect();
    format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n")
}

/// The first private key, in PKCS#1, SEC1 or PKCS#8 form.
pub fn private_key(bytes: &[u8]) -> Result<KeyPair> {
    let block = blocks(bytes)?
        .into_iter()
        .find(|block| block.label.ends_with("PRIVATE KEY"))
        .ok_or_else(|| Error::usage("no PEM private key found"))?;
    if block.label.starts_with("ENCRYPTED") || block.body.starts_with("Proc-Type:") {
        return Err(Error::usage("the private key is encrypted").with_hint(
            "kubeadm cannot ask for a passphrase: remove it with `openssl pkey -in OLD -out NEW`",
        ));
    }
    KeyPair::try_from(block.der()?)
        .or_usage(format!(
            "the {} is damaged or of an unsupported kind",
            block.label
        ))
        .map_err(|e| e.with_hint("use RSA of 2048 to 8192 bits, or ECDSA on P-256, P-384 or P-521"))
}

pub fn key_sha256(key: &KeyPair) -> String {
    local::sha256(key.subject_public_key_info())
}

/// The hash of each public key. `sa.pub` lists several while its key is being rotated.
pub fn public_key_hashes(bytes: &[u8]) -> Result<Vec<String>> {
    let hashes = blocks(bytes)?
        .iter()
        .filter(|block| block.label == "PUBLIC KEY")
        .map(|block| block.der().map(local::sha256))
        .collect::<Result<Vec<_>>>()?;
    if hashes.is_empty() {
        return Err(Error::usage("no PEM `PUBLIC KEY` block found")
            .with_hint("`openssl pkey -in sa.key -pubout` prints one"));
    }
    Ok(hashes)
}
