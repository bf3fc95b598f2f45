# For --init_from and up to a few thousand photos of your own.
stages: [pretrain]
data: {min_word_count: 2}
pretrain: {epochs: 20, batch_size: 8, learning_rate: 1.0e-3, weight_decay: 0.01, dropout: 0.1, region_dropout: 0.1}
