# Goes after compose.yaml. Keep to one worker: a second would offer Ray the same cards again.
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
