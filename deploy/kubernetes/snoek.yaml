# Replicas that share Valkey. It needs the Secret `snoek` and your image: see docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: snoek
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: snoek}
  template:
    metadata:
      labels: {app.kubernetes.io/name: snoek}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their SNOEK_* variables could be taken for options
      terminationGracePeriodSeconds: 40 # the pause before the signal, and the server's 30 s
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: snoek
          image: snoek.invalid/snoek:0.1.0 # replace it with yours; no registry has this name
          env:
            - name: SNOEK_API_KEY
              valueFrom:
                secretKeyRef: {name: snoek, key: api-key}
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: snoek, key: valkey-password}
            - name: SNOEK_STORE
              value: redis://:$(VALKEY_PASSWORD)@snoek-valkey:6379
            - name: SNOEK_LOG_FORMAT
              value: json
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: probes, containerPort: 8002}
          startupProbe:
            httpGet: {path: /v2/health/live, port: probes}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe: # passes once the models are warm
            httpGet: {path: /v2/health/ready, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service has stopped sending it calls
          resources: # --threads follows the limit
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: # mount your models at /models, over the example
            - {name: cache, mountPath: /var/cache/snoek}
      volumes:
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: snoek
spec:
  selector: {app.kubernetes.io/name: snoek}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: snoek
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: snoek}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60 # a new pod is busy compiling its kernels
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: snoek
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: snoek}
