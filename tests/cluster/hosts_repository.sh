# shellcheck shell=sh
# Gives dnf and zypper a repository in which `iptables` recommends `extra`.

for name in iptables extra; do
    cat >/root/package.spec <<SPEC
Name: $name
Version: 1
Release: 1
Summary: A stand-in
License: Apache-2.0
BuildArch: noarch
AutoReqProv: no
Recommends: extra
%description
%install
install -D -m 755 /dev/null %{buildroot}/usr/local/sbin/$name
%files
/usr/local/sbin/$name
SPEC
    rpmbuild --quiet -bb --define '_rpmdir /srv/rpms' --define '__os_install_post %{nil}' /root/package.spec
done
createrepo_c --quiet /srv/rpms
mkdir -p /etc/yum.repos.d /etc/zypp/repos.d
printf '%s\n' '[lab]' name=lab baseurl=file:///srv/rpms gpgcheck=0 enabled=1 |
    tee /etc/yum.repos.d/lab.repo >/etc/zypp/repos.d/lab.repo
