# shellcheck shell=bash
# The CA that the hosts trust and that signs each mirror's certificate.

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"

need openssl:openssl
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj '/CN=boot lab CA' \
  -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.crt
