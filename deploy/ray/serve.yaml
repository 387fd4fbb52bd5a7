# From the repository's root, with SNOEK_API_KEY in the environment of each node:
#   serve run deploy/ray/serve.yaml
proxy_location: EveryNode
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: snoek
    route_prefix: /
    import_path: snoek_server.ray_app:application
    args:
      serve: [examples/models] # what follows `snoek serve`; the path must exist on every node
    deployments:
      - name: snoek
        num_replicas: 2
        max_replicas_per_node: 1
        ray_actor_options:
          num_cpus: 1 # --threads follows it
