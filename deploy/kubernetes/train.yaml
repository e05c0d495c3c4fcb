# The workers of cluster.yaml. Each prints the result, and the Job is complete when all have.
apiVersion: batch/v1
kind: Job
metadata:
  name: varden-worker
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20
  template:
    metadata:
      labels: {app: varden, job: worker}
    spec:
      subdomain: varden
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: varden
          image: varden:local
          args:
            - train
            - --job=worker
            - --task=$(INDEX)
            - --seed=$(SEED)
            - --listen=0.0.0.0:2222
            - --patience=600
            - --model=mlp
            - --data=fashion-mnist
            - --replicas=4
            - --json
          envFrom:
            - configMapRef: {name: varden}
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"
          ports:
            - {name: grpc, containerPort: 2222}
          volumeMounts:
            - {name: tls, mountPath: /etc/varden/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: varden-tls, defaultMode: 0440}
