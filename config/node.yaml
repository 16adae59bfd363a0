# yaml-language-server: $schema=node.schema.json
# The configuration of a dicomnode. Research software, not a cleared medical device.
#
#   dicomnode rules check --config node.yaml          finds mistakes in this file
#   dicomnode rules explain DIR --config node.yaml    shows what the node would do with some images
#   dicomnode doctor --config node.yaml               checks this machine and the destinations
#   dicomnode serve --config node.yaml                runs the node
#
# As it stands, the node listens on this machine only, and sends to a PACS on this machine. To use it on
# a network, set node.host, senders and destinations. A setting behind a # shows its default, or an
# example if it has none; remove the # to use it. Paths are relative to this file.
#
# A running node takes up each edit within moments, and keeps its last good settings if the edit is
# wrong. Only the keys marked (restart) wait until it starts again.

node:
  # What senders must call, and what the node calls itself when it sends.
  ae_title: KERNELNODE
  # The address to listen on; 0.0.0.0 means every network. (restart)
  host: 127.0.0.1
  # (restart)
  port: 11112
  # Where images, the queue and the audit are kept. It holds patient data, so only the node's user can
  # read it. Put it on a local disk. (restart)
  data_dir: data
  # Where to convert: auto (a GPU if there is one), cpu, cuda, or a GPU by number as in cuda:1. (restart)
  # device: auto
  # Converting processes. By default as many as the cores and GPUs suggest. (restart)
  # workers: 2
  # Convert on this Ray cluster: HOST:PORT, auto or ray://HOST:10001. It needs the extra `ray`, and images
  # then cross the cluster's network. (restart)
  # cluster: head:6379
  # The log on standard error: text, or json for one object a line. (restart)
  # log_format: text

  # A series is complete this long after the last association that sent it was released. A slice that
  # comes later still joins the same derived series.
  quiet_seconds: 10
  # The longer wait for a resend when an association broke off. By default six times quiet_seconds.
  # aborted_quiet_seconds: 60

  # After a failure, a destination is left alone for retry_seconds. The wait doubles with each further
  # failure, up to max_retry_seconds. The node never gives up on a destination that is down.
  # retry_seconds: 1
  # max_retry_seconds: 60

  # Destinations that get every received object unchanged, for a node that stands between a scanner and
  # the PACS. By default only converted images are sent on.
  # forward_to: [pacs]

  # How long delivered and skipped images stay on disk. Undelivered work and the audit are never removed.
  # retention: 7d
  # With less than this free on the disk, the node refuses images (status A700) so that senders keep them.
  # min_free_space: 1GB

  # TLS for the node's port, which then takes nothing unencrypted. Files are in PEM format.
  # tls:
  #   certificate: node.crt              # the node's certificate, then any intermediates
  #   key: node.key                      # its private key, unless that is in the same file
  #   ca: hospital-ca.crt                # the authorities that sign senders' certificates
  #   require_client_certificate: true

  # What the node accepts from a sender. Each default lies well above real use.
  # limits:
  #   max_pdu_size: 1MiB                 # announced to senders, who are aborted if they exceed it
  #   max_object_size: 4GiB              # a larger object is refused with status A700
  #   max_associations: 64               # open at once; one more is told to try again
  #   handshake_seconds: 30              # from connecting to the end of the association request
  #   stall_seconds: 60                  # the longest pause in the middle of an object
  #   idle_seconds: 300                  # how long an association may stay open with nothing to send

# Who may send images. Nobody else gets in: the AE title and the address must both match. A host is a
# name, an address or a range such as 10.0.4.0/24, or a list of those.
senders:
  - ae_title: CT1
    host: 127.0.0.1

# Where images can be sent, under names of your choice for the rules to use.
destinations:
  pacs:
    ae_title: PACS
    host: 127.0.0.1
    port: 4242
    # calling_ae_title: KERNELNODE       # the node's AE title here, if it is not node.ae_title
    # associations: 3                    # how many the node may open to it at once
    # transfer_syntax: jpeg-ls           # or explicit, implicit, jpeg-lossless, jpeg-2000, rle: all lossless
    # retrieve: auto                     # how `dicomnode fetch` takes images: get, move, or whichever works
    # commitment:                        # keep files until it confirms them; or just `commitment: true`
    #   delay_seconds: 5                 # from storing to asking
    #   keep_open_seconds: 5             # how long the asking association stays open for the report
    #   wait: 30min                      # for the report, before the images are sent again
    #   tries: 3                         # then they are parked
    # connect_seconds: 20                # the time to connect and agree on an association
    # timeout_seconds: 60                # how long it may pause while taking an image, or take to answer
    # tls:                               # or `tls: true`: the system's authorities, no client certificate
    #   ca: hospital-ca.crt              # the authority that signs its certificate
    #   certificate: node.crt            # the client certificate that the node shows
    #   key: node.key                    # its private key, unless that is in the same file
    #   server_name: pacs.example.org    # the name in its certificate, if that is not its host

  # A DICOMweb server (STOW-RS). It also takes tls, timeout_seconds, associations and transfer_syntax.
  # A secret is {env: NAME}, {file: PATH} or the text itself.
  # cloud:
  #   url: https://pacs.example.org/dicom-web
  #   token: {env: PACS_TOKEN}           # or `user` and `password`

  # A folder that gets DICOM files. It also takes transfer_syntax.
  # share:
  #   folder: converted

# Taking earlier studies from a destination into the rules, as `dicomnode fetch` does.
# fetch:
#   images_per_second: 50                # by default as fast as they are converted
#   schedule:                            # each runs once a day; since is a date, or a time back
#     - {source: pacs, since: 7d, hours: 22:00-06:00}

# A web address that is told of failures and of outages, with no patient data.
# webhook:
#   url: {env: ALERT_URL}                # a secret. It also takes tls, and a login as `cloud` does
#   timeout_seconds: 10

# When an exam arrives in two kernels, the node converts a few slices, compares them with the real ones,
# and reports a rise in the error.
# self_check:
#   enabled: true
#   slices: 3
#   keep_exams: 0                        # keep the slices of this many exams for `dicomnode calibrate`

# Kernels that the catalogue lacks, or whose curve you know better; `dicomnode kernels` lists it.
# Frequencies are in lp/cm.
# kernels:
#   ge:MY STANDARD:
#     same_as: ge:STANDARD               # another name for a known kernel
#   siemens:Br42:
#     mtf50: 4.2                         # a curve from two figures
#     mtf10: 7.0
#   acme:CRISP:
#     mtf: [[4, 1.3], [7, 0.5], [10, 0.1]]   # or from points
#     kind: sharp                        # by default from its name, or else from its curve
#     grade: published                   # measured, published or estimated
#     source: acceptance test

# The body part comes from BodyPartExamined, region codes, the protocol name and the descriptions. Add
# the words that your site uses there, if `rules explain` shows that it misses them.
# body_part_words:
#   chest: [LDCT, screening]
#   temporal_bone: [cochlear implant]

# The web console. Leave the section out for no HTTP at all. `dicomnode console --help` manages its logins.
console:
  # This machine only. Set tls before you open it to a network.
  host: 127.0.0.1
  port: 8080
  # tls:                                 # HTTPS, with files in PEM format
  #   certificate: console.crt
  #   key: console.key
  # proxies: [127.0.0.1]                 # reverse proxies whose X-Forwarded-For and -Proto are believed
  # logins: console-logins.json          # password hashes and the secret
  # secret: {env: CONSOLE_SECRET}        # in place of the secret in that file
  # idle_timeout: 30min                  # a session ends after this long unused,
  # session_limit: 12h                   # and after this long in any case

# The first rule that matches a series wins, and a series that matches none is left alone.
rules:
  - name: chest-lung
    # Every condition must hold, and a list means any of its values. A rule without `when` matches every
    # convertible series.
    when:
      # head, sinus, facial_bone, temporal_bone, neck, chest, abdomen, pelvis, spine or extremity
      body_part: chest
      # soft, sharp, or a name such as B40f or ge:STANDARD
      kernel: soft
      # maker: [ge, siemens]             # ge, philips, siemens, canon or uih
      # calling_ae: CT1                  # the sender's AE title
      # slice_thickness: {min: 1, max: 5}    # in mm, ends included; or one number
      #
      # Text: a word matches anywhere. A pattern with * or ? goes in quotes and covers the whole text.
      # A regular expression is written {regex: '...'}. Letter case does not count.
      # series_description: thorax
      # study_description: "CT*"
      # protocol_name: {regex: 'routine|low.?dose'}
      # description: [thorax, chest]     # in any of those three
      #
      # attributes:                      # any DICOM attribute, by its keyword
      #   StationName: CT01
      #   KVP: {min: 100}
    # Exceptions, written like `when`. Give a list for several.
    # unless: {description: angio}

    # One derived series for each target: soft, sharp, a kernel's name, or {beta: 0.3} for a point on the
    # path from sharp (0) to soft (1).
    convert_to: [sharp]
    # Each of these destinations gets every derived series. With no send_to the rule is a trial: it
    # converts, and keeps the result for the console's viewer.
    send_to: [pacs]

    # allow_estimated: false             # send a conversion of the grade `estimated`, instead of holding it
    # skip_existing: true                # skip a target that the scanner has sent itself for the same slices
    # max_age: 3d                        # leave older studies alone; by default there is no limit
    # priority: 0                        # higher goes first, even ahead of a series that is under way
    # hours: 22:00-06:00                 # convert only then, in local time; by default at any time
    # model: site.safetensors            # from `dicomnode calibrate` or `train`; by default the node's own
    # from: siemens:B40f                 # stands in for a kernel that is missing or unknown to the model
