# The configuration of a dicomnode. Research software, not a cleared medical device.
#
#   dicomnode rules check --config node.yaml          finds mistakes in this file
#   dicomnode rules explain DIR --config node.yaml    shows what the node would do with some images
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
    # associations: 1                    # how many the node may open to it at once
    # connect_seconds: 20                # the time to connect and agree on an association
    # timeout_seconds: 60                # how long it may pause while taking an image, or take to answer
    # tls:                               # or `tls: true`: the system's authorities, no client certificate
    #   ca: hospital-ca.crt              # the authority that signs its certificate
    #   certificate: node.crt            # the client certificate that the node shows
    #   key: node.key                    # its private key, unless that is in the same file
    #   server_name: pacs.example.org    # the name in its certificate, if that is not its host

# The body part comes from BodyPartExamined, region codes, the protocol name and the descriptions. Add
# the words that your site uses there, if `rules explain` shows that it misses them.
# body_part_words:
#   chest: [LDCT, screening]
#   temporal_bone: [cochlear implant]

# The address of a web console. This release has no console: the section is checked and has no effect.
# console:
#   host: 127.0.0.1
#   port: 8080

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
    # Each of these destinations gets every derived series.
    send_to: [pacs]

    # priority: 0                        # higher goes first, even ahead of a series that is under way
    # hours: 22:00-06:00                 # convert only then, in local time; by default at any time
    # model: site.safetensors            # from `dicomnode train`; by default the model that ships
    # from: siemens:B40f                 # stands in for a kernel that is missing or unknown to the model
