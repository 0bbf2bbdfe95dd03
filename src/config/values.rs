//! The small values of `cluster.toml`, to and from text.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::policy::{Hardening, PodSecurity, Prune, RuntimeChoice, StatedImpact};
use super::schema::described;
use super::spelling::{fold, suggest};
use super::{
    Balancer, Cni, CniChoice, Encoding, Firewall, Network, Role, Runtime, Selinux, Swap, Taint,
    Window, names,
};
use crate::error::{Error, Result};

/// The value whose spelling is `text`, whatever its letter case and separators.
fn choose<T: Copy>(text: &str, what: &str, words: &[(&str, T)], note: &str) -> Result<T> {
    let spellings = || words.iter().map(|(word, _)| *word);
    let found = words.iter().find(|(word, _)| fold(word) == fold(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let advice = match suggest(text, spellings()) {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => format!(
                "use one of {}{note}",
                Vec::from_iter(spellings()).join(", ")
            ),
        };
        Error::usage(format!("unknown {what} {text:?}")).because(advice)
    })
}

/// Gives an enum its spellings. The first of each variant is the one that boot writes.
/// A note, after a semicolon, is for those who wanted none of them.
macro_rules! words {
    ($type:ident, $what:literal, $($variant:ident: $word:literal $(| $other:literal)*),+ $(; $note:literal)?) => {
        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let words = [$(($word, Self::$variant), $(($other, Self::$variant),)*)+];
                choose(text, $what, &words, concat!($("; ", $note)?))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let choices = [$(concat!('"', $word, '"')),+].join(" or ");
                let text = String::deserialize(deserializer)
                    .map_err(|_| de::Error::custom(format!("expected {choices}")))?;
                text.parse().map_err(de::Error::custom)
            }
        }

        described!($type, { "type": "string", "enum": [$($word, $($other,)*)+] });
    };
}

words!(Role, "role", ControlPlane: "control-plane" | "master", Worker: "worker");
words!(Cni, "pod network", Flannel: "flannel", Cilium: "cilium", None: "none";
    "for another, set \"none\" and make it an add-on of your own");
words!(Runtime, "runtime", Containerd: "containerd", External: "external";
    "\"external\" uses the CRI-O, cri-dockerd or containerd that the hosts have");
words!(CniChoice, "pod network", Flannel: "flannel", Cilium: "cilium", Calico: "calico", None: "none";
    "for another, set \"none\" and make it an add-on of your own");
words!(Balancer, "balancer", Local: "local"; "for a load balancer of your own, set `endpoint`");
words!(RuntimeChoice, "runtime", Containerd: "containerd", Crio: "cri-o", External: "external", Any: "any";
    "\"external\" uses the CRI-O, cri-dockerd or containerd that the hosts have");
words!(Swap, "swap setting", Off: "off", Allow: "allow");
words!(Firewall, "firewall setting", Open: "open", Disable: "disable", Leave: "leave");
words!(Selinux, "SELinux setting", Leave: "leave" | "enforcing", Permissive: "permissive");
words!(StatedImpact, "impact", None: "none", Reload: "reload", Restart: "restart", Drain: "drain");
words!(Hardening, "hardening", None: "none", Cis: "cis");
words!(PodSecurity, "Pod Security standard", Privileged: "privileged", Baseline: "baseline", Restricted: "restricted");
words!(Prune, "prune setting", Auto: "auto", Ask: "ask");
words!(Encoding, "encoding", Base64: "base64", Gzip: "gzip", GzipBase64: "gzip+base64");

impl FromStr for Taint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((pair, effect)) = text.rsplit_once(':') else {
            return Err(Error::usage(format!("the taint {text:?} has no effect"))
                .because("write key:NoSchedule or key=value:NoSchedule"));
        };
        let effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"].map(|word| (word, word));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (key, value) = (key.trim(), value.trim());
        names::check_pair(key, value, "taint")?;
        Ok(Self {
            key: key.to_owned(),
            value: (!value.is_empty()).then(|| value.to_owned()),
            effect: choose(effect, "taint effect", &effects, "")?.to_owned(),
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}:{}", self.key, self.effect),
            None => write!(f, "{}:{}", self.key, self.effect),
        }
    }
}

impl Window {
    /// Rounded down, but never zero, so that an upgrade always moves.
    pub fn of(self, workers: usize) -> usize {
        match self {
            Self::Count(count) => count.min(workers),
            Self::Percent(percent) => workers * usize::from(percent) / 100,
        }
        .max(1)
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::Count(1)
    }
}

impl FromStr for Window {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let window = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(Self::Percent),
            None => text.trim().parse().map(Self::Count),
        };
        match window {
            Ok(window @ (Self::Count(1..) | Self::Percent(1..=100))) => Ok(window),
            _ => Err(Error::usage(format!("{text:?} is not a number of workers"))
                .because("write a count from 1, or a share from \"1%\" to \"100%\"")),
        }
    }
}

impl Network {
    /// The cluster DNS Service: the tenth address of the primary service subnet.
    pub fn dns_address(&self) -> IpAddr {
        match self.services[0] {
            IpNet::V4(net) => Ipv4Addr::from(net.network().to_bits() + 10).into(),
            IpNet::V6(net) => Ipv6Addr::from(net.network().to_bits() + 10).into(),
        }
    }
}
