# Makes the model that ships in the wheel:
#   dicomnode train --recipe config/recipes/shipped.yaml --out engine/models/default.safetensors
pairs: ${DICOMNODE_TEST_DATA}/ct/train
catalogue: true
minutes: 60
seed: 0
validation: 0.05
credit: >-
  Lung-PET-CT-Dx (The Cancer Imaging Archive, doi:10.7937/TCIA.2020.NNC2-0461, CC BY 4.0);
  COVID-19-NY-SBU (The Cancer Imaging Archive, CC BY 4.0);
  neurolabusc/dcm_qa_ct (BSD-2-Clause); shizuo-kaji/CTKernelConversion (MIT)
