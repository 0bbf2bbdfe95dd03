//! Puts exact issuer and subject names into a certificate.
//!
//! rcgen keeps one value per attribute type. It would turn the issuer `DC=com, DC=example` into
//! `DC=example`, which no client accepts, and would drop all of a user's groups but the last.

use rcgen::{KeyPair, SigningKey};
use x509_parser::asn1_rs::{Any, FromDer};

use crate::error::{Cause, Result};

const BIT_STRING: u8 = 0x03;
const OBJECT_ID: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;

const COMMON_NAME: [u8; 3] = [0x55, 4, 3];
const ORGANIZATION: [u8; 3] = [0x55, 4, 10];

/// Positions in a version 3 `TBSCertificate` (RFC 5280, section 4.1).
const ALGORITHM: usize = 2;
const ISSUER: usize = 3;
const SUBJECT: usize = 5;

/// A DER name in which Kubernetes reads a user and its groups.
pub fn subject(common_name: &str, groups: &[&str]) -> Vec<u8> {
    let groups = groups.iter().map(|group| (ORGANIZATION, *group));
    let parts = groups
        .chain([(COMMON_NAME, common_name)])
        .map(|(id, text)| {
            let pair = [der(OBJECT_ID, &id), der(UTF8_STRING, text.as_bytes())];
            der(SET, &der(SEQUENCE, &pair.concat()))
        });
    der(SEQUENCE, &parts.collect::<Vec<_>>().concat())
}

/// Signs rcgen's `draft` again, with these two DER names in place of its own.
pub fn sign_with(
    draft: &rcgen::Certificate,
    issuer: &[u8],
    subject: &[u8],
    key: &KeyPair,
) -> Result<Vec<u8>> {
    let mut fields = members(members(draft.der())?[0])?;
    fields[ISSUER] = issuer;
    fields[SUBJECT] = subject;
    let signed = der(SEQUENCE, &fields.concat());
    let mut signature = key.sign(&signed).or_failed("cannot sign a certificate")?;
    // A bit string starts with its count of unused bits.
    signature.insert(0, 0);
    let parts = [&signed, fields[ALGORITHM], &der(BIT_STRING, &signature)];
    Ok(der(SEQUENCE, &parts.concat()))
}

/// The members of a DER sequence, each with its header.
fn members(sequence: &[u8]) -> Result<Vec<&[u8]>> {
    let next = |bytes| Any::from_der(bytes).or_failed("cannot read a new certificate");
    let mut rest = next(sequence)?.1.data;
    let mut members = Vec::new();
    while !rest.is_empty() {
        let (member, after) = rest.split_at(rest.len() - next(rest)?.0.len());
        members.push(member);
        rest = after;
    }
    Ok(members)
}

fn der(tag: u8, body: &[u8]) -> Vec<u8> {
    if body.len() < 0x80 {
        return [&[tag, body.len() as u8], body].concat();
    }
    let length = body.len().to_be_bytes();
    let length = &length[body.len().leading_zeros() as usize / 8..];
    [&[tag, 0x80 | length.len() as u8], length, body].concat()
}
