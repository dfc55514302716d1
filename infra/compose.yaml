# Ray, MLflow on PostgreSQL, and S3 on one machine. See docs/deployment.md.
name: conan-ray

x-confined: &confined
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-ours: &ours
  <<: *confined
  image: conan-ray:0.1.0
  pull_policy: never  # the head's build makes it; a public image of this name would be a stranger's
  user: "1000:1000"

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run infra/make-secrets.sh}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run infra/make-secrets.sh}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-ray-environment: &ray-environment
  <<: *s3-client
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run infra/make-secrets.sh}

x-ray-node: &ray-node
  <<: *ours
  shm_size: 3gb  # the object store, and room for NCCL
  volumes: ["cache:/home/conan/.cache"]

x-patient: &patient
  interval: 10s
  timeout: 10s
  start_period: 3m

services:
  head:
    <<: *ray-node
    build:
      context: ..
      dockerfile: infra/Dockerfile
    command:
      - ray
      - start
      - --head
      - --block
      - --port=6379
      - --num-cpus=0
      - --object-store-memory=2000000000
      - --dashboard-host=0.0.0.0  # of the container; the host publishes it on loopback
    environment:
      <<: *ray-environment
      CONAN_STORAGE: s3://conan/results
      MLFLOW_TRACKING_URI: http://mlflow:5000
      RAY_API_SERVER_ADDRESS: http://127.0.0.1:8265
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      <<: *patient
      test: [CMD, wget, -qO-, "http://127.0.0.1:8265/api/gcs_healthz"]
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *ray-node
    # Left to itself, each worker would offer all of the machine's cores.
    command:
      - ray
      - start
      - --block
      - --address=head:6379
      - --num-cpus=${WORKER_CPUS:-2}
      - --object-store-memory=2000000000
    environment: *ray-environment
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    <<: *ours
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --artifacts-destination=s3://conan/mlflow
    environment:
      <<: *s3-client
      # The password stays out of the URI, which MLflow may print.
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?run infra/make-secrets.sh}
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    networks: [default, database]
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      <<: *patient
      test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"]
    depends_on:
      bucket: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/make-secrets.sh}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *patient
      # Over TCP, since the server that creates the database answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]

  # Only SeaweedFS's S3 port asks for keys, and it cannot open that port without a gRPC one beside it.
  # So it listens on this container's loopback, and the relay lets the one port out.
  s3:
    <<: *ours
    command: [socat, "TCP-LISTEN:8333,fork,reuseaddr,nodelay,backlog=128", "TCP:127.0.0.1:8334,nodelay"]
    ports: ["127.0.0.1:8333:8333"]

  seaweedfs:
    <<: *confined
    image: chrislusf/seaweedfs:4.18
    user: "1000:1000"  # owns the image's /data
    network_mode: service:s3
    entrypoint: [weed]  # the image's script would preallocate gigabytes
    command:
      - -logtostderr=true
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0  # as many as the disk holds
      - -volume.preStopSeconds=0
      - -s3
      - -s3.port=8334
      - -s3.port.iceberg=0
      - -s3.iam=false
    environment: *s3-keys
    volumes: ["s3:/data"]
    healthcheck:
      <<: *patient
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]

  bucket:
    <<: *ours
    restart: "no"
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "conan" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="conan")
    environment: *s3-client
    depends_on:
      seaweedfs: {condition: service_healthy}

networks:
  database:
    internal: true

volumes:
  cache:
  postgres:
  s3:
