# The node of compose.yaml. `dicomnode init` writes a file that explains every setting.
node:
  ae_title: KERNELNODE
  host: 0.0.0.0  # inside the container; compose.yaml decides what is published
  port: 11112
  data_dir: /site/data
senders:
  - {ae_title: ORTHANC, host: orthanc}
destinations:
  pacs: {ae_title: ORTHANC, host: orthanc, port: 4242, commitment: true}
console: {host: 0.0.0.0, port: 8080, logins: /site/console-logins.json}
rules:
  - name: chest-lung
    when: {body_part: chest, kernel: soft}
    convert_to: [sharp]
    send_to: [pacs]
