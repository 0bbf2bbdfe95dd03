# shellcheck shell=bash
# Starts a lab's mirror and keeps its DNS records.

sites=(
  dl.k8s.io github.com release-assets.githubusercontent.com get.helm.sh registry.k8s.io
  registry.lab.test files.lab.test apt.lab.test mirror
)

mirror_certificate() {
  local ca names
  ca=$(part_path ca)
  names=$(printf 'DNS:%s,' "${sites[@]}")IP:$(address mirror)
  openssl ecparam -name prime256v1 -genkey -noout -out "$LAB_STATE/mirror/mirror.key"
  openssl req -new -key "$LAB_STATE/mirror/mirror.key" -subj /CN=mirror |
    openssl x509 -req -CA "$ca/ca.crt" -CAkey "$ca/ca.key" -set_serial "$RANDOM$RANDOM" -days 365 \
      -extfile <(printf '%s\n' "subjectAltName=$names" extendedKeyUsage=serverAuth) \
      -out "$LAB_STATE/mirror/mirror.crt" 2>/dev/null || die "cannot sign the mirror's certificate with $ca"
}

# mirror_record ADDRESS NAME...
mirror_record() { echo "$*" >"$LAB_STATE/mirror/dns/$2"; }

mirror_create() {
  local part mounts=()
  mirror_certificate
  mirror_record "$(address mirror)" "${sites[@]}"
  for part in downloads registry debs; do mounts+=(-v "$(part_path "$part"):/mnt/$part:ro"); done
  docker run --detach --name "$(container mirror)" --hostname mirror --label "$LAB_LABEL" \
    --network "$LAB_PREFIX" --ip "$(address mirror)" --dns "$(address mirror)" --sysctl net.ipv4.ip_forward=0 \
    --cap-add NET_ADMIN --security-opt label=disable --tmpfs /run -v /srv -v /var/log \
    -v "$LAB_STATE/mirror:/mnt/lab:ro" "${mounts[@]}" "$(part_image mirror)" lab-power-on >/dev/null
}

mirror_wait() {
  await mirror 'curl -fs https://registry.k8s.io/v2/ && curl -fs https://registry.lab.test/v2/'
}
