//! A certificate authority, and the certificates that it issues.

use std::fmt;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, SerialNumber,
};
use time::OffsetDateTime;
use x509_parser::extensions::ParsedExtension;

use super::{Certificate, names, pem, token};
use crate::error::{Cause, Error, Result};

/// A host whose clock is a little behind must still accept a new certificate.
const BACKDATE: time::Duration = time::Duration::minutes(5);
const CA_LIFETIME: time::Duration = time::Duration::days(3650);

/// A certificate and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl fmt::Debug for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pair")
            .field("cert", &self.cert)
            .finish_non_exhaustive()
    }
}

pub struct Authority {
    certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new self-signed CA: ECDSA P-256, for ten years.
    pub fn generate(common_name: &str) -> Result<Pair> {
        let key = new_key()?;
        Ok(Pair {
            cert: self_sign(common_name, &key)?,
            key: key.serialize_pem(),
        })
    }

    /// Checks that the two belong together and may sign certificates. Dates are not checked.
    pub fn load(cert: &[u8], key: &[u8]) -> Result<Self> {
        let certificate = Certificate::parse(cert)?;
        let key = pem::private_key(key)?;
        let x509 = certificate.x509()?;
        let subject = &certificate.subject;
        if !certificate.is_ca {
            return Err(
                Error::usage(format!("the certificate of {subject} is not a CA")).with_hint(
                    "use one with `basicConstraints = CA:TRUE`; in a chain, put it first",
                ),
            );
        }
        let usage = x509.key_usage().or_usage("the key usage is damaged")?;
        if usage.is_some_and(|usage| !usage.value.key_cert_sign()) {
            return Err(
                Error::usage(format!("the key usage of {subject} lacks certSign"))
                    .with_hint("issue the CA again with `keyUsage = keyCertSign`"),
            );
        }
        if pem::key_sha256(&key) != certificate.key_sha256 {
            let message = format!("the private key does not match the certificate of {subject}");
            return Err(Error::usage(message)
                .with_hint("use the key that the certificate was made for; in a chain, put that certificate first"));
        }
        let mut params = CertificateParams::default();
        for extension in x509.iter_extensions() {
            if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
            }
        }
        Ok(Self {
            issuer: Issuer::new(params, key),
            certificate,
        })
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    /// A serving certificate for `names`, each a DNS name or an IP address.
    pub fn issue_server(
        &self,
        common_name: &str,
        names: &[String],
        lifetime: Duration,
    ) -> Result<Pair> {
        let mut params = CertificateParams::new(names).or_usage(format!(
            "cannot issue a certificate for {}",
            names.join(", ")
        ))?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.issue(params, &names::subject(common_name, &[]), lifetime)
    }

    /// A certificate that Kubernetes reads as the user `common_name` in `groups`.
    pub fn issue_client(
        &self,
        common_name: &str,
        groups: &[&str],
        lifetime: Duration,
    ) -> Result<Pair> {
        let mut params = CertificateParams::default();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(params, &names::subject(common_name, groups), lifetime)
    }

    /// The certificate of the CA `other`, signed by this one. A server that sends it along is also
    /// accepted by clients that trust only this CA.
    pub(super) fn cross_sign(&self, other: &Self) -> Result<String> {
        let draft =
            ca_params(&other.certificate.common_name).signed_by(other.issuer.key(), &self.issuer);
        let (own, theirs) = (self.certificate.x509()?, other.certificate.x509()?);
        let (issuer, subject) = (own.subject().as_raw(), theirs.subject().as_raw());
        let der = names::sign_with(
            &draft.or_failed(CANNOT_SIGN)?,
            issuer,
            subject,
            self.issuer.key(),
        )?;
        Ok(pem::encode("CERTIFICATE", &der))
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        subject: &[u8],
        lifetime: Duration,
    ) -> Result<Pair> {
        let (now, ca) = (OffsetDateTime::now_utc(), &self.certificate);
        if ca.not_after <= now {
            let message = format!("the CA {} expired on {}", ca.subject, ca.not_after.date());
            return Err(
                Error::failed(message).with_hint("renew the CA's certificate, keeping its key")
            );
        }
        params.not_before = now - BACKDATE;
        params.not_after = now + lifetime.min((ca.not_after - now).unsigned_abs());
        params.serial_number = Some(random_serial());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let draft = params
            .signed_by(&key, &self.issuer)
            .or_failed(CANNOT_SIGN)?;
        let ca = ca.x509()?;
        let der = names::sign_with(&draft, ca.subject().as_raw(), subject, self.issuer.key())?;
        Ok(Pair {
            cert: pem::encode("CERTIFICATE", &der),
            key: key.serialize_pem(),
        })
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Authority").field(&self.certificate).finish()
    }
}

const CANNOT_SIGN: &str = "cannot sign a certificate";

/// A CA certificate for `key`, in PEM.
pub(super) fn self_sign(common_name: &str, key: &KeyPair) -> Result<String> {
    Ok(ca_params(common_name)
        .self_signed(key)
        .or_failed(CANNOT_SIGN)?
        .pem())
}

fn ca_params(common_name: &str) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = now - BACKDATE;
    params.not_after = now + CA_LIFETIME;
    params.serial_number = Some(random_serial());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyCertSign,
    ];
    params
}

fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).or_failed("cannot generate a key")
}

fn random_serial() -> SerialNumber {
    SerialNumber::from_slice(&token::random_bytes::<16>())
}
