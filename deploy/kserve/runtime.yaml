# It needs the Secret `snoek` and your image: see docs/deploy.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: snoek
spec:
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false} # Triton's runtime claims onnx: name this one
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: snoek.invalid/snoek:0.1.0 # replace it with yours; no registry has this name
      args:
        - serve
        - /mnt/models
        - --name={{.Name}}
        - --http-port=8080
        - --grpc-port=9000
      env:
        - name: SNOEK_API_KEY
          valueFrom:
            secretKeyRef: {name: snoek, key: api-key}
        - name: SNOEK_LOG_FORMAT
          value: json
      # KServe's own probe only connects, which succeeds while the kernels still compile.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
      resources: # --threads follows the limit
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: cache, mountPath: /var/cache/snoek}
  volumes:
    - name: cache
      emptyDir: {}
