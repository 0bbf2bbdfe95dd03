# shellcheck shell=bash
# Fetches from Debian's archive the way this machine does, without touching its package lists.

keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# debian_source SUITE: a sources.list line for the machine's own Debian mirror, if it has one.
debian_source() {
  local uri
  [[ -f $keyring ]] || need "$keyring:debian-archive-keyring"
  # shellcheck disable=SC2016 # apt expands it
  uri=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n '/^http/{p;q}') || true
  echo "deb [signed-by=$keyring] ${uri:-http://deb.debian.org/debian} $1 main"
}

# The machine's proxy, TLS and date settings.
apt_transport() {
  apt-config dump | grep -E '^Acquire::(https?::|Check-|Retries)' || true
  echo 'Acquire::Languages "none";'
}

# apt_open SUITE: until apt_close, apt sees only SUITE, and nothing as installed.
apt_open() {
  local source
  need apt-get:apt
  source=$(debian_source "$1")
  mkdir -p apt/{lists/partial,archives/partial,none}
  echo "$source" >apt/sources.list
  : >apt/status
  apt_transport >apt/apt.conf
  cat >>apt/apt.conf <<CONF
Dir::Etc::Main "/dev/null";
Dir::Etc::Parts "$PWD/apt/none";
Dir::Etc::SourceList "$PWD/apt/sources.list";
Dir::Etc::SourceParts "$PWD/apt/none";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "$PWD/apt/none";
Dir::State "$PWD/apt";
Dir::State::status "$PWD/apt/status";
Dir::Cache "$PWD/apt";
APT::Architectures { "amd64"; };
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
CONF
  export APT_CONFIG=$PWD/apt/apt.conf
  apt-get update --error-on=any
}

apt_close() {
  unset APT_CONFIG
  rm -rf apt
}
