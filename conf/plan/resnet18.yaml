# ResNet-18 at full width, on all 50,000 images, without tuning. At 0.8 s an epoch it takes 17 minutes.
shared: >-
  model=resnet18 epochs=60 validation=0 label_smoothing=0.2 cutout=8 flip=alternating optimizer.nesterov=true
  compile=true pruned=[] bits=[] optimizer.lr=0.4

rows:
  - optimizer=sgd pruned=[0.9] bits=[1]
  - potential=sparse potential.share=0.95
  - potential=quantized potential.bits=1
  - potential=sparse potential.share=0.98
  - potential=l10 pruned=[0.9] bits=[1]
  - potential=l1.1 pruned=[0.9] bits=[1]
  - potential=optimal_sparse pruned=[0.9] bits=[1]
