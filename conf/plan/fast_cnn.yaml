# Targets beside their rivals, and then the potentials beside SGD and AdamW.
shared: >-
  model=fast_cnn pruned=[0.5,0.8,0.9,0.95,0.98]
  optimizer.lr=0.0375,0.075,0.15,0.3,0.6,1.2,2.4,4.8,9.6
  optimizer.weight_decay=6.25e-5,1.25e-4,2.5e-4,5e-4,1e-3,2e-3,4e-3

rows:
  - optimizer=sgd
  - potential=sparse potential.share=0.95 pruned=[] bits=[]
  - baseline=gradual_pruning baseline.share=0.95 pruned=[] bits=[]
  - baseline=pat baseline.share=0.95 pruned=[] bits=[]
  - potential=quantized potential.bits=1 pruned=[] bits=[]
  - baseline=straight_through baseline.bits=1 pruned=[] bits=[]
  - baseline=parq baseline.bits=1 pruned=[] bits=[]
  - potential=sparse potential.share=0.98 pruned=[] bits=[]
  - baseline=gradual_pruning baseline.share=0.98 pruned=[] bits=[]
  - baseline=pat baseline.share=0.98 pruned=[] bits=[]
  - potential=l1.1
  - potential=l10
  - potential=optimal_sparse
  - potential=hypentropy
  - potential=l1.5
  - potential=l3
  - potential=elastic_net
  - potential=optimal_rademacher
  - optimizer=adamw ${plan.adamw}

adamw: >-
  optimizer.lr=0.0025,0.005,0.01,0.02,0.04,0.08,0.16
  optimizer.weight_decay=0.00625,0.0125,0.025,0.05,0.1,0.2,0.4
