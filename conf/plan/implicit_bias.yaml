# Where the potential should matter most: wrong labels, few images, and textbook SMD until it fits them.
shared: model=fast_cnn potential_on=weights pruned=[] bits=[] optimizer.lr=0.0125,0.025,0.05,0.1,0.2,0.4,0.8,1.6,3.2

rows:
  - optimizer=sgd label_noise=0.2 epochs=40
  - potential=l1.1 label_noise=0.2 epochs=40
  - potential=l10 label_noise=0.2 epochs=40
  - potential=optimal_sparse label_noise=0.2 epochs=40
  - optimizer=sgd samples=5000 epochs=80
  - potential=l1.1 samples=5000 epochs=80
  - potential=l10 samples=5000 epochs=80
  - potential=optimal_sparse samples=5000 epochs=80
  - optimizer=sgd recipe=figure1 samples=5000 epochs=300 optimizer.lr=0.001,0.003,0.01,0.03,0.1,0.3,1,3,10
  - potential=l1.1 recipe=figure1 samples=5000 epochs=300 optimizer.lr=0.001,0.003,0.01,0.03,0.1,0.3,1,3,10
  - potential=l10 recipe=figure1 samples=5000 epochs=300 optimizer.lr=0.001,0.003,0.01,0.03,0.1,0.3,1,3,10
