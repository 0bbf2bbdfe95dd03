//! What boot needs to know about one X.509 certificate.

use std::fmt;
use std::net::IpAddr;

use aws_lc_rs::signature::{ECDSA_P521_SHA512_ASN1, UnparsedPublicKey};
use time::OffsetDateTime;
use x509_parser::oid_registry::OID_SIG_ECDSA_WITH_SHA512;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::pem;
use crate::error::{Cause, Error, Result};
use crate::local;

#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub subject: String,
    pub common_name: String,
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
    /// The DNS names and IP addresses that it is valid for.
    pub names: Vec<String>,
    pub is_ca: bool,
    /// Of the public key (SPKI), in hex: kubeadm's discovery hash, and a cluster's identity.
    pub key_sha256: String,
    der: Vec<u8>,
}

impl Certificate {
    /// Reads the first certificate, whatever keys or text surround it.
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let der = pem::blocks(pem)?
            .iter()
            .find(|block| block.label == "CERTIFICATE")
            .ok_or_else(|| Error::usage("no PEM certificate found"))?
            .der()?;
        let x509 = decode(&der)?;
        let common_name = x509.subject().iter_common_name().next();
        let common_name = common_name.and_then(|name| name.as_str().ok());
        let alternatives = x509.subject_alternative_name().or_usage(DAMAGED)?;
        let alternatives = alternatives.iter().flat_map(|e| &e.value.general_names);
        Ok(Self {
            subject: x509.subject().to_string(),
            common_name: common_name.unwrap_or_default().to_owned(),
            not_before: x509.validity().not_before.to_datetime(),
            not_after: x509.validity().not_after.to_datetime(),
            names: alternatives.filter_map(name_as_text).collect(),
            is_ca: x509.is_ca(),
            key_sha256: local::sha256(x509.public_key().raw),
            der: der.clone(),
        })
    }

    /// Whether the key of `ca` signed this certificate.
    pub fn issued_by(&self, ca: &Certificate) -> bool {
        let (Ok(own), Ok(ca)) = (self.x509(), ca.x509()) else {
            return false;
        };
        // x509-parser cannot check P-521, which a user's CA may well use.
        if own.signature_algorithm.algorithm == OID_SIG_ECDSA_WITH_SHA512 {
            let key = &ca.public_key().subject_public_key.data;
            return UnparsedPublicKey::new(&ECDSA_P521_SHA512_ASN1, key)
                .verify(own.tbs_certificate.as_ref(), &own.signature_value.data)
                .is_ok();
        }
        own.verify_signature(Some(ca.public_key())).is_ok()
    }

    /// Whether it is a CA with a path length of 0, as one that an organisation issues often is.
    pub(crate) fn forbids_sub_cas(&self) -> bool {
        let limit =
            |x509: X509Certificate| x509.basic_constraints().ok()??.value.path_len_constraint;
        self.x509().ok().and_then(limit) == Some(0)
    }

    /// Whole days, rounded down: negative from the moment it expires.
    pub fn days_left(&self, now: OffsetDateTime) -> i64 {
        (self.not_after - now).whole_seconds().div_euclid(86_400)
    }

    pub(super) fn x509(&self) -> Result<X509Certificate<'_>> {
        decode(&self.der)
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate")
            .field("subject", &self.subject)
            .field("not_after", &self.not_after)
            .field("names", &self.names)
            .field("key_sha256", &self.key_sha256)
            .finish_non_exhaustive()
    }
}

const DAMAGED: &str = "the certificate is damaged";

fn decode(der: &[u8]) -> Result<X509Certificate<'_>> {
    Ok(X509Certificate::from_der(der).or_usage(DAMAGED)?.1)
}

fn name_as_text(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    }
}
