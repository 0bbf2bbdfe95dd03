installation:
  # Only Calico's policies for the application layer need these two drivers.
  flexVolumePath: None
  kubeletVolumePluginPath: None
  calicoNetwork:
    # The operator's defaults are BGP and IP-in-IP, which many networks drop.
    bgp: Disabled
    linuxDataplane: {{ "Nftables" if kube_proxy_mode == "nftables" else "Iptables" }}
    ipPools:
{%- for subnet in cluster.pod_subnets %}
      - cidr: "{{ subnet }}"
        encapsulation: VXLAN
        natOutgoing: Enabled
        # The operator would fill these in, and a plan would take that for drift.
        name: default-ipv{{ 6 if ":" in subnet else 4 }}-ippool
        blockSize: {{ 122 if ":" in subnet else 26 }}
        nodeSelector: all()
        allowedUses: [Workload, Tunnel]
        assignmentMode: Automatic
        disableBGPExport: false
        disableNewAllocations: false
{%- endfor %}
    # By default it takes the first card, which need not be the one that boot chose.
{%- for subnet in cluster.pod_subnets %}
    nodeAddressAutodetection{{ "V6" if ":" in subnet else "V4" }}:
      kubernetes: NodeInternalIP
{%- endfor %}
# Where the chart of 3.30 has this setting.
kubeletVolumePluginPath: None
