{%- set v4 = [subnet for subnet in cluster.pod_subnets if ":" not in subnet] %}
{%- set v6 = [subnet for subnet in cluster.pod_subnets if ":" in subnet] %}
# The chart's own pool is 10.0.0.0/8, whatever the cluster's pod subnet. In this mode each node
# uses the part of that subnet that Kubernetes gave it.
ipam:
  mode: kubernetes
ipv4:
  enabled: {{ v4 | length > 0 }}
ipv6:
  enabled: {{ v6 | length > 0 }}
{%- if not v4 %}
underlayProtocol: ipv6
{%- endif %}
# The chart's two replicas refuse to share a node.
operator:
  replicas: 1
