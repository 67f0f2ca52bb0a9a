recipe: portable
base: /tmp/format-1-stages/between/pretrained
budget:
  steps: 3
data:
  sources:
  - /tmp/format-1-stages/faq.csv
  valid: []
  tokenizer: /tmp/format-1-stages/between/pretrained/tokenizer.json
  parse_special: false
  encoding: utf-8
  lines: false
  keep_markup: false
  conversations: true
  dedup: false
model:
  layers: 1
  width: 8
  heads: 1
  kv_heads: 1
  ffn_width: 16
  qk_norm: true
  tied_embeddings: false
  norm_weights: false
  zero_init: true
  rope_base: 10000.0
  embedding_norm: true
  smear: true
  attention_scale: 1.44
training:
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 2000
  tensorboard: false
analysis: {}
slurm: {}
ssh: {}
vast: {}
