# ResNet-18 at a quarter of its width, with each row's rate tuned.
shared: >-
  model=resnet18 model.width=16 epochs=20 label_smoothing=0.2 flip=alternating optimizer.nesterov=true
  pruned=[0.9] bits=[1] optimizer.lr=0.05,0.1,0.2,0.4,0.8,1.6,3.2,6.4,12.8

rows:
  - optimizer=sgd
  - potential=sparse potential.share=0.95 pruned=[] bits=[]
  - potential=quantized potential.bits=1 pruned=[] bits=[]
  - potential=l10
  - potential=l1.1
  - potential=optimal_sparse
