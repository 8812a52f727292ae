# NOT RUN: no cluster has run this example. It needs Kubernetes 1.29 or later.
#
# The sidecar shares only a socket's folder with the engine: its pool is passed as a file
# descriptor. Nothing listens on the network.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: engine
spec:
  serviceName: engine
  replicas: 1
  selector:
    matchLabels: {app: engine}
  template:
    metadata:
      labels: {app: engine}
    spec:
      terminationGracePeriodSeconds: 60  # The sidecar writes out its backlog.
      securityContext:
        fsGroup: 2000
        # Otherwise each start would open the store's files to the group.
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        - name: kvkeep
          image: kvkeep  # Built from packaging/Dockerfile, and pushed to your registry.
          restartPolicy: Always  # A sidecar: it starts before the engine, and stops after it.
          args:
            - serve
            - --store=/data/store
            - --listen=unix:/run/kvkeep/sidecar.sock
            - --group=2000
            - --dram=32GiB
            - --disk=450GB
          startupProbe:
            exec:
              command: [kvkeep, stats, "--server=unix:/run/kvkeep/sidecar.sock"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          resources:
            requests: {cpu: "2", memory: 36Gi}
            limits: {memory: 36Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/kvkeep}
            - {name: store, mountPath: /data}
      containers:
        - name: engine
          # With the Python package installed, and pointed at unix:/run/kvkeep/sidecar.sock.
          image: your-engine
          volumeMounts:
            - {name: socket, mountPath: /run/kvkeep}
      volumes:
        - name: socket
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 500Gi}
