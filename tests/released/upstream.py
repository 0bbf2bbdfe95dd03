"""Serves tiny stand-ins for upstream's programs and images on loopback, and prints its URL."""

import hashlib
import http.server
import json

# boot runs the bundle's kubeadm to list the images.
KUBEADM = "#!/bin/sh\nprintf 'registry.k8s.io/%s\\n' pause:3.10 etcd:3.6.5-0 coredns/coredns:v1.12.1\n"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def image(repository, name):
    """Any piece of an image, by its digest; or its index, by any tag."""
    pieces = {}

    def add(text):
        pieces[f"sha256:{sha256(text)}"] = text
        return {"digest": f"sha256:{sha256(text)}", "size": len(text)}

    platform = {"os": "linux", "architecture": "amd64"}
    manifest = {"config": add(json.dumps(platform)), "layers": [add(f"the layer of {repository}")]}
    index = json.dumps({"manifests": [{**add(json.dumps(manifest)), "platform": platform}]})
    return pieces.get(name, index)


def content(path):
    folder, name = path.rsplit("/", 1)
    if path.startswith("/v2/"):
        return image(folder.rsplit("/", 1)[0], name)
    if name == "runc.sha256sum":
        return sha256(content(f"{folder}/runc.amd64")) + "  runc.amd64\n"
    if ".sha256" in name:
        return sha256(content(path.rsplit(".sha256", 1)[0]))
    return f"{KUBEADM}# {path}\n"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = content(self.path.split("?")[0]).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
