# ResNet-18 at full width, on all 50,000 images, in under 20 minutes of an H100.
# Nothing is tuned here: each rate is the best in plan=resnet18_narrow.
shared: >-
  model=resnet18 epochs=40 validation=0 label_smoothing=0.2 cutout=8 flip=alternating optimizer.nesterov=true
  potential_on=weights compile=true pruned=[] bits=[]

rows:
  - optimizer=sgd optimizer.lr=0.4 pruned=[0.9] bits=[1]
  - potential=sparse potential.share=0.95 optimizer.lr=0.4
  - potential=quantized potential.bits=1 optimizer.lr=0.4
  - potential=sparse potential.share=0.98 optimizer.lr=0.4
  - potential=l10 optimizer.lr=0.4 pruned=[0.9] bits=[1]
  - potential=l1.1 optimizer.lr=0.4 pruned=[0.9] bits=[1]
  - potential=optimal_sparse optimizer.lr=0.4 pruned=[0.9] bits=[1]
