format: 2
recipe: portable
budget:
  steps: 2
data:
  sources:
  - /tmp/format-2/stories.jsonl
  valid: []
  tokenizer: char
  parse_special: false
  encoding: utf-8
  lines: false
  keep_markup: false
  dedup: false
  shard_tokens: 33554432
model:
  layers: 1
  width: 8
  heads: 1
  kv_heads: 1
  ffn_width: 16
  context: 16
  qk_norm: true
  tied_embeddings: false
  norm_weights: false
  zero_init: true
  rope_base: 10000.0
  embedding_norm: true
  smear: true
  attention_scale: 1.44
training:
  batch_tokens: 64
  optimizer: muon
  normuon: true
  betas:
  - 0.8
  - 0.99
  grad_clip: 0.0
  schedule: wsd
  warmup_ratio: 0.0
  warmup_steps: 0
  momentum_warmup_ratio: 0.25
  min_lr_ratio: 0.05
  learning_rate: 0.07
  embedding_learning_rate: 0.315
  head_learning_rate: 0.021
  residual_lr_ratio: 0.15
  soft_tying: true
  weight_decay: 0.1
  head_weight_decay: 0.01
  embedding_weight_decay: 0.0
  z_loss: 0.0001
  dropout: 0.0
  bigram_tokens: 0
  softmax_samples: 0
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 2000
analysis:
  tokens: 604
slurm: {}
ssh: {}
vast: {}
