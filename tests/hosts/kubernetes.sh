#!/usr/bin/env bash
# A real API server and etcd accept the manifests. There is no kubelet and no image: this script then
# runs each pod's command, as the API server returns it, on a host of its own. Needs root.
#
# VARDEN_TFJOB_CRD names Kubeflow's kubeflow.org_tfjobs.yaml. Without it, the TFJob's own fields go
# unchecked, and only its pod templates are.
# shellcheck source=tests/hosts/namespaces.sh
source "$(dirname "${BASH_SOURCE[0]}")/namespaces.sh"
need_programs "the conda package manager" micromamba
need_programs "Debian's openssl, jq and binutils" openssl jq readelf
manifests=$root/deploy/kubernetes tools=$HOME/.cache/varden-kube
crd=${VARDEN_TFJOB_CRD:+$(realpath "$VARDEN_TFJOB_CRD")}
make_hosts 5
install_environment "$tools" kubernetes-server kubernetes-client etcd
cd "$scratch"
unset VARDEN_TLS TF_CONFIG

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
start_on hub "$tools/bin/etcd" --data-dir etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 \
    2>etcd.log
start_on hub "$tools/bin/kube-apiserver" --etcd-servers http://127.0.0.1:2379 --cert-dir certs \
    --bind-address 127.0.0.1 --advertise-address "$(address_of hub)" --token-auth-file tokens.csv \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer varden-test --service-cluster-ip-range 10.78.0.0/24 2>apiserver.log

kubectl() {
    on hub "$tools/bin/kubectl" --kubeconfig /dev/null --cache-dir cache --token "$token" \
        --server https://127.0.0.1:6443 --certificate-authority certs/apiserver.crt "$@"
}

is_ready() {
    sleep 1
    kubectl get --raw /readyz >/dev/null 2>&1
}

apply() {
    kubectl apply --server-side --validate=strict --warnings-as-errors -f "$1" >/dev/null
}

await 240 is_ready
apply "$manifests/cluster.yaml"
apply "$manifests/train.yaml"
sed 's/serviceName/serviceNome/' "$manifests/cluster.yaml" >mistyped.yaml
refused serviceNome apply mistyped.yaml
pass "$("$tools/bin/kube-apiserver" --version) accepts the plain manifests, and not a mistyped one"

if [[ -z $crd ]]; then
    crd=stand-in.yaml
    cat >"$crd" <<EOF
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: tfjobs.kubeflow.org}
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: TFJob, plural: tfjobs}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
EOF
fi
kubectl apply --server-side -f "$crd" >/dev/null
await 60 kubectl get tfjobs 2>/dev/null
apply "$manifests/tfjob.yaml"
kubectl get tfjob varden-tfjob -o json >tfjob.json
jq '.spec.tfReplicaSpecs | to_entries[] | {apiVersion: "v1", kind: "PodTemplate",
    metadata: {name: (.key | ascii_downcase)}, template: .value.template}' tfjob.json >pods.json
apply pods.json
pass "it accepts the TFJob under ${crd##*/}, and its pod templates"

"$varden" certs tls >/dev/null 2>&1
kubectl create secret generic varden-tls --from-file tls/ca.pem --from-file tls/cert.pem \
    --from-file tls/key.pem >/dev/null
kubectl get configmap varden -o json >settings.json
for kind in statefulset/varden-master statefulset/varden-ps job/varden-worker; do
    kubectl get "$kind" -o json | jq '.spec.template.spec.containers[0]' >"${kind#*-}.json"
done
echo "127.0.0.1 localhost" >hosts

# start_pod HOST LOG VARIABLE=VALUE... COMMAND...: with the names in `hosts`, and a /var/lib/varden.
start_pod() {
    # shellcheck disable=SC2016
    start_on "$1" sh -c 'mount --bind hosts /etc/hosts && mount -t tmpfs none /var/lib &&
        mkdir /var/lib/varden && exec env "$@"' sh "${@:3}" >"$2" 2>&1
}

# start_task HOST JOB INDEX [FLAG...]
start_task() {
    local words seed
    seed=$(jq -r .data.SEED settings.json)
    mapfile -t words < <(jq -r '.args[]' "$2.json" | sed "s/\$(INDEX)/$3/; s/\$(SEED)/$seed/")
    start_pod "$1" "$2-$3.log" "TF_CONFIG=$(jq -r .data.TF_CONFIG settings.json)" VARDEN_TLS=tls \
        "$varden" "${words[@]}" "${@:4}"
    await 120 grep -q listening "$2-$3.log"
    echo "$(address_of "$1") varden-$2-$3.varden" >>names
}

shorter=(--steps 100 --batch 16)
digest=$(on hub "$varden" train --seed 1 --replicas 4 --json "${shorter[@]}" 2>log | final_digests)
start_task 1 worker 0 "${shorter[@]}"
first=$!
start_task 2 worker 1 "${shorter[@]}"
second=$!
start_task 3 master 0
start_task 4 ps 0
start_task 5 ps 1
mapfile -t probe < <(jq -r '.readinessProbe.exec.command[1:][]' ps.json)
VARDEN_TLS=tls on 4 "$varden" "${probe[@]}" >/dev/null
VARDEN_TLS=tls refused "probe" on hub "$varden" "${probe[@]}"
cat names >>hosts # Only now do the names resolve.
await 180 grep -q final_digest worker-0.log
wait "$first" || die "$(<worker-0.log)"
wait "$second" || die "$(<worker-1.log)"
expect_digest worker-0.log "$digest"
expect_digest worker-1.log "$digest"
pass "the pods' commands, started before their names resolve, give the digest of loopback"

mapfile -t words < <(jq -r '.spec.tfReplicaSpecs.PS.template.spec.containers[0].args[]' tfjob.json)
start_pod 1 tfjob.log 'TF_CONFIG={"cluster": {"ps": ["varden-tfjob-ps-0.default.svc:2222"],
    "worker": ["varden-tfjob-worker-0.default.svc:2222"]}, "task": {"type": "ps", "index": 0},
    "environment": "cloud"}' "$varden" "${words[@]/\/checkpoints/$scratch}"
await 60 grep -q listening tfjob.log
on hub "$varden" probe "$(address_of 1):2222" >/dev/null
pass "the TFJob's ps answers a health check before its name resolves"

"$manifests/runtime-packages.sh" "$varden" >packages
expect_text packages libgrpc
pass "the Dockerfile's script finds a package for every library that varden links"
