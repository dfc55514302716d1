# CONAN on SherLIiC. The first trial is the default recipe.
data: sherliic
search:
  trials: 40
  space:
    pattern.type: [alpha, beta, none]
    pattern.n: [1, 2, 5, 10]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
    train.epochs: [2, 4]
