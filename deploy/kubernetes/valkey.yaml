# The replicas' store. While it restarts, plain inference goes on and submits get 503.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: snoek-valkey
spec:
  serviceName: snoek-valkey
  selector:
    matchLabels: {app.kubernetes.io/name: snoek-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: snoek-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9.1-alpine
          args:
            - valkey-server
            - --requirepass
            - $(VALKEY_PASSWORD)
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --maxmemory-policy
            - noeviction
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: snoek, key: valkey-password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
          resources: # the server's default byte limits, and room to rewrite the log
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: snoek-valkey
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: snoek-valkey}
  ports:
    - {name: valkey, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: snoek-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: snoek-valkey}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: snoek}
      ports:
        - port: 6379
