# A Kubeflow TFJob whose ps tasks are varden. The workers run your own graph-mode TensorFlow program,
# unchanged. The operator gives every pod its TF_CONFIG.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: varden-tfjob
spec:
  runPolicy:
    cleanPodPolicy: Running # Stops the ps tasks once the job is over.
  tfReplicaSpecs:
    PS:
      replicas: 2
      restartPolicy: OnFailure
      template:
        metadata:
          labels: {app: varden-tfjob}
        spec:
          securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
          containers:
            - name: tensorflow # The operator looks for this name.
              image: varden:local
              # Stock TensorFlow has no TLS. Its Saver has the ps tasks write the checkpoints.
              args: [server, --insecure, --file-root=/checkpoints]
              ports:
                - {name: tfjob-port, containerPort: 2222}
              readinessProbe:
                grpc: {port: 2222}
                periodSeconds: 5
              livenessProbe:
                grpc: {port: 2222}
                timeoutSeconds: 10
              volumeMounts:
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: checkpoints
              persistentVolumeClaim: {claimName: varden-checkpoints}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        metadata:
          labels: {app: varden-tfjob}
        spec:
          securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
          containers:
            - name: tensorflow
              image: your-tensorflow-program:1
              volumeMounts:
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: checkpoints
              persistentVolumeClaim: {claimName: varden-checkpoints}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: varden-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
# With no TLS, this is all that keeps other pods away from the job's ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: varden-tfjob
spec:
  podSelector:
    matchLabels: {app: varden-tfjob}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: varden-tfjob}
