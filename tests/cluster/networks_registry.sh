# shellcheck shell=sh
# Run on the mirror: serves its registries again as private.lab.test, under a CA of their own.
# Port 8443 is registry.k8s.io behind a password. Port 8444 is registry.lab.test behind tokens.
mkdir /srv/private
cd /srv/private || exit
echo "$(hostname -i | cut -d' ' -f1) private.lab.test" >/srv/dns/private
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=private \
    -addext subjectAltName=DNS:private.lab.test -keyout key -out ca
echo 'pull:{PLAIN}registry-s3cret' >users
cat >nginx.conf <<'CONFIG'
user root;
pid nginx.pid;
events {}
http {
  access_log access.log;
  ssl_certificate ca;
  ssl_certificate_key key;
  auth_basic_user_file users;
  proxy_buffering off;
  server {
    listen 8443 ssl;
    auth_basic private;
    location / { proxy_pass http://127.0.0.1:5001; }
  }
  server {
    listen 8444 ssl;
    location = /token {
      auth_basic private;
      root /srv/private;
    }
    location / {
      if ($http_authorization != "Bearer granted") {
        add_header WWW-Authenticate 'Bearer realm="https://private.lab.test:8444/token",service="lab"' always;
        return 401;
      }
      proxy_pass http://127.0.0.1:5002;
    }
  }
}
CONFIG
echo '{"token": "granted"}' >token
nginx -p /srv/private -c nginx.conf
cat ca
