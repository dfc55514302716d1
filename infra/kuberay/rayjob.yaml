# One search on up to four GPUs, in a cluster that ends with it. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: levy-holt
  namespace: conan-ray
spec:
  entrypoint: >-
    python jobs/tune_conan.py tune_spaces/levy_holt.yaml --name levy-holt
    --set resources.device=cuda --set resources.concurrent_trials=4
  backoffLimit: 3  # each retry gets a new cluster, and goes on under the same --name
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600  # time to read the dashboard
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # the operator makes the token, in a Secret named after the cluster
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300  # a new worker must fetch the image and the model again
      securityContext: &confined
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # the driver and the study run here, and no trial
      template:
        metadata: &member
          labels:
            app.kubernetes.io/part-of: conan-ray
        spec:
          securityContext: &not-root
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: conan-ray:0.1.0
              securityContext: *confined
              envFrom:
                - secretRef: {name: conan-ray-storage}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata: *member
          spec:
            automountServiceAccountToken: false
            securityContext: *not-root
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: conan-ray:0.1.0
                securityContext: *confined
                envFrom:
                  - secretRef: {name: conan-ray-storage}
                resources:
                  requests: {cpu: "3", memory: 12Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: 1}
  # The operator's own submitter would pass neither the namespace's security level nor the network policy.
  submitterPodTemplate:
    metadata: *member
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: *not-root
      containers:
        - name: submitter
          image: conan-ray:0.1.0
          securityContext: *confined
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
