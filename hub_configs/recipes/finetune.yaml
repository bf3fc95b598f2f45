# For --init_from and 30 to 5,000 photos of your own. It rests on `default` or `small`, whichever fits the checkpoint.
stages: [pretrain]
data: {min_word_count: 1}
generation: {min_words: 0, target_words: null, trigram_penalty: 1.0, repeat_penalty: 0.0}
pretrain:
  epochs: 6
  max_steps: 1250              # one pass over 5,000 photos
  batch_size: 4
  text_only: 0
  learning_rate: 1.0e-3
  validations: 18
  select_by: objective         # the references' perplexity, which is steady even on a handful of photos
  patience: 3

lstm:                          # further changes for a checkpoint with the LSTM Worker
  # It overfits the words of a few dozen texts before it has learned where they end. Beams would put a sentence that
  # every text has in the place of those that describe the photo.
  generation: {max_sentences: typical, trigram_penalty: 3.0, repeat_penalty: 4.0, num_beams: 1}
  pretrain: {epochs: 40, learning_rate: 4.0e-4, new_word_rate: 5.0, weight_decay: 0.0, validations: 40, patience: 6}
