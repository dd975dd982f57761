seed_everything: 0
model:
  class_path: lightning_gnnstab.EnsembleModule
  init_args:
    num_members: 3
    factory:
      class_path: lightning_gnnstab.zoo.GIN
      init_args: {in_channels: 1, num_classes: 3}
trainer:
  max_epochs: 5
  devices: 1
  callbacks:
    - class_path: lightning_gnnstab.ChurnCallback
    - class_path: lightning_gnnstab.DisagreementCallback
    - class_path: lightning_gnnstab.OARCallback
      init_args:
        explainer:
          class_path: lightning_gnnstab.explanation.GNNExplainer
          init_args: {epochs: 20}
        max_explanations: 16
    - class_path: lightning_gnnstab.OARCallback
      init_args: {explainer: saliency, ood: null}
