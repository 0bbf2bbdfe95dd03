# Written by boot. The first rule that fits a request decides how much of it is logged.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Every use of these is logged, and never their content.
  - level: Metadata
    resources:
      - {group: "", resources: [secrets, serviceaccounts/token]}
      - {group: authentication.k8s.io, resources: [tokenreviews]}
  # Probes, heartbeats and the cluster's own reading would fill the log.
  - level: None
    nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", /version]
  - level: None
    userGroups: ["system:nodes"]
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  - level: None
    users: ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"]
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  - level: None
    users: ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"]
    verbs: [get, list, watch]
  # A change of who may do what is logged in full.
  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources: [{group: rbac.authorization.k8s.io}, {group: admissionregistration.k8s.io}]
  - level: Metadata
