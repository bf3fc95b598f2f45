# Wu et al. (2019), section 4.1. docs/method.md lists what the paper leaves open and what we chose there.
# Pass DenseCap's features with --features; photos get the nearest thing, a detector's boxes pooled from VGG-16.
base: small
data: {min_word_count: 5, max_sentences: 6, max_sentence_words: 30}
regions: {encoder: timm/vgg16.tv_in1k, boxes: facebook/detr-resnet-50}
model:
  hidden_size: 512
  embedding_size: 512
  attention_size: 512
  word_attention_heads: 0
  coverage: false
  tie_word_embeddings: false
value_size: 512
generation:
  min_words: 0
  target_words: null
  max_sentences: 6
  max_sentence_words: 30
  trigram_penalty: 0
  opening_trigram_penalty: null
  repeat_penalty: 0
  num_beams: 1

pretrain:
  <<: &solver
    text_only: 0
    optimizer: sgd
    learning_rate: 1.0e-4      # where the steps of `pretrain` leave it
    schedule: stepped
    weight_decay: 0
    max_gradient_norm: null
    dropout: 0
    region_dropout: 0
  learning_rate: 3.2e-3        # the paper's 1e-4, on the sum of 32 paragraphs' losses and not on their mean
  epochs: 50
  validations: 50
rewards:
  <<: *solver
  epochs: 2
  turns: {manager: sentence, worker: word}
  greedy: true
  temperature: 1
  cross_entropy_weight: 0
  metric: cider
  length_sigma: 6
  rollouts: 20
  word_target: sentence
retrieval: { negatives: least_similar, margin: 0.2}
values:
  <<: *solver
  epochs: 2
  greedy: true
  temperature: 1
  differences: false
