# shellcheck shell=sh
# Run on a control plane with the arguments FROM and TO: a pod on the node FROM fetches a page
# from a pod on the node TO, by the name of its Service. A third argument names a busybox image.
export KUBECONFIG=/etc/kubernetes/admin.conf
image=${3:-registry.lab.test/busybox:lab}

pod() {
    name=$1 node=$2
    shift 2
    kubectl run "$name" --image "$image" \
        --overrides "{\"spec\":{\"nodeName\":\"$node\",\"terminationGracePeriodSeconds\":0}}" "$@"
}

kubectl delete --ignore-not-found pod/server pod/client service/server
pod server "$2" --port 80 --expose --command -- \
    sh -c "mkdir /www && echo hello from $2 >/www/index.html && httpd -f -h /www"
pod client "$1" --command -- sleep 86400
kubectl wait --for condition=Ready --timeout 120s pod/server pod/client
kubectl get pods -o wide
# shellcheck disable=SC2016
kubectl exec client -- sh -c 'for try in $(seq 30); do wget -qO- -T 2 http://server 2>/dev/null && exit; sleep 1; done; exit 1'
