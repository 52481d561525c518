#!/usr/bin/env bash
# Runs a Kubernetes cluster of one node from the files in the current folder, until its standard input closes.
# cluster.ts writes those files, and sets the variables in capitals.
set -euo pipefail

if [[ ${1-} != inside ]]; then
  # When the first process of a PID namespace ends, so do all others, and their mounts and networks go with them.
  unshare --net --mount --uts --pid --fork --kill-child bash "$0" inside || true
  # Only the containers' cgroups are outside the namespaces.
  find /sys/fs/cgroup -maxdepth 2 -name k8s.io -prune -exec find {} -depth -type d -delete \;
  exit
fi

# The tests' network gets one end of a link. Its path in /proc leads there only until /proc is mounted anew.
ip link add tests type veth peer name cluster netns "$TESTS_NETWORK"
nsenter --net="$TESTS_NETWORK" sh -c "ip address add $TESTS/24 dev cluster && ip link set cluster up"
mount -t proc proc /proc

hostname node
for folder in /run /var/log /var/lib; do mount -t tmpfs tmpfs $folder; done
# A kubelet wants these values, which belong to the whole machine. It is shown files that have them instead.
for setting in $KERNEL_SETTINGS; do
  file=/run/${setting//[\/=]/-}
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
# The namespace began private, so its mounts are shared only with its own containers.
mount --make-rshared /

ip link set lo up
ip link add cni0 type bridge
# A bridge otherwise takes the lowest address of its ports, which changes as pods come and go.
ip link set cni0 address 02:00:00:00:00:01 up
ip address add "$NODE/24" dev cni0
ip link set tests master cni0 up
ip route add default dev cni0
echo 1 >/proc/sys/net/ipv4/ip_forward

# Some kernels lack the nftables modules that kube-proxy's rules need.
mkdir /run/bin
for name in ip{,6}tables{,-save,-restore}; do ln -s "$(command -v xtables-legacy-multi)" "/run/bin/$name"; done
PATH=/run/bin:$PATH

start() { "$@" >"logs/$1" 2>&1 </dev/null & }

start etcd --data-dir "$PWD/etcd" --unsafe-no-fsync
start containerd --config "$PWD/containerd.toml"
start dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --hostsdir "$PWD/hosts" --local=/#/ \
  --listen-address "$NODE" --bind-interfaces
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$PWD/certs" --advertise-address "$NODE" \
  --service-cluster-ip-range "$SERVICES" --service-account-key-file key.pem --service-account-signing-key-file key.pem \
  --service-account-issuer https://kubernetes.default.svc --token-auth-file tokens \
  --kubelet-preferred-address-types InternalIP

# The rest give up on an API server that is not ready. A line of input says that it is.
read -r
start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
  --service-account-private-key-file key.pem --flex-volume-plugin-dir /run/volume-plugins
start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
start kubelet --kubeconfig "$KUBECONFIG" --config kubelet.json --node-ip "$NODE"
# The zeros leave the machine's connection tracking as it is.
start kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr "$PODS" --oom-score-adj 0 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
cat >/dev/null
