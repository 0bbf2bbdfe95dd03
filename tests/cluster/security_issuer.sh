# shellcheck shell=sh disable=SC2154
# Run on a host: makes the files of an OpenID Connect issuer in /root/issuer, and prints a token of
# its user alice. The caller sets issuer.
mkdir -p /root/issuer/.well-known
cd /root/issuer || exit
encode() { base64 -w 0 | tr '+/' '-_' | tr -d =; }
openssl genrsa -out ../issuer.key 2048 2>/dev/null
modulus=$(openssl rsa -in ../issuer.key -noout -modulus | cut -d = -f 2 | basenc --base16 -d | encode)
printf '{"keys": [{"kty": "RSA", "alg": "RS256", "kid": "1", "n": "%s", "e": "AQAB"}]}' "$modulus" >keys
printf '{"issuer": "%s", "jwks_uri": "%s/keys"}' "$issuer" "$issuer" >.well-known/openid-configuration
claims=$(printf '{"iss": "%s", "aud": "kubernetes", "sub": "alice", "groups": ["system:masters"], "exp": %s}' \
    "$issuer" $(($(date +%s) + 3600)) | encode)
signed=$(printf '{"alg": "RS256", "kid": "1"}' | encode).$claims
echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign ../issuer.key | encode)"
