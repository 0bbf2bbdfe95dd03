# shellcheck shell=sh
# Gives dnf and zypper a repository in which `iptables` recommends `extra`. As on RHEL 9,
# `iptables` and `dnf-utils` are only names that other packages provide.

for package in iptables-nft:iptables yum-utils:dnf-utils extra:extra; do
    name=${package%:*} provided=${package#*:}
    cat >/root/package.spec <<SPEC
Name: $name
Version: 1
Release: 1
Summary: A stand-in
License: Apache-2.0
BuildArch: noarch
AutoReqProv: no
Provides: $provided
Recommends: extra
%description
%install
install -D -m 755 /dev/null %{buildroot}/usr/local/sbin/$provided
%files
/usr/local/sbin/$provided
SPEC
    rpmbuild --quiet -bb --define '_rpmdir /srv/rpms' --define '__os_install_post %{nil}' /root/package.spec
done
createrepo_c --quiet /srv/rpms
mkdir -p /etc/yum.repos.d /etc/zypp/repos.d
printf '%s\n' '[lab]' name=lab baseurl=file:///srv/rpms gpgcheck=0 enabled=1 |
    tee /etc/yum.repos.d/lab.repo >/etc/zypp/repos.d/lab.repo
