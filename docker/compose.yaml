# Two nodes on one machine, to try a job that spans hosts. See docs/install.md.
x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile.cpu
  command: [node.sh, /keys]
  init: true
  shm_size: 1gb
  environment:
    PRTE_MCA_plm_ssh_args: -F /keys/ssh_config
  volumes:
    - keys:/keys

services:
  node1:
    <<: *node
    hostname: node1
  node2:
    <<: *node
    hostname: node2

volumes:
  keys:
