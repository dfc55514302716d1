# CONAN on SherLIiC. The first trial is the default recipe.
data: sherliic
search:
  trials: 40
  space:
    pattern.type: [alpha, beta, none]
    pattern.n: [1, 2, 5, 10]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 1.5e-5, high: 1.5e-4, log: true}
    train.epochs: [2, 4]
