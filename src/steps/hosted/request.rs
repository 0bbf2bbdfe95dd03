//! Kubelets' requests for serving certificates, and whether one is exactly a given node's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::List;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use crate::engine::Node;
use crate::error::Result;
use crate::kube::Kube;

pub const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kubelet-serving";

/// Those that nobody has approved or denied.
pub async fn pending_requests(kube: &Kube) -> Result<Vec<CertificateSigningRequest>> {
    let path = format!("{REQUESTS}?fieldSelector=spec.signerName%3D{SIGNER}");
    let list: Option<List<CertificateSigningRequest>> = kube.get(&path).await?;
    let mut requests = list.map(|list| list.items).unwrap_or_default();
    requests.retain(|request| {
        let conditions = request.status.as_ref().and_then(|s| s.conditions.as_ref());
        conditions.is_none_or(Vec::is_empty)
    });
    Ok(requests)
}

/// Whether the node's own credentials made the request.
pub fn is_from(spec: &CertificateSigningRequestSpec, node: &Node) -> bool {
    spec.username == Some(user(node))
}

/// Why boot will not approve it. The Node's own list of addresses counts for nothing, since the
/// kubelet writes that too.
pub fn objection(spec: &CertificateSigningRequestSpec, node: &Node) -> Option<String> {
    let set = |items: &Option<Vec<String>>| items.iter().flatten().cloned().collect();
    let exactly = |found: &BTreeSet<String>, wanted: &[&str]| found.iter().eq(wanted);
    let mut usages: BTreeSet<String> = set(&spec.usages);
    // Only an RSA key has it.
    usages.remove("key encipherment");
    if spec.signer_name != SIGNER || !is_from(spec, node) {
        return Some("it is not this node's request for a serving certificate".to_owned());
    }
    if !exactly(
        &set(&spec.groups),
        &["system:authenticated", "system:nodes"],
    ) {
        return Some("its groups are not a node's".to_owned());
    }
    if !exactly(&usages, &["digital signature", "server auth"]) {
        return Some("its usages are not a server's".to_owned());
    }
    let Some((subject, names)) = read(&spec.request.0) else {
        return Some("it asks for more than host names and addresses".to_owned());
    };
    if subject != [format!("CN={}", user(node)), "O=system:nodes".to_owned()] {
        return Some("its subject is not this node".to_owned());
    }
    let addresses = node.addresses().into_iter().map(|ip| format!("IP:{ip}"));
    let own: BTreeSet<String> = addresses.chain([format!("DNS:{}", node.name)]).collect();
    let listed = |names: &BTreeSet<String>| Vec::from_iter(names.clone()).join(", ");
    (names != own).then(|| format!("it names [{}], not [{}]", listed(&names), listed(&own)))
}

fn user(node: &Node) -> String {
    format!("system:node:{}", node.name)
}

/// The sorted subject and the alternative names, unless the request holds anything else.
fn read(pem: &[u8]) -> Option<(Vec<String>, BTreeSet<String>)> {
    // Another parser might skip other text, or a first block, and so sign what was not checked.
    let (rest, block) = parse_x509_pem(pem).ok()?;
    if !pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----") || !rest.trim_ascii().is_empty() {
        return None;
    }
    let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
    let info = &request.certification_request_info;
    let subject = &info.subject;
    let common = subject.iter_common_name().map(|part| ("CN", part));
    let parts = common.chain(subject.iter_organization().map(|part| ("O", part)));
    let parts = parts.map(|(key, part)| Some(format!("{key}={}", part.as_str().ok()?)));
    let parts: Vec<String> = parts.collect::<Option<_>>()?;
    if parts.len() != subject.iter_attributes().count() || info.attributes().len() > 1 {
        return None;
    }
    let mut names = BTreeSet::new();
    for extension in request.requested_extensions().into_iter().flatten() {
        let ParsedExtension::SubjectAlternativeName(alternatives) = extension else {
            return None;
        };
        for name in &alternatives.general_names {
            names.insert(match *name {
                GeneralName::DNSName(name) => format!("DNS:{name}"),
                GeneralName::IPAddress(bytes) => {
                    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                    let v6 = <[u8; 16]>::try_from(bytes).map(IpAddr::from);
                    format!("IP:{}", v4.or(v6).ok()?)
                }
                _ => return None,
            });
        }
    }
    Some((parts, names))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, KeyUsagePurpose};

    use super::*;

    fn words(items: &[&str]) -> Option<Vec<String>> {
        Some(items.iter().map(|&item| item.to_owned()).collect())
    }

    fn request(
        names: &[&str],
        change: impl FnOnce(&mut CertificateParams),
    ) -> CertificateSigningRequestSpec {
        let mut params = CertificateParams::new(words(names).unwrap()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        let subject = &mut params.distinguished_name;
        subject.push(DnType::OrganizationName, "system:nodes");
        subject.push(DnType::CommonName, "system:node:w1");
        change(&mut params);
        let signed = params.serialize_request(&KeyPair::generate().unwrap());
        CertificateSigningRequestSpec {
            request: k8s_openapi::ByteString(signed.unwrap().pem().unwrap().into()),
            signer_name: SIGNER.to_owned(),
            username: Some("system:node:w1".to_owned()),
            groups: words(&["system:nodes", "system:authenticated"]),
            usages: words(&["digital signature", "server auth"]),
            ..Default::default()
        }
    }

    #[test]
    fn only_a_request_that_is_exactly_the_nodes_passes() {
        const OWN: &[&str] = &["w1", "10.0.0.1"];
        let node = Node {
            name: "w1".to_owned(),
            address: "10.0.0.1".parse().unwrap(),
            second_address: None,
        };
        let good = request(OWN, |_| {});
        assert_eq!(objection(&good, &node), None);
        let but = |change: fn(&mut CertificateSigningRequestSpec)| {
            let mut spec = good.clone();
            change(&mut spec);
            spec
        };
        let subject = |key: DnType, value: &str| {
            request(OWN, |params| params.distinguished_name.push(key, value))
        };
        let refused = [
            request(&["w1"], |_| {}),
            request(&["w1", "10.0.0.2"], |_| {}),
            request(&["w1", "10.0.0.1", "kubernetes"], |_| {}),
            request(OWN, |p| p.key_usages = vec![KeyUsagePurpose::KeyCertSign]),
            subject(DnType::CommonName, "system:node:w2"),
            subject(DnType::OrganizationName, "system:masters"),
            subject(DnType::CountryName, "NL"),
            but(|spec| spec.username = Some("system:node:w2".to_owned())),
            but(|spec| spec.groups = words(&["system:authenticated"])),
            but(|spec| spec.usages = words(&["digital signature", "server auth", "client auth"])),
            but(|spec| spec.signer_name = "kubernetes.io/kube-apiserver-client".to_owned()),
            but(|spec| spec.request.0 = spec.request.0.repeat(2)),
            but(|spec| spec.request.0.clear()),
        ];
        for (index, spec) in refused.iter().enumerate() {
            assert!(objection(spec, &node).is_some(), "request {index} passed");
        }
    }
}
