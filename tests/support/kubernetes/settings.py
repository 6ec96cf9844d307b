"""The daemons' flags and configuration files."""

import json
import resource

from support.kubernetes import images
from support.kubernetes.tools import BIN

PODS = "10.79"
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
NODE_GRACE_S = 20  # A silent node is NotReady after this long. Kubernetes' default is 50.

# The head has its own /dev/shm. A lone member need not wait long to elect itself.
ETCD = ["--data-dir=/dev/shm/etcd", "--heartbeat-interval=10", "--election-timeout=100"]

_CONTROLLERS = (
    "job,ttl-after-finished,garbagecollector,podgc,namespace,resourcequota,serviceaccount,root-ca-cert-publisher,"
    "nodelifecycle,taint-eviction-controller"
)

_CONTAINERD = """\
version = 2
# The aufs snapshotter would call modprobe, and "opt" would write to /opt.
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "{bin}", conf_dir = "{folder}"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{spec}"
"""


def api_server(folder, address):
    """One certificate serves as authority, server and client, and signs the service accounts' tokens."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    return _flags(
        etcd_servers="http://localhost:2379",
        advertise_address=address,
        bind_address=address,
        service_cluster_ip_range="10.80.0.0/24",
        tls_cert_file=certificate,
        tls_private_key_file=key,
        token_auth_file=folder / "tokens.csv",
        authorization_mode="Node,RBAC",
        service_account_issuer="rig",
        service_account_key_file=certificate,
        service_account_signing_key_file=key,
        kubelet_client_certificate=certificate,
        kubelet_client_key=key,
        kubelet_preferred_address_types="InternalIP",
    )


def scheduler(folder):
    return _flags(kubeconfig=folder / "admin.conf", leader_elect="false", secure_port=0)


def controller_manager(folder):
    return scheduler(folder) + _flags(
        controllers=_CONTROLLERS,
        root_ca_file=folder / "cert.pem",
        flex_volume_plugin_dir=folder / "volume-plugins",
        node_monitor_period="1s",
        node_monitor_grace_period=f"{NODE_GRACE_S}s",
    )


def kubeconfig(folder, address, token):
    server = {"server": f"https://{address}:6443", "certificate-authority": str(folder / "cert.pem")}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "rig", "cluster": server}],
        "users": [{"name": "rig", "user": {"token": token}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        "current-context": "rig",
    }


def kubelet(folder):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "authentication": {"x509": {"clientCAFile": str(folder / "cert.pem")}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "nodeStatusUpdateFrequency": "2s",
        "nodeLeaseDurationSeconds": 12,  # renewed four times as often
        # It may change nothing outside its namespaces.
        "featureGates": {"KubeletInUserNamespace": True},
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "makeIPTablesUtilChains": False,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # It takes the machine as it is: with swap, or with a disk that is nearly full.
        "failCgroupV1": False,
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "10Mi"},
    }


def write_containerd(folder, spec, subnet):
    """Pods get addresses in `subnet`, and routes only to other pods and to the hosts."""
    addresses = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "10.76.0.0/14"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    (folder / "pods.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))
    (folder / "containerd.toml").write_text(_CONTAINERD.format(image=images.BARE, bin=BIN, folder=folder, spec=spec))


def _flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
