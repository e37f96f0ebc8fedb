# Where the potential should matter most: few images, wrong labels, and textbook SMD until it fits them.
shared: >-
  model=coarse_cnn samples=5000 epochs=30 pruned=[] bits=[] optimizer.lr=0.025,0.05,0.1,0.2,0.4,0.8,1.6,3.2,6.4

rows:
  - optimizer=sgd
  - potential=l1.1
  - potential=l10
  - potential=optimal_sparse
  - optimizer=sgd label_noise=0.2
  - potential=l1.1 label_noise=0.2
  - potential=l10 label_noise=0.2
  - potential=optimal_sparse label_noise=0.2
  - optimizer=sgd recipe=figure1 epochs=300 optimizer.lr=0.001,0.003,0.01,0.03,0.1,0.3,1,3,10
  - potential=l1.1 recipe=figure1 epochs=300 optimizer.lr=0.001,0.003,0.01,0.03,0.1,0.3,1,3,10
  - potential=l10 recipe=figure1 epochs=300 optimizer.lr=0.001,0.003,0.01,0.03,0.1,0.3,1,3,10
