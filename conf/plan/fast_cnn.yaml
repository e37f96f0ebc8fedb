shared: >-
  model=fast_cnn potential_on=weights optimizer.lr=0.0125,0.025,0.05,0.1,0.2,0.4,0.8,1.6,3.2

rows:
  - optimizer=sgd
  - potential=sparse potential.share=0.95
  - baseline=gradual_pruning baseline.share=0.95 baseline.end=0.6,0.7,0.8
  - baseline=pat baseline.share=0.95
  - potential=l3
