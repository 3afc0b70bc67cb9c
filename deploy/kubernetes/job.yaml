# A comparison as a DaskJob, for the Dask operator. Set the image and the bucket below, then:
#
#   openssl req -x509 -newkey rsa:3072 -nodes -subj /CN=bigsubspace -days 90 -keyout tls.key -out tls.crt
#   kubectl create secret tls bigsubspace-tls --key tls.key --cert tls.crt
#   kubectl create secret generic bigsubspace-s3 --from-env-file s3.env
#   kubectl apply --filename job.yaml
#
# s3.env holds the AWS_* variables. Leave that secret out if the pods get their access otherwise.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bigsubspace-dask
data:
  # The scheduler and the workers talk only to those who hold the key.
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /mnt/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /mnt/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /mnt/tls.key
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /mnt/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /mnt/tls.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /mnt/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /mnt/tls.key
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bigsubspace
spec:
  podSelector: &own-pods
    matchLabels:
      dask.org/cluster-name: bigsubspace
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *own-pods
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: bigsubspace
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &not-root
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      volumes: &volumes
        - name: tls
          secret: {secretName: bigsubspace-tls}
      containers:
        - name: job
          image: &image registry.example.com/bigsubspace:latest
          args:
            - bigsubspace
            - compare
            - s3://my-bucket/images.zarr
            - s3://my-bucket/comparison
            - --checkpoint=s3://my-bucket/checkpoint
            - --scheduler=tls://bigsubspace-scheduler:8786
            - --json
          env: # The operator starts this pod without waiting for the others.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 10m}
            - {name: DASK_BIGSUBSPACE__WORKER_TIMEOUT, value: 10m}
          envFrom: &settings
            - configMapRef: {name: bigsubspace-dask}
            - secretRef: {name: bigsubspace-s3, optional: true}
          volumeMounts: &mounts
            - {name: tls, mountPath: /mnt, readOnly: true}
          securityContext: &no-privileges
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: "2", memory: 8Gi}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *not-root
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args:
                - dask
                - scheduler
                - --protocol=tls
                - --port=8786
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              envFrom:
                - configMapRef: {name: bigsubspace-dask}
              volumeMounts: *mounts
              securityContext: *no-privileges
              resources:
                limits: {cpu: "1", memory: 4Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: bigsubspace
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *not-root
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args:
                - dask
                - worker
                - tls://bigsubspace-scheduler:8786
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=1
                - --memory-limit=3.5GiB
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              envFrom: *settings
              volumeMounts: *mounts
              securityContext: *no-privileges
              resources:
                limits: {cpu: "1", memory: 4Gi}
