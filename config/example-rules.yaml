# Rules for the common uses of kernel conversion. Copy the ones that you want into your node.yaml, which
# explains every setting, and try them on your own images:
#
#   dicomnode rules explain DIR --config example-rules.yaml
#
# The head and neck uses are those of Yang, Kim and Ye, "Continuous Conversion of CT Kernel using
# Switchable CycleGAN with AdaIN". The model that ships has learnt the head from a phantom only, and a
# conversion between kernels whose curves are estimates is held until you calibrate it: read the model card
# first. Leave out send_to to try a rule on live traffic, and add max_age: 3d to keep priors out.

senders:
  - {ae_title: CT1, host: 127.0.0.1}
destinations:
  pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}

rules:
  # These scans are often kept in a bone kernel only, which is too noisy to read the soft tissue in.
  - name: sinus-soft-tissue
    when: {body_part: [sinus, facial_bone], kernel: sharp}
    convert_to: [soft]
    send_to: [pacs]

  - name: temporal-bone-soft-tissue
    when: {body_part: temporal_bone, kernel: sharp}
    convert_to: [soft]
    send_to: [pacs]

  # A bone view of a brain scan. Read the brain in the original: conversion can leave a bright rim
  # between brain and skull that looks like a bleed.
  - name: head-bone
    when: {body_part: head, kernel: soft}
    convert_to: [sharp]
    send_to: [pacs]
    priority: 10

  # A lung view. It comes before the neck, so that a scan of both neck and chest gets it.
  - name: chest-lung
    when: {body_part: chest, kernel: soft}
    convert_to: [sharp]
    send_to: [pacs]

  # A view of the mediastinum, from a scan that was kept in a lung kernel only.
  - name: chest-mediastinum
    when: {body_part: chest, kernel: sharp}
    convert_to: [soft]
    send_to: [pacs]

  # The cartilage of the larynx lies between what a soft and a sharp kernel show best.
  - name: neck-cartilage
    when: {body_part: neck, kernel: soft}
    convert_to: [{beta: 0.3}, {beta: 0.6}]
    send_to: [pacs]
