# shellcheck shell=bash
# The image of the mirror, which stands in for the internet.
# uses: base ca debs

# shellcheck source=../lib/image.sh
. "$LAB_ROOT/lib/image.sh"

derive "$PART_BASE" '
  add nginx dnsmasq-base docker-registry
  install -m 755 /mnt/files/power-on /usr/sbin/lab-power-on
  install -m 644 /mnt/files/nginx.conf /etc/nginx/
  install -m 644 /mnt/files/registry.yml /etc/docker/registry/config.yml
  cat /mnt/ca/ca.crt >>/etc/ssl/certs/ca-certificates.crt
'
