"""The generator: a spectral stage, then a polyphase U-Net with split AdaIN."""
