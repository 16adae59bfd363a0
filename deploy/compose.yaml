# A node beside Orthanc, which routes every CT image to it and stores what comes back.
# Ports are open to this machine only. docs/deployment.md has the steps.
name: dicomnode

services:
  node:
    build:
      context: ..
      args:
        DEVICE: cpu  # or cuda, with the line below
    # gpus: all
    command: [serve, --config, /etc/dicomnode/node.yaml]
    healthcheck:
      test: [CMD, dicomnode, doctor, --alive, --config, /etc/dicomnode/node.yaml]
    environment:
      TZ: ${TZ:-UTC}  # of a rule's hours, and of the console's times
    volumes:
      - ./site:/etc/dicomnode:ro  # the folder, so that an editor's new copy of the file is seen
      - node:/site
    ports:
      - 127.0.0.1:8080:8080
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  orthanc:
    image: orthancteam/orthanc:${ORTHANC_VERSION:-latest}
    environment:
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?choose a password for Orthanc}"}'
    volumes:
      - ./orthanc/orthanc.json:/etc/orthanc/orthanc.json:ro
      - ./orthanc/route.lua:/etc/orthanc/route.lua:ro
      - orthanc:/var/lib/orthanc/db
    ports:
      - 127.0.0.1:4242:4242
      - 127.0.0.1:8042:8042
    restart: unless-stopped

volumes:
  node:
  orthanc:
