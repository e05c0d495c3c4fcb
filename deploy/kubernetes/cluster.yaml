# A master and two ps tasks, which serve until they are deleted. train.yaml adds the workers.
# They need Kubernetes 1.28 or later, and the secret varden-tls: see docs/clusters.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: varden
data:
  SEED: "1"
  VARDEN_TLS: /etc/varden/tls
  # An address for each of the `replicas` below, and of the `completions` in train.yaml.
  TF_CONFIG: |
    {"cluster": {"master": ["varden-master-0.varden:2222"],
                 "ps": ["varden-ps-0.varden:2222", "varden-ps-1.varden:2222"],
                 "worker": ["varden-worker-0.varden:2222", "varden-worker-1.varden:2222"]}}
---
apiVersion: v1
kind: Service
metadata:
  name: varden
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: varden}
  ports:
    - {name: grpc, port: 2222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: varden-master
spec:
  serviceName: varden
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: varden, job: master}
  template:
    metadata:
      labels: {app: varden, job: master}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: varden
          image: varden:local
          args:
            - server
            - --job=master
            - --task=$(INDEX)
            - --seed=$(SEED)
            - --listen=0.0.0.0:2222
            - --state-dir=/var/lib/varden
          envFrom:
            - configMapRef: {name: varden}
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports:
            - {name: grpc, containerPort: 2222}
          # The kubelet's own gRPC probe has no TLS, so this command makes the grpc.health.v1 call.
          readinessProbe:
            exec: {command: [varden, probe, "127.0.0.1:2222"]}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [varden, probe, "127.0.0.1:2222"]}
            timeoutSeconds: 10
          volumeMounts:
            - {name: tls, mountPath: /etc/varden/tls, readOnly: true}
            - {name: state, mountPath: /var/lib/varden}
      volumes:
        - name: tls
          secret: {secretName: varden-tls, defaultMode: 0440}
        - name: state
          emptyDir: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: varden-ps
spec:
  serviceName: varden
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: varden, job: ps}
  template:
    metadata:
      labels: {app: varden, job: ps}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: varden
          image: varden:local
          args:
            - server
            - --job=ps
            - --task=$(INDEX)
            - --seed=$(SEED)
            - --listen=0.0.0.0:2222
            - --state-dir=/var/lib/varden
          envFrom:
            - configMapRef: {name: varden}
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports:
            - {name: grpc, containerPort: 2222}
          # The kubelet's own gRPC probe has no TLS, so this command makes the grpc.health.v1 call.
          readinessProbe:
            exec: {command: [varden, probe, "127.0.0.1:2222"]}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [varden, probe, "127.0.0.1:2222"]}
            timeoutSeconds: 10
          volumeMounts:
            - {name: tls, mountPath: /etc/varden/tls, readOnly: true}
            - {name: state, mountPath: /var/lib/varden}
      volumes:
        - name: tls
          secret: {secretName: varden-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
