# shellcheck shell=sh
# Run on a control plane: starts a service with two replicas and a disruption budget.
kubectl apply -f - <<'YAML'
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # httpd ignores SIGTERM as process 1, so it serves until kube-proxy has let go of it.
      terminationGracePeriodSeconds: 10
      containers:
        - name: web
          image: registry.lab.test/busybox:lab
          command: [sh, -c, "mkdir /www && echo hello >/www/index.html && exec httpd -f -h /www"]
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 2, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.80, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: keep-web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
YAML
kubectl rollout status deployment web --timeout 180s
